"""Max pooling with large windows, one axis at a time. The core's reference would copy every window."""

import functools
import math

import numpy as np

from tinygrad_cnn.backends.arrays import ignore_fp_errors, namespace
from tinygrad_cnn.backends.primitives import compute_window_maxima
from tinygrad_cnn.backends.selection import register_kernel
from tinygrad_cnn.core.dispatch import Array
from tinygrad_cnn.core.pooling import compute_max_pool2d, compute_max_pool2d_backward
from tinygrad_cnn.core.window import Window


def is_wide(window: Window) -> bool:
    return math.prod(window.kernel) > 16


@functools.lru_cache(maxsize=1024)
def has_large_overlap(window: Window) -> bool:
    """Return whether a table of every window's pixels, which the CPU kernels use, would far exceed the image."""
    image_size = math.prod(window.image)
    return math.prod(window.kernel + window.output) > min(256 * image_size, max(16 * image_size, 2**21))


def pool_last_axis(x: Array, window: Window, axis: int) -> tuple[Array, Array]:
    """Return the maxima along the last axis of `x`, which is `axis` of `window`, and their indices along it.

    As in the core, the index is that of the last NaN, or else of the first maximum.
    """
    xp, (size, kernel, stride, dilation, padding, output) = namespace(x), (field[axis] for field in window)
    length, span = window.padded[axis], 1
    values = xp.full((*x.shape[:-1], length), -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min, x.dtype)
    values[..., padding : padding + size] = x
    indices = xp.broadcast_to(xp.arange(-padding, length - padding, dtype=np.int32), values.shape)
    while output * kernel > 2 * length * span:  # overlapping windows share the maxima of `span` kernel elements
        shift, span = span * dilation, 2 * span
        is_later = (values[..., shift:] > values[..., :-shift]) | xp.isnan(values[..., shift:])
        values, indices = (xp.where(is_later, array[..., shift:], array[..., :-shift]) for array in (values, indices))
    starts, offsets = xp.arange(output) * stride, xp.minimum(xp.arange(0, kernel, span), kernel - span) * dilation
    candidates = values.take(starts[:, None] + offsets, -1)
    is_nan = xp.isnan(candidates[..., ::-1])
    selected = starts + offsets[xp.where(is_nan.any(-1), len(offsets) - 1 - is_nan.argmax(-1), candidates.argmax(-1))]
    maxima, indices = (xp.take_along_axis(array, selected, -1) for array in (values, indices))
    return maxima, xp.where(indices < 0, indices % dilation, indices)  # padding ties with -inf, but is never selected


def pool_separably(x: Array, window: Window) -> tuple[Array, Array]:
    xp = namespace(x)
    row_maxima, columns = pool_last_axis(x, window, 1)
    maxima, rows = (array.swapaxes(2, 3) for array in pool_last_axis(row_maxima.swapaxes(2, 3), window, 0))
    (height, width), columns = window.image, xp.take_along_axis(columns, xp.minimum(rows, window.image[0] - 1), 2)
    return maxima.copy(), xp.where((rows < height) & (columns < width), rows * width + columns, -1)


def add_at_pixels(pooled: Array, indices: Array, window: Window) -> Array:
    xp, image_size, image_count = namespace(pooled), math.prod(window.image), math.prod(pooled.shape[:2])
    starts = xp.arange(image_count).reshape(*pooled.shape[:2], 1, 1) * image_size
    totals = xp.zeros(image_count * image_size, np.float64)  # a pixel may be the maximum of very many windows
    xp.add.at(totals, (starts + indices).ravel(), xp.where(indices < 0, 0, pooled).ravel().astype(np.float64))
    return totals.astype(pooled.dtype).reshape(*pooled.shape[:2], *window.image)


register = functools.partial(register_kernel, array_type=object, predicate=lambda *args: is_wide(args[-1]))
register(compute_max_pool2d, kernel=pool_separably)
register(compute_window_maxima, kernel=lambda x, window: pool_separably(x, window)[0])
register(compute_max_pool2d_backward, kernel=functools.partial(ignore_fp_errors, add_at_pixels))
