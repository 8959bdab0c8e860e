"""The ONNX graph: a crop and a resize, then the traced step, with what a reader needs to know."""

from __future__ import annotations

import json
import logging
import warnings

import onnx
import torch
from onnx import helper

from spirit.errors import InputError, first_line
from spirit.inference.export.frames import take_whole_frames
from spirit.inference.export.step import Step
from spirit.models.recogniser import Recogniser

FORMAT, VERSION = "spirit-onnx", 1
OPSET = 18
MAX_BYTES = 2_000_000_000


def build_graph(model: Recogniser) -> onnx.ModelProto:
    size = sum(tensor.nbytes for tensor in model.state_dict().values())
    if size > MAX_BYTES:
        raise InputError(f"its weights take {size / 1e9:.1f} GB, and one ONNX file holds 2 GB")
    exported = _trace(Step(model))
    take_whole_frames(exported.graph, model.card.size, model.card.crop)
    _drop_notes(exported.graph)
    about = {
        "format": FORMAT,
        "version": VERSION,
        "task": model.task.name,
        "classes": model.task.class_names(model.card.classes),
        "tracks": model.class_names,
        "exclusive": model.task.is_exclusive,
        "fps": model.card.fps,
        "label_fps": model.card.label_fps,
        "size": model.card.size,
        "crop": model.card.crop,
    }
    helper.set_model_props(exported, {key: json.dumps(value) for key, value in about.items()})
    return exported


def _trace(step: Step) -> onnx.ModelProto:
    pixels = torch.zeros(*step.model.card.size, 3, dtype=torch.uint8)
    further = [f"scores_{task.track}" for task in step.model.tracks.further]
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
                output_names=["scores", "next_state", *further],
                opset_version=OPSET,
                dynamo=True,
                # ONNX Runtime optimises a graph as it loads it, and this pass fails on Swin.
                optimize=False,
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
    return _with_plain_casts(program.model_proto)


def _with_plain_casts(model: onnx.ModelProto) -> onnx.ModelProto:
    """ONNX Runtime prints a warning, at every load, for a `CastLike` of constants."""
    inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
    types = {value.name: value.type.tensor_type.elem_type for value in inferred}
    for node in model.graph.node:
        if node.op_type == "CastLike" and types.get(node.input[1]):
            node.op_type = "Cast"
            node.attribute.append(onnx.helper.make_attribute("to", types[node.input.pop()]))
    return model


def _drop_notes(graph: onnx.GraphProto) -> None:
    """Remove the exporter's stack traces, which name this machine's folders."""
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
