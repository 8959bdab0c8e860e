"""The fast recipe, and what it can add: lookback, blend, averaged weights and teachers."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from command import BACKBONE, HEAD, refused, sets, spirit
from footage import write_folder
from mishaps import LISTS, assert_same_weights, stop
from safetensors.torch import load_file
from spirit.config.experiments import load_config
from spirit.config.stages import stage_config
from spirit.data.demo.hard import write_hard_triplets
from spirit.inference import Predictor, Stream
from spirit.loader import open_frames
from spirit.models.backbones import Backbone
from spirit.models.heads.base import HeadContext
from spirit.models.heads.peak import PeakHead
from spirit.storage.runs.folder import Run
from spirit.training.optimiser import Updater

DATA = (*LISTS, "data.root=data", "data.format=table")
# Twenty training clips, so five updates to an epoch.
SMALL = (*BACKBONE, *HEAD, *DATA, "train.batch_size=4")
DEMO = ["train", "demo", *sets(*SMALL, "data.clip_len=3")]
EVERYTHING = sets(
    "data.lookback=[4,7]",
    "train.ema_epochs=1",
    "fast.sequence=true",
    "fast.head_share=2",
    "sequence.epochs=3",
    "train.select=last",
)


def stage_names(*settings):
    return [stage.name for stage in load_config("demo", settings).stages]


@pytest.fixture
def encoded(monkeypatch):
    """The count of frames that have entered a backbone, in training and outside it."""
    counts, real = {True: 0, False: 0}, Backbone.lower

    def lower(backbone, pixels):
        # A model is measured on black frames when it is built.
        if pixels.any():
            counts[backbone.training] += len(pixels)
        return real(backbone, pixels)

    monkeypatch.setattr(Backbone, "lower", lower)
    return counts


@pytest.mark.slow
def test_the_backbone_trains_on_one_frame_a_label_and_then_stays_fixed(five_videos, encoded):
    done = spirit(*DEMO, *sets("fast.head_share=3"), "--out", "run")
    # Outside training: the validation video in the first stage, and then each video once.
    assert encoded == {True: 20, False: 10 + 50}
    first, last = load_file("run/backbone.safetensors"), load_file("run/weights.safetensors")
    backbone = [key for key in last if key.startswith("backbone.")]
    assert backbone
    assert all(torch.equal(first[key], last[key]) for key in backbone)
    epochs = [row["stage"] for row in Run(Path("run")).log() if "train_loss" in row]
    assert epochs == ["backbone", "head", "head", "head"]
    assert not re.search(r"(fast|train)\..* ignored, because", done.stderr)

    spirit(*DEMO, *sets("data.lookback=[5]"), "--out", "other")
    assert encoded == {True: 20, False: 60}


def test_the_peak_head_weighs_each_token_by_its_own_score():
    torch.manual_seed(0)
    context = HeadContext({"ivt": ["a", "b", "c"]}, "ivt", None, [(5, 2, 2)], clip_len=2)
    head, tokens = PeakHead(context, PeakHead.Options()), 4 * torch.randn(3, 4, 5)
    index = [[0, 1], [2, 2]]
    logits = head(tokens, torch.tensor(index))["ivt"].detach()
    weights, biases = (parameter.detach().numpy() for parameter in head.parameters())
    for clip, frames in enumerate(index):
        for label in range(3):
            scores = tokens[frames].reshape(8, 5).numpy() @ weights[label] + biases[label]
            expected = np.average(scores, weights=np.exp(scores))
            assert logits[clip, label] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", ["allcenters", "crossval", "challenge", "cholect45", "cholect50"])
def test_a_fast_config_ends_in_the_model_of_its_plain_one(name):
    plain, fast = load_config(name), load_config(f"{name}-fast")
    assert [stage.name for stage in plain.stages] == ["train"]
    last = stage_config(fast, fast.stages[-1])
    assert last.data == plain.data
    assert last.model.model_dump() == plain.model.model_dump() | {"frozen_blocks": "all"}


def test_other_recipes_take_the_place_of_the_fast_one():
    assert stage_names("fast.enabled=false") == stage_names("train.init=run") == ["train"]
    assert stage_names("model.backbone=swin3d", "model.head=flat") == ["train"]
    assert stage_names("model.frozen_blocks=all") == ["head"]
    assert stage_names("task=phases") == ["classifier", "sequence"]
    assert stage_names("distill.enabled=true") == ["teacher", "student"]


def test_what_the_head_stage_lacks_is_refused_before_the_backbone_trains(five_videos):
    assert "model.text_weights" in refused(*DEMO, *sets("model.text=dinotxt"), "--out", "run")
    assert "absent" in refused(*DEMO, *sets("fast.teachers=[absent]"), "--out", "run")
    plain = sets("data.lookback=[9]", "fast.enabled=false")
    assert "data.lookback needs" in refused(*DEMO, *plain, "--out", "run")
    assert not Path("run").exists()


@pytest.mark.slow
def test_a_run_with_everything_resumes_in_each_stage(five_videos, monkeypatch):
    for seed in (1, 2):
        spirit(*DEMO, *sets(f"train.seed={seed}"), "--out", f"teacher{seed}")
    untaught = [*DEMO, *EVERYTHING]
    command = [*untaught, *sets("fast.teachers=[teacher1,teacher2]")]
    stop(*command, "--out", "broken", at=2)
    # In the head's second epoch, and then in the sequence stage.
    for updates in (8, 4):
        stop("train", "broken", "--resume", at=updates)
    assert Path("broken/state-sequence.pt").exists()
    spirit("train", "broken", "--resume")
    monkeypatch.setenv("SPIRIT_CACHE", "other-cache")
    spirit(*command, "--out", "whole")
    assert_same_weights("whole", "broken")
    spirit(*untaught, "--out", "untaught")
    with pytest.raises(AssertionError):
        assert_same_weights("whole", "untaught")


@pytest.mark.slow
def test_a_stream_with_lookback_and_blend_gives_the_scores_of_predict(five_videos, encoded):
    spirit(*DEMO, *EVERYTHING, *sets("runtime.eval_batch_size=2"), "--out", "run")
    predictor = Predictor("run")
    evaluated = json.loads(Path("run/eval/test/predictions.json").read_text())["d"]
    predicted = predictor.predict("data/d.mp4").values
    np.testing.assert_allclose(list(evaluated.values()), predicted, atol=1e-6)

    numbers = [*range(20), *range(23, 60), *range(80, 100)]
    frames = open_frames(write_folder(Path("gaps"), numbers), size=(32, 32))
    encoded[False] = 0
    scores = predictor.predict("gaps", folder_fps=1).values
    assert encoded[False] == len(numbers)
    stream = Stream("run")
    live = list(map(stream.push, frames.read(range(len(numbers))), numbers))
    np.testing.assert_allclose(live, scores, atol=1e-5)
    spirit(
        "predict",
        "run",
        "data/d.mp4",
        "--out",
        "p.csv",
        "--attention",
        "shown",
        "--at",
        8,
        "--show-out-of-body",
    )
    assert list(Path("shown").glob("*.png"))


@pytest.mark.slow
def test_the_kept_weights_are_the_moving_average(five_videos, monkeypatch):
    history, real = [], Updater.step

    def step(updater, *arguments):
        loss = real(updater, *arguments)
        history.append({k: v.double() for k, v in updater.objective.module.state_dict().items()})
        return loss

    monkeypatch.setattr(Updater, "step", step)
    short = "data.size=[32,32]", "train.batch_size=4", "train.epochs=2", "train.select=last"
    command = ["train", "demo-plain", *sets(*DATA, *short, "model.head=flat")]
    spirit(*command, *sets("train.ema_epochs=0.8"), "--out", "averaged")
    spirit(*command, "--out", "latest")
    # Validating the average leaves training as it was.
    torch.testing.assert_close(history[9], history[19], atol=0, rtol=0)
    for key, kept in load_file("averaged/weights.safetensors").items():
        if kept.is_floating_point():
            mean = sum(weights[key] for weights in history[:4]) / 4
            for weights in history[4:10]:
                mean = 0.75 * mean + 0.25 * weights[key]
            torch.testing.assert_close(kept, mean.float())


def test_the_harder_set_has_a_long_tail_and_up_to_three_tools():
    write_hard_triplets(Path("hard"), videos=1, episodes=120)
    labels = json.loads(Path("hard/label_files_challenge/C1V1.json").read_text())
    assert len(open_frames("hard/videos/C1V1.mp4")) == len(labels["images"])
    per_class = np.bincount([row["category_id"] for row in labels["annotations"]])
    assert per_class.max() > 4 * np.median(per_class)
    assert set(np.bincount([row["image_id"] for row in labels["annotations"]])) == {1, 2, 3}
