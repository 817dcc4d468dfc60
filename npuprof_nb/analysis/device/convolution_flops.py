"""The arithmetic of convolutions, which use every weight once for each position of the output or of its gradient."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

from npuprof_nb.analysis.device.arithmetic import FLOPS_PER_MULTIPLY_ADD, Arithmetic
from npuprof_nb.analysis.device.tensors import Shape, Tensors

# For each forward operator, the positions of its stride, padding and dilation among its arguments.
_GEOMETRY: dict[str, tuple[int, int, int | None]] = {
    "aten::cudnn_convolution": (3, 2, 4),
    "aten::miopen_convolution": (4, 3, 5),
    "aten::miopen_depthwise_convolution": (4, 3, 5),
    "aten::mkldnn_convolution": (4, 3, 5),
    "aten::_conv_depthwise2d": (4, 5, 6),
    "aten::_slow_conv2d_forward": (4, 5, None),
    "aten::_nnpack_spatial_convolution": (4, 3, None),
}
_BACKWARD = "aten::convolution_backward"
_TRANSPOSED_ARGUMENT = 7
_WANTED_GRADIENTS_ARGUMENT = 10
OPERATORS = frozenset([*_GEOMETRY, _BACKWARD])


def on_ascend(kernel_type: str, inputs: Tensors, outputs: Tensors, unpadded: Mapping[Shape, int]) -> Arithmetic | None:
    """Return the FLOPs of a 2D convolution or of its backward pass.

    `unpadded` has the true number of weights for shapes in a padded format.
    """
    if kernel_type in ("Conv2D", "Conv2DV2") and len(inputs.shapes) >= 2:
        weight = inputs.shapes[1]
        image = outputs.shapes[0]
        image_format = outputs.formats[0]
    elif kernel_type.startswith("Conv2DBackprop") and len(inputs.shapes) >= 3:
        weight = inputs.shapes[1]
        if "Filter" in kernel_type:  # Its result is the weight's gradient.
            weight = outputs.shapes[0]
        image = inputs.shapes[2]
        image_format = inputs.formats[2]
    else:
        return None
    if len(image) < 4:
        return None
    if image_format == "NHWC":
        batch, rows, columns = image[:3]
    else:
        batch, _, rows, columns = image[:4]
    weights = math.prod(weight)
    padding_share = 0.0
    if 0 < unpadded.get(weight, weights) < weights:
        padding_share = 1 - unpadded[weight] / weights
    return Arithmetic(FLOPS_PER_MULTIPLY_ADD * weights * batch * rows * columns, padding_share=padding_share)


def of_operator(operator: str, inputs: Tensors, values: list[str]) -> Arithmetic | None:
    """Return the FLOPs of one of the `OPERATORS`. `values` are its arguments that are no tensors, slot by slot."""
    if len(values) != len(inputs.shapes):
        return None
    if operator == _BACKWARD:
        return _backward(inputs, values)
    if len(values) <= max(position or 0 for position in _GEOMETRY[operator]):
        return None
    image, weight = inputs.shapes[:2]
    axes = len(image) - 2
    if axes < 1 or len(weight) != len(image):
        return None
    stride, padding, dilation = (_along_axes(values, position, axes) for position in _GEOMETRY[operator])
    if any(len(numbers) != axes for numbers in (stride, padding, dilation)) or 0 in stride:
        return None
    positions = image[0]
    for axis in range(axes):
        reach = dilation[axis] * (weight[2 + axis] - 1) + 1
        positions *= max((image[2 + axis] + 2 * padding[axis] - reach) // stride[axis] + 1, 0)
    return Arithmetic(FLOPS_PER_MULTIPLY_ADD * math.prod(weight) * positions)


def _along_axes(values: list[str], position: int | None, axes: int) -> list[int]:
    """Return an argument such as ``[2, 2]`` as a number for each axis. One that the operator lacks is 1."""
    if position is None:
        return [1] * axes
    numbers = [int(number) for number in re.findall(r"\d{1,9}", values[position])]
    if len(numbers) == 1:
        return numbers * axes
    return numbers


def _backward(inputs: Tensors, values: list[str]) -> Arithmetic | None:
    """Return the FLOPs of the gradients of the input and of the weight, where they are wanted. Each costs a forward."""
    if len(values) <= _WANTED_GRADIENTS_ARGUMENT:
        return None
    wanted = re.findall("True|False", values[_WANTED_GRADIENTS_ARGUMENT])
    image, layer_input, weight = inputs.shapes[:3]
    if values[_TRANSPOSED_ARGUMENT] == "True":
        image = layer_input
    if not wanted or len(image) < 3 or len(image) != len(weight):
        return None
    positions = image[0] * math.prod(image[2:])
    return Arithmetic(wanted[:2].count("True") * FLOPS_PER_MULTIPLY_ADD * math.prod(weight) * positions)
