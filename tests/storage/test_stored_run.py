"""Runs with weights and states of version 2, as they were written."""

import json
import shutil

import numpy as np
import pytest
import spirit as api
from command import REPOSITORY, refused, results, sets, spirit
from mishaps import cut
from spirit.inference import Predictor

STORED = REPOSITORY / "tests/stored/v2"


def test_stored_fingerprints_still_tell_their_dataset_from_another():
    shutil.copytree(STORED / "stopped", "run")
    cut(shutil.copytree(STORED / "data", "other") + "/b/000003.png")
    resume = ["train", "run", "--resume"]
    assert "the recordings of b differ" in refused(*resume, *sets("data.root=other"))
    resumed = spirit(*resume, *sets(f"data.root={STORED / 'data'}"))
    assert "resuming epoch 1 after step 1" in resumed.stderr


def test_a_fast_run_with_lookback_and_blend_predicts_what_it_did():
    expected = json.loads((STORED / "triplets/eval/test/predictions.json").read_text())["a"]
    predicted = Predictor(STORED / "triplets").predict(STORED / "data/a").values
    np.testing.assert_allclose(predicted, list(expected.values()), atol=2e-5)
    run = shutil.copytree(STORED / "triplets", "run")
    stored = json.loads((STORED / "triplets/eval/test/results.json").read_text())
    again = results("eval", run, *sets(f"data.root={STORED / 'data'}"))
    assert again["ap"] == pytest.approx(stored["ap"], abs=0.02)


def test_a_hidden_markov_run_gives_the_scores_and_features_that_it_did():
    run, video = STORED / "phases", STORED / "data/a"
    expected = np.loadtxt(run / "eval/test/predictions/a-scores.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(Predictor(run).predict(video).values, expected[:, 1:], atol=1e-4)
    stored, again = np.load(STORED / "features-a.npz"), api.features(run, video)
    np.testing.assert_allclose(again.features, stored["features"], atol=1e-4)
    np.testing.assert_array_equal(again.numbers, stored["numbers"])


def test_a_video_without_any_phase_keeps_the_fingerprint_that_stored_runs_have(triplet_run):
    about = json.loads((triplet_run / "run.json").read_text())
    assert about["dataset"]["labels"]["C1V1"] == "0cffbfdc91a2200e4b4e079841ee58aa"
