"""`spirit review` on trained runs."""

import json
import os
import re
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
from command import refused, spirit
from footage import index_of, picture, write, write_folder
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from labelled import flags
from spirit.data.readers import read_labels
from spirit.evaluation.predictions.scores import Scores
from spirit.inference import Predictor
from spirit.loader import open_frames
from spirit.study.review import stretches
from spirit.study.review.copies import write_copy

pytestmark = pytest.mark.usefixtures("nothing_to_hide")


def videos_in(folder="review"):
    text = Path(folder, "index.html").read_text()
    return json.loads(re.search(r'id="data">(.*?)</script>', text)[1])["videos"]


def flags_of(found, shape):
    flags = np.zeros(shape, bool)
    for start, end, id in found:
        assert not flags[start:end, id].any()
        flags[start:end, id] = True
    return flags


@pytest.mark.slow
def test_the_page_has_the_predictions_and_the_labels_of_the_runs_own_videos(phase_run, phase_data):
    (own,) = phase_data.rglob("a04.*")
    namesake = write("a05.mp4", 50)
    result = spirit("review", phase_run, own, namesake, "--out", "review")
    assert result.stdout == "review/index.html\n"
    assert "patient images" in result.stderr
    assert "is not the a05 that the run's dataset has" in result.stderr
    labelled, other = sorted(videos_in(), key=lambda video: video["id"])
    best = Predictor(phase_run).predict(own).values.argmax(axis=1)
    assert (flags_of(labelled["predicted"], (len(best), 20)).argmax(axis=1) == best).all()
    (table,) = phase_data.glob("*.csv")
    rows = [line.split(",") for line in table.read_text().splitlines() if line.startswith("a04")]
    assert [start for start, *_ in labelled["labels"]] == [int(row[1]) for row in rows]
    assert other["labels"] is None

    # Named labels are taken by name, and writing again keeps the other video.
    names = Predictor(phase_run).classes
    Path("mine.csv").write_text(f"video,start,end,phase\na05,1,2,{names[2]}\n")
    named = "--data", "mine.csv", "--format", "table"
    spirit("review", phase_run, namesake, "--out", "review", *named)
    kept, video = sorted(videos_in(), key=lambda video: video["id"])
    assert (kept, video["labels"]) == (labelled, [[1, 2, 2]])
    copies = {str(path.relative_to("review")) for path in Path("review").glob("*/*")}
    assert copies == {kept["copy"], video["copy"]}


@pytest.mark.slow
def test_a_replaced_video_gets_its_own_picture_though_its_size_and_date_are_the_same(phase_run):
    for first in (0, 500):
        path = write("a.mp4", frames=[picture(first + k) for k in range(50)])
        os.truncate(path, 1 << 20)
        os.utime(path, (1e9, 1e9))
        spirit("review", phase_run, path, "--out", "review")
    shown = {v["id"]: index_of(decoded(f"review/{v['copy']}")[0]) for v in videos_in()}
    assert shown == {"a": 500, "a-earlier-1": 0}


def test_a_review_of_other_classes_does_not_take_the_place_of_one(phase_run, triplet_run):
    spirit("review", phase_run, write("a.mp4", 30), "--out", "review")
    assert "other classes" in refused("review", triplet_run, "a.mp4", "--out", "review")


def test_triplets_start_from_a_benchmarks_labels(triplet_run, triplet_data, visit):
    video = triplet_data / "videos/C1V3.mp4"
    spirit("review", triplet_run, video, "--out", "review")
    truth = flags(read_labels(triplet_data, "multibypass").videos["C1V3"], "triplet")
    assert (flags_of(videos_in()[0]["labels"], truth.shape) == truth).all()
    rows = visit("review").rows()
    assert {row[-1] for row in rows} == {"label"}
    assert {",".join(row[2:5]) for row in rows} <= set(Predictor(triplet_run).classes)
    spirit("review", triplet_run, video, "--out", "review", "--no-labels")
    assert videos_in()[0]["labels"] is None


def test_a_sparse_folder_of_frames_is_reviewed_at_its_times(phase_run):
    write_folder(Path("case"), [100, 200, 300])
    names = Predictor(phase_run).classes
    Path("mine.csv").write_text(f"video,start,end,phase\ncase,6,99,{names[1]}\n")
    named = "--data", "mine.csv", "--format", "table"
    spirit("review", phase_run, "case", "--folder-fps", 25, "--out", "review", *named)
    (video,) = videos_in()
    assert (video["predicted"][0][0], video["samples"], video["labels"]) == (4, 16, [[6, 16, 1]])
    assert index_of(decoded(f"review/{video['copy']}")[8]) == 200


def test_a_bad_video_does_not_cost_the_others_nor_a_bad_folder_a_file(phase_run):
    Path("bad.mp4").write_text("no video")
    weights = shutil.copy(phase_run / "weights.safetensors", ".")
    assert "bad.mp4" in refused("review", weights, "bad.mp4", write("a.mp4", 30), "--out", "review")
    assert [video["id"] for video in videos_in()] == ["a"]
    Path("index.html").write_text("mine")
    assert "another page" in refused("review", weights, "a.mp4", "--out", ".")
    assert "is a file" in refused("review", weights, "a.mp4", "--out", "a.mp4")


@pytest.mark.slow
def test_the_files_that_videos_csv_lists_as_one_operation_are_reviewed_as_one(phase_run):
    parts = [write(f"op_{k}.mp4", 50) for k in (1, 2, 3)]
    Path("videos.csv").write_text("video,files\nop,op_1.mp4;op_2.mp4;op_3.mp4\n")
    spirit("review", phase_run, *parts, "--out", "review")
    assert [(video["id"], video["samples"]) for video in videos_in()] == [("op", 6)]


def decoded(path):
    with av.open(path) as file:
        return {round(f.time, 2): f.to_ndarray(format="rgb24") for f in file.decode(video=0)}


@pytest.mark.slow
def test_the_copy_is_cropped_and_joined_as_the_model_saw_it():
    def bordered(numbers):
        return [np.pad(picture(k), ((16, 16), (32, 32), (0, 0))) for k in numbers]

    parts = [write(f"{k}.mp4", frames=bordered(range(k, k + 50))) for k in (0, 50)]
    crop = 16, 32, 128, 192
    write_copy(open_frames(parts, crop=crop), Scores(*[np.arange(4)] * 3), Path("copy.mp4"))
    frames = decoded("copy.mp4")
    assert [index_of(frames[second]) for second in (0, 1, 2, 2.2, 3)] == [0, 25, 50, 55, 75]
    assert frames[0].shape == (128, 192, 3)


def test_the_copy_of_sparse_frames_keeps_their_times():
    numbers = np.array([100, 200, 500])
    write_folder(Path("frames"), [100, 101, 200, 500])
    write_copy(open_frames("frames"), Scores(numbers, numbers // 25, numbers), Path("copy.mp4"))
    shown = {time: index_of(frame) for time, frame in decoded("copy.mp4").items()}
    assert shown == {0: 0, 4: 100, 8: 200, 20: 500}
    assert decoded("copy.mp4")[4].shape == (32, 48, 3)


@pytest.mark.parametrize("threshold", [None, 0.3])
@given(values=arrays(np.float64, (40, 3), elements=st.floats(0, 1)), gap=st.integers(0, 40))
def test_doubts_cover_every_prediction_once_and_no_gap(values, gap, threshold):
    values[gap : gap + 5] = np.nan
    flags = stretches.predicted(values, threshold)
    assert (flags_of(stretches.stretches(flags), flags.shape) == flags).all()
    doubts = stretches.doubts(values, threshold)
    covered = flags_of(doubts, flags.shape)
    assert covered[flags].all()
    assert not covered[gap : gap + 5].any()
    certainty = stretches.certainties(values, threshold)
    assert (np.diff([certainty[a:b, id].mean() for a, b, id in doubts]) > -1e-9).all()
