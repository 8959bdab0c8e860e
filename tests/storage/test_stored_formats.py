"""Files that released versions wrote. They are never made again: a new version adds a folder."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from command import REPOSITORY, refused, results, sets, spirit
from footage import write_folder
from spirit.inference import Predictor

STORED = REPOSITORY / "tests/stored/v1"


@pytest.fixture
def data(tmp_path):
    for name in "ab":
        write_folder(tmp_path / "data" / name, range(12))
    shutil.copy(STORED / "labels.csv", "data")
    return sets("data.root=data")


def test_a_finished_triplet_run_predicts_what_it_did(data):
    expected = json.loads((STORED / "triplets/eval/test/predictions.json").read_text())["a"]
    np.testing.assert_allclose(
        Predictor(STORED / "triplets").predict("data/a").values, list(expected.values()), atol=1e-4
    )
    again = results("eval", shutil.copytree(STORED / "triplets", "run"), *data)
    assert results("table", STORED / "triplets")["rows"]["triplets"][0]["ap"] == pytest.approx(
        again["ap"], abs=0.02
    )


def test_an_unfinished_run_resumes(data):
    shutil.copytree(STORED / "stopped", "run")
    assert "resuming epoch 1 after step 1" in spirit("train", "run", "--resume", *data).stderr
    np.testing.assert_allclose(
        *(Predictor(run).predict("data/a").values for run in ("run", STORED / "triplets")),
        atol=1e-3,
    )


def test_a_phase_run_and_its_predictions_open(data):
    stored = STORED / "phases/eval/test"
    expected = np.loadtxt(stored / "predictions/a-scores.csv", delimiter=",", skiprows=1)[:, 1:]
    np.testing.assert_allclose(
        Predictor(STORED / "phases").predict("data/a").values, expected, atol=1e-4
    )
    scored = results("score", stored / "predictions", "--data", "data", "--format", "table")
    then = json.loads((stored / "results.json").read_text())["by_video"]["a"]
    assert {key: scored["by_video"]["a"][key] for key in then} == then


def test_a_later_version_is_refused():
    path = Path(shutil.copytree(STORED / "triplets", "run"), "run.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 99}))
    assert "needs a later release" in refused("eval", "run")
