import math
from pathlib import Path

import pytest
from command import BACKBONE, HEAD, REPOSITORY, SMALL_RDV, results, sets, spirit
from encoded import count_encoded
from spirit.cli.reference import reference
from spirit.config.experiments import load_config, load_experiment
from spirit.config.settings import parse_overrides, shipped_names
from spirit.errors import InputError
from spirit.loader import open_frames
from spirit.storage.runs.folder import Run

SMALL_VIDEO = {
    "swin3d": "{embed_dim=8, depths=[1,1,1,1], num_heads=[1,1,1,1]}",
    "timesformer": "{hidden_size=16, num_hidden_layers=1, num_attention_heads=2}",
}


# These only list other configs, each of which is trained here by itself.
LISTS = [name for name in shipped_names() if name.startswith("table-") or "ensemble" in name]


@pytest.mark.parametrize(
    "name", [n for n in shipped_names() if n not in [*LISTS, "demo-baselines", "real-operations"]]
)
@pytest.mark.slow
def test_every_shipped_config_trains_when_shrunk(name, request):
    config = load_experiment(name).variants[-1].config
    is_phases = config.task == "phases"
    root = request.getfixturevalue("phase_data" if is_phases else "triplet_data")
    data = [f"data.root={root}", f"data.format={'table' if is_phases else 'multibypass'}"]
    data += [f"data.train=[{'a01' if is_phases else 'C1V1'}]", "data.val=[]", "data.test=[]"]
    model = [*BACKBONE, *HEAD]
    if config.train.init:
        model = [f"train.init={request.getfixturevalue('phase_run')}", "train.epochs=1"]
    elif config.model.backbone in SMALL_VIDEO:
        options = f"model.backbone_options={SMALL_VIDEO[config.model.backbone]}"
        model = [options, "model.pretrained=false", "data.size=[32,32]", "train.epochs=1"]
    elif config.model.head in ("rdv", "rit"):
        model = [*SMALL_RDV]
    model += [f"stages.{s.name}.train.epochs=1" for s in config.stages if "epochs" in s.train]
    if name == "cholec80-grid":
        model += ["sweep.with=[backbones/swin3d]", "sequence.model=tcn", "train.seed=0"]
    more = ["sequence.epochs=1", "train.batch_size=16", "train.seed=0", "train.run_len=2"] + [
        "data.fold=1"
    ] * (not is_phases)
    spirit("train", name, *sets(*data, *model, *more), "--out", "run")
    run = (Run(Path("run")).members or [(Run(Path("run")), {})])[0][0]
    losses = [row["loss"] for row in run.log() if "loss" in row]
    assert run.weights.exists()
    assert bool(losses) == (name != "adapt-none")
    assert all(math.isfinite(loss) and loss > 0 for loss in losses)


def test_the_papers_tables_train_each_member_once():
    assert len(LISTS) == 5
    for name, folds in (("table-6", 1), ("table-5", 3)):
        table = load_experiment(name)
        # SelfD's ensemble adds a second seed at 384, and Swin-L, to the 15 single models.
        assert (len(table.rows), len(table.variants)) == (18 * folds, 17 * folds)
        assert [len(e["members"]) for e in table.ensembles.values()][::folds] == [3, 2, 2]


@pytest.mark.slow
def test_the_demo_of_the_baselines_ends_in_one_table(triplet_data):
    data = f"data.root={triplet_data}", "data.train=[C1V1]", "data.val=[]", "data.test=[C2V1]"
    short = "train.epochs=1", "table.curconmix.stages.teacher.train.epochs=1"
    done = spirit("train", "demo-baselines", *sets(*data, *short))
    assert "ignored, because" not in done.stderr
    titles = [line.split()[0] for line in done.stdout.splitlines()[:7]]
    assert titles == ["Run", "RDV", "RiT", "SelfD", "TERL", "CurConMix", "SPIRIT"]


@pytest.mark.slow
def test_the_rows_of_the_real_operations_share_their_tokens(triplet_data, monkeypatch):
    monkeypatch.setenv("SPIRIT_CACHE", str(Path("cache").absolute()))
    encoded = count_encoded(monkeypatch)
    assert len(load_experiment("real-operations").variants) == 11
    data = f"data.root={triplet_data}", "data.format=multibypass", "data.train=[C1V1,C2V1]"
    rows = "table.rows=[flat,flat-temporal,allcenters]"
    tiny = *BACKBONE, "model.frozen_blocks=all", "model.text=learned"
    spirit("train", "real-operations", *sets(*data, *tiny, rows), "--out", "run")
    videos = [open_frames(triplet_data / f"videos/{id}.mp4") for id in ("C1V1", "C2V1")]
    assert sum(encoded) == sum(map(len, videos))
    assert list(results("table", "run", "--against", "flat")["differences"]) == [
        "Linear probe",
        "SPIRIT",
    ]


def test_the_grid_gives_each_backbone_its_recipe():
    runs = [variant.config for variant in load_experiment("cholec80-grid").variants]
    assert len({(c.model.backbone, c.sequence.model, c.train.seed) for c in runs}) == 32
    assert {
        (c.model.backbone, c.train.epochs, c.train.warmup_epochs, c.train.lr) for c in runs
    } == {
        ("swin3d", 50, 0, 0.01),
        ("timesformer", 60, 0, 0.01),
        ("slowfast", 196, 34, 0.1),
        ("i3d", 100, 10, 0.1),
    }


def test_a_config_saved_on_windows_extends_another():
    Path("é b.toml").write_bytes(b"\xef\xbb\xbfextends = 'demo'\r\n[data]\r\nroot = '~/x y'\r\n")
    config = load_config("é b.toml")
    assert (config.data.root, config.data.clip_len) == (Path.home() / "x y", 4)


def test_set_takes_toml_or_a_bare_word():
    parsed = parse_overrides(["a=1e-3", "b=word", 'c=["x"]', "d=[x,y]", "e=2024-01-02", "f=a=b"])
    assert parsed == {
        "a": 0.001,
        "b": "word",
        "c": ["x"],
        "d": ["x", "y"],
        "e": "2024-01-02",
        "f": "a=b",
    }


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"extends = 'a'", "extends itself"),
        (b"x = " + b"[" * 5000, "nested deeper"),
        ("# é".encode("cp1252"), "not UTF-8"),
        (b'data.root = "C:\\Users"', "single quotes"),
        (b"[trian]\nepochs = 1", "did you mean train.epochs"),
    ],
    ids=range(5),
)
def test_a_faulty_config_names_its_file_and_cause(content, cause):
    Path("a.toml").write_bytes(content)
    with pytest.raises(InputError, match=rf"a\.toml: .*{cause}"):
        load_config("a.toml")


def test_the_reference_in_the_docs_is_the_schemas():
    assert (REPOSITORY / "docs/reference/config.md").read_text() == reference() + "\n"
