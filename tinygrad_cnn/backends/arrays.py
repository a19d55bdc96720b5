"""What differs between a NumPy array and a CuPy array."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygrad_cnn.core.dispatch import IGNORE_FP_ERRORS, Array, primitive


def namespace(*arrays: Array) -> Any:
    """Return NumPy or CuPy, whichever holds all of these arrays."""
    if "cupy" not in sys.modules or all(isinstance(array, (np.ndarray, np.generic)) for array in arrays):
        return np
    if any(isinstance(array, np.ndarray) for array in arrays):
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found cuda:0 and cpu. "
            "Move the model and each batch with .to(device)"
        )
    return sys.modules["cupy"]


def to_host(array: Array) -> np.ndarray:
    """Return a NumPy array itself, or a device array's copy. That synchronizes, and raises any deferred IndexError."""
    return array if isinstance(array, (np.ndarray, np.generic)) else copy_to_host(array)  # type: ignore[return-value]


@primitive
def copy_to_host(array: Array) -> np.ndarray:
    return array.get()


def is_writeable(array: Array) -> bool:
    """CuPy has no such flag, so there this tests whether the array is expanded."""
    if isinstance(array, np.ndarray):
        return array.flags.writeable
    return array.size == 0 or all(stride or size == 1 for size, stride in zip(array.shape, array.strides))


def get_address(array: Array) -> int:
    """Return the memory address of the first element."""
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr


def aligned_zeros(shape: tuple[int, ...]) -> np.ndarray:
    """Return float32 zeros that start on a cache line, so that no vector of a kernel straddles two."""
    size = math.prod(shape)
    if size < 2**10:
        return np.zeros(shape, np.float32)
    padded = np.zeros(size + 15, np.float32)
    return padded[-get_address(padded) % 64 // 4 :][:size].reshape(shape)


def strip_broadcast(array: Array) -> Array:
    """Return a view with size 1 along each axis whose stride is 0."""
    return array[*(slice(None if stride else 1) for stride in array.strides)] if 0 in array.strides else array


def check_broadcast(arrays: Sequence[Array]) -> None:
    """Raise RuntimeError, as PyTorch does, if the arrays' shapes do not broadcast."""
    shapes = [array.shape for array in arrays]
    try:
        np.broadcast_shapes(*shapes)
    except ValueError:
        raise RuntimeError(
            f"shapes {' and '.join(map(str, shapes))} do not broadcast: counting from the last "
            "dimension, each pair of sizes must be equal, or one of them 1"
        ) from None


def ignore_fp_errors(function: Callable, *args: Any) -> Any:
    """Call `function(*args)` without NumPy's warnings of infinities and NaNs."""
    return IGNORE_FP_ERRORS.copy().run(function, *args)
