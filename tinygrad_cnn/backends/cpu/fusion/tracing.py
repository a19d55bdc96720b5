"""Tracing elementwise NumPy code, such as `1 / (1 + np.exp(-x))`, into one kernel.

NumPy makes a pass over memory for each operator. Here the code runs on tracers, which record each operator
as a line of vector code.
"""

import functools
import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tinygrad_cnn.backends.cpu import simd
from tinygrad_cnn.backends.cpu.allocator import FLOAT32
from tinygrad_cnn.backends.cpu.fusion import functions
from tinygrad_cnn.backends.cpu.thread_pool import get_job_range, kernel

BOOL = np.dtype(bool)
DEFAULT_ROW_LENGTH = 2**12  # for a kernel with no broadcast operand
_KERNEL_TEMPLATE = """
def apply_formula(job, job_count, row_length, {arguments}):
    first_row, end_row = get_job_range(job, job_count, (len(x0) + row_length - 1) // row_length)
    for row in range(first_row, end_row):
        start, end = row * row_length, min((row + 1) * row_length, len(x0))
        {row_lines}
        for index in range(start, end, LANES):
            {lines}
"""
_ARITHMETIC: dict[Any, str] = {
    np.add: "{0} + {1}",
    np.subtract: "{0} - {1}",
    np.multiply: "{0} * {1}",
    np.divide: "{0} / {1}",
    np.negative: "{0} * splat(-1.0)",
    np.square: "{0} * {0}",
    np.absolute: "fabs({0})",
    np.sqrt: "sqrt({0})",
    np.exp: "exp({0})",
    np.tanh: "tanh({0})",
    np.maximum: "where(({0} > {1}) | ({0} != {0}), {0}, {1})",
    np.minimum: "where(({1} > {0}) | ({0} != {0}), {0}, {1})",
}
_PREDICATES: dict[Any, str] = {
    np.greater: "{0} > {1}",
    np.less: "{1} > {0}",
    np.less_equal: "{0} <= {1}",
    np.greater_equal: "{1} <= {0}",
    np.equal: "{0} == {1}",
    np.not_equal: "{0} != {1}",
    np.isnan: "{0} != {0}",
    np.invert: "{0} == splat(0.0)",
    np.bitwise_and: "{0} * {1} != splat(0.0)",
    np.bitwise_or: "{0} + {1} != splat(0.0)",
}
_POWERS = {1: "{0}", 2: "{0} * {0}", 3: "{0} * {0} * {0}"}


class Trace:
    """Lines of vector code on arrays x0, x1, ... and scalars s0, s1, ... Variables are floats, with 1 for True."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.row_lines: list[str] = []
        self.scalars: list[float] = []

    def emit(self, template: str, *operands: Any, dtype: np.dtype = FLOAT32) -> Tracer:
        code = template.format(*map(self._format_operand, operands))
        self.lines.append(f"v{len(self.lines)} = {code}")
        return Tracer(self, f"v{len(self.lines) - 1}", dtype)

    def emit_predicate(self, template: str, *operands: Any) -> Tracer:
        return self.emit(f"where({template}, splat(1.0), splat(0.0))", *operands, dtype=BOOL)

    def emit_per_row(self, code: str) -> str:
        self.row_lines.append(f"r{len(self.row_lines)} = {code}")
        return f"r{len(self.row_lines) - 1}"

    def add_scalar(self, value: float) -> str:
        """Return the name of a new argument of the kernel. With a literal, each value would need its own kernel."""
        self.scalars.append(value)
        return f"s{len(self.scalars) - 1}"

    def _format_operand(self, operand: Any) -> str:
        if isinstance(operand, Tracer):
            return operand.name
        if type(operand) not in (bool, int, float) and (operand.ndim or operand.dtype not in (FLOAT32, BOOL)):
            raise TypeError(f"cannot trace a constant of shape {operand.shape} and dtype {operand.dtype}")
        return f"splat({self.add_scalar(float(operand))})"

    def compile_kernel(self, array_count: int) -> Callable[..., None]:
        """Return `kernel(job_count, job_count, row_length, *flat_arrays, *scalars)`."""
        arguments = [f"x{index}" for index in range(array_count)] + [f"s{index}" for index in range(len(self.scalars))]
        lines, row_lines = "\n            ".join(self.lines), "; ".join(self.row_lines)
        source = _KERNEL_TEMPLATE.format(arguments=", ".join(arguments), row_lines=row_lines, lines=lines)
        return _compile_source(source)


class Tracer(NDArrayOperatorsMixin):
    """A symbolic array. An operation that it cannot record raises an exception."""

    def __init__(self, trace: Trace, name: str, dtype: np.dtype) -> None:
        self.trace, self.name, self.dtype = trace, name, dtype

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, out: Any = ()) -> Tracer:  # type: ignore[override]
        if out:  # as in `x += y`: x now names the result
            out[0].name = ufunc(*operands).name
            return out[0]
        if ufunc in _PREDICATES:
            return self.trace.emit_predicate(_PREDICATES[ufunc], *operands)
        if all(map(_is_bool, operands)):
            raise TypeError("cannot trace arithmetic on bool operands, which NumPy does not treat as 1.0 and 0.0")
        if ufunc is np.power:
            return self.trace.emit(_POWERS[operands[1]], operands[0])
        return self.trace.emit(_ARITHMETIC[ufunc], *operands)

    def __array_function__(self, function: Callable, types: Any, args: Any, kwargs: Any) -> Tracer:
        if function is not np.where:
            return NotImplemented
        dtype = BOOL if all(map(_is_bool, args[1:])) else FLOAT32
        return self.trace.emit("where({0} != splat(0.0), {1}, {2})", *args, dtype=dtype)

    def clip(self, low: Any, high: Any) -> Any:
        return self.trace.emit(_ARITHMETIC[np.minimum], self.trace.emit(_ARITHMETIC[np.maximum], self, low), high)

    def astype(self, dtype: Any, copy: bool = True) -> Tracer:
        if dtype != FLOAT32:
            raise TypeError(f"cannot trace a conversion to {dtype}")
        return Tracer(self.trace, self.name, FLOAT32)

    def __bool__(self) -> bool:
        raise TypeError("cannot trace a branch on an array's value")


def _is_bool(operand: Any) -> bool:
    return type(operand) is bool or getattr(operand, "dtype", FLOAT32).kind == "b"


@functools.cache
def _compile_source(source: str) -> Callable[..., None]:
    namespace = {**vars(simd), **vars(functions), "get_job_range": get_job_range}
    exec(source, namespace)  # `source` contains only this package's templates
    return kernel(namespace["apply_formula"], hashlib.sha256(source.encode()).hexdigest()[:16])
