"""Stages in a config, and the checks before a run starts."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from command import TINY, refused, sets, spirit
from footage import write_folder
from safetensors.torch import load_file
from spirit.config.experiments import load_config
from spirit.config.stages import stage_config
from spirit.errors import InputError
from spirit.models.card import read_card
from spirit.storage.runs.folder import Run

STAGES = """
extends = "allcenters"

[[stages]]
name = "frames"
data.clip_len = 1
model.frozen_blocks = 0
train.optimizer = "sgd"

[[stages]]
name = "clips"
start = "frames"
model.frozen_blocks = "all"
train = { epochs = 2, augment = "none" }
"""


@pytest.fixture
def staged(triplets):
    Path("staged.toml").write_text(STAGES)
    return ["train", "staged.toml", *triplets[2:]]


@pytest.mark.slow
def test_each_stage_has_its_own_settings_and_starts_from_another(staged):
    spirit(*staged, *sets("stages.clips.train.epochs=3"), "--out", "run")
    files = [Path("run/frames.safetensors"), Path("run/weights.safetensors")]
    assert [read_card(file).clip_len for file in files] == [1, 3]
    first, last = map(load_file, files)
    moved = {key.split(".")[0] for key in first if not torch.equal(first[key], last[key])}
    assert moved == {"head"}
    rows = map(json.loads, Path("run/metrics.jsonl").read_text().splitlines())
    assert [row["stage"] for row in rows if "kept" in row] == ["frames", *["clips"] * 3]
    assert "finished already" in spirit("train", "run", "--resume").stderr
    assert "stages.clips.train.epochs = 3, not 2" in refused(*staged, "--out", "run", "--resume")


@pytest.mark.slow
def test_stages_spell_out_the_usual_recipe(triplets):
    Path("long.toml").write_text(
        'extends = "allcenters"\nstages = [{ name = "teacher" }, '
        '{ name = "student", objective = "distillation", teachers = ["teacher"] }]'
    )
    spirit("train", "long.toml", *triplets[2:], "--out", "long")
    spirit(*triplets, *sets("distill.enabled=true"), "--out", "short")
    weights = [load_file(f"{run}/weights.safetensors") for run in ("long", "short")]
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_a_later_file_replaces_the_stages():
    Path("staged.toml").write_text(STAGES)
    Path("child.toml").write_text('extends = "staged.toml"\n[[stages]]\nname = "only"')
    assert [stage.name for stage in load_config("child.toml").stages] == ["only"]
    assert [stage.name for stage in load_config("staged.toml", ["stages=[]"]).stages] == ["train"]


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("stages.clip.train.lr=1", "has no stage clip; its stages are frames, clips"),
        ("stages.clips.train.epoch=1", "stages.clips: unknown key train.epoch"),
        ("stages.clips.start=frame", "did you mean frames?"),
        ("stages.clips.data.root=x", "all stages have the same videos"),
        ("stages.clips.objective=distillation", "has 0 teachers"),
        ("stages.frames.objective=sequence", "a sequence model comes last"),
        ("stages.clips.objective=guess", "stages.clips.objective: 'guess' is not one of"),
    ],
)
def test_a_faulty_stage_is_refused_before_any_is_trained(staged, setting, cause):
    assert cause in refused(*staged, *sets(setting))
    assert not Path("runs").exists()


def test_a_count_of_blocks_that_freezes_everything_is_not_silent(triplet_data):
    others = [setting for setting in TINY if "backbone" not in setting and "frozen" not in setting]
    command = ["train", "allcenters", *sets(f"data.root={triplet_data}", *others)]
    message = refused(*command, *sets("model.backbone=resnet18"))
    assert "model.frozen_blocks = 16 freezes all of resnet18, which has 4 blocks" in message
    meant = sets("model.backbone=test_resnet", "model.frozen_blocks=9")
    assert "freezes all of test_resnet" in spirit(*command, *meant).stderr


@pytest.mark.parametrize(
    ("config", "stage"),
    [("demo", "backbone"), ("demo", "head"), ("allcenters-ts", "student"), ("flat", "train")],
)
def test_a_stage_of_a_usual_recipe_can_be_set(config, stage):
    whole = load_config(config, [f"stages.{stage}.train.lr=0.25"])
    rates = {other.name: stage_config(whole, other).train.lr for other in whole.stages}
    assert rates.pop(stage) == 0.25 not in rates.values()


@pytest.mark.slow
def test_a_run_stores_its_stages_and_not_the_keys_that_chose_them(triplets):
    own = "fast.enabled=true", "stages.head.train.epochs=2", "stages.backbone.train.epochs=1"
    spirit(*triplets, *sets(*own, "data.test=[]"), "--out", "run")
    stored = Path("run/config.toml").read_text()
    assert "[[stages]]" in stored and "[fast]" not in stored
    epochs = [row["stage"] for row in Run(Path("run")).log() if "train_loss" in row]
    assert epochs == ["backbone", "head", "head"]


def test_an_option_is_checked_by_the_head_that_has_it():
    assert load_config("demo", ["model.head=linear", "model.width=66"]).model.head_options == {}
    with pytest.raises(InputError, match="width"):
        load_config("demo", ["model.width=66"])


@pytest.mark.slow
def test_too_many_pairs_for_the_memory_are_refused_with_advice():
    for name in "ab":
        write_folder(Path("data", name), range(20), first=ord(name))
    rows = [f"{'ab'[k % 2]},0,20,tool{k % 40},verb{k % 7},organ{k % 600}\n" for k in range(2000)]
    Path("data/labels.csv").write_text("video,start,end,instrument,verb,target\n" + "".join(rows))
    data = "data.root=data", "data.format=table", "data.train=[a]", "data.val=[]", "data.test=[b]"
    command = [
        "-m",
        "spirit",
        "train",
        "allcenters",
        *sets(*data, "model.text=learned", "model.pretrained=false"),
    ]
    capped = ["prlimit", "--data=8000000000", sys.executable, *command, *sets("runtime.device=cpu")]
    done = subprocess.run(capped, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    assert "40 i, 7 v, 600 t" in done.stderr
    assert "runtime.accumulate = " in done.stderr and "model.pic = false" in done.stderr
