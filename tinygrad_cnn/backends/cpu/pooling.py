"""Max pooling on channels-last images, with one channel in each lane."""

import functools
import math
from typing import Any

import numpy as np

from tinygrad_cnn.backends.cpu import simd
from tinygrad_cnn.backends.cpu.allocator import empty
from tinygrad_cnn.backends.cpu.layout import to_channels_first, to_channels_last
from tinygrad_cnn.backends.cpu.simd import LANES, load, load_sequential, splat, store, store_sequential, where
from tinygrad_cnn.backends.cpu.thread_pool import choose_job_count, get_job_range, kernel
from tinygrad_cnn.core.window import Window

_NO_INDICES = np.zeros(0, np.int32)


def max_pool2d(x: np.ndarray, window: Window, return_indices: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return each window's maximum and its int32 pixel index, or an empty array unless `return_indices`."""
    out, (pixels, _) = empty((len(x), *window.output, x.shape[1])), _build_pixel_table(window)
    indices = empty(out.shape, _NO_INDICES.dtype) if return_indices else _NO_INDICES
    job_count = min(choose_job_count(x.size), len(x))
    _find_maxima(job_count, job_count, to_channels_last(x).ravel(), out.ravel(), indices.ravel(), pixels, x.shape[:2])
    return to_channels_first(out), to_channels_first(indices) if return_indices else indices


def max_pool2d_backward(grad: np.ndarray, indices: np.ndarray, window: Window) -> np.ndarray:
    """Return images of zeros, with each element of `grad` added at its pixel index."""
    out, (pixels, is_tiling) = empty((len(grad), *window.image, grad.shape[1])), _build_pixel_table(window)
    job_count, indices = min(choose_job_count(out.size), len(out)), to_channels_last(indices).ravel()
    flat_grad, sizes = to_channels_last(grad).ravel(), grad.shape[:2]
    _scatter_grad(job_count, job_count, flat_grad, indices, out.ravel(), pixels, sizes, not is_tiling)
    return to_channels_first(out)


@functools.lru_cache(maxsize=64)
def _build_pixel_table(window: Window) -> tuple[np.ndarray, bool]:
    """Return a row of pixel indices for each window, with -1 for padding; and whether the windows tile the image."""
    y, x = (
        np.add.outer(np.arange(output) * stride - padding, np.arange(kernel_size) * dilation)
        for _, kernel_size, stride, dilation, padding, output in zip(*window)
    )
    (height, width), y, x = window.image, y[:, None, :, None], x[:, None]
    table = np.where((y >= 0) & (y < height) & (x >= 0) & (x < width), y * width + x, -1)
    is_tiling = np.array_equal(np.sort(table, axis=None), np.arange(height * width))
    return table.reshape(-1, math.prod(window.kernel)).astype(np.int32), is_tiling


@kernel
def _find_maxima(job: int, job_count: int, x: Any, out: Any, indices: Any, pixels: Any, sizes: Any) -> None:
    batch_size, channel_count = sizes
    (first_image, end_image), image_size = get_job_range(job, job_count, batch_size), len(x) // batch_size
    for image in range(first_image, end_image):
        for window in range(len(pixels)):
            for channel in range(0, channel_count, LANES):
                count, start = channel_count - channel, image * image_size + channel
                maximum, argmax, is_first = splat(-np.inf), splat(-1), True
                for tap in range(pixels.shape[1]):
                    pixel = pixels[window, tap]
                    if pixel >= 0:
                        value = load_sequential(x, start + pixel * channel_count, count)
                        if is_first:
                            maximum, argmax, is_first = value, splat(pixel), False
                        else:
                            is_max = (value > maximum) | (value != value)
                            maximum, argmax = where(is_max, value, maximum), where(is_max, splat(pixel), argmax)
                target = (image * len(pixels) + window) * channel_count + channel
                store(out, target, count, maximum)
                if len(indices):
                    store(indices, target, count, argmax)


@kernel
def _scatter_grad(
    job: int, job_count: int, grad: Any, indices: Any, out: Any, pixels: Any, sizes: Any, add: bool
) -> None:
    batch_size, channel_count = sizes
    (first_image, end_image), image_size = get_job_range(job, job_count, batch_size), len(out) // batch_size
    for image in range(first_image, end_image):
        if add:
            simd.fill_zeros(out, image * image_size, (image + 1) * image_size)
        for window in range(len(pixels)):
            for channel in range(0, channel_count, LANES):
                count, source = channel_count - channel, (image * len(pixels) + window) * channel_count + channel
                value, argmax = load_sequential(grad, source, count), load_sequential(indices, source, count)
                for tap in range(pixels.shape[1]):
                    pixel = pixels[window, tap]
                    if pixel >= 0:
                        target = image * image_size + pixel * channel_count + channel
                        term = where(argmax == splat(pixel), value, splat(0.0))
                        store_sequential(out, target, count, term + load(out, target, count) if add else term)
