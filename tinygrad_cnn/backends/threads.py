"""The number of threads that the CPU kernels use."""

import functools
import os
from collections.abc import Callable
from typing import cast

MAX_THREADS = 256
# Small networks gain nothing from more threads, and each idle one spins.
MAX_DEFAULT_THREADS = 8


def _get_default_count() -> int:
    requested = os.environ.get("OMP_NUM_THREADS", "")
    if requested.isdecimal() and int(requested) > 0:
        return min(int(requested), MAX_THREADS)
    return min(os.process_cpu_count() or 1, MAX_DEFAULT_THREADS)


count = _get_default_count()
on_change: list[Callable[[], None]] = []


def get_num_threads() -> int:
    """Return the number of threads that the CPU kernels use."""
    return count


def set_num_threads(threads: int) -> None:
    """Set the number of threads that the CPU kernels use, up to 256."""
    global count
    if threads < 1:
        raise RuntimeError(f"set_num_threads expects a positive integer, but got {threads}")
    count = min(int(threads), MAX_THREADS)
    for callback in on_change:
        callback()


def cache_per_thread_count[Function: Callable](function: Function) -> Function:
    """Cache the results of `function`, which partitions work, until the thread count changes."""
    cached = functools.lru_cache(maxsize=256)(function)
    on_change.append(cached.cache_clear)
    return cast(Function, cached)
