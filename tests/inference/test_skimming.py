"""Every second of a video is encoded, unless `look_every` asks for fewer."""

import csv
from pathlib import Path

import numpy as np
import pytest
from command import BACKBONE, results, sets, spirit
from encoded import count_encoded
from footage import write
from spirit.inference import Predictor
from spirit.models.recogniser import Recogniser

COLOURS = np.array([(200, 200, 60), (60, 200, 60), (60, 60, 200)])
LENGTHS = {"a": (100, 150, 150), "b": (130, 101, 169), "c": (123, 158, 119)}
TINY = sets(*BACKBONE[:3], "data.size=[32,32]")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    root = tmp_path_factory.mktemp("study")
    rows, rng = ["video,start,end,phase"], np.random.default_rng(0)
    for id, lengths in LENGTHS.items():
        colours = COLOURS[np.repeat(range(3), 2 * np.array(lengths))]
        noisy = colours[:, None, None] + rng.integers(-30, 30, (len(colours), 32, 32, 1))
        write(root / f"{id}.mp4", frames=list(noisy.astype(np.uint8)), fps=2)
        edges = np.cumsum([0, *lengths])
        rows += [f"{id},{edges[k]},{edges[k + 1]},p{k}" for k in range(3)]
    (root / "labels.csv").write_text("\n".join(rows))
    data = sets(f"data.root={root}", "data.train=[a,b]", "data.test=[c]")
    run = tmp_path_factory.mktemp("run")
    return root, run, results("train", "cholec80-timelapse", *data, *TINY, "--out", run)


@pytest.fixture
def encoded(monkeypatch):
    """The sizes of the batches that are encoded, with an empty cache."""
    monkeypatch.setenv("SPIRIT_CACHE", str(Path("cache").absolute()))
    return count_encoded(monkeypatch)


@pytest.mark.slow
def test_boundaries_are_to_the_second_from_a_fraction_of_the_frames(study, encoded):
    root, run, _ = study
    scores = Predictor(run, look_every=8).predict(root / "c.mp4")
    assert np.bincount(scores.values.argmax(axis=1)).tolist() == list(LENGTHS["c"])
    assert 400 / 8 <= sum(encoded) < 400 / 5

    encoded.clear()
    again = Predictor(run, look_every=8).predict(root / "c.mp4")
    np.testing.assert_array_equal(again.values, scores.values)
    assert not encoded


def test_by_default_predict_encodes_every_second_and_gives_the_scores_of_eval(study, encoded):
    root, run, evaluated = study
    scores = Predictor(run).predict(root / "c.mp4")
    assert sum(encoded) == 400
    assert (evaluated["accuracy"], evaluated["boundary_error"]) == (1, 0)
    assert evaluated["protocol"]["mode"] == "offline" and "clip_classifier" not in evaluated
    assert 0.9 < evaluated["live"]["accuracy"] <= 1
    stored = np.loadtxt(run / "eval/test/predictions/c-scores.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(scores.values, stored[:, 1:], atol=1e-3)


@pytest.mark.parametrize("task", ["phase_run", "triplet_run"])
@pytest.mark.slow
def test_any_model_encodes_a_recording_once_until_it_changes(task, request, encoded):
    run = request.getfixturevalue(task)
    encoded.clear()
    first = Predictor(run).predict(write("a.mp4"))
    spirit("review", run, "a.mp4", "--out", "review", "--show-out-of-body")
    np.testing.assert_array_equal(Predictor(run).predict("a.mp4").values, first.values)
    assert sum(encoded) == 4
    assert (Predictor(run).predict(write("a.mp4", first=900)).values != first.values).any()


def test_time_without_a_phase_goes_through_every_file(study, monkeypatch):
    root, run, _ = study
    scores = Recogniser.scores

    def with_late_start(model, logits, level):
        values = scores(model, logits, level)
        values[:20] = 0
        return values

    monkeypatch.setattr(Recogniser, "scores", with_late_start)
    for id in "ca":
        spirit("predict", run, root / f"{id}.mp4", "--out", "out", "--segments", f"{id}.csv")
    assert Path("out/c-phase.txt").read_text().splitlines()[20:22] == ["19\t(none)", "20\tp0"]
    assert Path("c.csv").read_text().splitlines()[1].startswith('"c",20,123,')
    scored = results("score", "out", "--data", root, "--format", "table")
    assert scored["accuracy"] == pytest.approx(380 / 400) and scored["no_phase"] == [40, 0, 0]
    assert scored["by_class"][0]["duration_bias"] == pytest.approx(-(20 / 100 + 20 / 123) / 2)
    assert results("score", "c.csv", "--data", root, "--format", "table")["no_phase"] == [20, 0, 0]
    spirit("summary", "out", "--out", "summary")
    with Path("summary/cases.csv").open(encoding="utf-8-sig") as file:
        assert [row["p0"] for row in csv.DictReader(file)] == ["80", "103"]
    with Path("out/doubts.csv").open(encoding="utf-8-sig") as file:
        assert sorted(row["video"] for row in csv.DictReader(file)) == ["a", "c"]
