"""ReLU and softmax."""

from typing import Any

import numpy as np

from tinygrad_cnn.backends.cpu import simd
from tinygrad_cnn.backends.cpu.allocator import empty
from tinygrad_cnn.backends.cpu.fusion.functions import exp
from tinygrad_cnn.backends.cpu.layout import flatten, get_memory_order
from tinygrad_cnn.backends.cpu.simd import LANES, load, load_sequential, splat, store, store_sequential, where
from tinygrad_cnn.backends.cpu.thread_pool import choose_job_count, get_aligned_job_range, get_job_range, kernel


def relu(x: np.ndarray) -> np.ndarray:
    return threshold_backward(x, x)


def threshold_backward(grad: np.ndarray, result: np.ndarray) -> np.ndarray:
    """Return `grad` with zeros where `result <= 0`, in the memory order of `result`."""
    order, inverse_order = get_memory_order(result)
    permuted, job_count = result.transpose(order), choose_job_count(grad.size)
    flat_result, out = flatten(permuted), empty(permuted.shape)
    flat_grad = flat_result if grad is result else flatten(grad.transpose(order))
    _apply_threshold(job_count, job_count, flat_grad, flat_result, out.ravel())
    return out.transpose(inverse_order)


@kernel
def _apply_threshold(job: int, job_count: int, grad: Any, result: Any, out: Any) -> None:
    start, end = get_aligned_job_range(job, job_count, len(out))
    for index in range(start, end, LANES):
        is_zero = load_sequential(result, index, end - index) <= splat(0.0)
        store_sequential(out, index, end - index, where(is_zero, splat(0.0), load_sequential(grad, index, end - index)))


def softmax(x: np.ndarray, axis: int) -> np.ndarray:
    return _compute_softmax(x, axis, is_log=False)


def log_softmax(x: np.ndarray, axis: int) -> np.ndarray:
    return _compute_softmax(x, axis, is_log=True)


def _compute_softmax(x: np.ndarray, axis: int, is_log: bool) -> np.ndarray:
    rows = np.rollaxis(x, axis, x.ndim) if x.ndim else x[None]  # `np.moveaxis` takes longer than a small softmax
    out, job_count = empty(rows.shape), choose_job_count(x.size, min_work=2**12)
    _softmax_rows(job_count, job_count, flatten(rows), out.ravel(), rows.shape[-1], is_log)
    return np.rollaxis(out, -1, axis % x.ndim) if x.ndim else out.reshape(())


@kernel
def _softmax_rows(job: int, job_count: int, x: Any, out: Any, row_length: int, is_log: bool) -> None:
    """Make all three passes over one row before the next, so that the row stays in the cache."""
    first_row, end_row = get_job_range(job, job_count, len(x) // row_length)
    for start in range(first_row * row_length, end_row * row_length, row_length):
        end, lane_maxima = start + row_length, splat(-np.inf)
        for index in range(start, end, LANES):
            value = where(simd.mask_first_lanes(end - index), load(x, index, end - index), splat(-np.inf))
            lane_maxima = where(value > lane_maxima, value, lane_maxima)
        maximum, exp_sum = splat(simd.reduce_max(lane_maxima)), 0.0
        for block_start in range(start, end, simd.MAX_SUM_LENGTH * LANES):
            block_sum = splat(0.0)
            for index in range(block_start, min(block_start + simd.MAX_SUM_LENGTH * LANES, end), LANES):
                shifted = load_sequential(x, index, end - index) - maximum
                exponential = where(simd.mask_first_lanes(end - index), exp(shifted), splat(0.0))
                block_sum = block_sum + exponential
                store_sequential(out, index, end - index, shifted if is_log else exponential)
            exp_sum += simd.reduce_add(block_sum)
        normalizer = splat(np.log(exp_sum) if is_log else 1 / exp_sum)
        for index in range(start, end, LANES):
            value = load(out, index, end - index)
            store(out, index, end - index, value - normalizer if is_log else value * normalizer)
