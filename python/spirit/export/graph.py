"""The ONNX graph: a crop and a resize, then the traced step, with what a reader needs to know."""

from __future__ import annotations

import json
import logging
import warnings

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from spirit.errors import InputError, first_line
from spirit.export.step import Step
from spirit.models.card import Card
from spirit.models.recogniser import Recogniser

FORMAT, VERSION = "spirit-onnx", 1
# The first that resizes with antialiasing.
OPSET = 18
MAX_BYTES = 2_000_000_000


def build_graph(model: Recogniser) -> onnx.ModelProto:
    size = sum(tensor.nbytes for tensor in model.state_dict().values())
    if size > MAX_BYTES:
        raise InputError(f"its weights take {size / 1e9:.1f} GB, and one ONNX file holds 2 GB")
    exported = _trace(Step(model))
    _take_whole_frames(exported.graph, model.card)
    _drop_notes(exported.graph)
    about = {
        "format": FORMAT,
        "version": VERSION,
        "task": model.card.task,
        "classes": model.task.class_names(model.card.classes),
        "exclusive": model.task.is_exclusive,
        "fps": model.card.fps,
        "size": model.card.size,
        "crop": model.card.crop,
    }
    helper.set_model_props(exported, {key: json.dumps(value) for key, value in about.items()})
    return exported


def _trace(step: Step) -> onnx.ModelProto:
    pixels = torch.zeros(*step.model.card.size, 3, dtype=torch.uint8)
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            program = torch.onnx.export(
                step.eval(),
                (pixels, torch.zeros(step.state_size)),
                input_names=["pixels", "state"],
                output_names=["scores", "next_state"],
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise InputError(
            f"torch cannot turn this model into a graph: {first_line(cause)}. A head or backbone "
            "of your own must not branch on its tensors' values"
        ) from None
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
    assert program
    return program.model_proto


def _take_whole_frames(graph: onnx.GraphProto, card: Card) -> None:
    """Compute the input `pixels` from a new input `frame`, of any size."""
    nodes = []

    def constant(name: str, values: object) -> str:
        graph.initializer.append(numpy_helper.from_array(np.array(values, np.int64), name))
        return name

    def add(operation: str, inputs: list[str], output: str, **attributes: object) -> str:
        nodes.append(helper.make_node(operation, inputs, [output], name=output, **attributes))
        return output

    picture = "frame"
    if card.crop != "none":
        if card.crop == "auto":
            graph.input.append(helper.make_tensor_value_info("crop", TensorProto.INT64, [4]))
        else:
            constant("crop", card.crop)
        first_two = constant("frame/axes", [0, 1])
        corner = add("Gather", ["crop", first_two], "frame/corner")
        sides = add("Gather", ["crop", constant("frame/last_two", [2, 3])], "frame/sides")
        ends = add("Add", [corner, sides], "frame/ends")
        picture = add("Slice", [picture, corner, ends, first_two], "frame/cropped")
    # As in the loader, the height is scaled first, and each pass is rounded to bytes. For that
    # pass a row's pixels and channels are one axis, which is several times faster.
    filtering = {"mode": "linear", "antialias": 1, "exclude_outside": 1}
    rows = add("Flatten", [picture], "frame/rows", axis=1)
    length = add("Shape", [rows], "frame/row_length", start=1)
    sizes = add("Concat", [constant("frame/height", card.size[:1]), length], "frame/sizes", axis=0)
    rows = add("Resize", [rows, "", "", sizes], "frame/fewer_rows", **filtering)
    layout = constant("frame/layout", [1, card.size[0], -1, 3])
    picture = add("Reshape", [rows, layout], "frame/low")
    sizes = constant("frame/size", [1, *card.size, 3])
    picture = add("Resize", [picture, "", "", sizes], "frame/small", **filtering)
    add("Squeeze", [picture, constant("frame/batch", [0])], "pixels")

    shape = ["height", "width", 3]
    graph.input[0].CopyFrom(helper.make_tensor_value_info("frame", TensorProto.UINT8, shape))
    for node in reversed(nodes):
        graph.node.insert(0, node)


def _drop_notes(graph: onnx.GraphProto) -> None:
    """Remove the exporter's stack traces, which name this machine's folders."""
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
