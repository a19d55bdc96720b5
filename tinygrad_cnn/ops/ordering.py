"""Sorting and counting. Sorted values are differentiable because they are gathered by index."""

import operator
from typing import Any, NoReturn

import numpy as np

from tinygrad_cnn.backends import namespace
from tinygrad_cnn.compat import return_types
from tinygrad_cnn.compat.keywords import accept_keyword_aliases
from tinygrad_cnn.compat.return_types import ValuesAndIndices
from tinygrad_cnn.core.graph import record
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.ops.arguments import clear_view, normalize_dim
from tinygrad_cnn.ops.gather import add_at
from tinygrad_cnn.ops.reduction import select


@accept_keyword_aliases
def argsort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Tensor:
    """The indices that sort `input` along `dim`. The sort is always stable, and NaN compares as the largest."""
    xp, axis = namespace(input.array), normalize_dim(dim, input.ndim)
    array = xp.atleast_1d(input.array)
    if descending:  # reversing both the input and the result preserves the order of ties
        order = array.shape[axis] - 1 - xp.flip(xp.argsort(xp.flip(array, axis), axis, kind="stable"), axis)
    else:
        order = xp.argsort(array, axis, kind="stable")
    return input.wrap(order.astype(np.int64, copy=False).reshape(input.shape))


@accept_keyword_aliases
def sort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> ValuesAndIndices:
    """The values sorted along `dim`, and their indices in `input`. The sort is always stable."""
    indices = argsort(input, dim, descending)
    return return_types.sort(input.gather(dim, indices), indices)


@accept_keyword_aliases
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> ValuesAndIndices:
    """The `k` largest (or smallest) values along `dim` in sorted order, and their indices."""
    axis, k = normalize_dim(dim, input.ndim), operator.index(k)
    size = input.shape[axis] if input.ndim else 1
    if not 0 <= k <= size:
        raise RuntimeError(f"topk: k={k} is out of range for a dimension of size {size}")
    indices = argsort(input, axis, largest)
    indices = indices.narrow(axis, 0, k).clone() if input.ndim else indices
    return return_types.topk(input.gather(axis, indices), indices)


@accept_keyword_aliases
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower median of all elements or, given `dim`, the lower medians and their indices. NaN propagates."""
    if dim is None:
        if keepdim:
            return clear_view(median(input).reshape([1] * input.ndim))
        if input.numel() == 0:
            return (input.sum() / 0).to(input.dtype)
        value = median(input.detach().flatten(), 0).values
        # The mean of the tied elements divides the gradient equally among them.
        return input[(input == value) | input.isnan()].mean() if input.requires_grad else value
    axis = normalize_dim(dim, input.ndim)
    if input.ndim == 0:
        return return_types.median(*sort(input))
    if input.shape[axis] == 0:
        raise IndexError(f"median: dimension {axis} of shape {tuple(input.shape)} is empty")
    is_nan, middle = input.isnan(), argsort(input, axis).narrow(axis, (input.shape[axis] - 1) // 2, 1)
    indices = is_nan.argmax(axis, True).where(is_nan.any(axis, True), middle)
    return return_types.median(*select(input, indices, axis, keepdim))


@accept_keyword_aliases
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The sorted distinct values; optionally also each element's index among them, and their counts."""
    axis = None if dim is None else normalize_dim(dim, input.ndim)
    options = {"return_inverse": return_inverse, "return_counts": return_counts, "equal_nan": False}
    result = namespace(input.array).unique(input.array, axis=axis, **options)
    distinct, *index_arrays = result if isinstance(result, tuple) else (result,)
    values = record("unique", distinct, (input,), _reject_unique_gradient)
    if return_inverse:
        index_arrays[0] = index_arrays[0].reshape(input.shape if dim is None else -1)
    return (values, *(input.wrap(array.astype(np.int64)) for array in index_arrays)) if index_arrays else values


def _reject_unique_gradient(grad: Tensor) -> NoReturn:
    """Equal elements have no single derivative."""
    raise NotImplementedError("the derivative of unique is not implemented; call it on input.detach()")


@accept_keyword_aliases
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """out[v] is the number of elements equal to v, or the sum of their `weights`."""
    labels, xp = input.array, namespace(input.array)
    if labels.ndim != 1 or (labels.size and (labels.dtype.kind not in "iu" or labels.min() < 0)) or minlength < 0:
        raise RuntimeError("bincount only supports 1-d non-negative integral inputs, and minlength >= 0")
    if labels.size == 0:
        return input.wrap(xp.zeros(minlength, np.int64))
    if weights is None:
        return input.wrap(xp.bincount(labels, minlength=minlength).astype(np.int64))
    if weights.shape != input.shape:
        raise RuntimeError(f"bincount: weights {tuple(weights.shape)} must have the input's shape {labels.shape}")
    totals = add_at(weights.double(), input.long(), (max(int(labels.max()) + 1, minlength),))
    return totals.float() if weights.array.dtype == np.float32 else totals
