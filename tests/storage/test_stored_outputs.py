"""Output folders with hidden ledgers, as the first release wrote them, and with manifests."""

import csv
import json
import os
import shutil
from pathlib import Path

import pytest
from command import REPOSITORY, refused, results, spirit

STORED = REPOSITORY / "tests/stored"
RUN = STORED / "v3/phases"
LABELS = "--data", "data", "--format", "table"


@pytest.fixture(autouse=True, params=["hidden-ledgers", "manifests"])
def outputs(request):
    shutil.copytree(STORED / "v3/data", "data")
    for video in Path("data").iterdir():
        os.utime(video, (1e9, 1e9))
    shutil.copytree(STORED / "v4" / request.param, "o")


def column(path, name):
    with Path(path).open(encoding="utf-8-sig") as file:
        return [row[name] for row in csv.DictReader(file)]


def test_predictions_are_scored_as_they_were():
    then = json.loads((RUN / "eval/test/results.json").read_text())["accuracy"]
    for predictions in ("o/phases", "o/scores.json", "o/segments.csv"):
        scored = results("score", predictions, *LABELS, "--set", "data.label_fps=2")
        assert scored["accuracy"] == then


def test_folders_are_added_to_and_their_hidden_files_go():
    spirit("predict", RUN, "data/b.mp4", "--out", "o/phases")
    spirit("features", RUN, "data/b.mp4", "--out", "o/features")
    assert sorted(column("o/phases/doubts.csv", "video")) == ["a", "b"]
    assert json.loads(Path("o/phases/about.json").read_text())["rates"] == {"a": 2, "b": 2}
    assert not list(Path("o").glob("[pf]*/.*"))
    assert Path("o/phases/a-phase.txt").exists() and Path("o/features/a.npz").exists()


@pytest.mark.parametrize(
    ("command", "out"),
    [("predict", "o/phases"), ("predict", "o/scores.json"), ("features", "o/features")],
)
def test_a_recording_is_done_again_and_its_namesake_is_refused(command, out):
    Path("other").mkdir()
    shutil.copyfile("data/b.mp4", "other/a.mp4")
    assert "would be lost" in refused(command, RUN, "other/a.mp4", "--out", out)
    spirit(command, RUN, "data/a.mp4", "--out", out)


def test_clips_know_what_was_predicted_and_are_added_to():
    (earlier,) = column("o/clips-key.csv", "clip")
    cut = "--label", "open", "--out", "o/clips", "--show-out-of-body", "--recordings"
    spirit("clips", "o/segments.csv", *cut, "data")
    names = {path.stem for path in Path("o/clips").glob("*.mp4")}
    assert len(names) == 2 and earlier in names
    assert names == {*column("o/clips-key.csv", "clip")} == {*column("o/clips/clips.csv", "video")}
    Path("data/b.mp4").replace("data/a.mp4")
    for predictions in ("o/phases", "o/segments.csv"):
        assert "is not the recording" in refused("clips", predictions, *cut, "data")
