"""Checking and converting the arguments that many ops share."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .dispatch import IGNORE_FP_ERRORS
from .graph import Gradients, record
from .tensor import Tensor

type Operand = Tensor | float
type Dims = int | Sequence[int] | None


def promoted(a: Any, b: Any, *, floating: bool = False) -> tuple[Tensor, Tensor]:
    """Return two operands as tensors of one dtype: a floating point one, if `floating`."""
    is_same_dtype = isinstance(a, Tensor) and isinstance(b, Tensor) and a.array.dtype == b.array.dtype
    if is_same_dtype and (not floating or a.array.dtype.kind == "f"):
        return a, b
    dtype = promote_types(describe_operand(a), describe_operand(b))
    if floating and dtype.kind != "f":
        dtype = np.dtype(np.float32)
    return cast(a, dtype), cast(b, dtype)


def describe_operand(value: Any) -> tuple[np.dtype, int]:
    """Return an operand's dtype and its priority: 2 for a tensor or an array, 1 if that is 0-d, and 0 for a number."""
    if isinstance(value, (Tensor, np.ndarray)):
        array = value.array if isinstance(value, Tensor) else value
        return array.dtype, 2 if array.ndim else 1
    if isinstance(value, (float, np.floating)):
        return np.dtype(np.float32), 0
    if isinstance(value, (int, np.integer, np.bool_)):
        return np.dtype(np.bool_ if isinstance(value, (bool, np.bool_)) else np.int64), 0
    raise TypeError(f"expected a tensor or a number, but got {type(value).__name__}")


@functools.cache
def promote_types(*operands: tuple[np.dtype, int]) -> np.dtype:
    """Return the result's dtype. The highest kind wins (bool < integer < float), and within it the highest priority.

    So `float32 tensor * 0.5` stays float32, and `int64 tensor * 0.5` becomes float32.
    """
    ranks = [({"b": 0, "u": 1, "i": 1, "f": 2}[dtype.kind], priority) for dtype, priority in operands]
    return np.result_type(*(dtype for (dtype, _), rank in zip(operands, ranks) if rank == max(ranks)))


def cast(value: Any, dtype: np.dtype) -> Tensor:
    """Return a tensor, an array or a number as a tensor of `dtype`."""
    if not isinstance(value, Tensor):
        return Tensor.wrap(IGNORE_FP_ERRORS.copy().run(np.asarray(value).astype, dtype))
    if value.array.dtype == dtype:
        return value

    def backward(grad: Tensor) -> Gradients:
        """The gradient passes unchanged, and the engine restores the input's dtype."""
        return (grad,)

    return record("to", IGNORE_FP_ERRORS.copy().run(value.array.astype, dtype), (value,), backward)


def check_floating_point(op: str, input: Tensor, *weights: Tensor | None) -> None:
    """Layers do not promote: their tensors must have one floating point dtype."""
    for weight in weights:
        if weight is not None and weight.array.dtype != input.array.dtype:
            raise RuntimeError(
                f"{op}: the input is {input.dtype} but a weight is {weight.dtype}. "
                f"Create the input as {weight.dtype}, or convert it with .to({weight.dtype})"
            )
    if input.array.dtype.kind != "f":
        raise RuntimeError(f"{op} needs floating point values, but got {input.dtype}. Convert with .float()")


def normalize_dim(dim: int, ndim: int) -> int:
    """Return a dimension counted from the front. A 0-d tensor accepts 0 and -1."""
    count, dim = ndim or 1, operator.index(dim)
    if not -count <= dim < count:
        raise IndexError(f"Dimension out of range (expected to be in [{-count}, {count - 1}], but got {dim})")
    return dim % count


def normalize_dims(dims: Dims, ndim: int) -> tuple[int, ...]:
    """Return the dimensions to reduce: all of them, if `dims` names none."""
    named = () if dims is None else dims if isinstance(dims, (tuple, list)) else (dims,)
    axes = tuple([normalize_dim(dim, ndim) for dim in named])  # type: ignore[arg-type]
    if len(set(axes)) < len(axes):
        raise RuntimeError(f"a dimension appears more than once in {dims}")
    return axes if axes and ndim else tuple(range(ndim))
