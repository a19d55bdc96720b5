"""Floor division and remainder with NumPy's and PyTorch's results.

CuPy computes both from floor(a / b), whose quotient is already rounded: 1.0 // 0.1 gives 10 instead of 9.
"""

from collections.abc import Callable

import numpy as np

from tinygrad_cnn.core.dispatch import Array


def compute_remainder(a: Array, b: Array) -> Array:
    if a.dtype.kind != "f":
        return a % b
    remainder = np.fmod(a, b)  # exact, with the sign of a
    return np.where(np.sign(remainder) * np.sign(b) < 0, remainder + b, remainder)


def compute_floor_quotient(a: Array, b: Array) -> Array:
    if a.dtype.kind != "f":
        return a // b
    remainder = np.fmod(a, b)
    quotient = np.rint((a - remainder) / b) - (np.sign(remainder) * np.sign(b) < 0)
    return np.where(b == 0, a / b, quotient)


UFUNC_REPLACEMENTS: dict[Callable, Callable] = {
    np.remainder: compute_remainder,
    np.floor_divide: compute_floor_quotient,
}
