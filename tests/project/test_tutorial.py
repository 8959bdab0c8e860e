"""The manual's first page, run as it is written, but with a tiny backbone."""

import datetime
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import openpyxl
from command import REPOSITORY, sets, spirit
from footage import picture, write
from spirit.datasets.readers import read_labels

TINY = sets(
    "model.backbone=test_vit",
    "model.backbone_options={depth=1, patch_size=16, embed_dim=32}",
    "model.pretrained=false",
    "data.size=[32,32]",
    "train.epochs=1",
)
TINTS = {"preparation": (1, 0.3, 0.3), "dissection": (0.3, 1, 0.3), "closure": (0.3, 0.3, 1)}
# Each operation lasts 60 s at 2 fps, and changes phase at these seconds.
CHANGES = {"case1": (15, 40), "case2": (25, 45), "case3": (10, 35), "case4": (24, 42)}


def frame(phase, number):
    return (picture(number % 4, 96, 64) * TINTS[phase]).astype(np.uint8)


def lay_out_recordings():
    Path("recordings").mkdir()
    book = openpyxl.Workbook()
    book.active.append(["video", "start", "end", "phase"])
    for case, changes in CHANGES.items():
        spans = list(zip((0, *changes), (*changes, 60), TINTS, strict=True))
        frames = [frame(phase, k) for start, end, phase in spans for k in range(2 * start, 2 * end)]
        if case in ("case1", "case2"):
            write(f"recordings/{case}.mp4", frames=frames, fps=2)
        else:
            Path("recordings", case).mkdir()
            for k in range(3):
                write(f"recordings/{case}/part{k + 1}.mp4", frames=frames[40 * k :][:40], fps=2)
        for start, end, phase in spans if case != "case4" else ():
            times = [datetime.time(0, *divmod(second, 60)) for second in (start, end)]
            book.active.append([case, *times, phase])
    book.save("recordings/phases.xlsx")


def test_the_walk_from_a_workbook_to_an_exported_model(visit):
    text = (REPOSITORY / "docs/start/tutorial.md").read_text()
    lines = "".join(re.findall(r"```console\n(.*?)```", text, re.DOTALL)).splitlines()
    init, train, review, move, train_again, export = (shlex.split(line)[1:] for line in lines)
    lay_out_recordings()

    spirit(*init)
    spirit(*train, *TINY)
    spirit(*review)
    page = visit("review")
    predicted = page.rows()
    assert [row[2] for row in predicted] == list(TINTS)
    boundary = predicted[0][1]
    assert abs(boundary - 24) <= 2
    page.drag(boundary / 60, 30 / 60)
    page.save("Downloads")
    shutil.move(move[0].replace("~", "."), move[1])
    labels = read_labels(Path("recordings"), "table")
    assert np.flatnonzero(np.diff(labels.videos["case4"].ids("phase")))[0] + 1 == 30

    config = Path("spirit.toml")
    edit = re.search(r"```text\n(train = \[.*?)\n```", text, re.DOTALL)[1]
    config.write_text(config.read_text().replace("train = [", edit))
    assert "column" not in spirit(*train_again, *TINY).stderr
    first, second = (
        json.loads(Path("runs", name, "run.json").read_text())["split"]["lists"]
        for name in ("first", "second")
    )
    assert second == first | {"train": ["case4", *first["train"]]}

    spirit(*export)
    session = onnxruntime.InferenceSession("model.onnx")
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    state = np.zeros(session.get_inputs()[1].shape, np.float32)
    for phase in TINTS:
        for k in range(20):
            scores, state = session.run(None, {"frame": frame(phase, 2 * k), "state": state})
        assert classes[scores.argmax()] == phase
