"""A first result from a few operations: `spirit init`, and leaving out each case in turn."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from command import BACKBONE, refused, results, sets, spirit
from encoded import count_encoded
from spirit.config.experiments import load_config, load_experiment
from spirit.config.schema import Data
from spirit.config.settings import settings_of
from spirit.data.recordings import open_dataset
from spirit.data.splits import make_split
from spirit.inference import Predictor, Stream
from spirit.loader import open_frames
from spirit.models.create import random_model
from spirit.storage.runs.folder import Run
from spirit.training.experiment.loading import with_folds

FROZEN = sets(*BACKBONE, "model.frozen_blocks=all", "train.batch_size=64")
IN_TURN = "data.split=leave-one-out"


@pytest.fixture
def cases(phase_data):
    """The five videos as three cases, and the config that `spirit init` writes for them."""
    root = Path(shutil.copytree(phase_data, "data")).absolute()
    (root / "videos.csv").write_text("video,case\na01,x\na02,y\na03,x\na04,z\na05,z\n")
    spirit("init", root)
    return root


@pytest.mark.slow
def test_each_case_is_left_out_once_and_each_frame_is_encoded_once(cases, monkeypatch):
    monkeypatch.setenv("SPIRIT_CACHE", str(Path("cache").absolute()))
    encoded = count_encoded(monkeypatch)
    printed = results("train", "spirit.toml", *FROZEN, *sets(IN_TURN), "--out", "run")
    (folds,) = printed["rows"].values()
    assert [list(fold["by_video"]) for fold in folds] == [["a01", "a03"], ["a02"], ["a04", "a05"]]
    assert sum(encoded) == sum(fold["protocol"]["frames"] for fold in folds)
    for fold, (run, _) in zip(folds, Run(Path("run")).members, strict=True):
        rest = sorted({f"a0{k}" for k in range(1, 6)} - set(fold["by_video"]))
        assert sorted(run.about["split"]["lists"]["train"]) == rest
        assert fold["accuracy"] > fold["commonest_phase"]["accuracy"] and not run.log()
    together = json.loads(Path("run/eval/test/results.json").read_text())
    assert together["by_video"] == {id: row for f in folds for id, row in f["by_video"].items()}
    live = np.average([fold["live"]["accuracy"] for fold in folds], weights=[2, 1, 2])
    assert together["live"]["accuracy"] == pytest.approx(live)
    assert results("train", "run", "--resume") == printed


@pytest.mark.slow
def test_the_starter_model_streams_what_its_report_scores_as_live(cases):
    scored = results(
        "train",
        "spirit.toml",
        *FROZEN,
        *sets("data.train=[a01,a03]", "data.test=[a02]", "data.tolerance=0"),
        "--out",
        "run",
    )
    video = next(cases.rglob("a02.*"))
    frames, stream = open_frames(video, 1, (32, 32)), Stream("run")
    pushed = [stream.push(frame, k) for k, frame in enumerate(frames.read(range(len(frames))))]
    truth = open_dataset(Data(root=cases, format="table")).videos["a02"].ids("phase")
    assert np.mean(np.argmax(pushed, axis=1) == truth) == pytest.approx(scored["live"]["accuracy"])
    predictor = Predictor("run")
    assert not predictor.online and not np.allclose(predictor.predict(video).values, pushed)


def test_predict_gives_what_the_report_scored_with_the_settings_of_init(cases):
    spirit(
        "train",
        "spirit.toml",
        *FROZEN,
        *sets("data.train=[a01]", "data.test=[a02]"),
        "--out",
        "run",
    )
    scored = np.loadtxt("run/eval/test/predictions/a02-scores.csv", delimiter=",", skiprows=1)
    predicted = Predictor("run").predict(next(cases.rglob("a02.*")))
    np.testing.assert_allclose(predicted.values, scored[:, 1:], atol=1e-4)


@pytest.mark.slow
def test_the_offline_model_says_so_and_has_no_epochs(cases):
    offline = sets("sequence.model=hmm-offline", "sequence.epochs=3")
    said = spirit("train", "spirit.toml", *FROZEN, *offline, "--out", "run")
    assert "sequence.epochs are ignored, because hmm-offline is fitted without" in said.stderr
    assert not Predictor("run").online


def test_triplets_are_refused_before_training(triplets):
    stages = '[{name="frames"}, {name="video", objective="sequence", start="frames"}]'
    message = refused(*triplets, *sets(f"stages={stages}", "sequence.model=hmm"))
    assert "hmm needs one class for each second" in message


def test_the_shipped_cross_validation_has_the_settings_that_init_writes(cases):
    # The time-lapse has one frame a second, and each is read exactly.
    written = settings_of(load_config("spirit.toml", [IN_TURN, "data.tolerance=0"]))
    assert written == settings_of(load_config("cholec80-timelapse", [f"data.root={cases}"]))


def test_init_spends_no_video_on_validation_unless_asked(cases):
    data = load_config("spirit.toml").data
    assert (len(data.train + data.test), data.val) == (5, [])
    spirit("init", cases, *sets("data.val_share=0.2"), "--out", "val.toml")
    assert load_config("val.toml").data.val
    spirit("init", cases, *sets(IN_TURN), "--out", "turns.toml")
    assert len(with_folds(load_experiment("turns.toml").variants)) == 3


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"fold": 2}, (["a01", "a03", "a04", "a05"], [], ["a02"])),
        ({"val": ["a03"]}, (["a04", "a05"], ["a03"], ["a02"])),
        ({"train": ["a02", "a04"], "fold": 2}, (["a02"], [], ["a04"])),
        ({"test": ["a04"]}, (["a01", "a03", "a02"], [], ["a04"])),
    ],
)
def test_lists_that_are_given_still_hold(cases, given, expected):
    data = Data(root=cases, format="table", split="leave-one-out", **given)
    assert tuple(make_split(open_dataset(data), data).lists.values()) == expected


def test_folds_join_a_sweep_and_a_dropped_case_has_none(cases):
    variants = with_folds(
        load_experiment(
            "spirit.toml", [IN_TURN, "sweep.train.seed=[3,4]", "data.drop=[a02]"]
        ).variants
    )
    runs = [(variant.config.train.seed, variant.config.data.fold) for variant in variants]
    assert runs == [(3, 1), (3, 3), (4, 1), (4, 3)]
    assert len(with_folds(load_experiment("spirit.toml", [IN_TURN, "data.fold=2"]).variants)) == 1


def test_an_ensemble_is_made_for_each_fold(cases):
    Path("pair.toml").write_text('ensemble.members = ["spirit.toml", "spirit.toml"]')
    experiment = load_experiment("pair.toml", [IN_TURN], with_folds)
    folds = {variant.folder: variant.config.data.fold for variant in experiment.variants}
    members = [ensemble["members"] for ensemble in experiment.ensembles.values()]
    assert [[folds[name] for name in pair] for pair in members] == [[1, 1], [2, 2], [3, 3]]


def test_one_case_cannot_be_left_out(cases):
    assert "at least two" in refused("train", "spirit.toml", *sets(IN_TURN, "data.train=[a01,a03]"))
    assert "has only 3" in refused("train", "spirit.toml", *sets(IN_TURN, "data.fold=4"))


def test_the_class_token_is_the_networks_or_else_the_mean_patch(cases):
    classes = open_dataset(load_config("spirit.toml").data).classes
    pixels = torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8)
    for name, pool in (
        ("test_vit", lambda tokens: tokens[:, 0]),
        ("test_resnet", lambda maps: maps.mean(dim=(2, 3))),
    ):
        backbone = [f"model.backbone={name}", "data.size=[32,32]"]
        config = load_config(
            "spirit.toml", [*backbone, "model.head=clip", "model.class_token=true"]
        )
        model = random_model(config, classes).eval()
        images = (pixels.permute(0, 3, 1, 2) - model.backbone.mean) / model.backbone.std
        expected = pool(model.backbone.net.forward_features(images))
        torch.testing.assert_close(model.encode(pixels)[:, 0], expected)
        # The cache tells the two apart by this.
        assert (model.tokeniser.form == 1) == (name == "test_resnet")
        # The instruments' token goes before it.
        both = random_model(load_config("spirit.toml", backbone), classes).eval()
        both.backbone.load_state_dict(model.backbone.state_dict())
        torch.testing.assert_close(both.encode(pixels)[:, 0].chunk(2, dim=1)[1], expected)
