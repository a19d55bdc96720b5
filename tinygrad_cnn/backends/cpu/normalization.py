"""Batch normalization. Its kernels treat an array as a matrix, as `reduction.py` describes."""

import math
from typing import Any

import numpy as np

from tinygrad_cnn.backends.cpu.allocator import NO_ARRAY, empty
from tinygrad_cnn.backends.cpu.jit import jit_cached, jit_inline
from tinygrad_cnn.backends.cpu.layout import flatten, to_channels_first, to_channels_last
from tinygrad_cnn.backends.cpu.reduction import compute_moments, sum_parts
from tinygrad_cnn.backends.cpu.simd import LANES, fma, load, load_sequential, splat, store_sequential
from tinygrad_cnn.backends.cpu.thread_pool import choose_job_count, get_job_range, kernel

# Each has a row of `coefficients`, in out = (x - MEAN) · X_SCALE + SHIFT + grad · GRAD_SCALE.
MEAN, X_SCALE, SHIFT, GRAD_SCALE = range(4)


def compute_batch_statistics(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each channel's mean and biased variance."""
    row_length, channel_count = _get_row_length(x), x.shape[1]
    values = _flatten_matrix(x, row_length)
    mean, variance = np.zeros(channel_count, np.float32), np.empty(channel_count, np.float32)
    for _ in range(2):  # take moments about zero and then, if they cancel, about the first estimate of the mean
        parts = compute_moments(values, values, mean, mean, channel_count, row_length)
        if _update_statistics(parts, x.size // channel_count, mean, variance):
            break
    return mean, variance


@jit_cached
def _update_statistics(parts: Any, count: int, mean: Any, variance: Any) -> bool:
    """Update `mean` and `variance` from moments about `mean`. Return whether cancellation cost at most 4 bits."""
    is_accurate = True
    for channel in range(len(mean)):
        if np.isfinite(mean[channel]):
            offset = sum_parts(parts, np.int64(0), channel) / count
            mean_square = sum_parts(parts, np.int64(1), channel) / count
            estimate = mean_square - offset * offset
            mean[channel], variance[channel] = mean[channel] + offset, 0 if estimate < 0 else estimate
            is_accurate = is_accurate and mean_square <= 16 * estimate < np.inf
    return is_accurate


def normalize_channels(
    x: np.ndarray, mean: np.ndarray, variance: np.ndarray, eps: float, weight: Any, bias: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Return (x - mean) · inverse_std · weight + bias, and inverse_std = 1 / √(variance + eps)."""
    inverse_std, coefficients = np.empty(len(mean), np.float32), np.empty((4, len(mean)), np.float32)
    weight, bias = NO_ARRAY if weight is None else flatten(weight), NO_ARRAY if bias is None else flatten(bias)
    _compute_forward_coefficients(flatten(mean), flatten(variance), eps, weight, bias, inverse_std, coefficients)
    row_length = _get_row_length(x)
    return _transform(x.shape, row_length, _flatten_matrix(x, row_length), NO_ARRAY, coefficients), inverse_std


@jit_cached
def _compute_forward_coefficients(
    mean: Any, variance: Any, eps: float, weight: Any, bias: Any, inverse_std: Any, coefficients: Any
) -> None:
    for channel in range(len(mean)):
        inverse_std[channel] = 1 / np.sqrt(variance[channel] + np.float32(eps))
        coefficients[MEAN, channel] = mean[channel]
        coefficients[X_SCALE, channel] = inverse_std[channel] * (weight[channel] if len(weight) else 1)
        coefficients[SHIFT, channel] = bias[channel] if len(bias) else 0


def batch_norm_backward(
    grad: np.ndarray, x: np.ndarray, weight: Any, mean: np.ndarray, inverse_std: np.ndarray, training: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the gradients of `x`, `weight` and the bias. In `training`, the statistics depend on `x`."""
    row_length, channel_count, mean = _get_row_length(x), len(mean), flatten(mean)
    flat_grad, flat_x = _flatten_matrix(grad, row_length), _flatten_matrix(x, row_length)
    parts = compute_moments(flat_grad, flat_x, NO_ARRAY, mean, channel_count, row_length)
    grads = np.empty(channel_count, np.float32), np.empty(channel_count, np.float32)
    coefficients, count = np.zeros((4, channel_count), np.float32), x.size // channel_count if training else 0
    weight = NO_ARRAY if weight is None else flatten(weight)
    _compute_backward_coefficients(parts, count, weight, mean, flatten(inverse_std), grads, coefficients)
    if training:
        return _transform(x.shape, row_length, flat_x, flat_grad, coefficients), *grads
    return _transform(x.shape, row_length, flat_grad, NO_ARRAY, coefficients), *grads  # 0 · x would be NaN if x = inf


@jit_cached
def _compute_backward_coefficients(
    parts: Any, count: int, weight: Any, mean: Any, inverse_std: Any, grads: Any, coefficients: Any
) -> None:
    """`count` is the number of values behind each statistic, or 0 in evaluation, where `grad` is only scaled."""
    grad_weight, grad_bias = grads
    for channel in range(len(mean)):
        grad_bias[channel] = sum_parts(parts, np.int64(0), channel)
        grad_weight[channel] = sum_parts(parts, np.int64(1), channel) * inverse_std[channel]
        scale = np.float64(inverse_std[channel]) * (weight[channel] if len(weight) else 1)
        if count:
            coefficients[MEAN, channel], coefficients[GRAD_SCALE, channel] = mean[channel], scale
            coefficients[X_SCALE, channel] = -scale / count * inverse_std[channel] * grad_weight[channel]
            coefficients[SHIFT, channel] = -scale / count * grad_bias[channel]
        else:
            coefficients[X_SCALE, channel] = scale


def _get_row_length(x: np.ndarray) -> int:
    """Return the number of adjacent values of one channel, or 0 to process `x` channels-last."""
    row_length = math.prod(x.shape[2:]) if x.flags.c_contiguous else 0
    return row_length if row_length >= 4 * LANES else 0


def _flatten_matrix(x: np.ndarray, row_length: int) -> np.ndarray:
    return flatten(x) if row_length else to_channels_last(x).ravel()


def _transform(shape: tuple[int, ...], row_length: int, x: np.ndarray, grad: np.ndarray, coefficients: Any) -> Any:
    out, job_count = empty(shape if row_length else (shape[0], *shape[2:], shape[1])), choose_job_count(x.size)
    _transform_rows(job_count, job_count, x, grad, row_length, coefficients, out.ravel())
    return out if row_length else to_channels_first(out)


@kernel
def _transform_rows(job: int, job_count: int, x: Any, grad: Any, row_length: int, coefficients: Any, out: Any) -> None:
    mean, x_scale = coefficients[MEAN], coefficients[X_SCALE]
    shift, grad_scale = coefficients[SHIFT], coefficients[GRAD_SCALE]
    width = row_length if row_length else len(mean)
    first_row, end_row = get_job_range(job, job_count, len(x) // width)
    for row in range(first_row, end_row):
        channel = row % len(mean) if row_length else -1
        for column in range(0, width, LANES):
            index, count = row * width + column, width - column
            centered = load_sequential(x, index, count) - _load_channels(mean, channel, column)
            value = fma(centered, _load_channels(x_scale, channel, column), _load_channels(shift, channel, column))
            if len(grad):
                value = fma(load_sequential(grad, index, count), _load_channels(grad_scale, channel, column), value)
            store_sequential(out, index, count, value)


@jit_inline
def _load_channels(values: Any, channel: int, column: int) -> Any:
    """Return the value for `channel` in every lane or, if that is -1, the values from `column` on."""
    return splat(values[channel]) if channel >= 0 else load(values, column, len(values) - column)
