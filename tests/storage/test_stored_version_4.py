"""Weights of version 4, run folders of version 3, and feature files of version 2."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import spirit
from command import REPOSITORY, invoke
from spirit.inference import Predictor
from spirit.inference.features import write_features

STORED = REPOSITORY / "tests/stored/v4/models"


def stored_scores(folder):
    if (path := folder / "predictions.json").exists():
        return list(json.loads(path.read_text())["a"].values())
    return np.loadtxt(folder / "predictions/a-scores.csv", delimiter=",", skiprows=1)[:, 1:]


@pytest.mark.parametrize(
    ("name", "recording"),
    [("phases", "data/a.mp4"), ("plus", "data/a.mp4"), ("on-features", "features/a.npz")],
)
def test_a_run_predicts_what_it_did(name, recording):
    scores, then = Predictor(STORED / name).predict(STORED / recording), STORED / name / "eval/test"
    np.testing.assert_allclose(scores.values, stored_scores(then), atol=1e-4)
    assert list(scores.further) == (["step"] if name == "phases" else [])
    for track, values in scores.further.items():
        np.testing.assert_allclose(values, stored_scores(then / track), atol=1e-4)


def test_stored_features_are_those_that_their_model_still_gives():
    write_features(STORED / "plus", [STORED / "data/a.mp4"], out=Path("f"))
    then, now = np.load(STORED / "features/a.npz"), np.load("f/a.npz")
    np.testing.assert_allclose(now["features"], then["features"], atol=1e-4)
    # Otherwise a model that was trained on stored features would refuse new ones.
    assert (now["encoder_id"], now["recording"]) == (then["encoder_id"], then["recording"])


def test_weights_alone_still_know_what_their_features_were_trained_on():
    weights = shutil.copy(STORED / "on-features/weights.safetensors", "alone.safetensors")
    data = {"root": STORED / "data", "features": STORED / "features", "format": "table"}
    overrides = {f"data.{key}": str(value) for key, value in data.items()}
    # The sequence model was trained on b, and the backbone behind the features on c.
    assert spirit.evaluate(weights, overrides=overrides)["protocol"]["trained_on"] == ["b", "c"]


def test_a_stopped_run_of_version_3_is_resumed():
    shutil.copytree(STORED / "stopped", "run")
    resumed = invoke("train", "run", "--resume", "--set", f"data.root={STORED / 'data'}")
    assert resumed.exit_code == 0, resumed.output
    assert "resuming epoch 1 after step 2" in resumed.stderr
