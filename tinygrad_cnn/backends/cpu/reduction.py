"""Sums, by channel or over any axes.

The kernels treat an array as a matrix. If `row_length` is 0, each column is a channel, as in a channels-last array.
Otherwise each row holds `row_length` values of one channel of one sample, as in a row-major array.
"""

import functools
import math
from typing import Any

import numpy as np

from tinygrad_cnn.backends.arrays import ignore_fp_errors
from tinygrad_cnn.backends.cpu import simd
from tinygrad_cnn.backends.cpu.allocator import NO_ARRAY, empty
from tinygrad_cnn.backends.cpu.jit import jit_cached, jit_inline
from tinygrad_cnn.backends.cpu.layout import flatten, get_memory_order
from tinygrad_cnn.backends.cpu.simd import LANES, fma, load, load_sequential, splat, store, where
from tinygrad_cnn.backends.cpu.thread_pool import choose_job_count, get_job_range, kernel

BLOCK_LENGTH = 32  # vectors summed in a register before they are added to the total, which bounds the rounding error


def sum(x: np.ndarray, axes: tuple[int, ...], divisor: Any = None) -> np.ndarray:
    """Return the sum over `axes`, which stay as dimensions of length 1, divided by `divisor`."""
    order, inverse_order = get_memory_order(x)
    permuted, divisor = x.transpose(order), 1.0 if divisor is None else float(divisor)
    plan = _plan_sum(permuted.shape, order, axes)
    if plan is None or 0 in x.strides:  # an expanded array may be too large to copy
        return ignore_fp_errors(lambda: np.asarray(x.sum(axes, np.float64, keepdims=True) / divisor, np.float32))
    shape, column_count, row_length = plan
    out, values = empty(shape), flatten(permuted)
    parts = compute_moments(values, NO_ARRAY, NO_ARRAY, NO_ARRAY, column_count, row_length)
    _finish_sum(parts, column_count, divisor, out.ravel())
    return out.transpose(inverse_order)


@functools.lru_cache(maxsize=256)
def _plan_sum(shape: tuple[int, ...], order: tuple[int, ...], axes: tuple[int, ...]) -> tuple[Any, int, int] | None:
    """Return the result's shape, the column count and `row_length`; or None if the kept axes are not adjacent."""
    group_sizes = [1]  # of adjacent axes, which are alternately summed and kept
    for size, axis in zip(shape, order):
        if size > 1 and (axis in axes) != len(group_sizes) % 2:
            group_sizes.append(1)
        group_sizes[-1] *= size
    if len(group_sizes) > 3:
        return None
    kept_size, inner_size = [*group_sizes, 1, 1][1:3]
    result_shape = tuple(1 if axis in axes else size for size, axis in zip(shape, order))
    if inner_size > 1:
        return result_shape, kept_size, inner_size
    return result_shape, math.lcm(kept_size, LANES) if kept_size < LANES else kept_size, 0  # short rows are merged


@jit_cached
def _finish_sum(parts: Any, column_count: int, divisor: float, out: Any) -> None:
    """Write each channel's first moment to `out`. Where rows were merged, a channel has several columns."""
    for channel in range(len(out)):
        total, column = 0.0, channel
        while column < column_count:  # a `range` with a variable step would cost a division
            total, column = total + sum_parts(parts, np.int64(0), column), column + len(out)
        out[channel] = total / divisor


@jit_inline
def sum_parts(parts: Any, moment: int, column: int) -> float:
    """Return parts[:, moment, column].sum(), in float64."""
    total = 0.0
    for part in range(len(parts)):
        total += parts[np.uintp(part), np.uintp(moment), np.uintp(column)]
    return total


def compute_moments(
    a: np.ndarray, b: np.ndarray, a_center: np.ndarray, b_center: np.ndarray, channel_count: int, row_length: int
) -> np.ndarray:
    """Return Σ(a - a_center) and Σ(a - a_center)(b - b_center) as (parts, 2, channels). NO_ARRAY counts as zeros."""
    operands = a, b, a_center, b_center
    if row_length:
        parts = empty((len(a) // row_length // channel_count, 2, channel_count))
        job_count = choose_job_count(len(a), min_work=2**15)
        _sum_rows(job_count, job_count, operands, channel_count, row_length, parts.ravel())
    else:
        row_count = len(a) // channel_count
        block_length = BLOCK_LENGTH if channel_count <= 64 else BLOCK_LENGTH // 8  # distant rows defeat prefetching
        job_count = choose_job_count(min(len(a), row_count * 512), min_work=2**15)
        job_count = max(job_count, row_count // (simd.MAX_SUM_LENGTH * block_length))
        parts = empty((job_count, 2, channel_count + LANES))  # the extra columns prevent false sharing
        _sum_columns(job_count, job_count, operands, channel_count, block_length, parts.ravel())
    return parts


@kernel
def _sum_rows(job: int, job_count: int, operands: Any, channel_count: int, row_length: int, parts: Any) -> None:
    a, b, a_centers, b_centers = operands
    first_row, end_row = get_job_range(job, job_count, len(a) // row_length)
    for row in range(first_row, end_row):
        (sample, channel), end = divmod(row, channel_count), (row + 1) * row_length
        a_center = splat(a_centers[channel] if len(a_centers) else 0.0)
        b_center = splat(b_centers[channel] if len(b_centers) else 0.0)
        total = product_total = 0.0
        for start in range(row * row_length, end, BLOCK_LENGTH * LANES):
            sums, product_sums = splat(0.0), splat(0.0)
            for index in range(start, min(start + BLOCK_LENGTH * LANES, end), LANES):
                count = end - index
                value = where(simd.mask_first_lanes(count), load_sequential(a, index, count) - a_center, splat(0.0))
                sums = sums + value
                if len(b):
                    product_sums = fma(value, load_sequential(b, index, count) - b_center, product_sums)
            total, product_total = total + simd.reduce_add(sums), product_total + simd.reduce_add(product_sums)
        target = 2 * sample * channel_count + channel
        parts[target], parts[target + channel_count] = total, product_total


@kernel
def _sum_columns(job: int, job_count: int, operands: Any, channel_count: int, block_length: int, parts: Any) -> None:
    (a, b, a_centers, b_centers), part_width = operands, len(parts) // (2 * job_count)
    first_row, end_row = get_job_range(job, job_count, (len(a) + channel_count - 1) // channel_count)
    simd.fill_zeros(parts, 2 * job * part_width, 2 * (job + 1) * part_width)
    for top in range(first_row, end_row, block_length):
        bottom = min(top + block_length, end_row)
        for channel in range(0, channel_count, LANES):
            sums, product_sums = splat(0.0), splat(0.0)
            a_center = load(a_centers, channel, len(a_centers) - channel)
            b_center = load(b_centers, channel, len(b_centers) - channel)
            for index in range(top * channel_count + channel, bottom * channel_count, channel_count):
                count = min(channel_count - channel, len(a) - index)  # the last row may be short
                value = load_sequential(a, index, count) - a_center
                sums = sums + value
                if len(b):
                    product_sums = fma(value, load_sequential(b, index, count) - b_center, product_sums)
            target = 2 * job * part_width + channel
            store(parts, target, LANES, load(parts, target, LANES) + sums)
            store(parts, target + part_width, LANES, load(parts, target + part_width, LANES) + product_sums)
