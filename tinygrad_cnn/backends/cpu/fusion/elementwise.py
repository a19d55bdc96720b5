"""Elementwise NumPy code on large arrays. It runs as one kernel if it can be traced, and otherwise in NumPy."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from tinygrad_cnn.backends.arrays import ignore_fp_errors, strip_broadcast
from tinygrad_cnn.backends.cpu.allocator import FLOAT32, empty
from tinygrad_cnn.backends.cpu.fusion.tracing import BOOL, DEFAULT_ROW_LENGTH, Trace
from tinygrad_cnn.backends.cpu.layout import TO_CHANNELS_LAST, flatten, sort_axes
from tinygrad_cnn.backends.cpu.thread_pool import choose_job_count

type Shape = tuple[int, ...]
type Layout = tuple[Shape, Shape, np.dtype, bool]
_get_layout = operator.attrgetter("shape", "strides", "dtype", "flags.c_contiguous")


def elementwise(function: Callable, *arrays: np.ndarray) -> np.ndarray:
    """Return `function(*arrays)`, for a function that broadcasts its operands and treats each element alone."""
    try:
        formula, build_plan = _Formula(_get_cache_key(function), function), _build_cached_plan
    except TypeError:
        formula, build_plan = _Formula(None, function), _build_plan  # type: ignore[assignment]
    plan = build_plan(formula, *map(_get_layout, arrays))
    return plan.run(arrays) if plan else np.asarray(ignore_fp_errors(function, *arrays))


@dataclasses.dataclass(slots=True, unsafe_hash=True)
class _Formula:
    """A function that compares by `key`, since each call of an op creates a new lambda."""

    key: Hashable
    function: Callable = dataclasses.field(compare=False)


def _get_cache_key(value: Any) -> Hashable:
    """Identify a function by its code and its captured values. Raise TypeError if its behavior could change."""
    if isinstance(value, np.ufunc | np.dtype | BuiltinFunctionType) or value is np.where:
        return value
    # Functions from other packages may read mutable globals.
    if type(value) is FunctionType and str(value.__module__).startswith("tinygrad_cnn.") and not value.__defaults__:
        return value.__code__, *[_get_cache_key(cell.cell_contents) for cell in value.__closure__ or ()]
    if value is None or isinstance(value, int | float):
        return repr(value)  # which distinguishes 1 from 1.0, and 0.0 from -0.0
    raise TypeError(f"a value of type {type(value).__name__} may be mutable")


def _build_plan(formula: _Formula, *layouts: Layout) -> _Plan | None:
    """Return None unless the operands are float32 or bool, the result is float32, and the formula can be traced."""
    shape = np.broadcast_shapes(*(shape for shape, *_ in layouts))
    if 0 in shape or any(dtype not in (FLOAT32, BOOL) for _, _, dtype, _ in layouts):
        return None
    samples = [np.ones((1,) * len(shape), dtype) for shape, _, dtype, _ in layouts]
    try:
        is_float32 = ignore_fp_errors(formula.function, *samples).dtype == FLOAT32
        return _Plan(formula.function, shape, layouts) if is_float32 else None
    except Exception:  # if tracing is not the cause, NumPy raises the error again
        return None


_build_cached_plan = functools.lru_cache(maxsize=1024)(_build_plan)


class _Plan:
    """The kernel for one function and one layout of each operand. Its `shape` is in the result's memory order."""

    def __init__(self, function: Callable, shape: Shape, layouts: Sequence[Layout]) -> None:
        self.order, self.inverse_order = _choose_memory_order([layout for layout in layouts if layout[0] == shape])
        axes = self.order or range(len(shape))
        self.shape, self.size = tuple(shape[axis] for axis in axes), math.prod(shape)
        # A long graph keeps so many small arrays alive that searching for a free block would not pay.
        self.allocate: Callable = np.empty if self.size <= 2**14 else empty
        long_axes = [axis - len(shape) for axis in axes if shape[axis] > 1]
        varying_axes = [[_is_varying(layout, axis) for axis in long_axes] for layout in layouts]
        sizes = [shape[axis] for axis in long_axes]
        # A row is the longest run of trailing axes along which each operand varies everywhere or nowhere.
        split = next(i for i in range(len(sizes) + 1) if all(len(set(each[i:])) < 2 for each in varying_axes))
        self.row_length = math.prod(sizes[split:]) if split else DEFAULT_ROW_LENGTH
        self.scalar_indices = [index for index, varies in enumerate(varying_axes) if not any(varies)]
        self.array_indices = [index for index, varies in enumerate(varying_axes) if any(varies)]

        trace = Trace()
        tracers = {index: trace.emit("{0}", 0.0, dtype=layouts[index][2]) for index in self.scalar_indices}
        for number, index in enumerate(self.array_indices, 1):
            code = _generate_load(trace, f"x{number}", sizes, varying_axes[index], split)
            tracers[index] = trace.emit_predicate(f"nonzero({code})") if layouts[index][2] == BOOL else trace.emit(code)
        result = ignore_fp_errors(function, *map(tracers.get, range(len(layouts))))
        trace.emit("store_sequential(x0, index, end - index, {0})", result)
        self.kernel = trace.compile_kernel(1 + len(self.array_indices))
        self.constants = trace.scalars[len(self.scalar_indices) :]

    def run(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        out, job_count = self.allocate(self.shape, FLOAT32), choose_job_count(self.size, 2**15)
        operands: list[Any] = [out.ravel()]
        for index in self.array_indices:
            array = strip_broadcast(arrays[index])
            if self.order:
                array = array[(None,) * (out.ndim - array.ndim)].transpose(self.order)
            operands.append(flatten(array).view(np.uint8) if array.dtype == BOOL else flatten(array))
        for index in self.scalar_indices:
            operands.append(float(arrays[index].item(0)))
        self.kernel(job_count, job_count, self.row_length, *operands, *self.constants)
        return out.transpose(self.inverse_order) if self.order else out


def _choose_memory_order(layouts: Sequence[Layout]) -> tuple[Shape, Shape]:
    """Return the order that all `layouts` share, or channels-last if any has it; and its inverse. Row-major is ()."""
    orders = [sort_axes(strides, is_row_major) for _, strides, _, is_row_major in layouts]
    for order, inverse_order in orders:
        if order != tuple(sorted(order)) and (len(set(orders)) == 1 or order == TO_CHANNELS_LAST[len(order)]):
            return order, inverse_order
    return (), ()


def _is_varying(layout: Layout, negative_axis: int) -> bool:
    shape, strides, _, _ = layout
    return len(shape) >= -negative_axis and shape[negative_axis] > 1 and strides[negative_axis] != 0


def _generate_load(trace: Trace, name: str, sizes: list[int], varies: list[bool], split: int) -> str:
    """Return the code that loads an operand, where the axes from `split` on make up a row."""
    if all(varies):
        return f"load_sequential({name}, index, end - index)"
    outer_axes = [axis for axis in range(split) if varies[axis]]
    first, end = (outer_axes[0], outer_axes[-1] + 1) if outer_axes else (0, 0)
    if len(outer_axes) < end - first:
        raise TypeError(f"the operand varies along axes {outer_axes}, which are not adjacent")
    repeat_count, entry_count = math.prod(sizes[end:split]), math.prod(sizes[first:end])
    entry = trace.emit_per_row(f"row // {trace.add_scalar(repeat_count)} % {trace.add_scalar(entry_count)}")
    if varies[-1]:
        return f"load({name}, {entry} * row_length + index - start, end - index)"
    return f"splat({name}[{entry}])"
