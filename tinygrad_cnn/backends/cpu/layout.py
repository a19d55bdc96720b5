"""Copying arrays between memory layouts. Kernels prefer channels-last, where a pixel's channels fill a vector."""

import functools
import itertools
import math
from typing import Any

import numpy as np

from tinygrad_cnn.backends.arrays import ignore_fp_errors
from tinygrad_cnn.backends.cpu import simd
from tinygrad_cnn.backends.cpu.allocator import empty
from tinygrad_cnn.backends.cpu.simd import LANES, load, load_sequential, splat, store, store_sequential
from tinygrad_cnn.backends.cpu.thread_pool import choose_job_count, get_aligned_job_range, get_job_range, kernel

MAX_PREFETCH_DISTANCE = 2**17  # in floats, for a transposition
LOG2_LANES = LANES.bit_length() - 1
# Permutations of the axes, by their number.
TO_CHANNELS_LAST = [(0, *range(2, ndim), 1) for ndim in range(65)]
_TO_CHANNELS_FIRST = [(0, ndim - 1, *range(1, ndim - 1)) for ndim in range(65)]


def flatten(array: np.ndarray) -> np.ndarray:
    """Return the elements in row-major order, as kernels take every array. Copy them only if necessary."""
    return (array if array.flags.carray else copy(array)).ravel()


def to_channels_last(x: np.ndarray) -> np.ndarray:
    """Return (batch, channels, ...) as a row-major (batch, ..., channels)."""
    x = x.transpose(TO_CHANNELS_LAST[x.ndim])
    return x if x.flags.carray else copy(x)


def to_channels_first(x: np.ndarray) -> np.ndarray:
    """Return a view of (batch, ..., channels) as (batch, channels, ...)."""
    return x.transpose(_TO_CHANNELS_FIRST[x.ndim])


def is_channels_last(x: np.ndarray) -> bool:
    return x.ndim > 2 and not x.flags.c_contiguous and x.transpose(TO_CHANNELS_LAST[x.ndim]).flags.c_contiguous


def get_memory_order(x: np.ndarray) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the axes in order of decreasing stride, and the inverse of that permutation."""
    return sort_axes(x.strides, x.flags.c_contiguous)


@functools.lru_cache(maxsize=1024)
def sort_axes(strides: tuple[int, ...], is_row_major: bool) -> tuple[tuple[int, ...], tuple[int, ...]]:
    axes = range(len(strides))
    order = list(axes) if is_row_major or 0 in strides else sorted(axes, key=lambda axis: -strides[axis])
    return tuple(order), tuple(map(order.index, axes))


def empty_in_order_of(like: np.ndarray, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Return an uninitialized array whose axes have the memory order of those of `like`."""
    order, inverse_order = get_memory_order(like)
    return empty(tuple(shape[axis] for axis in order), np.dtype(dtype)).transpose(inverse_order)


def reshape(x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return a view if the strides allow one, and otherwise a copy."""
    try:
        return x.reshape(shape, copy=False)
    except ValueError:
        return copy(x).reshape(shape)


def copy(x: np.ndarray) -> np.ndarray:
    """Return a row-major copy."""
    if not x.flags.c_contiguous and x.dtype == np.float32 and (transposition := _match_transpose(x.shape, x.strides)):
        order, row_count, column_count = transposition
        if (source := x.transpose(order)).flags.carray:
            return transpose_matrices(source, row_count, column_count).reshape(x.shape)
    out = empty(x.shape, x.dtype)
    assign(out, x)
    return out


def assign(out: np.ndarray, value: np.ndarray) -> None:
    """Set out[...] = value. Large arrays with contiguous rows are copied in parallel."""
    is_large_copy = out.size >= 2**15 and out.shape == value.shape and out.dtype == value.dtype == np.float32
    if is_large_copy and not np.may_share_memory(out, value):
        order, job_count = get_memory_order(out)[0], choose_job_count(out.size)
        target, source = out.transpose(order), value.transpose(order)
        if shape := _match_rows(target.shape, target.strides, source.strides):
            return _copy_rows(job_count, job_count, target.reshape(shape), source.reshape(shape))
    ignore_fp_errors(out.__setitem__, ..., value)


@functools.lru_cache(maxsize=1024)
def _match_rows(shape: tuple[int, ...], *all_strides: tuple[int, ...]) -> tuple[int, ...] | None:
    """Return a shape (blocks, rows, length) that views float32 arrays with these strides as contiguous rows."""
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    breaks = [
        inner
        for outer, inner in itertools.pairwise(axes)
        if any(strides[outer] != strides[inner] * shape[inner] for strides in all_strides)
    ]
    sizes = [1, 1, *(math.prod(shape[start:end]) for start, end in itertools.pairwise([0, *breaks, len(shape)]))]
    is_match = len(breaks) <= 2 and sizes[-1] >= LANES and all(strides[axes[-1]] == 4 for strides in all_strides)
    return tuple(sizes[-3:]) if is_match else None


@kernel
def _copy_rows(job: int, job_count: int, out: Any, source: Any) -> None:
    _, row_count, length = out.shape
    job_start, job_end = get_aligned_job_range(job, job_count, out.size)
    for row in range(job_start // length, (job_end + length - 1) // length):
        target, values = out[row // row_count, row % row_count], source[row // row_count, row % row_count]
        start, end = max(job_start - row * length, 0), min(job_end - row * length, length)
        for index in range(start, end, LANES):
            store_sequential(target, index, end - index, load_sequential(values, index, end - index))


@functools.lru_cache(maxsize=1024)
def _match_transpose(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[tuple[int, ...], int, int] | None:
    """If swapping two trailing groups of axes sorts the strides, return that permutation and the groups' sizes."""
    for start, middle in itertools.combinations(range(len(shape)), 2):
        order = (*range(start), *range(middle, len(shape)), *range(start, middle))
        permuted_strides = [strides[axis] for axis in order if shape[axis] > 1]
        row_count, column_count = math.prod(shape[middle:]), math.prod(shape[start:middle])
        if permuted_strides == sorted(permuted_strides, reverse=True) and min(row_count, column_count) > 1:
            return order, row_count, column_count
    return None


def transpose_matrices(matrices: np.ndarray, row_count: int, column_count: int, part_count: int = 1) -> np.ndarray:
    """Sum `part_count` consecutive stacks of matrices, and return each matrix transposed, as a flat array."""
    if (row_count == 1 or column_count == 1) and part_count == 1:
        return flatten(matrices)
    out, job_count = empty((matrices.size // part_count,)), choose_job_count(matrices.size)
    _transpose_tiles(job_count, job_count, flatten(matrices), out, row_count, column_count)
    return out


@kernel
def _transpose_tiles(job: int, job_count: int, source: Any, out: Any, height: int, width: int) -> None:
    """Interleaving the upper rows of a square tile with its lower rows, LOG2_LANES times, transposes it."""
    tile, interleaved = simd.allocate_locals(LANES, splat(0.0)), simd.allocate_locals(LANES, splat(0.0))
    tiles_down, tiles_across, matrix_size = (height + LANES - 1) // LANES, (width + LANES - 1) // LANES, height * width
    first_tile, end_tile = get_job_range(job, job_count, len(out) // matrix_size * tiles_down * tiles_across)
    origin = first_tile // (tiles_down * tiles_across) * matrix_size
    left, top = first_tile // tiles_down % tiles_across * LANES, first_tile % tiles_down * LANES
    for _ in range(first_tile, end_tile):
        # The tiles are strided, but they consume both arrays at the rate at which this offset advances.
        prefetch_start = origin + left * height + top * min(width, LANES) + min(matrix_size, MAX_PREFETCH_DISTANCE)
        for index in range(prefetch_start, min(prefetch_start + LANES * LANES, len(out)), 16):
            simd.prefetch(source, index)
            simd.prefetch(out, index)
        for i in range(LANES):
            tile[i] = splat(-0.0)  # the additive identity: unlike 0.0, it preserves the sign of a zero
        for part_origin in range(origin, len(source), len(out)):
            for i in range(LANES):
                count = width - left if top + i < height else 0
                tile[i] = tile[i] + load(source, part_origin + min(top + i, height - 1) * width + left, count)
        for _ in range(LOG2_LANES):
            for i in range(LANES // 2):
                interleaved[2 * i], interleaved[2 * i + 1] = simd.interleave(tile[i], tile[i + LANES // 2])
            for i in range(LANES):
                tile[i] = interleaved[i]
        for i in range(LANES):
            store(out, origin + (left + i) * height + top, height - top if left + i < width else 0, tile[i])
        top += LANES
        if top >= height:
            top = 0
            origin, left = (origin, left + LANES) if left + LANES < width else (origin + matrix_size, 0)
