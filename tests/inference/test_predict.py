import csv
import json
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
from command import TINY, invoke, python, refused, results, sets, spirit
from footage import picture, write_folder
from PIL import Image
from spirit.inference import InputError, Predictor, Stream
from spirit.loader import open_frames


def rows(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


def matrix(path, video):
    return np.array(list(json.loads(Path(path).read_text())[video].values()))


@pytest.mark.slow
def test_the_weights_file_alone_gives_the_scores_of_eval(triplet_run, triplet_data, tmp_path):
    shutil.copy(triplet_run / "weights.safetensors", "w.safetensors")
    shutil.copy(triplet_data / "videos/C1V3.mp4", ".")
    code = "import socket; socket.socket.connect = None; from spirit.cli import main; main()"
    python(code, "predict", "w.safetensors", "C1V3.mp4", "--out", "p.json")
    np.testing.assert_allclose(
        matrix("p.json", "C1V3"),
        matrix(triplet_run / "eval/test/predictions.json", "C1V3"),
        atol=1e-6,
    )


def test_one_bad_input_loses_no_other(triplet_run, triplet_data):
    Path("bad.mp4").write_text("no video")
    inputs = (
        "bad.mp4",
        triplet_data / "videos/C1V1.mp4",
        "absent.mp4",
        write_folder(Path("f"), [4, 5]),
    )
    result = invoke("predict", triplet_run, *inputs, "--out", "p.json")
    assert result.exit_code == 1
    assert "bad.mp4, absent.mp4" in result.stderr
    written = json.loads(Path("p.json").read_text())
    assert (list(written), list(written["f"])) == (["C1V1", "f"], ["4", "5"])


def test_csv_segments_overlay_and_attention(triplet_run, triplet_data):
    video = triplet_data / "videos/C1V1.mp4"
    predictor = Predictor(triplet_run)
    scores = predictor.predict(video).values
    threshold = float(np.quantile(scores, 0.9))
    extras = (
        "--segments",
        "s.csv",
        "--threshold",
        threshold,
        "--overlay",
        "o",
        "--attention",
        "a",
        "--at",
        5,
    )
    spirit("predict", triplet_run, video, "--out", "p.csv", *extras)
    table = [[float(row[name]) for name in predictor.classes] for row in rows("p.csv")]
    np.testing.assert_allclose(table, scores, atol=1e-8)
    covered = np.zeros_like(scores, bool)
    for row in rows("s.csv"):
        name = ",".join(row[part] for part in ("instrument", "verb", "target"))
        covered[int(row["start"]) : int(row["end"]), predictor.classes.index(name)] = True
    assert np.array_equal(covered, scores >= threshold)
    with av.open("o/C1V1-overlay.mp4") as container:
        shown = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    assert len(shown) == 10 * len(scores)
    lettered = [(frame[:170].min(axis=2) > 235).sum() > 100 for frame in shown[::10]]
    assert np.array(lettered)[covered.any(axis=1)].all()
    assert Image.open("a/C1V1-000005.png").height > 600


def test_an_ensemble_is_the_mean(triplets, triplet_run, phase_run, triplet_data):
    spirit(
        *triplets,
        *sets("train.seed=1", "data.clip_len=2", "data.test=[]", "data.val=[]"),
        "--out",
        "other",
    )
    video = triplet_data / "videos/C1V1.mp4"
    spirit("predict", triplet_run, video, "--ensemble", "other", "--out", "p.json")
    one, two = (Predictor(run).predict(video).values for run in (triplet_run, "other"))
    np.testing.assert_allclose(matrix("p.json", "C1V1"), (one + two) / 2, atol=1e-7)
    assert "cannot be averaged" in refused(
        "predict", triplet_run, video, "--ensemble", phase_run, "--out", "p.json"
    )


def test_phases_come_as_a_timeline_that_scores_as_eval_does(phase_run, phase_data):
    printed = spirit(
        "predict", phase_run, phase_data / "videos/a04.mp4", "--out", "p", "--segments", "s.csv"
    ).stdout
    assert printed.startswith("a04 (online)\n") and "Duration" in printed
    assert sum(int(row["duration"]) for row in rows("s.csv")) == len(
        open_frames(phase_data / "videos/a04.mp4")
    )
    trained = json.loads((phase_run / "eval/test/results.json").read_text())
    assert (
        results("score", "p", "--data", phase_data, "--format", "table")["by_video"]["a04"]
        == trained["by_video"]["a04"]
    )


def test_outputs_never_replace_inputs_or_labels(triplet_run, phase_run, triplet_data):
    video = shutil.copy(triplet_data / "videos/C1V1.mp4", "a.mp4")
    assert "an input" in refused(
        "predict", triplet_run, video, "--out", "p.json", "--segments", video
    )
    Path("a-phase.txt").write_text("0\t1\n")
    assert "holds labels" in refused("predict", phase_run, video, "--out", ".")
    assert "would both be called a" in refused(
        "predict", triplet_run, video, write_folder(Path("x/a"), [0]), "--out", "p.json"
    )


@pytest.mark.parametrize("run", ["triplet_run", "phase_run"])
def test_streaming_equals_whole_recordings_across_gaps(run, request):
    run, numbers = request.getfixturevalue(run), [2, 3, 4, 5, 7, 8, 20, 21, 22, 23]
    expected, stream = (
        Predictor(run).predict(write_folder(Path("f"), numbers, size=(90, 160))),
        Stream(run),
    )
    for _ in range(2):
        pushed = [stream.push(picture(number, 160, 90), number) for number in numbers]
        np.testing.assert_allclose(pushed, expected.values, atol=1e-4)
        with pytest.raises(InputError, match="came after 23"):
            stream.push(picture(0), 23)
        stream.reset()


def test_streaming_equals_eval(triplet_run, triplet_data):
    stream = Stream(triplet_run)
    frames = open_frames(triplet_data / "videos/C2V3.mp4", stream.fps, stream.size)
    pushed = list(map(stream.push, frames.read(range(len(frames))), frames.numbers))
    np.testing.assert_allclose(
        pushed, matrix(triplet_run / "eval/test/predictions.json", "C2V3"), atol=1e-4
    )


def test_the_challenge_entry_scores_every_frame_without_labels(triplet_run, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    for id in ("C1V1", "C3V2"):
        write_folder(Path("data/videos", id), range(9), "jpg")
    labels = {
        "images": [{"id": k} for k in range(9)],
        "annotations": [{"image_id": 1, "category_id": 84}],
    }
    Path("data/label_files_challenge").mkdir()
    Path("data/label_files_challenge/C1V1.json").write_text(json.dumps(labels))
    spirit("train", "allcenters", *sets(*TINY, "data.root=data"), "--out", "run")
    shutil.rmtree("data/label_files_challenge")
    spirit("challenge", "run", "--data", "data", "--out", "results/p.json")
    assert (
        matrix("results/p.json", "C1V1").shape == matrix("results/p.json", "C3V2").shape == (9, 85)
    )
    assert "challenge's triplets" in refused("challenge", triplet_run, "--data", "data")


@pytest.mark.parametrize("content", [b"", b"not weights" * 9, None])
def test_a_damaged_weights_file_is_named(triplet_run, content):
    Path("w.safetensors").write_bytes(
        (triplet_run / "weights.safetensors").read_bytes()[:-9] if content is None else content
    )
    assert "w.safetensors: is not a readable weights file" in refused(
        "predict", "w.safetensors", "a.mp4", "--out", "p.json"
    )
