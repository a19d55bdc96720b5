"""Convolution. With stride s, and x padded:

    y[n, o, h, w] = bias[o] + Σ over c, i, j of weight[o, c, i, j] * x[n, c, s * h + i, s * w + j]

Each term links one element of x, one of weight and one of y. Summing dy times one factor gives the other's gradient:

    dweight[o, c, i, j]            = Σ over n, h, w of dy[n, o, h, w] * x[n, c, s * h + i, s * w + j]
    dx[n, c, s * h + i, s * w + j] += dy[n, o, h, w] * weight[o, c, i, j], for each o, h, w, i and j
    dbias[o]                       = Σ over n, h, w of dy[n, o, h, w]

The two gradients are sums of the same kind, so three ops cover every derivative of every order.
"""

import math

import numpy as np

from .arguments import check_floating_point
from .dispatch import Array, primitive
from .graph import Gradients, record
from .tensor import Tensor
from .window import Window, create_window, fold, unfold


def conv2d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: int = 1, padding: int = 0) -> Tensor:
    """Slide filters (out_channels, in_channels, height, width) over images (batch, in_channels, height, width)."""
    check_conv2d(input, weight, bias, input_channels=weight.array.shape[1])
    window = create_window(input.array.shape[2:], weight.array.shape[2:], (stride, stride), (padding, padding))
    return convolve(input, weight, bias, window)


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, window: Window) -> Tensor:
    """y = Σ weight * patch of x + bias. The gradients are dx = Σ dy * weight, dweight = Σ dy * patch, dbias = Σ dy."""

    def backward(grad: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None) -> Gradients:
        """Each output distributes its gradient over its input patch, weighted by the filter.

        The filter's gradient is the sum of all patches, each weighted by its output's gradient.
        """
        return (
            conv2d_input_grad(grad, weight, window) if x.requires_grad else None,
            conv2d_weight_grad(x, grad, window) if weight.requires_grad else None,
            grad.sum((0, 2, 3)) if bias is not None and bias.requires_grad else None,
        )

    result = compute_conv2d(x.array, weight.array, None if bias is None else bias.array, window)
    return record("conv2d", result, (x, weight, bias), backward, saved=(x, weight, bias))


def conv2d_input_grad(dy: Tensor, weight: Tensor, window: Window) -> Tensor:
    """dx: add the filter onto the image at every position, scaled by `dy`. This is a transposed convolution."""

    def backward(grad: Tensor, dy: Tensor, weight: Tensor) -> Gradients:
        """Here the gradient has the image's shape, and replaces the image in the other two ops."""
        return (
            convolve(grad, weight, None, window) if dy.requires_grad else None,
            conv2d_weight_grad(grad, dy, window) if weight.requires_grad else None,
        )

    result = compute_conv2d_input_grad(dy.array, weight.array, window)
    return record("conv_transpose2d", result, (dy, weight), backward, saved=(dy, weight))


def conv2d_weight_grad(x: Tensor, dy: Tensor, window: Window) -> Tensor:
    """dweight: sum the image's patches, each scaled by `dy` at its position."""

    def backward(grad: Tensor, x: Tensor, dy: Tensor) -> Gradients:
        """Here the gradient has the filter's shape, and replaces the filter in the other two ops."""
        return (
            conv2d_input_grad(dy, grad, window) if x.requires_grad else None,
            convolve(x, grad, None, window) if dy.requires_grad else None,
        )

    result = compute_conv2d_weight_grad(x.array, dy.array, window)
    return record("conv2d_weight_grad", result, (x, dy), backward, saved=(x, dy))


# With one patch in each column of a matrix, and one filter in each row of another, each op is a matrix product.


@primitive
def compute_conv2d(x: Array, weight: Array, bias: Array | None, window: Window) -> Array:
    filters, patches = weight.reshape(len(weight), -1), to_columns(unfold(x, window))
    output = multiply_columns(filters, patches).reshape(len(x), len(weight), *window.output)
    return output if bias is None else output + bias[:, None, None]


@primitive
def compute_conv2d_input_grad(grad: Array, weight: Array, window: Window) -> Array:
    grad_patches = multiply_columns(weight.reshape(len(weight), -1).T, to_columns(grad))
    return fold(grad_patches.reshape(len(grad), weight.shape[1], math.prod(window.kernel), *window.output), window)


@primitive
def compute_conv2d_weight_grad(x: Array, grad: Array, window: Window) -> Array:
    grad_filters = np.tensordot(to_columns(grad), to_columns(unfold(x, window)), axes=([0, 2], [0, 2]))
    return grad_filters.reshape(grad.shape[1], x.shape[1], *window.kernel)


@primitive
def multiply_columns(matrix: Array, columns: Array) -> Array:
    """Return `matrix @ columns`. `@` may round equal columns differently, and so change what max pooling selects."""
    return np.matvec(matrix, columns.mT).mT


def to_columns(x: Array) -> Array:
    """Reshape (batch, ..., height, width) to one matrix for each image, with one column for each pixel."""
    return x.reshape(len(x), math.prod(x.shape[1:-2]), math.prod(x.shape[-2:]))


def check_conv2d(x: Tensor, weight: Tensor, bias: Tensor | None, input_channels: int) -> None:
    check_floating_point("conv2d", x, weight, bias)
    shape = x.array.shape
    if len(shape) != 4:
        raise RuntimeError(f"conv2d expects an input of shape (batch, channels, height, width), but got {shape}")
    if shape[1] != input_channels:
        raise RuntimeError(
            f"conv2d: the input {shape} has {shape[1]} channels and this layer expects {input_channels}. "
            f"Set in_channels={shape[1]}, or put the channels second with permute(0, 3, 1, 2)"
        )
    if bias is not None and bias.array.shape != weight.array.shape[:1]:
        raise RuntimeError(f"conv2d: bias must have shape {weight.array.shape[:1]}, but has {bias.array.shape}")
