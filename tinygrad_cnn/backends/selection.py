"""Choosing between a primitive's reference implementation and its kernels."""

import contextlib
import functools
import math
import os
import threading
from collections.abc import Callable, Iterator
from typing import Literal

from tinygrad_cnn.backends.notices import print_notice
from tinygrad_cnn.core.dispatch import kernels

# The work, in units of NumPy's time for one addition, from which a CPU kernel is called.
# Below it a first lesson never waits for Numba, and BLAS never starts its own threads.
THRESHOLDS = {"auto": 2**15, "reference": math.inf, "kernels": 1}
REPORTED_CAUSE_VARIABLE = "TINYGRAD_CNN_REPORTED_FALLBACK"


class Selection(threading.local):
    threshold = THRESHOLDS["auto"]


selection = Selection()

# A back end's callbacks for each recorded op. They apply to every thread, unlike an observer that is added later.
record_callbacks: list[Callable[..., None]] = []


def register_kernel(function: Callable, array_type: type, predicate: Callable | None, kernel: Callable) -> None:
    """Run `kernel` for a primitive or a decomposition, if its first array is an `array_type` and `predicate` holds.

    `predicate` and `kernel` take the function's arguments. A predicate of None always holds.
    A later registration takes precedence.
    """
    kernels[function].insert(0, (array_type, predicate, kernel))


@contextlib.contextmanager
def use(choice: Literal["auto", "reference", "kernels"]) -> Iterator[None]:
    """Within the block, send this thread's CPU work to the "reference" or to the "kernels", whatever its size."""
    previous, selection.threshold = selection.threshold, THRESHOLDS[choice]
    try:
        yield
    finally:
        selection.threshold = previous


@functools.cache
def has_cpu_kernels() -> bool:
    """Return whether Numba can compile kernels. If it cannot, print the cause once."""
    try:
        import numba
    except Exception as error:  # a broken installation also raises OSError, RuntimeError or AttributeError
        cause = f"importing Numba raised {type(error).__name__}: {error}"
    else:
        if not numba.config.DISABLE_JIT:
            return True
        cause = "NUMBA_DISABLE_JIT is set"
    if os.environ.get(REPORTED_CAUSE_VARIABLE) != cause:
        os.environ[REPORTED_CAUSE_VARIABLE] = cause  # subprocesses inherit it, and do not repeat the notice
        print_notice(f"using the slower reference back end, because {cause}")
    return False
