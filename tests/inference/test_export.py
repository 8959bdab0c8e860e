import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from command import REPOSITORY, python, refused, spirit
from footage import picture, write
from onnx import TensorProto, helper
from spirit import _native
from spirit.config.plugins.registries import SEQUENCE_MODELS
from spirit.inference import Stream
from spirit.inference.export.frames import take_whole_frames
from untrained import untrained

CAUSAL = [name for name in SEQUENCE_MODELS.built_in if SEQUENCE_MODELS.find(name).causal]
# The blocks of a transformer take most of the time of tracing, so most cases go without them.
SMALL = ["model.backbone=small.py:Backbone", "model.backbone_options={}", "model.frozen_blocks=all"]
CODE = """
import torch
from spirit.extend import Head, ImageEncoder


class Backbone(ImageEncoder):
    def __init__(self, options):
        super().__init__(options)
        self.blocks = torch.nn.Sequential(torch.nn.Conv2d(3, 32, 16, 16))

    def forward(self, images):
        return self.blocks(images)


class Counting(Head):
    def __init__(self, context, options):
        super().__init__(context, options)
        self.classify = torch.nn.Linear(context.width, 2)
        self.calls = 0

    def forward(self, tokens, index):
        self.calls += 1
        return {"event": self.classify(tokens[index].mean(dim=(1, 2))) + self.calls}
"""


@pytest.fixture(autouse=True)
def users_code():
    Path("small.py").write_text(CODE)


def exported(weights):
    spirit("export", weights, "--out", "model.onnx", "--trust-code")
    return onnxruntime.InferenceSession("model.onnx")


def compare(session, weights, frames, **inputs):
    stream = Stream(weights, trust_code=True)
    state, rows = np.zeros(session.get_inputs()[1].shape, np.float32), []
    for number, frame in enumerate(frames):
        scores, state = session.run(None, {"frame": frame, "state": state} | inputs)
        assert np.abs(scores - stream.push(frame, number)).max() < 1e-3
        rows.append(scores)
    assert np.ptp(rows, axis=0).max() > 0.02


def changing(count):
    random = np.random.default_rng(1)
    return [(picture(37 * k) * random.uniform(0.5, 1, 3)).astype(np.uint8) for k in range(count)]


@pytest.mark.slow
def test_triplets_equal_the_streams_and_the_example_needs_no_torch(capfd):
    weights = untrained("triplets", "data.stride=2", "data.crop=[8,20,100,150]")
    session = exported(weights)
    compare(session, weights, changing(12))
    onnx.checker.check_model("model.onnx")
    about = session.get_modelmeta().custom_metadata_map
    assert json.loads(about["classes"]) == Stream(weights).classes
    assert b"site-packages" not in Path("model.onnx").read_bytes()
    assert [path.name for path in Path().glob("*model*")] == ["model.onnx"]
    code = (
        "import runpy, sys; sys.modules.update(torch=None, spirit=None); del sys.argv[0]; "
        "runpy.run_path(sys.argv[0])"
    )
    printed = python(code, REPOSITORY / "examples/run_onnx.py", "model.onnx", write("a.mp4"))
    assert [float(line.split()[0]) for line in printed.splitlines()] == [0, 1, 2, 3]
    assert "onnxruntime" not in capfd.readouterr().err


@pytest.mark.parametrize("sequence", CAUSAL)
@pytest.mark.slow
def test_every_causal_phase_model_carries_its_state(sequence):
    weights = untrained("phases", *SMALL, "data.fps=2", "data.lookback=[20]", sequence=sequence)
    # Longer than a convolution's reach. The other models' state is in use from the first second.
    compare(exported(weights), weights, changing(540 if "tcn" in sequence else 100))


def test_events_take_the_box_of_an_automatic_crop():
    weights = untrained("events", *SMALL, "data.crop=auto", "data.clip_len=1")
    frames = [np.pad(np.maximum(f, 80), ((0, 0), (48, 48), (0, 0))) for f in changing(5)]
    compare(exported(weights), weights, frames, crop=np.array([0, 48, 128, 192]))


@pytest.mark.parametrize("shape", [(1080, 1920), (480, 854), (576, 720), (100, 333), (224, 256)])
def test_the_graph_scales_frames_as_the_loader_does(shape):
    small = [helper.make_tensor_value_info(n, TensorProto.UINT8, [224, 256, 3]) for n in "ab"]
    graph = helper.make_graph([helper.make_node("Identity", "a", "b")], "g", small[:1], small[1:])
    take_whole_frames(graph, (224, 256), "none")
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
    frame = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    (scaled,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"frame": frame})
    # Sums in float32 may round a byte in 10,000 the other way.
    assert np.mean(scaled.ravel() != _native.resize(frame.ravel(), shape, (224, 256))) < 1e-4


def test_a_file_that_would_give_other_scores_is_not_written():
    weights = untrained("events", *SMALL, "model.head=small.py:Counting")
    assert "--trust-code" in refused("export", weights, "--out", "model.onnx")
    assert "scores differ" in refused("export", weights, "--out", "model.onnx", "--trust-code")
    assert not list(Path().glob("*onnx*"))


def test_what_cannot_be_exported_is_refused_at_once(monkeypatch):
    offline = shutil.move(untrained("phases", sequence="bigru"), "offline.safetensors")
    assert "whole video" in refused("export", offline, "--out", "model.onnx")
    assert "ends in .onnx" in refused("export", offline, "--out", offline)
    monkeypatch.setattr("spirit.storage.versions.find_spec", lambda name: None)
    assert "onnxruntime>=" in refused("export", untrained("phases"), "--out", "model.onnx")
