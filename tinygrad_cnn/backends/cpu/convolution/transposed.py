"""Convolution's gradients for layers with too few output channels to fill a vector, and for depthwise ones.

At stride 1, flipped filters gather from the output what the filters would scatter over the image.
That is a convolution with the input and output exchanged, so the input channels fill the vectors.
"""

import functools
import math

import numpy as np

from tinygrad_cnn.backends.cpu.allocator import NO_ARRAY
from tinygrad_cnn.backends.cpu.convolution import direct
from tinygrad_cnn.backends.cpu.convolution.layer import FORWARD, INPUT_GRAD, Layer
from tinygrad_cnn.backends.cpu.simd import LANES


def estimate_cost(layer: Layer, role: int) -> float:
    if role == FORWARD or layer.window.stride != (1, 1):
        return math.inf
    if layer.is_depthwise and role == INPUT_GRAD:
        return 0  # the direct method would add each single product to memory
    if layer.groups > 1 or layer.out_channels >= min(layer.in_channels, LANES):
        return math.inf
    return direct.estimate_cost(_transpose_layer(layer), FORWARD) + 8 * layer.weight_size + 2**15


def compute_input_grad(layer: Layer, grad: np.ndarray, weight: np.ndarray) -> np.ndarray:
    if not np.isfinite(weight).all():  # the padding around grad would turn an infinity into NaN
        return direct.compute_input_grad(layer, grad, weight)
    return direct.compute_output(_transpose_layer(layer), grad, _flip_weight(weight, layer), NO_ARRAY)


def compute_weight_grad(layer: Layer, x: np.ndarray, grad: np.ndarray) -> np.ndarray:
    result = _flip_weight(direct.compute_weight_grad(_transpose_layer(layer), grad, x), layer)
    if np.isfinite(result).all() and np.isfinite(grad).all():  # otherwise it matters which operand is padded
        return result
    return direct.compute_weight_grad(layer, x, grad)


def _flip_weight(weight: np.ndarray, layer: Layer) -> np.ndarray:
    return (weight if layer.is_depthwise else weight.swapaxes(0, 1))[..., ::-1, ::-1].copy()


@functools.lru_cache(maxsize=64)
def _transpose_layer(layer: Layer) -> Layer:
    image, kernel, _, dilation, padding, output = window = layer.window
    padding = tuple((size - 1) * spacing - margin for size, spacing, margin in zip(kernel, dilation, padding))
    window = window._replace(image=output, padding=padding, output=image)
    return Layer(layer.batch_size, layer.out_channels, layer.in_channels, layer.groups, window)
