"""The primitives that only ops outside the core use. Like the core's, each is the reference for its kernels."""

import math

import numpy as np

from tinygrad_cnn.backends.arrays import namespace, strip_broadcast
from tinygrad_cnn.backends.sparse import SparseMatrix
from tinygrad_cnn.core.dispatch import Array, primitive
from tinygrad_cnn.core.pooling import compute_pixel_indices
from tinygrad_cnn.core.window import Window, unfold


@primitive
def allocate_in_order_of(like: Array, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """Return uninitialized memory on the device of `like`. A kernel may order its axes in memory as those of `like`."""
    return namespace(like).empty(shape, dtype)


@primitive
def assign_array(out: Array, value: Array) -> None:
    out[...] = value


@primitive
def apply_sparse_matrices(x: Array, first_axis: int, matrices: tuple[SparseMatrix, ...]) -> Array:
    """Multiply by one matrix along each axis, from `first_axis` on."""
    xp, dtype = namespace(x), x.dtype
    for axis, matrix in enumerate(matrices, first_axis):
        x = x.swapaxes(axis, -1)
        out = xp.zeros((*x.shape[:-1], matrix.shape[0]), np.float64 if dtype.kind == "f" else dtype)  # long sums drift
        for rows, columns, weights in matrix.jagged_diagonals:
            key = slice(None) if len(rows) == matrix.shape[0] else xp.asarray(rows)
            out[..., key] += x[..., xp.asarray(columns)] * xp.asarray(weights, out.dtype)
        x = out.swapaxes(axis, -1)
    return x.astype(dtype, copy=False)


@primitive
def compute_softmax(x: Array, axis: int) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


@primitive
def compute_window_maxima(x: Array, window: Window) -> Array:
    """Max pooling without the indices, which only a gradient needs."""
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    return np.where(compute_pixel_indices(x, window) < 0, lowest, unfold(x, window)).max(2)


@primitive
def compute_erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.ravel().tolist()), x.dtype, x.size).reshape(x.shape)


def hash_index(seed: np.uint64, index: Array) -> Array:
    """Return 32 random bits by SplitMix64, which computes each index's independently, on any thread or device."""
    bits = seed + index * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    return (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB) >> np.uint64(32)


@primitive
def hash_dropout_mask(like: Array, p: float, seed: int) -> Array:
    """Return 0 with probability p, and otherwise 1 / (1 - p), as a function of each element's row-major index."""
    bits = hash_index(np.uint64(seed), namespace(like).arange(like.size, dtype=np.uint64))
    return ((bits >= round(p * 2**32)) * like.dtype.type(1 / (1 - p) if p < 1 else 0)).reshape(like.shape)


@primitive
def is_known_in_range(indices: Array, size: int) -> bool:
    """Return whether 0 <= indices < size. A kernel may return False rather than wait for the answer."""
    distinct = strip_broadcast(indices)
    return not indices.size or bool(distinct.view(f"u{indices.itemsize}").max() < size)  # negative values wrap to large


@primitive
def find_invalid_index(indices: Array, low: int, high: int, is_label: bool) -> int | None:
    """Return the first index outside [low, high), or None. A kernel may return None and raise IndexError later."""
    if low <= 0 and is_known_in_range(indices, high):
        return None
    invalid = indices[(indices < low) | (indices >= high)]
    return int(invalid[0]) if invalid.size else None


@primitive
def check_key(array: Array, key: tuple) -> None:
    """Check the index arrays of `array[key]`, for an array type that does not. NumPy checks them itself."""
