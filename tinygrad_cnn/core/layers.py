"""The layers of a CNN. Each holds an op's parameters and settings, and calls the op."""

import math
from typing import Any

import numpy as np

from .convolution import conv2d
from .dropout import dropout
from .elementwise import relu
from .linear import linear
from .module import Module, Parameter
from .normalization import batch_norm
from .pooling import max_pool2d
from .random import generator
from .tensor import Tensor


def create_parameter(shape: tuple[int, ...], fan_in: float, dtype: type = np.float32) -> Parameter:
    """Sample uniformly within ±1 / √fan_in, so that the scale of a sum of fan_in terms does not grow with fan_in."""
    bound = 1 / math.sqrt(fan_in)
    return Parameter(Tensor.wrap(generator.random(shape, dtype) * (2 * bound) - bound))


class Linear(Module):
    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        super().__init__()
        self.weight = create_parameter((out_features, in_features), in_features)
        self.bias = create_parameter((out_features,), in_features) if bias else None

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


class Conv2d(Module):
    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int, stride: int = 1, padding: int = 0, bias: Any = True
    ) -> None:
        super().__init__()
        self.stride, self.padding, fan_in = stride, padding, in_channels * kernel_size**2
        self.weight = create_parameter((out_channels, in_channels, kernel_size, kernel_size), fan_in)
        self.bias = create_parameter((out_channels,), fan_in) if bias else None

    def forward(self, input: Tensor) -> Tensor:
        return conv2d(input, self.weight, self.bias, self.stride, self.padding)


class BatchNorm2d(Module):
    def __init__(self, num_features: int) -> None:
        super().__init__()
        self.weight = Parameter(Tensor.wrap(np.ones(num_features, np.float32)))
        self.bias = Parameter(Tensor.wrap(np.zeros(num_features, np.float32)))
        self._buffers["running_mean"] = Tensor.wrap(np.zeros(num_features, np.float32))
        self._buffers["running_var"] = Tensor.wrap(np.ones(num_features, np.float32))

    def forward(self, input: Tensor) -> Tensor:
        return batch_norm(input, self.running_mean, self.running_var, self.weight, self.bias, self.training)


class MaxPool2d(Module):
    def __init__(self, kernel_size: int) -> None:
        super().__init__()
        self.kernel_size = kernel_size

    def forward(self, input: Tensor) -> Tensor:
        return max_pool2d(input, self.kernel_size)


class Dropout(Module):
    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = p

    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p, self.training)


class ReLU(Module):
    def forward(self, input: Tensor) -> Tensor:
        return relu(input)


class Flatten(Module):
    def forward(self, input: Tensor) -> Tensor:
        return input.reshape((input.shape[0], math.prod(input.shape[1:])))


class Sequential(Module):
    def __init__(self, *layers: Module) -> None:
        super().__init__()
        for index, layer in enumerate(layers):
            if not isinstance(layer, Module):
                raise TypeError(f"layer {index} must be a Module instance, such as ReLU(), but is {layer!r}")
            setattr(self, str(index), layer)

    def forward(self, input: Tensor) -> Tensor:
        for layer in self._modules.values():
            input = layer(input)
        return input
