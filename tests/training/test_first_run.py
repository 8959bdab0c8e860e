"""From a shipped config to a first result: what is missing, what is downloaded, whose result."""

import gc
import json
import re
import shlex
import shutil
import sys
import weakref
from pathlib import Path

import open_clip
import pytest
import timm
import torch
from command import HEAD, REPOSITORY, TINY, fake_program, invoke, refused, results, sets, spirit
from hub import TOKEN, local_hub
from huggingface_hub import constants
from mishaps import stop
from safetensors.torch import load_file, save
from spirit.config.experiments import load_config
from spirit.config.settings import settings_of, tomllib
from spirit.models.backbones import video
from spirit.models.backbones.base import Backbone
from spirit.models.pretrained.downloads import Address
from spirit.models.pretrained.text import encode_classes
from spirit.storage import versions
from spirit.storage.runs.folder import Run

DINOV3 = "timm/vit_large_patch16_dinov3_qkvb.lvd1689m"
SMALL = "timm/test_vit.r160_in1k"
DOWNLOADED = (
    *HEAD,
    "model.backbone=test_vit",
    "model.frozen_blocks=all",
    "data.size=[32,32]",
    "data.clip_len=2",
    "data.train=[C1V1]",
    "data.val=[]",
    "data.test=[C1V3]",
    "train.epochs=1",
)


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    with local_hub(monkeypatch) as hub:
        hub.gated.add(DINOV3)
        yield hub


def small_weights(seed):
    torch.manual_seed(seed)
    return {"model.safetensors": save(timm.create_model("test_vit").state_dict())}


def stop_after_first_stage(monkeypatch, *arguments):
    finish = Run.finish_stage

    def interrupt(run, stage):
        finish(run, stage)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Run, "finish_stage", interrupt)
        assert invoke(*arguments).exit_code == 130


def error_of(*arguments):
    return refused(*arguments).partition("Error: ")[2]


def test_one_message_lists_the_dataset_the_backbone_and_the_text_tower():
    message = error_of("train", "allcenters")
    heading, dataset, backbone, text = message.split("\n\n")
    assert heading == "3 things are needed first."
    for words in ("CAMMA-public/multibypass-4c-t40", "--set data.root=", "spirit train demo"):
        assert words in dataset
    for words in ("is gated", f"huggingface.co/{DINOV3}", "hf auth login", "HF_TOKEN", "dinov2"):
        assert words in backbone
    for words in ("facebookresearch/dinov3", "model.text_weights=", "MiniLM", "allcenters-open"):
        assert words in text
    assert "network" not in message
    assert error_of("data", "check", "allcenters") == message
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["crossval-ts"], ["multibypass-4c-t40", DINOV3, "dino.txt"]),
        (["allcenters-fast", "--out", "run", "--resume"], ["4c-t40", DINOV3, "dino.txt"]),
        (["allcenters", *sets("data.root=.")], ["data.format=table", DINOV3, "dino.txt"]),
        (
            ["cholect50", *sets("model.backbone_weights=v3.pth")],
            ["/cholect50", "v3.pth", "dino.txt"],
        ),
        (["allcenters-open"], ["multibypass-4c-t40", "reg4_dinov2", "all-MiniLM-L6-v2"]),
        (["cholec80-timelapse"], ["data/cholec80-timelapse", "facebook/dinov2-small"]),
        (["cataract101", *sets("model.backbone=i3d")], ["cat-101", "I3D_8x8_R50.pyth"]),
        (["lemonfm", *sets("data.split_file=s.json")], ["4c-t40", "s.json", "visurg/LemonFM"]),
        (
            ["allcenters", *sets("train.init=old", "distill.teacher=wise")],
            ["4c-t40", "old", "wise"],
        ),
    ],
)
def test_any_config_lists_each_thing_that_it_lacks_once(arguments, named, hub, monkeypatch):
    monkeypatch.setattr(video, "_PYTORCHVIDEO", f"{hub.address}/zoo/")
    _, *items = error_of("train", *arguments).split("\n\n")
    assert len(items) == len(named)
    assert all(any(name in item for item in items) for name in named)


def test_a_table_lists_what_all_of_its_rows_lack():
    message = error_of("train", "table-6")
    assert all(name in message for name in (DINOV3, "LemonFM", "SurgeNet", "resnet18", "swin"))
    assert message.count("multibypass-4c-t40") == message.count(f". {DINOV3}") == 1


def test_with_the_dataset_there_nothing_is_packed_or_downloaded_first(
    triplet_data, hub, monkeypatch
):
    monkeypatch.setenv("SPIRIT_CACHE", "cache")
    given = sets(f"data.root={triplet_data}")
    message = error_of("train", "allcenters", *given)
    assert message.startswith("2 things")
    assert not list(Path("cache").rglob("*.frames*"))
    assert [method for method, _ in hub.requests] == ["HEAD"]
    checked = invoke("data", "check", "allcenters", *given, "--quick")
    assert checked.exit_code == 1 and "Labelled frames" in checked.stdout
    assert checked.stderr.endswith(message)


def test_the_stand_ins_that_are_offered_make_the_open_config():
    offered = re.findall(r"Without it.*?(--set .*)", error_of("train", "allcenters"))
    pairs = [word for line in offered for word in shlex.split(line) if word != "--set"]
    ours, shipped = load_config("allcenters", pairs), load_config("allcenters-open")
    assert shipped.model.backbone.startswith(ours.model.backbone)
    assert ours.model.head_options["text"] == shipped.model.head_options["text"]
    assert ours.model.frozen_blocks == 16

    paper, shipped = settings_of(load_config("allcenters")), settings_of(shipped)
    changed = {key for key in paper | shipped if paper.get(key) != shipped.get(key)}
    tables = {key.split(".")[1] for key in changed - {"model.head_options.text"}}
    assert tables == {"backbone", "backbone_options"}


@pytest.mark.slow
def test_a_gated_model_loads_after_logging_in_and_then_needs_no_hub(triplet_data, hub, monkeypatch):
    commit = hub.publish(SMALL, small_weights(0))
    hub.gated.add(SMALL)
    command = "train", "allcenters", *sets(f"data.root={triplet_data}", *DOWNLOADED)
    assert "log in with `hf auth login`" in refused(*command)
    monkeypatch.setenv("HF_TOKEN", "hf_another")
    assert "hf auth whoami" in refused(*command)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    spirit(*command, "--out", "run")
    assert Run(Path("run")).about["downloads"] == {SMALL: commit}

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    spirit(*command, "--out", "offline")
    assert Run(Path("offline")).about["downloads"] == {SMALL: commit}
    shutil.rmtree("hub")
    assert "HF_HUB_OFFLINE is set" in refused(*command)


def test_later_stages_start_from_the_revision_that_the_run_began_with(
    triplet_data, hub, monkeypatch
):
    first = small_weights(0)
    commit = hub.publish(SMALL, first)
    given = sets(f"data.root={triplet_data}", *DOWNLOADED)
    stop_after_first_stage(monkeypatch, "train", "allcenters-ts", *given, "--out", "run")
    hub.publish(SMALL, small_weights(1))
    shutil.rmtree("hub")
    spirit("train", "run", "--resume")
    assert Run(Path("run")).about["downloads"] == {SMALL: commit}
    Path("first.safetensors").write_bytes(first["model.safetensors"])
    student = load_file("run/weights.safetensors")["backbone.net.blocks.0.attn.qkv.weight"]
    assert torch.equal(student, load_file("first.safetensors")["blocks.0.attn.qkv.weight"])


def test_a_run_is_not_resumed_from_another_file_of_weights(triplet_data, monkeypatch):
    (path := Path("start.safetensors")).write_bytes(small_weights(0)["model.safetensors"])
    given = sets(f"data.root={triplet_data}", *DOWNLOADED, f"model.backbone_weights={path}")
    stop_after_first_stage(monkeypatch, "train", "allcenters-ts", *given, "--out", "run")
    path.write_bytes(small_weights(1)["model.safetensors"])
    assert "start.safetensors: has changed since" in refused("train", "run", "--resume")


@pytest.mark.parametrize("key", ["distill.teacher", "train.init"])
@pytest.mark.slow
def test_a_resumed_run_keeps_the_hub_model_that_it_began_with(key, triplets, triplet_run, hub):
    weights = (triplet_run / "weights.safetensors").read_bytes()
    commit = hub.publish("lab/model", {"weights.safetensors": weights})
    command = *triplets, *sets(f"{key}=hf://lab/model", "data.test=[]"), "--out", "run"
    stop(*command, at=1)
    assert Run(Path("run")).about["models"] == {"hf://lab/model": commit}
    assert '"hf://lab/model"' in Path("run/config.toml").read_text()
    hub.publish("lab/model", {"weights.safetensors": b"another model"})
    shutil.rmtree("hub")
    assert "resuming" in spirit(*command, "--resume").stderr
    assert "not a readable weights file" in refused(*command[:-1], "new")


def test_a_run_is_not_resumed_with_another_teacher_at_the_same_path(triplets, triplet_run):
    shutil.copytree(triplet_run, "teacher")
    stop(*triplets, *sets("distill.teacher=teacher"), "--out", "run", at=1)
    path = Path("teacher/weights.safetensors")
    path.write_bytes(path.read_bytes()[:-4] + b"else")
    assert "teacher: has changed since run was started" in refused("train", "run", "--resume")


def test_a_git_lfs_pointer_is_named_as_one(triplets):
    Path("model").mkdir()
    Path("model/config.json").write_text("{}")
    pointer = Path("model/model.safetensors")
    pointer.write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\n")
    for setting in (
        f"train.init={pointer}",
        f"model.backbone_weights={pointer}",
        "model.backbone=./model",
    ):
        assert "run `git lfs pull`" in refused(
            *triplets, *sets(setting, "model.pretrained=true")
        ), setting


def test_a_file_on_the_web_is_downloaded_once_and_known_by_its_hash(hub):
    hub.publish("zoo", {"a.pth": b"one", "b.pth": b"two"})
    a, b = (Address(f"{hub.address}/zoo/resolve/main/{n}.pth", "the backbone", ()) for n in "ab")
    assert a.missing() is None and not a.path.exists()
    assert a.fetch() != b.fetch() and a.path.read_bytes() == b"one"
    hub.requests.clear()
    assert a.missing() is None and a.fetch() and not hub.requests


def test_an_open_clip_model_gives_the_embeddings_of_its_published_file(hub, monkeypatch):
    text = {"context_length": 77, "vocab_size": 49408, "width": 8, "heads": 2, "layers": 1}
    vision = {"image_size": 16, "layers": 1, "width": 64, "patch_size": 8}
    config = {"embed_dim": 8, "text_cfg": text, "vision_cfg": vision}
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "tiny", config)
    monkeypatch.setitem(open_clip.pretrained._PRETRAINED, "tiny", {"a": {"hf_hub": "lab/tiny/"}})
    clip = open_clip.CLIP(**config).eval()
    hub.publish("lab/tiny", {"open_clip_model.safetensors": save(clip.state_dict())})
    expected = clip.encode_text(open_clip.tokenize(["a photo of hook"]), normalize=True)
    torch.testing.assert_close(
        encode_classes("open_clip:tiny/a", None, ["hook"]), expected * 8**0.5
    )


@pytest.mark.slow
def test_a_stages_model_is_gone_when_the_next_is_made(triplets, monkeypatch):
    made, alive, build = [], [], Backbone.__init__

    def noting(backbone, *arguments):
        alive.append(sum(earlier() is not None for earlier in made))
        build(backbone, *arguments)
        # A cycle, as torch's compiler leaves.
        vars(backbone)["itself"] = backbone
        made.append(weakref.ref(backbone))

    monkeypatch.setattr(Backbone, "__init__", noting)
    gc.disable()
    try:
        spirit("train", "allcenters-ts", *triplets[2:])
    finally:
        gc.enable()
    # The teacher in training; the teacher and its student; the student in evaluation.
    assert alive == [0, 0, 1, 0]


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("model.backbone=facebook/dinov2-smal", "shows no such model"),
        ("model.backbone=./models/dino", "no such folder"),
        ("model.text=my text model", "no name on Hugging Face"),
    ],
)
def test_a_mistyped_name_is_not_blamed_on_the_network(triplets, setting, said):
    message = refused(*triplets, *sets(setting))
    assert said in message and "network" not in message


@pytest.mark.parametrize(
    "slip", [["allcenters"], ["alcenters"], ["demo", "--sett", "x"], ["demo", "--set", "epochs=1"]]
)
@pytest.mark.parametrize("folder", ["runs/demo", "elsewhere"])
def test_a_bare_eval_refuses_after_a_train_that_left_no_model(
    triplet_run, slip, folder, monkeypatch
):
    monkeypatch.setenv("SPIRIT_CACHE", "cache")
    shutil.copytree(triplet_run, folder)
    spirit("train", folder, "--resume")
    refused("train", *slip)
    if folder == "runs/demo":
        shutil.rmtree("cache")
    message = refused("eval")
    assert "left no model" in message and folder in message


@pytest.mark.slow
def test_a_bare_eval_takes_the_last_train_once_one_has_worked(triplet_run, triplets):
    shutil.copytree(triplet_run, "runs/old")
    refused("train", "allcenters")
    spirit(*triplets, "--out", "new")
    assert results("eval")["run"] == str(Path("new").resolve())
    assert [path.name for path in Path("runs").iterdir()] == ["old"]
    shutil.rmtree("new")
    assert "left no model" in refused("eval")


def test_every_result_names_its_run_and_dataset(triplet_run, triplet_data):
    run = Path(shutil.copytree(triplet_run, "moved")).resolve()
    data = Path(shutil.copytree(triplet_data, "other")).resolve()
    own = {"root": str(triplet_data), "format": "multibypass"}
    other, predictions = own | {"root": str(data)}, run / "eval/test/predictions.json"
    for arguments, name, dataset in [
        (["train", "moved", "--resume"], run, own),
        (["eval", "moved", *sets("data.root=other")], run, other),
        (["score", predictions, "--data", "other", "--format", "multibypass"], predictions, other),
    ]:
        found = results(*arguments)
        assert (found["run"], found["dataset"]) == (str(name), dataset)
        assert f"Run: {name}\nDataset: {dataset['root']}" in spirit(*arguments).stdout
    assert f"Run: {run}\nDataset: {triplet_data}" in spirit("table", "moved").stdout
    assert json.loads((triplet_run / "eval/test/results.json").read_text())["dataset"] == own
    report = (triplet_run / "eval/test/report.html").read_text()
    assert f"Run: {triplet_run.name}. Dataset: {triplet_data.name} (multibypass)" in report
    compared = results("compare", "moved", triplet_run)
    assert compared["runs"] == [str(run), str(triplet_run.resolve())]


@pytest.mark.parametrize(
    ("has_pip", "start"),
    [(True, "{} -m pip install"), (False, "uv pip install --python {}")],
)
def test_a_missing_extra_is_installed_by_its_packages_own_names(monkeypatch, has_pip, start):
    monkeypatch.setattr(versions, "find_spec", lambda name: name == "pip" and has_pip)
    fake_program("uv", "")
    monkeypatch.setenv("PATH", str(Path("bin").absolute()))
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    assert project["optional-dependencies"].keys() == versions.EXTRAS.keys()
    for extra, packages in project["optional-dependencies"].items():
        (cure,) = versions.missing_extra(extra, "this").cures
        assert cure == f"Run: {start.format(sys.executable)} {shlex.join(packages)}"
    assert "'tensorboard>=" in refused(
        "train", "allcenters", *sets(*TINY, "runtime.tensorboard=true")
    )


def test_nothing_tells_a_user_to_install_our_name_from_pypi():
    pages = [REPOSITORY / "README.md", *REPOSITORY.glob("docs/*/*.md")]
    for path in [*pages, *REPOSITORY.glob("python/**/*.py")]:
        assert not re.search(r"(install|upgrade) ['\"]?spirit[-_]", path.read_text()), path
