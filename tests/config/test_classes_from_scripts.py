"""Classes from a script or a notebook, their losses, and the callback."""

import linecache
import runpy
import sys
from pathlib import Path
from types import ModuleType

import pytest
import spirit as api
import torch
from command import TINY_PHASES, refused, results, sets, spirit
from spirit.config.plugins.registries import SEQUENCE_MODELS
from spirit.config.settings import parse_overrides
from spirit.storage.runs.folder import Run

SCRIPT = """
import torch.nn.functional as F
from spirit import extend
from torch import nn

HIDDEN = 4
loss = object()  # a variable of the same name as a local one

def square(rows):
    return rows.square().mean()

class Head(extend.Head):
    def __init__(self, context, options):
        super().__init__(context, options)
        self.classify = nn.Linear(context.width, len(context.classes["phase"]))
    def forward(self, tokens, index):
        return {"phase": self.classify(tokens[index[:, -1], 0])}
    def losses(self, outputs, labels):
        return {"small": square(outputs["phase"])}

class PerVideo(extend.Loss):
    def forward(self, outputs, labels):
        lengths = outputs["lengths"].tolist()
        assert lengths == outputs["real"].sum(dim=1).tolist()
        videos = zip(outputs["phase"].split(lengths), labels["phase"].split(lengths))
        loss = sum(F.cross_entropy(*video) for video in videos)
        return loss / len(lengths)

class LSTM(extend.SequenceModel):
    def __init__(self, width, classes, options):
        super().__init__(width, HIDDEN, classes)
        self.lstm = nn.LSTM(width, HIDDEN, batch_first=True)
    def encode_next(self, features, state):
        return self.lstm(features, state)
    def losses(self, outputs, labels):
        return {"calm": square(outputs["videos"])}

open("ran", "a").write("x")
"""


@pytest.fixture
def train(phase_data):
    lists = "data.train=[a01,a02]", "data.val=[]", "data.test=[a04]", f"data.root={phase_data}"
    shared = parse_overrides([*lists, *TINY_PHASES, "data.clip_len=1"])
    return lambda parts, **rest: api.train("demo-phases", shared | parts, out="run", **rest)


def script(text=SCRIPT):
    Path("script.py").write_text(text)
    linecache.clearcache()
    return runpy.run_path("script.py", run_name="__main__")


@pytest.mark.slow
def test_a_scripts_classes_train_log_each_loss_and_open_again(train):
    made, rows = script(), []
    parts = {"model.head": made["Head"], "sequence.model": made["LSTM"]}
    run = train(parts | {"sequence.loss": made["PerVideo"]}, callback=rows.append)
    assert rows == Run(run.folder).log()
    for stage, names in (
        ("classifier", ("cross-entropy", "small")),
        ("sequence", ("PerVideo", "calm")),
    ):
        row = next(row for row in rows if row["stage"] == stage)
        assert sum(row[f"loss/{name}"] for name in names) == pytest.approx(row["loss"])
    Path("script.py").unlink()
    assert "--trust-code" in refused("eval", "run")
    assert results("eval", "run", "--trust-code")["accuracy"] == api.evaluate(run)["accuracy"]
    assert Path("ran").read_text() == "x"


@pytest.mark.parametrize(
    ("key", "name", "returned"),
    [
        ("model.head", "Head", 'square(outputs["phase"])'),
        ("sequence.model", "LSTM", 'square(outputs["videos"])'),
        ("sequence.model", "LSTM", '{"calm": outputs["videos"]}'),
        ("sequence.model", "LSTM", '{"calm": 0.5}'),
    ],
)
def test_losses_of_the_wrong_type_are_refused_before_training(train, key, name, returned):
    text = SCRIPT.replace('return {"calm"', f"return {returned}#").replace(
        'return {"small"', f"return {returned}#"
    )
    with pytest.raises(api.InputError, match=rf"{name}\.losses.* must .* not (Tensor|shape|float)"):
        train({key: script(text)[name]})
    assert not Path("run").exists()


def test_code_that_has_taken_no_step_may_be_mended(train):
    broken = script(SCRIPT.replace("self.lstm(features, state)", "self.lstm(features, stat)"))
    with pytest.raises(NameError):
        train({"sequence.model": broken["LSTM"]})
    assert Run(Path("run")).has_done("classifier")
    train({"sequence.model": script()["LSTM"]}, resume=True)
    assert "stat)" not in Path("run/code/LSTM.py").read_text()
    with pytest.raises(api.InputError, match="has changed since"):
        train({"sequence.model": script(SCRIPT.replace("= 4", "= 5"))["LSTM"]}, resume=True)


def test_a_notebooks_class_is_taken_as_it_stands(monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", notebook := ModuleType("__main__"))
    cells = [SCRIPT, "this is no (Python", "HIDDEN = 6", "class Wide(LSTM):\n    causal = True"]
    notebook.In = [*cells, "Wide.causal = False\nHIDDEN = nn.Linear(1, 1)"]
    for k, cell in enumerate(cells):
        monkeypatch.setitem(linecache.cache, f"<cell {k}>", (0, None, cell.splitlines(True), ""))
        if k != 1:
            exec(compile(cell, f"<cell {k}>", "exec"), vars(notebook))
    notebook.Wide.causal = False
    for given in (notebook.Wide, "__main__:Wide"):
        kind = SEQUENCE_MODELS.find(
            parse_overrides({"sequence": {"model": given}})["sequence.model"]
        )
        assert (kind(3, 2, None).lstm.hidden_size, kind.causal) == (6, False)
    with pytest.raises(api.InputError, match="not an instance"):
        parse_overrides({"sequence.model": notebook.Wide(3, 2, None)})
    notebook.HIDDEN = torch.tensor(6)
    with pytest.raises(api.InputError, match="the variable HIDDEN, of type Tensor"):
        parse_overrides({"sequence.model": notebook.Wide})


@pytest.mark.slow
def test_ms_tcn_trains_on_both_losses_and_exports(train):
    options = {"sequence.options": {"layers": 2, "width": 8}, "sequence.model": "ms-tcn"}
    row = Run(train(options).folder).stage_log("sequence")[0]
    assert row["loss/cross-entropy"] + row["loss/smoothing"] == pytest.approx(row["loss"])
    # Two untrained stages, each near chance among the classes.
    chance = torch.tensor(len(Run(Path("run")).about["dataset"]["classes"]["phases"])).log().item()
    assert row["loss/cross-entropy"] == pytest.approx(2 * chance, rel=0.25)
    spirit("export", "run", "--out", "model.onnx")


def test_a_video_model_from_hugging_face_is_refused(phases):
    from transformers import VideoMAEConfig

    VideoMAEConfig(hidden_size=12, num_hidden_layers=1).save_pretrained("videomae")
    settings = sets("model.backbone=./videomae", "model.backbone_options={}")
    assert "is a video model" in refused(*phases, *settings)
