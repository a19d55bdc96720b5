"""Sums, means and extrema over dimensions."""

import math
from typing import Any, overload

import numpy as np

from tinygrad_cnn import core, dtypes
from tinygrad_cnn.backends import elementwise, namespace
from tinygrad_cnn.compat import return_types
from tinygrad_cnn.compat.keywords import accept_keyword_aliases
from tinygrad_cnn.compat.return_types import ValuesAndIndices
from tinygrad_cnn.core.graph import OUTPUT, Gradients, record
from tinygrad_cnn.core.reduction import compute_sum, reduce_to
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.ops.arguments import Dims, Sizes, check_floating_point, clear_view, normalize_dims, parse_shape


@accept_keyword_aliases
def sum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """Return the sum over `dim`, or over all elements.

    >>> torch.tensor([[1, 2], [3, 4]]).sum(dim=0)
    tensor([4, 6])
    """
    return core.sum(input, dim, keepdim) if dtype is None else core.sum(input.to(dtype), dim, keepdim).to(dtype)


@accept_keyword_aliases
def mean(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """Return the mean over `dim`, or over all elements.

    >>> torch.tensor([1.0, 2.0]).mean()
    tensor(1.5000)
    """
    x = input if dtype is None else input.to(dtype)
    check_floating_point("mean", x)
    shape, axes = x.array.shape, normalize_dims(dim, x.array.ndim)
    count = math.prod(shape[axis] for axis in axes)
    average = compute_sum(x.array, axes, count)  # divided before it is rounded, so it cannot overflow
    keepdim_shape = average.shape

    def backward(grad: Tensor) -> Gradients:
        """Each of the n terms of a mean gets 1 / n of its gradient."""
        return (core.expand(core.reshape(grad / count, keepdim_shape), shape),)

    return record("mean", average if keepdim else average.squeeze(axes), (x,), backward)


def sum_to_size(input: Tensor, *size: Sizes) -> Tensor:
    """The inverse of broadcasting: sum over the dimensions that `size` lacks or has as 1."""
    try:
        result = reduce_to(input, parse_shape(size), input.array.dtype)
    except RuntimeError:
        raise RuntimeError(f"shape {parse_shape(size)} does not broadcast to {input.array.shape}") from None
    return result if result._storage is input._storage else clear_view(result)


@accept_keyword_aliases
def amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Return the maximum over `dim`, or over all elements."""
    return record_extremum("max", input, dim, keepdim)


@accept_keyword_aliases
def amin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Return the minimum over `dim`, or over all elements."""
    return record_extremum("min", input, dim, keepdim)


def record_extremum(op: str, x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    axes = require_nonempty_dims(op, x, dim)
    extremum = namespace(x.array).asarray(getattr(x.array, op)(axes, keepdims=True))
    keepdim_shape = extremum.shape

    def backward(grad: Tensor, x: Tensor, out: Tensor) -> Gradients:
        """The gradient goes to the extremum. Ties divide it equally."""
        mask = Tensor.wrap(elementwise(lambda x, y: (x == y) | np.isnan(x), x.array, out.array.reshape(keepdim_shape)))
        return (mask * (grad.reshape(keepdim_shape) / mask.sum(axes, keepdim=True)),)

    return record(op, extremum if keepdim else extremum.squeeze(axes), (x,), backward, saved=(x, OUTPUT))


@accept_keyword_aliases
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """Return the index of the first maximum along `dim`, or in the flattened tensor.

    >>> torch.tensor([[1, 9], [7, 3]]).argmax(1)
    tensor([1, 0])
    """
    return find_extremum("argmax", input, dim, keepdim)


@accept_keyword_aliases
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """Return the index of the first minimum along `dim`, or in the flattened tensor."""
    return find_extremum("argmin", input, dim, keepdim)


def find_extremum(op: str, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    axes = require_nonempty_dims(op, x, dim)
    indices = getattr(x.array, op)(axes[0] if len(axes) == 1 else None, keepdims=keepdim)
    return Tensor.wrap(namespace(x.array).asarray(indices, dtype=np.int64))


@overload
def max(input: Tensor, other: Tensor = ...) -> Tensor: ...
@overload
def max(input: Tensor, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@accept_keyword_aliases  # type: ignore[misc]
def max(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """Return the maximum; along `dim`, the maxima and their indices; or, given a second tensor, `maximum`."""
    if other is not None or isinstance(dim, Tensor):
        return input.maximum(get_other_operand(dim, keepdim, other))
    if dim is None:
        return amax(input, None, keepdim)
    return return_types.max(*select(input, argmax(input, dim, True), dim, keepdim))


@overload
def min(input: Tensor, other: Tensor = ...) -> Tensor: ...
@overload
def min(input: Tensor, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@accept_keyword_aliases  # type: ignore[misc]
def min(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """Return the minimum; along `dim`, the minima and their indices; or, given a second tensor, `minimum`."""
    if other is not None or isinstance(dim, Tensor):
        return input.minimum(get_other_operand(dim, keepdim, other))
    if dim is None:
        return amin(input, None, keepdim)
    return return_types.min(*select(input, argmin(input, dim, True), dim, keepdim))


def get_other_operand(dim: Any, keepdim: bool, other: Tensor | None) -> Tensor:
    if keepdim or (dim is not None and other is not None):
        raise TypeError("max and min of two tensors take neither dim nor keepdim")
    return dim if other is None else other


def select(x: Tensor, indices: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    if x.ndim == 0:
        return x.clone(), indices
    values = x.gather(dim, indices.clone())  # a copy, since the caller may modify the returned indices
    return (values, indices) if keepdim else (clear_view(values.squeeze(dim)), indices.squeeze(dim))


def require_nonempty_dims(op: str, x: Tensor, dim: Dims) -> tuple[int, ...]:
    axes = normalize_dims(dim, x.array.ndim)
    if any(x.array.shape[axis] == 0 for axis in axes):
        raise IndexError(f"{op} needs at least one element, but shape {x.array.shape} is empty along {axes}")
    return axes
