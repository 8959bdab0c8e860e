import csv
from pathlib import Path

import numpy as np
import pytest
from command import refused, spirit
from footage import write, write_folder
from spirit.data.labels.tracks import Track
from spirit.data.readers import read_labels
from spirit.data.records import Video
from spirit.evaluation.pairs import Pair
from spirit.evaluation.predictions.spreadsheets import (
    segment_header,
    segment_rows,
    segments,
    write_rows,
)
from spirit.evaluation.reports.terminal import timeline
from spirit.evaluation.reports.timelines import phase_ribbons
from spirit.inference import InputError, Predictor, Scores
from spirit.models.weights import load_model, save_model


def scores(seconds, phases):
    return Scores(np.array(seconds), np.array(seconds), np.eye(2)[phases])


@pytest.mark.parametrize(
    ("seconds", "phases", "expected"),
    [
        (range(0, 80, 4), [0] * 20, [(0, 80, 0)]),
        ([0, 4, 8, 12], [0, 0, 1, 1], [(0, 8, 0), (8, 16, 1)]),
        ([0, 1, 2, 32, 33], [0] * 5, [(0, 34, 0)]),
        ([0, 1, 2, 33, 34], [0] * 5, [(0, 3, 0), (33, 35, 0)]),
        ([0, 100], [0, 0], [(0, 30, 0), (100, 130, 0)]),
        ([7], [1], [(7, 8, 1)]),
    ],
)
def test_a_sample_lasts_until_the_next_up_to_thirty_seconds(seconds, phases, expected):
    for threshold in (None, 0.5):
        found = segments(scores(seconds, phases), threshold)
        assert [(s.start, s.end, s.id) for s in found] == expected


def test_the_terminals_timeline_gives_whole_durations():
    table = timeline("v", scores(range(0, 80, 4), [0] * 20), "ab")
    assert table.rows == [["a", "0:00:00", "0:01:20", "0:01:20"]]


def test_the_reports_timeline_is_blank_only_where_nothing_is_known():
    def ribbon(**labels):
        video = Video("v", Path(), **labels)
        pair = Pair(video, None, video.ids("phase"))
        _, pixels = phase_ribbons(pair, "ab").strips[0]
        return (pixels[0, :, 3] > 0).tolist()

    sparse = {"numbers": [0, 4, 8, 100, 104], "phases": [0] * 5}
    assert ribbon(**sparse) == [True] * 12 + [False] * 88 + [True] * 8
    intervals = {"phase": Track.of([(0, 2, 0), (4, 6, 0)])}
    assert ribbon(tracks=intervals) == [True, True, False, False, True, True]


@pytest.mark.parametrize("video", ["=b", "-b", "'=b", "'b"])
def test_segments_read_back_whatever_the_names(video):
    names = [["+cut"], ["'@seal"]]
    rows = segment_rows(video, scores([0, 2], [0, 1]), names, None)
    write_rows(segment_header(["phase"]), Path("s.csv"), {video: rows})
    cells = [cell for row in csv.reader(Path("s.csv").read_text().splitlines()) for cell in row]
    assert not any(cell.startswith(("=", "+", "-", "@")) for cell in cells)
    dataset = read_labels(Path("s.csv"), "table", with_predictions=True)
    (labels,) = dataset.require_videos([video])
    assert [dataset.classes.phases[id] for id in labels.tracks["phase"].ids] == ["+cut", "'@seal"]


@pytest.fixture(scope="module")
def numbered_at_25(phase_run, tmp_path_factory):
    """The weights of a model whose training set was numbered as Cholec80 is."""
    model = load_model(phase_run / "weights.safetensors")
    model.card.numbering = 25, 1, 0
    save_model(model, path := tmp_path_factory.mktemp("weights") / "w.safetensors")
    return path


@pytest.mark.parametrize(
    ("numbers", "folder_fps", "seconds", "notice"),
    [
        ([0, 25, 50], None, [0, 1, 2], "frame numbers at 25 fps, as in training"),
        ([0, 100, 200], None, [0, 4, 8], "frame numbers at 25 fps, as in training"),
        ([1, 26, 51], None, [0, 1, 2], "frame numbers at 25 fps, as in training"),
        ([0, 1, 2], 1, [0, 1, 2], ""),
        ([0, 25, 50], 1, [0, 25, 50], ""),
        ([0, 30, 60], 30, [0, 1, 2], ""),
        ([0, 25, 50, 60, 100], 25, [0, 1, 2, 4], "are not predicted"),
        ([0, 1, 2, 60], 1, [0, 1, 2, 60], "gaps of over 30 s"),
    ],
)
def test_a_folder_is_numbered_as_in_training(numbered_at_25, numbers, folder_fps, seconds, notice):
    given = ("--folder-fps", folder_fps) if folder_fps else ()
    folder = write_folder(Path("f"), numbers)
    said = spirit("predict", numbered_at_25, folder, "--out", "p.csv", *given).stderr
    rows = list(csv.DictReader(Path("p.csv").read_text("utf-8-sig").splitlines()))
    assert [int(row["second"]) for row in rows] == seconds
    assert {int(row["frame"]) for row in rows} <= set(numbers)
    assert notice in said if notice else "f: " not in said.replace("for f: ", "")


@pytest.mark.parametrize("numbers", [[0, 1, 2], [0, 4, 8, 12], [0, 30, 60, 90]])
def test_a_folder_that_reads_two_ways_is_refused(numbered_at_25, numbers):
    folder = write_folder(Path("f"), numbers)
    assert "--folder-fps" in refused("predict", numbered_at_25, folder, "--out", "p.json")
    with pytest.raises(InputError, match="could count seconds or frames"):
        Predictor(numbered_at_25).predict(folder)


def test_an_ensemble_reads_a_folder_as_its_first_run_does(numbered_at_25, phase_run):
    folder = write_folder(Path("f"), [0, 25, 50])
    alone = Predictor(numbered_at_25).predict(folder)
    both = Predictor(numbered_at_25, phase_run).predict(folder)
    assert both.seconds.tolist() == [0, 1, 2]
    np.testing.assert_allclose(both.values, alone.values, atol=1e-6)
    with pytest.raises(InputError, match="could count seconds or frames"):
        Predictor(phase_run, numbered_at_25).predict(folder)


def test_a_rate_that_loses_most_of_a_folder_is_refused(numbered_at_25):
    folder = write_folder(Path("f"), range(0, 180, 30))
    said = refused("predict", numbered_at_25, folder, "--out", "p.json", "--folder-fps", 25)
    assert "are not predicted" in said


def test_a_summary_knows_the_rate_of_each_videos_predicted_frames(numbered_at_25):
    sparse, video = write_folder(Path("f"), range(0, 500, 100)), write("v.mp4", 75)
    spirit("predict", numbered_at_25, sparse, video, "--out", "p")
    assert "Notice" not in spirit("summary", "p", "--out", "s").stderr
    rows = csv.DictReader(Path("s/cases.csv").read_text("utf-8-sig").splitlines())
    assert [float(row["(total)"]) for row in rows] == [20, 3]
