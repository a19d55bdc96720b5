"""Ops that sum over dimensions. Summing and broadcasting are each other's gradient."""

import math

import numpy as np

from .arguments import Dims, cast, normalize_dims
from .dispatch import Array, primitive
from .graph import Gradients, record
from .shape import expand, reshape
from .tensor import Tensor


def sum(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """y = Σ x over `dim`, or over all elements. The gradient is dx = dy, repeated along `dim`."""
    shape, axes = input.array.shape, normalize_dims(dim, input.array.ndim)
    total = compute_sum(input.array, axes)
    keepdim_shape = total.shape

    def backward(grad: Tensor) -> Gradients:
        """Every term of a sum gets the sum's gradient."""
        return (expand(reshape(grad, keepdim_shape), shape),)

    return record("sum", total if keepdim else total.squeeze(axes), (input,), backward)


def mean(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """y = Σ x / n. It is composed of other ops, so it needs no closure: the chain rule gives dx = dy / n."""
    count = math.prod(input.array.shape[axis] for axis in normalize_dims(dim, input.array.ndim))
    return sum(input, dim, keepdim) / count


def reduce_to(input: Tensor, shape: tuple[int, ...], dtype: np.dtype) -> Tensor:
    """The gradient of broadcasting from `shape`: sum over each dimension that `shape` lacks or has as 1, and cast."""
    input_shape = input.array.shape
    if input_shape != shape:
        padded_shape = (1,) * (len(input_shape) - len(shape)) + shape
        axes = [axis for axis, size in enumerate(input_shape) if size != padded_shape[axis]]
        if len(shape) > len(input_shape) or any(padded_shape[axis] != 1 for axis in axes):
            raise RuntimeError(f"a gradient of shape {input_shape} cannot be reduced to the input shape {shape}")
        input = reshape(sum(input, axes) if axes else input, shape)
    return input if input.array.dtype == dtype else cast(input, dtype)


@primitive
def compute_sum(x: Array, axes: tuple[int, ...], divisor: int | None = None) -> Array:
    """Return the sum over `axes`, which keep size 1. Floats accumulate in float64, since long float32 sums drift."""
    if x.dtype.kind != "f":
        return x.sum(axes, np.int64, keepdims=True)
    total = x.sum(axes, np.float64, keepdims=True)
    return (total if divisor is None else total / divisor).astype(x.dtype)
