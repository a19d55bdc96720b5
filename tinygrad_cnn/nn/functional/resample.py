"""Interpolation, adaptive pooling and padding.

Each is a separable linear map: it applies one sparse matrix to each spatial dimension.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_cnn.backends.sparse import SparseMatrix
from tinygrad_cnn.compat.unsupported import reject_arguments
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.errors import explain_non_tensor_errors
from tinygrad_cnn.nn.functional.sliding_windows import apply_as_2d
from tinygrad_cnn.ops.arguments import check_floating_point, parse_number, parse_shape
from tinygrad_cnn.ops.arrange import constant_pad
from tinygrad_cnn.ops.pooling import max_pool2d
from tinygrad_cnn.ops.sparse import apply_sparse_matrices


def _resample(x: Tensor, matrices: Sequence[SparseMatrix]) -> Tensor:
    """Apply `matrices` to the last `len(matrices)` dimensions of `x`."""
    return apply_sparse_matrices("resample", x, x.ndim - len(matrices), *matrices)


# Interpolation

_SPATIAL_NDIM = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}


@functools.lru_cache(maxsize=256)
def _build_interpolation_matrix(
    input_size: int, output_size: int, scale: float | None, mode: str, align_corners: bool
) -> SparseMatrix:
    rows = np.arange(output_size)
    step = 1 / scale if scale else input_size / output_size
    if mode.startswith("nearest"):
        if mode == "nearest" and output_size in (input_size, 2 * input_size):
            step = input_size / output_size
        # PyTorch rounds these positions in float32, which determines the nearest pixel.
        positions = (rows + (0.5 if mode == "nearest-exact" else 0)).astype(np.float32) * np.float32(step)
        return SparseMatrix((output_size, input_size), rows, np.minimum(positions.astype(int), input_size - 1))
    if output_size == input_size and mode != "bicubic":
        return SparseMatrix((output_size, input_size), rows, rows)
    positions = rows * ((input_size - 1) / max(output_size - 1, 1)) if align_corners else (rows + 0.5) * step - 0.5
    radius = 2 if mode == "bicubic" else 1
    neighbors = np.floor(positions).astype(int) + np.arange(1 - radius, 1 + radius)[:, None]
    distance = abs(neighbors - positions)
    if mode == "bicubic":  # Keys' cubic, with a = -0.75
        inner_weights = (1.25 * distance - 2.25) * distance**2 + 1
        weights = np.where(distance <= 1, inner_weights, -0.75 * (distance - 1) * (distance - 2) ** 2)
    else:
        weights = 1 - distance
    return SparseMatrix((output_size, input_size), rows, neighbors.clip(0, input_size - 1), weights)


def _expand_argument(value: Any, count: int, name: str) -> list[Any]:
    values = list(value) if isinstance(value, (tuple, list)) else [value] * count
    if len(values) != count:
        raise ValueError(f"{name} {value} must have one value for each of the {count} spatial dimensions")
    return values


@explain_non_tensor_errors
def interpolate(
    input: Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the dimensions after (batch, channels) to `size`, or by `scale_factor`.

    >>> F.interpolate(torch.tensor([[[1.0, 2.0]]]), scale_factor=2)
    tensor([[[1., 1., 2., 2.]]])
    """
    input_sizes, count = input.array.shape[2:], input.ndim - 2
    if antialias:
        raise NotImplementedError("tinygrad_cnn does not support antialias=True here; transforms.Resize has it")
    if mode not in (*_SPATIAL_NDIM, "nearest", "nearest-exact", "area"):
        raise ValueError(f"interpolate: mode {mode!r} is not one of nearest, area, {', '.join(_SPATIAL_NDIM)}")
    if not 1 <= count <= 3 or _SPATIAL_NDIM.get(mode, count) != count:
        raise ValueError(
            f"interpolate: mode {mode!r} is invalid for shape {tuple(input.shape)}. "
            "The first two dimensions must be the batch and the channels"
        )
    if align_corners is not None and mode not in _SPATIAL_NDIM:
        raise ValueError(f"align_corners can only be set with the modes {', '.join(_SPATIAL_NDIM)}")
    if (size is None) == (scale_factor is None) or (size is not None and recompute_scale_factor):
        raise ValueError("interpolate needs either size or scale_factor, and not both")
    scales = _expand_argument(scale_factor, count, "scale_factor")
    if size is None:
        size = [math.floor(length * scale) for length, scale in zip(input_sizes, scales)]
    output_sizes = parse_shape(_expand_argument(size, count, "size"))
    if min(*input_sizes, *output_sizes) < 1:
        raise RuntimeError(f"interpolate: input sizes {input_sizes} and output sizes {output_sizes} must be positive")
    if not mode.startswith("nearest"):
        check_floating_point("interpolate", input)
    if mode == "area":
        return _resample(input, list(map(_build_averaging_matrix, input_sizes, output_sizes)))
    scales = [None if recompute_scale_factor or scale is None else float(scale) for scale in scales]
    per_dimension = zip(input_sizes, output_sizes, scales)
    return _resample(input, [_build_interpolation_matrix(*sizes, mode, bool(align_corners)) for sizes in per_dimension])


# Adaptive pooling


def _compute_bins(input_size: int, output_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the start and the end of each window. They overlap unless `output_size` divides `input_size`."""
    rows = np.arange(output_size)[:, None]
    return rows * input_size // output_size, -(-(rows + 1) * input_size // output_size)


@functools.lru_cache(maxsize=256)
def _build_averaging_matrix(input_size: int, output_size: int) -> SparseMatrix:
    starts, ends = _compute_bins(input_size, output_size)
    rows, offsets = np.nonzero(np.arange((ends - starts).max()) < ends - starts)
    return SparseMatrix((output_size, input_size), rows, starts[rows, 0] + offsets, 1 / (ends - starts)[rows, 0])


def _parse_sizes(x: Tensor, output_size: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the (height, width) of the input and of the output. None in `output_size` keeps the input's size."""
    check_floating_point("adaptive pooling", x)
    input_sizes, requested = x.array.shape[-2:], _expand_argument(output_size, 2, "output_size")
    output_sizes = parse_shape([default if size is None else size for default, size in zip(input_sizes, requested)])
    if x.ndim not in (3, 4) or min(*input_sizes, *output_sizes) < 1:
        raise RuntimeError(f"adaptive pooling: output_size={output_sizes} is invalid for shape {tuple(x.shape)}")
    return input_sizes, output_sizes


@explain_non_tensor_errors
def adaptive_avg_pool2d(input: Tensor, output_size: int | Sequence[int | None]) -> Tensor:
    """Average pooling in which, of m outputs from n inputs, output i covers the inputs [⌊i·n/m⌋, ⌈(i + 1)·n/m⌉)."""
    input_sizes, output_sizes = _parse_sizes(input, output_size)
    if output_sizes == (1, 1):
        return input.mean((-2, -1), True)
    return _resample(input, list(map(_build_averaging_matrix, input_sizes, output_sizes)))


@explain_non_tensor_errors
@reject_arguments(return_indices=False)
def adaptive_max_pool2d(input: Tensor, output_size: int | Sequence[int | None]) -> Tensor:
    """Max pooling over the windows of `adaptive_avg_pool2d`."""
    input_sizes, output_sizes = _parse_sizes(input, output_size)
    if input_sizes[0] % output_sizes[0] or input_sizes[1] % output_sizes[1]:
        input = _resample(input, list(map(_build_window_matrix, input_sizes, output_sizes)))
    return max_pool2d(input, (input.shape[-2] // output_sizes[0], input.shape[-1] // output_sizes[1]))


def _build_window_matrix(input_size: int, output_size: int) -> SparseMatrix:
    """Return the matrix that concatenates the windows, each padded to equal length with its last element."""
    starts, ends = _compute_bins(input_size, output_size)
    columns = np.minimum(starts + np.arange((ends - starts).max()), ends - 1).ravel()
    return SparseMatrix((len(columns), input_size), np.arange(len(columns)), columns)


@explain_non_tensor_errors
def adaptive_avg_pool1d(input: Tensor, output_size: int | Sequence[int]) -> Tensor:
    """`adaptive_avg_pool2d` for an input of shape (batch, channels, length)."""
    return apply_as_2d(adaptive_avg_pool2d, input, (1, *parse_shape((output_size,))))


@explain_non_tensor_errors
@reject_arguments(return_indices=False)
def adaptive_max_pool1d(input: Tensor, output_size: int | Sequence[int]) -> Tensor:
    """`adaptive_max_pool2d` for an input of shape (batch, channels, length)."""
    return apply_as_2d(adaptive_max_pool2d, input, (1, *parse_shape((output_size,))))


# Padding

_NUMPY_MODES: dict[str, Any] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@functools.lru_cache(maxsize=256)
def _build_padding_matrix(input_size: int, before: int, after: int, mode: str) -> SparseMatrix:
    max_width = {"reflect": input_size - 1, "circular": input_size}.get(mode, math.inf)
    if max(before, after) > max_width or min(input_size, input_size + before + after) < 1:
        raise RuntimeError(f"{mode} padding of ({before}, {after}) is invalid for size {input_size}")
    columns, cropped, padded = np.arange(input_size), (max(-before, 0), max(-after, 0)), (max(before, 0), max(after, 0))
    if mode == "circular" and sum(cropped) < input_size:  # PyTorch crops first, and wraps around the remainder
        columns, cropped = columns[cropped[0] : input_size - cropped[1]], (0, 0)
    columns = np.pad(columns, padded, _NUMPY_MODES[mode])
    columns = columns[cropped[0] : len(columns) - cropped[1]]
    return SparseMatrix((len(columns), input_size), np.arange(len(columns)), columns)


@explain_non_tensor_errors
def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Pad by the widths (left, right, top, bottom, ...), starting from the last dimension. A negative width crops.

    >>> F.pad(torch.tensor([1, 2, 3]), (2, 1))
    tensor([0, 0, 1, 2, 3, 0])
    """
    flat_widths = parse_shape((pad,))
    if len(flat_widths) % 2 or len(flat_widths) > 2 * input.ndim:
        raise RuntimeError(f"pad needs two widths for each padded dimension of {tuple(input.shape)}, got {pad}")
    widths = list(zip(flat_widths[::2], flat_widths[1::2]))[::-1]
    if mode == "constant":
        return constant_pad(input, [(0, 0)] * (input.ndim - len(widths)) + widths, parse_number(value, "value") or 0)
    if mode not in _NUMPY_MODES or value:
        raise RuntimeError(f"pad: mode must be 'constant' or, with no value, one of {list(_NUMPY_MODES)}")
    if not widths or input.ndim - len(widths) not in (1, 2):
        raise RuntimeError(f"{mode} padding needs widths for each spatial dimension of {tuple(input.shape)}")
    sizes = input.shape[-len(widths) :]
    return _resample(input, [_build_padding_matrix(size, *width, mode) for size, width in zip(sizes, widths)])
