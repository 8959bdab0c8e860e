"""The start of the graph: cropping a frame of any size, and scaling it as `Stream` does.

ONNX's own Resize rounds up to 1% of the bytes another way, which a model can turn into a difference
of 0.001 in its scores. So the loader's fixed-point filter is written out here.
"""

from __future__ import annotations

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import TensorProto, helper, numpy_helper

from spirit.config.schema import Crop

# The loader's weights are whole numbers below 2^15, in units of 2^-21 at the finest.
_LARGEST_WEIGHT = 2**15 - 0.5
_UNITS = 2.0 ** np.arange(22)


class _Nodes:
    """Collects operations. Each returns the name of its output."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []

    def __call__(self, operation: str, *inputs: str, **attributes: object) -> str:
        name = f"frame/{len(self.nodes)}"
        self.nodes.append(helper.make_node(operation, inputs, [name], name=name, **attributes))
        return name

    def constant(self, values: ArrayLike, dtype: DTypeLike = np.int64) -> str:
        return self("Constant", value=numpy_helper.from_array(np.array(values, dtype)))

    def real(self, values: ArrayLike) -> str:
        return self.constant(values, np.float64)


def take_whole_frames(graph: onnx.GraphProto, size: tuple[int, int], crop: Crop) -> None:
    """Compute a graph's first input from a new one, `frame`, and for an automatic crop, `crop`."""
    add = _Nodes()
    picture = "frame"
    if crop == "auto":
        graph.input.append(helper.make_tensor_value_info("crop", TensorProto.INT64, [4]))
    if crop != "none":
        box = "crop" if crop == "auto" else add.constant(crop)
        corner = add("Gather", box, add.constant([0, 1]))
        ends = add("Add", corner, add("Gather", box, add.constant([2, 3])))
        picture = add("Slice", picture, corner, ends, add.constant([0, 1]))
    for side in size:
        picture = add("Transpose", _scale_rows(add, picture, side), perm=[1, 0, 2])
    add.nodes[-1].output[0] = graph.input[0].name
    shape = ["height", "width", 3]
    graph.input[0].CopyFrom(helper.make_tensor_value_info("frame", TensorProto.UINT8, shape))
    for node in reversed(add.nodes):
        graph.node.insert(0, node)


def _scale_rows(add: _Nodes, picture: str, count: int) -> str:
    """uint8 [H, W, 3] -> [count, W, 3], by an antialiased bilinear filter."""
    zero, one, half = add.real(0), add.real(1), add.real(0.5)
    height = add("Cast", add("Squeeze", add("Shape", picture, end=1)), to=TensorProto.DOUBLE)
    scale = add("Div", height, add.real(count))
    radius = add("Max", scale, one)
    centres = add("Sub", add("Mul", add.real(np.arange(count)[:, None] + 0.5), scale), half)

    # [count, taps]: the rows within reach of each centre, and their weights.
    taps = add("Range", zero, add("Add", radius, radius), one)
    rows = add("Add", add("Add", add("Floor", add("Sub", centres, radius)), one), taps)
    inside = add("Min", add("Max", rows, zero), add("Sub", height, one))
    distances = add("Div", add("Abs", add("Sub", rows, centres)), radius)
    weights = add("Max", add("Sub", one, distances), zero)
    weights = add("Where", add("Equal", rows, inside), weights, zero)
    weights = add("Div", weights, add("ReduceSum", weights, add.constant([1])))

    largest = add("Mul", add("ReduceMax", weights, keepdims=0), add.real(_UNITS))
    fitting = add("Where", add("Less", largest, add.real(_LARGEST_WEIGHT)), add.real(_UNITS), zero)
    unit = add("ReduceMax", fitting, keepdims=0)
    weights = add("Div", add("Floor", add("Add", add("Mul", weights, unit), half)), unit)
    weights = add("Unsqueeze", add("Cast", weights, to=TensorProto.FLOAT), add.constant([1]))

    # [count, 1, taps] x [count, taps, 3 W]
    places = add("Cast", inside, to=TensorProto.INT64)
    gathered = add("Gather", add("Flatten", picture, axis=1), places)
    sums = add("MatMul", weights, add("Cast", gathered, to=TensorProto.FLOAT))
    rounded = add("Floor", add("Add", sums, add.constant(0.5, np.float32)))
    return add("Reshape", add("Cast", rounded, to=TensorProto.UINT8), add.constant([count, -1, 3]))
