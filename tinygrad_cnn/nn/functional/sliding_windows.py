"""Sliding-window ops: transposed and 1-D convolution, average pooling, unpooling and unfolding."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygrad_cnn.backends import ignore_fp_errors
from tinygrad_cnn.backends.groups import add_groups
from tinygrad_cnn.backends.sparse import SparseMatrix
from tinygrad_cnn.core import window as windows
from tinygrad_cnn.core.convolution import conv2d_input_grad
from tinygrad_cnn.core.graph import Gradients, record
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.core.window import Window, create_window
from tinygrad_cnn.errors import explain_non_tensor_errors
from tinygrad_cnn.ops.arguments import (
    Pair,
    check_floating_point,
    clear_view,
    is_empty,
    parse_pair,
    parse_shape,
    widen_float16,
)
from tinygrad_cnn.ops.arrange import constant_pad
from tinygrad_cnn.ops.convolution import conv2d
from tinygrad_cnn.ops.pooling import create_pooling_window, max_pool2d, squeeze_results
from tinygrad_cnn.ops.sparse import apply_sparse_matrices


@explain_non_tensor_errors
@widen_float16
def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair = 0,
    output_padding: Pair = 0,
    groups: int = 1,
    dilation: Pair = 1,
) -> Tensor:
    """The input gradient of `conv2d`, plus `bias`. `weight` is (in, out / groups, height, width)."""
    check_floating_point("conv_transpose2d", input, weight, bias)
    if input.ndim == 3:
        options = (stride, padding, output_padding, groups, dilation)
        return clear_view(conv_transpose2d(input.unsqueeze(0), weight, bias, *options).squeeze(0))
    shape, weight_shape = input.array.shape, weight.array.shape
    if len(shape) != 4 or len(weight_shape) != 4 or 0 in (*shape[1:], *weight_shape):
        raise RuntimeError(f"conv_transpose2d needs a non-empty 4D input and weight, got {shape} and {weight_shape}")
    if groups < 1 or weight_shape[0] % groups:
        raise RuntimeError(f"conv_transpose2d: groups={groups} must divide weight.shape[0]={weight_shape[0]}")
    if shape[1] != weight_shape[0]:
        raise RuntimeError(f"conv_transpose2d: input {shape} has {shape[1]} channels; weight expects {weight_shape[0]}")
    if bias is not None and bias.array.shape != (weight_shape[1] * groups,):
        raise RuntimeError(f"conv_transpose2d needs {weight_shape[1] * groups} biases, but got {bias.array.shape}")
    strides, dilations = parse_pair(stride, "stride"), parse_pair(dilation, "dilation")
    paddings, output_paddings = parse_pair(padding, "padding"), parse_pair(output_padding, "output_padding")
    window = _compute_transposed_window(shape[2:], weight_shape[2:], strides, dilations, paddings, output_paddings)
    out = conv2d_input_grad(input, weight, add_groups(window, int(groups)))
    return out if bias is None else out + bias.reshape(-1, 1, 1)


@functools.lru_cache(maxsize=1024)
def _compute_transposed_window(*options: tuple[int, ...]) -> Window:
    """Return the window of the convolution that maps the output's size to the input's."""
    size, kernel, stride, dilation, padding, output_padding = options
    image = tuple((n - 1) * s + (k - 1) * d + 1 - 2 * p + e for n, k, s, d, p, e in zip(*options))
    if min(*stride, *dilation, *image) < 1 or min(*padding, *output_padding) < 0:
        raise RuntimeError(
            f"conv_transpose2d: stride {stride}, dilation {dilation} and padding {padding} are invalid: "
            f"the output size would be {image}"
        )
    if any(width >= max(limits) for width, *limits in zip(output_padding, stride, dilation)):
        raise RuntimeError(f"output_padding {output_padding} must be smaller than either stride or dilation")
    return Window(image, kernel, stride, dilation, padding, size)


@explain_non_tensor_errors
def avg_pool2d(
    input: Tensor,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window of (batch, channels, height, width). `stride` defaults to `kernel_size`.

    >>> F.avg_pool2d(torch.tensor([[[1.0, 2.0, 5.0, 5.0], [3.0, 6.0, 5.0, 5.0]]]), 2)
    tensor([[[3., 5.]]])
    """
    check_floating_point("avg_pool2d", input)
    if input.ndim == 3:
        options = (stride, padding, ceil_mode, count_include_pad, divisor_override)
        return clear_view(avg_pool2d(input.unsqueeze(0), kernel_size, *options).squeeze(0))
    if divisor_override == 0:
        raise RuntimeError("avg_pool2d: divisor_override cannot be zero")
    window = create_pooling_window(input.array.shape, kernel_size, stride, padding, 1, ceil_mode)
    divisor = None if divisor_override is None else operator.index(divisor_override)
    if _has_large_matrix(window):
        return _average_by_doubling(input, window, bool(count_include_pad), divisor)
    matrices = _build_pooling_matrices(window, bool(count_include_pad), divisor)
    return apply_sparse_matrices("avg_pool2d", input, 2, *matrices)


@functools.lru_cache(maxsize=256)
def _has_large_matrix(window: Window) -> bool:
    """Return whether the windows overlap so much that an averaging matrix would far exceed the input."""
    return any(kernel * output > max(2**16, 16 * size) for size, kernel, *_, output in zip(*window))


def _count_elements(window: Window, axis: int, count_include_pad: bool) -> np.ndarray:
    """Return the length of each window along `axis`, clipped to the input and optionally its padding."""
    size, kernel, stride, _, padding, output = (field[axis] for field in window)
    starts, margin = np.arange(output) * stride - padding, padding * count_include_pad
    return np.minimum(starts + kernel, size + margin) - np.maximum(starts, -margin)


@widen_float16
def _average_by_doubling(x: Tensor, window: Window, count_include_pad: bool, divisor: int | None) -> Tensor:
    """Along each axis, sum runs of 1, 2, 4, ... elements, and add one run for each set bit of the kernel size."""
    widths = [(part.start, size - part.stop) for part, size in zip(window.interior, window.padded)]
    x = constant_pad(x, [(0, 0), (0, 0), *widths])
    for _, kernel, stride, _, _, output in zip(*window):
        runs, terms = x.mT, []
        for span in (2**bit for bit in range(kernel.bit_length())):
            if span > 1:
                runs = runs[..., : -span // 2] + runs[..., span // 2 :]
            if kernel & span:
                terms.append(runs[..., kernel % span :: stride][..., :output])
        x = sum(terms[1:], terms[0])
    return x / x.new_tensor(divisor or np.outer(*(_count_elements(window, axis, count_include_pad) for axis in (0, 1))))


@functools.lru_cache(maxsize=256)
def _build_pooling_matrices(window: Window, count_include_pad: bool, divisor: int | None) -> list[SparseMatrix]:
    """Return the averaging matrices for the height and the width."""
    matrices = []
    for axis, axis_divisor in enumerate((divisor, divisor and 1)):
        size, kernel, stride, _, padding, output = (field[axis] for field in window)
        indices = np.arange(output)[:, None] * stride - padding + np.arange(kernel)
        counts = _count_elements(window, axis, count_include_pad)
        rows, offsets = np.nonzero((indices >= 0) & (indices < size))
        matrices.append(SparseMatrix((output, size), rows, indices[rows, offsets], 1 / (axis_divisor or counts[rows])))
    return matrices


@explain_non_tensor_errors
def max_unpool2d(
    input: Tensor,
    indices: Tensor,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Scatter `input` into zeros at the `indices` that `max_pool2d` returned."""
    if input.ndim not in (3, 4) or input.shape != indices.shape:
        raise RuntimeError(f"max_unpool2d needs equal 3D or 4D shapes, but got {input.shape} and {indices.shape}")
    kernel, paddings = parse_pair(kernel_size, "kernel_size"), parse_pair(padding, "padding")
    strides = parse_pair(stride or kernel, "stride")
    default_size = [(n - 1) * s + k - 2 * p for n, s, k, p in zip(input.shape[-2:], strides, kernel, paddings)]
    size = default_size if output_size is None else output_size[-2:]
    if any(abs(actual - default) >= step for actual, default, step in zip(size, default_size, strides)):
        raise ValueError(f"max_unpool2d: output_size={size} must differ from {default_size} by less than {strides}")
    zeros = input.new_zeros(*input.shape[:-2], math.prod(size))
    return clear_view(zeros.scatter(-1, indices.flatten(-2), input.flatten(-2)).unflatten(-1, size))


@explain_non_tensor_errors
def unfold(input: Tensor, kernel_size: Pair, dilation: Pair = 1, padding: Pair = 0, stride: Pair = 1) -> Tensor:
    """im2col: each window becomes a column of (batch, channels·kernel height·kernel width, windows)."""
    if input.ndim not in (3, 4):
        raise RuntimeError(f"unfold expects a 3D or 4D input, but got shape {tuple(input.shape)}")
    arguments = {"kernel_size": kernel_size, "stride": stride, "padding": padding, "dilation": dilation}
    window = create_window(input.array.shape[-2:], *(parse_pair(value, name) for name, value in arguments.items()))
    patches = _extract_patches(input if input.ndim == 4 else input.unsqueeze(0), window).flatten(3).flatten(1, 2)
    return clear_view(patches if input.ndim == 4 else patches.squeeze(0))


def _extract_patches(images: Tensor, window: Window) -> Tensor:
    def backward(grad: Tensor) -> Gradients:
        """The transpose of unfold is fold, which sums the gradients of each pixel's copies."""
        return (_fold_patches(grad, window),)

    return record("unfold", windows.unfold(images.array, window), (images,), backward)


@widen_float16
def _fold_patches(patches: Tensor, window: Window) -> Tensor:
    def backward(grad: Tensor) -> Gradients:
        """The transpose of fold is unfold, which copies each pixel's gradient to every window that contains it."""
        return (_extract_patches(grad, window),)

    return record("fold", ignore_fp_errors(windows.fold, patches.array, window), (patches,), backward)


@explain_non_tensor_errors
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Rearrange (..., channels·r², height, width) to (..., channels, height·r, width·r), for r = upscale_factor."""
    factor = operator.index(upscale_factor)
    if input.ndim < 3 or input.shape[-3] % factor**2:
        raise RuntimeError(f"pixel_shuffle: the channels of {tuple(input.shape)} must be a multiple of {factor**2}")
    blocks = input.unflatten(-3, (-1, factor, factor)).movedim((-4, -3), (-3, -1))
    return clear_view(blocks.clone().flatten(-2).flatten(-3, -2))


def apply_as_2d(op: Callable[..., Any], input: Tensor, *args: Any) -> Any:
    """Apply the 2-D `op` to an input of shape (batch, channels, length), as an image of height 1."""
    if input.ndim not in (2, 3):
        raise RuntimeError(f"expected an input of shape (batch, channels, length), but got {tuple(input.shape)}")
    return squeeze_results(op(input.unsqueeze(-2), *args), -2)


def _prepend_height(value: Any, height: int) -> Any:
    """Convert a 1-D argument to (height, width). None, an empty stride and a padding mode are unchanged."""
    return value if value is None or is_empty(value) or isinstance(value, str) else (height, *parse_shape((value,)))


@explain_non_tensor_errors
def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair | str = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Tensor:
    """Cross-correlate `input` (batch, in, length) with `weight` (out, in / groups, kernel size), and add `bias`."""
    options = (_prepend_height(stride, 1), _prepend_height(padding, 0), _prepend_height(dilation, 1), groups)
    return apply_as_2d(conv2d, input, weight.unsqueeze(-2), bias, *options)


@explain_non_tensor_errors
def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair = 0,
    output_padding: Pair = 0,
    groups: int = 1,
    dilation: Pair = 1,
) -> Tensor:
    """`conv_transpose2d` for an input of shape (batch, channels, length)."""
    stride, dilation = _prepend_height(stride, 1), _prepend_height(dilation, 1)
    paddings = _prepend_height(padding, 0), _prepend_height(output_padding, 0)
    return apply_as_2d(conv_transpose2d, input, weight.unsqueeze(-2), bias, stride, *paddings, groups, dilation)


@explain_non_tensor_errors
def max_pool1d(
    input: Tensor,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    dilation: Pair = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """`max_pool2d` for an input of shape (batch, channels, length)."""
    window = (_prepend_height(kernel_size, 1), _prepend_height(stride, 1), _prepend_height(padding, 0))
    return apply_as_2d(max_pool2d, input, *window, _prepend_height(dilation, 1), ceil_mode, return_indices)


@explain_non_tensor_errors
def avg_pool1d(
    input: Tensor,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """`avg_pool2d` for an input of shape (batch, channels, length)."""
    window = (_prepend_height(kernel_size, 1), _prepend_height(stride, 1), _prepend_height(padding, 0))
    return apply_as_2d(avg_pool2d, input, *window, ceil_mode, count_include_pad)
