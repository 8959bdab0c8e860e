"""The manual's first page, run as it is written, but with a tiny backbone."""

import csv
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
from command import REPOSITORY, sets, spirit
from footage import picture, write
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
    rows = [f"{case},{level}\n" for case, level in zip(CHANGES, LEVELS, strict=True)]
    Path("recordings/videos.csv").write_text("video,level\n" + "".join(rows))
    for case, changes in CHANGES.items():
        spans = zip((0, *changes), (*changes, 60), TINTS, strict=True)
        frames = [frame(phase, k) for start, end, phase in spans for k in range(2 * start, 2 * end)]
        write(f"recordings/{case}.mp4", frames=frames, fps=2)


def table(path):
    with Path(path).open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_the_study_from_unlabelled_recordings_to_durations_clips_and_a_live_model(
    visit, monkeypatch
):
    text = (REPOSITORY / "docs/start/tutorial.md").read_text()
    lines = "".join(re.findall(r"```console\n(.*?)```", text, re.DOTALL)).splitlines()
    commands = [shlex.split(line.replace("~", "."))[1:] for line in lines]

    def run(name):
        command = commands.pop(0)
        assert command[0] == name
        return spirit(*command, *TINY * (name == "train"))

    lay_out_recordings()
    run("label")
    page = visit("labelling")
    for place, case in enumerate(["case1", "case2", "case3"]):
        page.page.select_option("#videos", str(place))
        for key, start in zip("123", (0, *CHANGES[case]), strict=True):
            page.click((start + 0.5) / 60)
            page.press(key)
    page.save("Downloads", "#save-all")
    shutil.move(*commands.pop(0))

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
    assert worst["video"] == "case4" and "clipping" in worst["reasons"]
    with monkeypatch.context() as patch:
        patch.delattr(Recogniser, "encode_for")
        run("review")
    page = visit("review")
    assert page.page.title().startswith("case4") and "clipping" in page.text("reasons")
    for key, start, end in (("1", 0.001, 0.499), ("3", 0.999, 0.501)):
        page.drag(start, end)
        page.press(key)
    page.save("Downloads")
    shutil.move(*commands.pop(0))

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

    assert "resident less attending" in run("summary").stdout
    clipping = {row["case"]: float(row["clipping"]) for row in table("summary/cases.csv")}
    expected = [end - start for start, end in CHANGES.values()]
    np.testing.assert_allclose([clipping[case] for case in CHANGES], expected, atol=2)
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
