"""The tutorial's study in a browser, run as it is written, but with a tiny backbone."""

import csv
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from command import REPOSITORY, sets, spirit
from footage import picture, write
from sklearn.metrics import cohen_kappa_score
from spirit.models.recogniser import Recogniser

TINY = sets(
    "model.backbone=test_vit",
    "model.backbone_options={depth=1, patch_size=16, embed_dim=32}",
    "model.pretrained=false",
    "data.size=[32,32]",
)
TINTS = {"preparation": (0.8, 0.8, 0.2), "clipping": (0.3, 1, 0.3), "closure": (0.3, 0.3, 1)}
# Each operation lasts 60 s at 2 fps, and changes phase at these seconds. One has no clipping.
CHANGES = {
    "case1": (15, 40),
    "case2": (25, 45),
    "case3": (18, 35),
    "case4": (30, 30),
    "case5": (14, 42),
    "case6": (20, 50),
}
LEVELS = ["resident", "attending", "attending", "attending", "resident", "resident"]


def frame(phase, number):
    return (picture(number % 4, 96, 64) * TINTS[phase]).astype(np.uint8)


def lay_out_recordings():
    Path("recordings").mkdir()
    Path("phases.txt").write_text("\n".join(TINTS))
    Path("tools.txt").write_text("grasper\nclipper\n")
    rows = [f"{case},{level}\n" for case, level in zip(CHANGES, LEVELS, strict=True)]
    Path("recordings/videos.csv").write_text("video,level\n" + "".join(rows))
    for case, changes in CHANGES.items():
        spans = zip((0, *changes), (*changes, 60), TINTS, strict=True)
        frames = [frame(phase, k) for start, end, phase in spans for k in range(2 * start, 2 * end)]
        write(f"recordings/{case}.mp4", frames=frames, fps=2)


def table(path):
    with Path(path).open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def label_phases(page, case, changes):
    page.open(case)
    for key, start in zip("123", (0, *changes), strict=True):
        page.press_at((start + 0.5) / 60, key)


@pytest.mark.slow
def test_the_study_with_two_raters_and_two_tracks(visit, monkeypatch):
    text = (REPOSITORY / "docs/start/tutorial.md").read_text()
    lines = "".join(re.findall(r"```console\n(.*?)```", text, re.DOTALL)).splitlines()
    commands = [shlex.split(line.replace("~", "."))[1:] for line in lines]

    def run(name):
        command = commands.pop(0)
        assert command[0] == name
        # The generated footage does not look endoscopic.
        copies_videos = name in ("label", "agreement", "review", "clips")
        added = {"train": TINY}.get(name, ["--show-out-of-body"] if copies_videos else [])
        return spirit(*command, *added)

    def save_and_move(page, button="#save-all"):
        page.save("Downloads", button)
        pattern, folder = commands.pop(0)
        (file,) = Path().glob(pattern)
        shutil.move(file, folder)

    lay_out_recordings()
    run("label")
    page = visit("labelling")
    page.type("reviewer", "Anna")
    # Anna starts the clipping of case1 three seconds late, and Ben ends that of case2 late.
    by_anna = {"case1": (18, 40), "case2": CHANGES["case2"], "case3": CHANGES["case3"]}
    by_ben = {"case1": CHANGES["case1"], "case2": (25, 49)}
    for case, changes in by_anna.items():
        label_phases(page, case, changes)
    save_and_move(page)
    page = visit("labelling")
    page.type("reviewer", "Ben")
    assert page.page.is_disabled("#undo")
    for case, changes in by_ben.items():
        label_phases(page, case, changes)
    save_and_move(page)

    run("agreement")
    seconds = [
        np.concatenate([np.searchsorted(own[case], np.arange(60), "right") for case in by_ben])
        for own in (by_anna, by_ben)
    ]
    agreed = json.loads(Path("agreement/agreement.json").read_text())
    assert agreed["kappa"] == pytest.approx(cohen_kappa_score(*seconds))
    page = visit("settling")
    page.type("reviewer", "Carla")
    for case, rater in (("case1", "Ben"), ("case2", "Anna")):
        page.open(case)
        page.press("n")
        page.page.click(f"text={rater} is right")
    save_and_move(page)

    run("init")
    assert "Notice" not in run("train").stderr
    report = Path("runs/each/eval/test/report.html").read_text()
    assert "Live, from the past alone" in report and "Error, min" in report
    assert "<h2>Training</h2>" not in report
    folds = json.loads(Path("runs/each/eval/test/results.json").read_text())
    assert list(folds["by_video"]) == ["case1", "case2", "case3"]
    assert folds["accuracy"] > 0.95 and folds["duration_error"] < 0.1
    run("train")

    run("predict")
    worst = table("phases/doubts.csv")[0]
    assert worst["video"] == "case4" and "missing phase: clipping" in worst["reasons"]
    with monkeypatch.context() as patch:
        patch.delattr(Recogniser, "encode_for")
        run("review")
    page = visit("review")
    assert page.page.title().startswith("case4")
    assert page.text("reasons") == worst["reasons"].replace("; ", "")
    page.type("reviewer", "Anna")
    for key, start, end in (("1", 0.001, 0.499), ("3", 0.999, 0.501)):
        page.drag(start, end)
        page.press(key)
    save_and_move(page, "#save")

    config = Path("spirit.toml")
    edit = re.search(r"```text\n(train = \[.*?)\n```", text, re.DOTALL)[1]
    config.write_text(config.read_text().replace("train = [", edit))
    with monkeypatch.context() as patch:
        patch.delattr(Recogniser, "encode_for")
        run("train")
        run("predict")
    assert (
        "case4" in json.loads(Path("runs/second/run.json").read_text())["split"]["lists"]["train"]
    )

    run("label")
    page = visit("tools")
    page.type("reviewer", "Anna")
    for case, level in zip(CHANGES, LEVELS, strict=True):
        page.open(case)
        # Only residents use the clipper, and twice.
        for second in (26, 28, 31, 34) if level == "resident" else ():
            page.press_at((second + 0.5) / 60, "2")
        page.page.click("#confirm-all")
    save_and_move(page)

    assert "resident less attending" in run("summary").stdout
    clipping = {row["case"]: float(row["clipping"]) for row in table("summary/cases.csv")}
    expected = [end - start for start, end in CHANGES.values()]
    np.testing.assert_allclose([clipping[case] for case in CHANGES], expected, atol=2)
    assert clipping["case1"] == 25 and clipping["case2"] == 20
    said = Path("summary/summary.html").read_text()
    assert "2 of 6 cases" in said and "by 2 raters" in said and "adjudicated in 2 cases" in said
    run("summary")
    measures = [tuple(row.values()) for row in table("tool-summary/measures.csv")]
    assert ("case6", "clipper", "clipping", "5", "2", "26") in measures
    assert ("case2", "clipper", "clipping", "0", "0", "") in measures

    run("clips")
    key = {row["video"]: (float(row["start"]), float(row["end"])) for row in table("audit-key.csv")}
    assert "case4" not in key
    np.testing.assert_allclose(key["case6"], (15, 55), atol=1)

    run("export")
    session = onnxruntime.InferenceSession("model.onnx")
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    state = np.zeros(session.get_inputs()[1].shape, np.float32)
    for phase in TINTS:
        for k in range(20):
            scores, state = session.run(None, {"frame": frame(phase, 2 * k), "state": state})
        assert classes[scores.argmax()] == phase
    assert not commands
