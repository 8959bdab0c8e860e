"""Labels that may overlap, from their files to a stream."""

import json
from pathlib import Path

import numpy as np
import pytest
from command import BACKBONE, refused, results, sets, spirit
from footage import write
from sklearn.metrics import average_precision_score
from spirit.data.readers import read_labels
from spirit.data.readers.cholec80 import TOOLS
from spirit.evaluation.tasks import task_named
from spirit.inference import Predictor, Stream
from spirit.loader import open_frames
from test_label_files import anvil, elan, tier, track

WANTED = {"bleeding": [0, 0, 1, 1], "hook": [1, 1, 1, 1]}
FORMS = {
    "rows": ("a.csv", "start,end,event\n0,4,Hook\n2,4,bleeding", {}),
    "cells": ("a.csv", "start,events\n0,hook\n2,hook; bleeding\n4,", {}),
    "tools": ("a.csv", "start,end,phase,tool\n0,4,cut,hook\n2,4,cut,bleeding", {}),
    "flags": ("a.csv", "time,Hook,Bleeding\n0,1,0\n1,1,0\n2,1,1\n3,1,1", {}),
    "tiers": (
        "a.eaf",
        elan(tier("left", "hook", "hook"), tier("bleeding", "no", "yes"), tier("right")),
        {"columns": {"event": ["left", "right", "bleeding"]}},
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form(form):
    name, text, options = FORMS[form]
    Path(name).write_text(text)
    dataset = read_labels(Path(), "table", options)
    (video,) = dataset.require_videos(dataset.ids)
    shown = video.flags("event", 2).T.tolist()
    assert dict(zip(dataset.classes.names("event"), shown, strict=True)) == WANTED


def test_events_are_known_up_to_the_videos_end_unless_its_track_is_empty():
    Path("a.anvil").write_bytes(anvil(track("events", '"primary"')))
    Path("b.csv").write_text("start,end,event\n1,2,bleeding")
    videos = read_labels(Path(), "table").videos
    assert "op 1" not in videos
    assert videos["b"].ending_at(2).flags("event", 1).tolist() == [[0], [1], [0]]


def test_map_of_cholec80s_tools_is_scikit_learns():
    rng = np.random.default_rng(0)
    truth = rng.random((3, 40, 7)) < [0.6, 0.3, 0.3, 0.2, 0.1, 0.02, 0]
    scores = (rng.random(truth.shape) + 0.3 * truth).round(1)
    for folder in ("phase_annotations", "tool_annotations"):
        Path(folder).mkdir()
    for k, shown in enumerate(truth.astype(int)):
        rows = [["Frame", *TOOLS], *([25 * n, *row] for n, row in enumerate(shown))]
        text = "".join("\t".join(map(str, row)) + "\n" for row in rows)
        Path(f"tool_annotations/v{k}-tool.txt").write_text(text)
        phases = "".join(f"{n}\tPreparation\n" for n in range(1001))
        Path(f"phase_annotations/v{k}-phase.txt").write_text(phases)
    predicted = {
        f"v{k}": {25 * n: row for n, row in enumerate(s.tolist())} for k, s in enumerate(scores)
    }
    Path("p.json").write_text(json.dumps(predicted))

    def ap(videos, tool):
        return average_precision_score(
            truth[videos, :, tool].ravel(), scores[videos, :, tool].ravel()
        )

    occur = np.flatnonzero(truth.any(axis=(0, 1)))
    within = [np.mean([ap(k, tool) for k in range(3) if truth[k, :, tool].any()]) for tool in occur]
    for root in (".", "tool_annotations"):
        scored = results("score", "p.json", "--data", root, "--format", "cholec80")
        assert scored["map"] == pytest.approx(np.mean([ap([0, 1, 2], tool) for tool in occur]))
        assert scored["video_map"] == pytest.approx(np.mean(within))
        assert scored["by_class"][6] == {"name": "SpecimenBag", "ap": None, "frames": 0}

    Path("tool_annotations/v0-tool.txt").write_text("cut off")
    video = read_labels(Path(), "cholec80").for_tracks(["phase"]).require_videos(["v0"])[0]
    assert len(video.tracks["phase"].frames) == 1001 and not len(
        task_named("events").labelled(video).numbers
    )


@pytest.mark.slow
def test_from_init_to_a_stream():
    Path("data").mkdir()
    rows = ["video,start,end,event"]
    for k in range(4):
        write(f"data/v{k}.mp4", 8, fps=1, first=20 * k)
        rows += [f"v{k},1,5,hook", f"v{k},{k + 2},7,bleeding"]
    Path("data/labels.csv").write_text("\n".join(rows))
    labels = ["--data", "data", "--format", "table"]

    spirit("init", "data", *sets("data.test=[v3]", "data.clip_len=2"))
    assert (
        "bleeding"
        in spirit(
            "data", "check", "spirit.toml", "--contact-sheet", "s.png", "--show-out-of-body"
        ).stdout
    )
    trained = results("train", "spirit.toml", *sets(*BACKBONE), "--out", "run")
    assert (trained["protocol"]["task"], trained["protocol"]["frames"]) == ("events", 8)
    assert results("eval", "run")["map"] == pytest.approx(trained["map"])
    assert "bleeding" in Path("run/eval/test/report.html").read_text()
    assert "do not apply to events" in refused("eval", "run", "--relaxed", 1)

    segments = ["--segments", "again/labels.csv", "--threshold", 0.01]
    spirit("predict", "run", "data/v3.mp4", "--out", "p.json", *segments)
    assert results("score", "p.json", *labels)["map"] == pytest.approx(trained["map"])
    assert results("score", "again/labels.csv", *labels)["protocol"]["frames"] == 8

    stream = Stream("run")
    frames = open_frames("data/v3.mp4", size=(32, 32)).read(range(8))
    whole = Predictor("run").predict("data/v3.mp4").values
    np.testing.assert_allclose(list(map(stream.push, frames, range(8))), whole, atol=1e-4)
