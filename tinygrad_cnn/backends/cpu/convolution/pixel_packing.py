"""Convolution for layers with too few output channels to fill a vector.

Several adjacent output pixels count as one, with all their channels. That is an ordinary convolution with
a longer stride and a wider filter, which holds a shifted copy of the real filter for each pixel.
"""

import functools
import math

import numpy as np

from tinygrad_cnn.backends.arrays import ignore_fp_errors
from tinygrad_cnn.backends.cpu.convolution import direct
from tinygrad_cnn.backends.cpu.convolution.layer import FORWARD, INPUT_GRAD, Layer
from tinygrad_cnn.backends.cpu.layout import to_channels_first, to_channels_last
from tinygrad_cnn.backends.cpu.simd import LANES, MAX_SUM_LENGTH


def estimate_cost(layer: Layer, role: int) -> float:
    if role == INPUT_GRAD or (packed := pack_layer(layer)) is None:
        return math.inf
    input_size = layer.batch_size * layer.in_channels * math.prod(layer.window.image)
    return direct.estimate_cost(packed, role) + 8 * input_size / LANES + 2**17


@functools.lru_cache(maxsize=256)
def pack_layer(layer: Layer) -> Layer | None:
    """Return the cheapest equivalent layer with packed pixels, or None if there is none."""
    window = layer.window
    if layer.groups > 1 or window.dilation[1] > 1:
        return None
    candidates = [
        layer._replace(
            out_channels=pixel_count * layer.out_channels,
            window=window._replace(
                kernel=(window.kernel[0], window.kernel[1] + (pixel_count - 1) * window.stride[1]),
                stride=(window.stride[0], pixel_count * window.stride[1]),
                output=(window.output[0], window.output[1] // pixel_count),
            ),
        )
        for pixel_count in range(2, 4 * LANES // layer.out_channels + 1)
        if window.output[1] % pixel_count == 0
        and window.kernel[1] + (pixel_count - 1) * window.stride[1] <= MAX_SUM_LENGTH
    ]
    return min(candidates, key=lambda packed: direct.estimate_cost(packed, FORWARD), default=None)


def compute_output(layer: Layer, x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    packed = pack_layer(layer)
    if packed is None or not np.isfinite(x).all():  # the zeros around each copy would turn an infinity into NaN
        return direct.compute_output(layer, x, weight, bias)
    packed_weight = np.zeros(packed.weight_shape, np.float32)
    _view_copies(packed_weight, layer)[...] = weight
    packed_bias = np.concatenate([bias] * (packed.out_channels // layer.out_channels))
    return _reshape_output(direct.compute_output(packed, x, packed_weight, packed_bias), layer)


def compute_weight_grad(layer: Layer, x: np.ndarray, grad: np.ndarray) -> np.ndarray:
    if (packed := pack_layer(layer)) is None:
        return direct.compute_weight_grad(layer, x, grad)
    packed_grad = direct.compute_weight_grad(packed, x, _reshape_output(grad, packed))
    return ignore_fp_errors(np.add.reduce, _view_copies(packed_grad, layer))


def _view_copies(packed_weight: np.ndarray, layer: Layer) -> np.ndarray:
    """Return the shifted copies within `packed_weight`, as a view shaped (pixels, out, in, height, width)."""
    strides, pixel_count = packed_weight.strides, len(packed_weight) // layer.out_channels
    pixel_stride = layer.out_channels * strides[0] + layer.window.stride[1] * strides[3]
    return np.ndarray((pixel_count, *layer.weight_shape), np.float32, packed_weight, 0, (pixel_stride, *strides))


def _reshape_output(output: np.ndarray, layer: Layer) -> np.ndarray:
    shape = layer.batch_size, *layer.window.output, layer.out_channels
    return to_channels_first(to_channels_last(output).reshape(shape))
