"""Settings as people type them: other spellings are taken, and a slip is named where it is."""

import shutil
from pathlib import Path

import pytest
from command import REPOSITORY, refused
from spirit.config.experiments import load_config
from spirit.config.schema import LABEL_KEYS
from spirit.config.settings import refuse_unused
from spirit.errors import InputError
from spirit.storage.runs.folder import Run


def message(name, overrides=()):
    with pytest.raises(InputError) as error:
        load_config(name, overrides)
    return str(error.value)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("train.learning_rate", "train.lr"),
        ("learning_rate", "train.lr"),
        ("sequence.learning_rate", "sequence.lr"),
        ("train.backbone_learning_rate", "train.backbone_lr"),
        ("epochs", "train.epochs"),
        ("trian.epochs", "train.epochs"),
        ("sequense.epochs", "sequence.epochs"),
        ("train.num_epochs", "train.epochs"),
        ("train.batchsize", "train.batch_size"),
        ("train.batch-size", "train.batch_size"),
        ("train.optimiser", "train.optimizer"),
        ("train.grad_clip", "train.clip_norm"),
        ("train.device", "runtime.device"),
        ("train.workers", "runtime.threads"),
        ("data.image_size", "data.size"),
        ("data.resolution", "data.size"),
        ("model.tracks", "tracks"),
        ("stages.train.trian.lr", "stages.train.train.lr"),
    ],
)
def test_an_unknown_key_is_blamed_on_set_and_the_right_one_suggested(typed, meant):
    said = message("allcenters-open", [f"{typed}=1"])
    assert said.startswith(f"--set: unknown key {typed}; did you mean {meant}?")


def test_a_slip_is_reported_in_the_file_or_the_option_that_has_it():
    Path("base.toml").write_text('extends = "table-6"\ntrain.epochs = 0')
    Path("top.toml").write_text('extends = "base.toml"\nsweep.train.lr = [-1]')
    lines = message("top.toml", ["table.rdv.train.colour=red"]).splitlines()
    assert [line.split(" ")[:2] for line in sorted(lines)] == [
        ["--set:", "unknown"],
        ["base.toml:", "train.epochs"],
        ["top.toml:", "train.lr"],
    ]
    assert "the keys of [train] are epochs, " in min(lines)
    assert message("demo", {"train.epochs": 0}).startswith("overrides: train.epochs = 0")
    assert "or should be 'all'" in message("demo", ["model.frozen_blocks=none"])
    assert "did you mean top.toml?" in message("tpo.toml") and "spirit init ." in message(".")
    assert "configs" not in message("demo", ["model.width=66"])


def test_the_obvious_spellings_mean_the_same():
    usual = "data.size=[96,96]", "tracks=[phase,event]", "data.columns.phase=P", "data.test=[a]"
    other = "data.size=96", "tracks=[Phases,events]", "data.columns.phases=P", "data.test=a"
    assert load_config("demo-phases", other) == load_config("demo-phases", usual)
    assert load_config("demo", ["task=phase"]) == load_config("demo", ["task=phases"])
    assert "one number, such as 224" in message("demo", ["data.size=224x224"])


def test_a_rate_may_be_a_ratio_and_a_wrong_number_is_explained_in_plain_words():
    assert load_config("demo", ["data.fps=50/25"]).data.fps == 2
    with_features = ["data.features=features", "data.fps=30000/1001"]
    assert load_config("demo-phases", with_features).data.fps == 30000 / 1001
    assert "need not be the videos' own rate" in message("demo", ["data.fps=30000/1001"])
    assert message("demo", ["data.fps=1/0"]).endswith("'1/0': should be a number")
    assert "nan: should be" in message("demo", ["data.fps=nan"])
    assert message("demo", ["train.lr=1,5"]).endswith("'1,5': should be a number")
    assert message("demo", ["train.epochs=2.5"]).endswith("2.5: should be a whole number")


@pytest.mark.parametrize("change", ["data.split=leave-one-centre-out", "data.held_out=A"])
def test_another_split_drops_the_lists_and_keeps_the_seed_and_the_shares(change):
    text = 'split = "random"\nsplit_seed = 7\ntest_share = 0.5\nval_share = 0.3\ntest = ["a"]'
    Path("c.toml").write_text(f"[data]\n{text}")
    data = load_config("c.toml", [change]).data
    assert (data.split_seed, data.test_share, data.val_share, data.test) == (7, 0.5, 0.3, None)


def test_a_command_refuses_a_setting_that_it_does_not_use():
    refuse_unused(["data.columns.phase=P"], LABEL_KEYS, "spirit summary")
    with pytest.raises(InputError, match=r"--set: spirit summary does not use data\.drop"):
        refuse_unused(["data.drop=[a]"], LABEL_KEYS, "spirit summary")
    assert "does not use train.lr" in refused("data", "labels", ".", "--set", "train.lr=1")
    assert "did you mean data.columns" in refused("init", ".", "--set", "columns=1")


def test_phase_head_is_a_track_in_a_stored_run_and_refused_anywhere_else():
    run = Run(Path(shutil.copytree(REPOSITORY / "tests/stored/v2/triplets", "run")))
    assert load_config(shutil.copy("run/config.toml", "copy.toml")).tracks == []
    for path in (Path("run/config.toml"), Path("run/run.json"), Path("copy.toml")):
        path.write_text(path.read_text().replace("phase_head = false", "phase_head = true"))
    assert run.config.tracks == run.trained_config.tracks == ["triplet", "phase"]
    assert 'tracks = ["triplet", "phase"]' in message("copy.toml")
