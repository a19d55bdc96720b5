"""Checking indices on the device without waiting for it. The next synchronization raises the IndexError."""

import functools
import sys

import numpy as np

from tinygrad_cnn.backends.primitives import find_invalid_index
from tinygrad_cnn.core.dispatch import Array

type Range = tuple[int, int, bool]  # (low, high, whether the indices are class labels)

pending_ranges: set[Range] = set()  # those with a check queued since the last synchronization


@functools.cache
def allocate_record(index_range: Range) -> Array:
    """Return the largest `index - low` so far, on the device. It is unsigned, so a negative offset is large too."""
    return sys.modules["cupy"].zeros((), np.uint64)


def get_pending_record(index_range: Range) -> Array:
    """Return the range's record, which the next synchronization will read."""
    pending_ranges.add(index_range)
    return allocate_record(index_range)


def queue_index_check(indices: Array, low: int, high: int, is_label: bool) -> None:
    offsets, record = indices.astype(np.int64, copy=False), get_pending_record((low, high, is_label))
    sys.modules["cupy"].maximum(record, (offsets - low if low else offsets).view(np.uint64).max(), out=record)


def queue_key_check(array: Array, key: tuple) -> None:
    """Check the index arrays of `array[key]`, since CuPy wraps an invalid index around."""
    is_mask = [getattr(part, "dtype", None) == np.bool_ for part in key]
    ranks = [part.ndim if mask else int(part is not None and part is not ...) for part, mask in zip(key, is_mask)]
    ellipsis_rank, axis = array.ndim - sum(ranks), 0
    for part, rank, mask in zip(key, ranks, is_mask):
        if hasattr(part, "dtype") and not mask and ellipsis_rank >= 0:
            size = array.shape[axis]
            if (index := find_invalid_index(part, -size, size, False)) is not None:
                raise IndexError(f"index {index} is out of bounds for axis {axis} with size {size}")
        axis += ellipsis_rank if part is ... else rank


def read_checked(array: Array) -> np.ndarray:
    """Copy `array` to the host, and raise any pending IndexError."""
    result = array.get()
    raise_pending_error()
    return result


def raise_pending_error() -> None:
    """Read and clear the pending records, and raise IndexError if one holds an invalid index."""
    problems = []
    while pending_ranges:
        low, high, is_label = index_range = pending_ranges.pop()
        record = allocate_record(index_range)
        if (offset := record.get()) >= high - low:
            record.fill(0)
            index = int(offset.view(np.int64)) + low
            if is_label:
                problems.append(f"Target {index} is out of bounds for {high} classes")
            else:
                problems.append(f"index {index} is out of bounds for a dimension of size {high}")
    if problems:
        raise IndexError(f"{min(problems)}, in an earlier asynchronous op on cuda:0. Run on the CPU to locate the op")
