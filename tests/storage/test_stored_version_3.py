"""Weights and stores of version 3, and runs, reviews and phase predictions of version 2."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from command import REPOSITORY, results, sets, spirit
from spirit.inference import Predictor
from spirit.loader import open_frames

STORED = REPOSITORY / "tests/stored/v3"
LABELS = ["--data", STORED / "data", "--format", "table"]


def stored_scores(folder):
    if (path := folder / "predictions.json").exists():
        return list(json.loads(path.read_text())["a"].values())
    return np.loadtxt(folder / "predictions/a-scores.csv", delimiter=",", skiprows=1)[:, 1:]


@pytest.mark.parametrize("name", ["triplets", "phases", "prototypes"])
def test_a_run_predicts_what_it_did_at_two_a_second(name):
    scores = Predictor(STORED / name).predict(STORED / "data/a.mp4")
    assert scores.seconds.tolist() == [k / 2 for k in range(12)]
    np.testing.assert_allclose(scores.values, stored_scores(STORED / name / "eval/test"), atol=2e-3)


def test_a_run_of_two_tracks_is_evaluated_as_it_was():
    run = Path(shutil.copytree(STORED / "triplets", "run"))
    again = results("eval", run, *sets(f"data.root={STORED / 'data'}"), "--out", "again")
    assert again["tracks"]["phase"]["protocol"]["frames"] == 12
    then = stored_scores(run / "eval/test/phase")
    np.testing.assert_allclose(stored_scores(Path("again/phase")), then, atol=2e-3)


def test_predictions_are_scored_and_a_review_is_added_to():
    then = json.loads((STORED / "phases/eval/test/results.json").read_text())
    assert results("score", STORED / "predicted", *LABELS)["accuracy"] == then["accuracy"]
    shutil.copytree(STORED / "review", "review")
    added = [STORED / "data/b.mp4", "--out", "review", "--no-labels", "--show-out-of-body"]
    spirit("review", STORED / "phases", *added)
    assert all(f'"id": "{id}"' in Path("review/index.html").read_text() for id in "ab")


def test_a_store_keeps_its_tolerance_and_its_frames_times():
    store = open_frames(STORED / "padded.frames")
    video = open_frames(STORED / "data/a.mp4", 1, (16, 16), tolerance=1, fit="pad")
    assert (store.tolerance, store.times.tolist()) == (1, video.times.tolist())
    assert abs(store.read(range(6)).astype(int) - video.read(range(6))).mean() < 1
