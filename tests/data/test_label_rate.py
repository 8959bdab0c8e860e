"""Labels at more than one a second, from their file to everything that a model gives."""

import csv
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from command import BACKBONE, refused, results, sets, spirit
from footage import write
from labelled import printed, write_files
from PIL import Image
from spirit.inference import Predictor, Stream
from spirit.loader import open_frames

LABELS = ["--data", "data", "--format", "table"]
GESTURES = ("reach", "grasp", "pull")
COLOURS = np.eye(3, dtype=np.uint8) * 200


def gestures(seed):
    """Return the gesture of each of 40 fifths of a second. Each lasts two to four of them."""
    lengths = np.random.default_rng(seed).integers(2, 5, 20)
    return np.repeat(np.arange(20) % 3, lengths)[:40]


def table(ids, video):
    edges = [0, *np.flatnonzero(np.diff(ids)) + 1, len(ids)]
    spans = pairwise(edges)
    return "".join(f"{video},{a / 5},{b / 5},{GESTURES[ids[a]]}\n" for a, b in spans)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Videos at 25 fps whose colour is their gesture, and a run on them."""
    root = tmp_path_factory.mktemp("gestures")
    rows = "".join(table(gestures(k), f"v{k}") for k in range(3))
    write_files({"labels.csv": f"video,start,end,phase\n{rows}"}, root / "data")
    for k in range(3):
        frames = [np.tile(COLOURS[id], (32, 32, 1)) for id in np.repeat(gestures(k), 5)]
        write(root / f"data/v{k}.mp4", frames=frames)
    lists = sets("data.train=[v0,v1]", "data.val=[]", "data.test=[v2]")
    settings = "data.label_fps=5", "data.fps=10", "data.clip_len=1", "sequence.model=unigru"
    settings += "train.epochs=6", "train.lr=1e-2", "sequence.epochs=40", "sequence.lr=1e-2"
    run = ["train", "demo-phases", *sets(f"data.root={root / 'data'}", *BACKBONE, *settings)]
    spirit(*run, *lists, "--out", root / "run")
    return root


@pytest.fixture
def trained(study):
    for name in ("data", "run"):
        Path(name).symlink_to(study / name)


@pytest.mark.slow
def test_init_takes_the_rate_that_keeps_the_labels_and_a_config_without_it_is_refused(trained):
    spirit("init", "data")
    assert "label_fps = 5 " in Path("spirit.toml").read_text()
    assert "data.label_fps=5" in refused("train", "demo-phases", *sets("data.root=data"))


def test_every_fifth_of_a_second_is_learnt_predicted_and_scored(trained):
    evaluated = results("eval", "run")
    assert (evaluated["protocol"]["frames"], evaluated["accuracy"]) == (40, 1)
    scores = Predictor("run").predict("data/v2.mp4")
    assert scores.seconds.tolist() == [k / 5 for k in range(40)]
    assert scores.values.argmax(axis=1).tolist() == gestures(2).tolist()


@pytest.mark.parametrize("out", ["folder", "p.json", "p.csv"])
def test_whatever_predict_writes_is_scored_at_its_rate(trained, out):
    spirit("predict", "run", "data/v2.mp4", "--out", out, "--segments", "segments.csv")
    for path, rate in ((out, []), ("segments.csv", sets("data.label_fps=5"))):
        scored = results("score", path, *LABELS, *rate)
        assert (scored["protocol"]["frames"], scored["accuracy"]) == (40, 1)


def test_durations_of_predictions_are_in_seconds(trained):
    spirit("predict", "run", "data/v2.mp4", "--out", "folder", "--segments", "segments.csv")
    for source in ("folder", "segments.csv"):
        spirit("summary", source, "--out", "summary")
        (case,) = csv.DictReader(Path("summary/cases.csv").read_text("utf-8-sig").splitlines())
        durations = [float(case[name]) for name in GESTURES]
        assert durations == pytest.approx(np.bincount(gestures(2)) / 5)


def test_a_stream_and_an_exported_model_step_at_the_rate(trained):
    whole = Predictor("run").predict("data/v2.mp4").values
    frames = open_frames("data/v2.mp4", 10, (32, 32)).read(range(80))
    stream = Stream("run")
    np.testing.assert_allclose(list(map(stream.push, frames, range(80)))[::2], whole, atol=1e-4)
    spirit("export", "run", "--out", "model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    assert session.get_modelmeta().custom_metadata_map["label_fps"] == "5"
    state = np.zeros(next(i.shape for i in session.get_inputs() if i.name == "state"), np.float32)
    for k, frame in enumerate(frames):
        scores, state = session.run(None, {"frame": frame, "state": state})
        np.testing.assert_allclose(scores, whole[k // 2], atol=1e-4)


def test_a_review_is_saved_to_the_fifth_of_a_second(trained, visit):
    spirit("review", "run", "data/v2.mp4", "--out", "review", "--show-out-of-body")
    saved = [f"v2,phase,{a:g},{b:g},{label}" for a, b, label, _ in visit("review").rows()]
    assert saved == [row for row in printed("data") if row.startswith("v2")]


def test_a_folder_of_pictures_needs_its_rate(trained):
    Path("v2").mkdir()
    for k, id in enumerate(np.repeat(gestures(2), 2)):
        Image.fromarray(np.tile(COLOURS[id], (32, 32, 1))).save(f"v2/{k}.png")
    values = Predictor("run").predict("v2", folder_fps=10).values
    assert values.argmax(axis=1).tolist() == gestures(2).tolist()
    assert "--folder-fps" in refused("predict", "run", "v2", "--out", "p.json")


def test_anothers_predictions_at_five_a_second_are_scored(trained):
    said = gestures(2).copy()
    said[:4] = (said[:4] + 1) % 3
    rows = "".join(f"{k}\t{GESTURES[id]}\n" for k, id in enumerate(said))
    write_files({"theirs/v2-phase.txt": f"Frame\tPhase\n{rows}"})
    for rate in ([], sets("data.label_fps=5")):
        assert results("score", "theirs", *LABELS, *rate)["accuracy"] == 0.9


READER = """
from fractions import Fraction

from spirit.extend import Classes, Clock, Reader, Video


class TenHertz(Reader):
    layout = "a gesture for each tenth of a second"

    def read(self, dataset):
        dataset.classes = Classes(phases=("reach", "grasp"))
        ids = [k // 3 % 2 for k in range(80)]
        clock = Clock(Fraction(10))
        dataset.videos["v0"] = Video("v0", dataset.root, range(80), phases=ids, clock=clock)
"""


def test_a_readers_labels_at_ten_a_second_are_not_thinned(trained):
    write_files({"ten.py": READER})
    format = ["--format", "ten.py:TenHertz"]
    assert printed("data", *format)[:2] == ["v0,phase,0,0.3,reach", "v0,phase,0.3,0.6,grasp"]
    with pytest.raises(AssertionError, match=r"data\.label_fps=5"):
        spirit("data", "check", "data", *format)
    checked = spirit("data", "check", "data", *format, *sets("data.label_fps=10")).stdout
    assert checked.split()[3:6] == ["All", "1", "80"]
