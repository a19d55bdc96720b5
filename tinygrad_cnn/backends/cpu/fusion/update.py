"""Elementwise NumPy code that writes to its arrays, such as an optimizer's step, in one pass."""

import functools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from tinygrad_cnn.backends import threads
from tinygrad_cnn.backends.arrays import ignore_fp_errors
from tinygrad_cnn.backends.cpu.allocator import FLOAT32
from tinygrad_cnn.backends.cpu.fusion.tracing import DEFAULT_ROW_LENGTH, Trace, Tracer
from tinygrad_cnn.backends.cpu.thread_pool import choose_job_count

# The moving averages of an inactive unit decay to subnormal numbers, on which some CPUs are 100 times slower.
FLUSH_THRESHOLD = 1e-36
_get_layout = operator.attrgetter("shape", "dtype", "flags.carray")


def update(function: Callable, arrays: Sequence[np.ndarray], scalars: tuple[float, ...], flush: bool) -> None:
    """Call `function(*arrays, *scalars)`, with NumPy's rounding. If `flush`, results below FLUSH_THRESHOLD become 0."""
    plan = _build_plan(function, (*map(_get_layout, arrays),), *map(bool, scalars))
    if plan is None:
        return ignore_fp_errors(function, *arrays, *scalars)
    kernel, job_count, constants = plan
    threshold, operands = FLUSH_THRESHOLD if flush else 0.0, map(np.ndarray.ravel, arrays)
    kernel(job_count, job_count, DEFAULT_ROW_LENGTH, *operands, threshold, *map(float, scalars), *constants)


@threads.cache_per_thread_count
def _build_plan(function: Callable, layouts: tuple, *nonzero_flags: bool) -> tuple[Callable, int, list[float]] | None:
    shape = layouts[0][0]
    if set(layouts) != {(shape, FLOAT32, True)}:  # `.grad` and an optimizer's state can be set to any tensor
        return None
    kernel, constants = _trace_update(function, len(layouts), *nonzero_flags)
    return kernel, choose_job_count(math.prod(shape), DEFAULT_ROW_LENGTH), constants


class _ScalarTracer(Tracer):
    """The tracer of a scalar argument. The function may test it for zero, and gets a kernel for each outcome."""

    def __init__(self, trace: Trace, is_nonzero: bool) -> None:
        super().__init__(trace, trace.emit("{0}", 0.0).name, FLOAT32)
        self.is_nonzero = is_nonzero

    def __bool__(self) -> bool:
        return self.is_nonzero


@functools.cache
def _trace_update(function: Callable, array_count: int, *nonzero_flags: bool) -> tuple[Callable, list[float]]:
    """Return the kernel, and the numeric literals of `function`, which are its last arguments."""
    trace = Trace()
    threshold, *scalars = (_ScalarTracer(trace, is_nonzero) for is_nonzero in (True, *nonzero_flags))
    arrays = [trace.emit(f"load_sequential(x{number}, index, end - index)") for number in range(array_count)]
    initial_names = [array.name for array in arrays]
    function(*arrays, *scalars)
    for number, array in enumerate(arrays):
        if array.name != initial_names[number]:
            flushed = trace.emit("where({1} > fabs({0}), splat(0.0), {0})", array, threshold)
            trace.emit(f"store(x{number}, index, end - index, {{0}})", flushed)
    return trace.compile_kernel(array_count), trace.scalars[1 + len(scalars) :]
