"""Two decorators that let a back end replace a function with a faster kernel. With no back end, the function runs."""

import contextvars
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .grad_mode import state

type Array = Any  # np.ndarray, or another type with its interface

# For each decorated function: (array type, predicate, kernel). The first entry that accepts the arguments runs.
kernels: dict[Callable, list[tuple[type, Callable | None, Callable]]] = {}

IGNORE_FP_ERRORS = contextvars.Context()  # infinities and NaNs are ordinary values: in this context NumPy does not warn
IGNORE_FP_ERRORS.run(np.seterr, all="ignore")


def primitive[Function: Callable](function: Function) -> Function:
    """Mark a NumPy function as the reference implementation that kernels must match."""

    @functools.wraps(function)
    def dispatch(*args: Any) -> Any:
        for array_type, predicate, kernel in entries:
            if isinstance(args[0], array_type) and (predicate is None or predicate(*args)):
                return kernel(*args)
        result = IGNORE_FP_ERRORS.copy().run(function, *args)
        return np.asarray(result) if isinstance(result, np.generic) else result  # a 0-d result stays an array

    entries = kernels[dispatch] = []
    return dispatch  # type: ignore[return-value]


def decomposition[Function: Callable](formula: Function) -> Function:
    """Mark a gradient formula in tensor ops. A kernel may replace it, unless it is recorded for a second derivative."""

    @functools.wraps(formula)
    def dispatch(*args: Any) -> Any:
        for array_type, predicate, kernel in () if state.grad_enabled else entries:
            if isinstance(args[0].array, array_type) and (predicate is None or predicate(*args)):
                return kernel(*args)
        return formula(*args)

    entries = kernels[dispatch] = []
    return dispatch  # type: ignore[return-value]


@primitive
def elementwise(formula: Callable, *arrays: Array) -> Array:
    """Return `formula(*arrays)`, for a formula that broadcasts its operands and treats each element alone."""
    return formula(*arrays)


@primitive
def copy_array(x: Array) -> Array:
    """Return a row-major copy."""
    return x.copy(order="C")


@primitive
def update_in_place(formula: Callable, arrays: list[Array], *scalars: float) -> None:
    """Call `formula(*arrays, *scalars)`, for a formula that treats each element alone and writes to its arrays."""
    formula(*arrays, *scalars)
