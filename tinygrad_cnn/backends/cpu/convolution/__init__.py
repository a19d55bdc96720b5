"""Convolution's three passes, each by the method that is cheapest for the layer's sizes.

Every method sums the products of the definition, in the same order at each pixel. So a blank window gives the bias,
equal windows give equal outputs, and small integers stay integers. ReLU and max pooling depend on those properties,
which transforms such as Winograd's lack.
"""

import functools
from types import ModuleType

import numpy as np

from tinygrad_cnn.backends.cpu.allocator import NO_ARRAY
from tinygrad_cnn.backends.cpu.convolution import direct, pixel_packing, transposed
from tinygrad_cnn.backends.cpu.convolution.layer import FORWARD, INPUT_GRAD, WEIGHT_GRAD, Layer
from tinygrad_cnn.backends.cpu.layout import flatten
from tinygrad_cnn.core.window import Window


def conv2d(x: np.ndarray, weight: np.ndarray, bias: np.ndarray | None, window: Window, groups: int) -> np.ndarray:
    layer = Layer(len(x), x.shape[1], len(weight), groups, window)
    return choose_method(layer, FORWARD).compute_output(layer, x, weight, NO_ARRAY if bias is None else flatten(bias))


def conv2d_input_grad(grad: np.ndarray, weight: np.ndarray, window: Window, groups: int) -> np.ndarray:
    layer = Layer(len(grad), weight.shape[1] * groups, len(weight), groups, window)
    return choose_method(layer, INPUT_GRAD).compute_input_grad(layer, grad, weight)


def conv2d_weight_grad(x: np.ndarray, grad: np.ndarray, window: Window, groups: int) -> np.ndarray:
    layer = Layer(len(x), x.shape[1], grad.shape[1], groups, window)
    return choose_method(layer, WEIGHT_GRAD).compute_weight_grad(layer, x, grad)


@functools.lru_cache(maxsize=256)
def choose_method(layer: Layer, role: int) -> ModuleType:
    """Return the module with the lowest estimated cost for this pass of `layer`."""
    return min((direct, pixel_packing, transposed), key=lambda method: method.estimate_cost(layer, role))
