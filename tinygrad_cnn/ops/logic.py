"""Predicates, logical ops and boolean reductions. None is differentiable."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_cnn.backends import Array, elementwise, namespace
from tinygrad_cnn.compat.keywords import accept_keyword_aliases
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.ops.arguments import Dims, is_empty, normalize_dims


@accept_keyword_aliases
def isnan(input: Tensor) -> Tensor:
    """True where an element is NaN."""
    return input.wrap(elementwise(np.isnan, input.array))


@accept_keyword_aliases
def isinf(input: Tensor) -> Tensor:
    """True where an element is ±inf."""
    return input.wrap(elementwise(np.isinf, input.array))


@accept_keyword_aliases
def isfinite(input: Tensor) -> Tensor:
    """True where an element is neither NaN nor ±inf."""
    return input.wrap(elementwise(np.isfinite, input.array))


@accept_keyword_aliases
def isclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """True where |input - other| <= atol + rtol·|other|."""
    if input.array.dtype != other.array.dtype:
        raise RuntimeError(f"isclose needs one dtype, but got {input.dtype} and {other.dtype}")

    def is_close(a: Array, b: Array) -> Array:
        distance = abs(a - b) if a.dtype.kind == "f" else abs(a.astype(float) - b)
        result = (a == b) | (np.isfinite(distance) & (distance <= atol + rtol * abs(b)))
        return result | (np.isnan(a) & np.isnan(b)) if equal_nan else result

    return input.wrap(elementwise(is_close, input.array, other.array))


@accept_keyword_aliases
def allclose(input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> bool:
    """Return whether `isclose` is True for every element."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


@accept_keyword_aliases
def equal(input: Tensor, other: Tensor) -> bool:
    """Return whether the shapes and all elements are equal."""
    return input.array.shape == other.array.shape and bool((input == other).all())


@accept_keyword_aliases
def logical_and(input: Tensor, other: Tensor) -> Tensor:
    """True where both elements are non-zero."""
    return input.bool() & other.bool()


@accept_keyword_aliases
def logical_or(input: Tensor, other: Tensor) -> Tensor:
    """True where either element is non-zero."""
    return input.bool() | other.bool()


@accept_keyword_aliases
def logical_xor(input: Tensor, other: Tensor) -> Tensor:
    """True where exactly one element is non-zero."""
    return input.bool() ^ other.bool()


@accept_keyword_aliases
def logical_not(input: Tensor) -> Tensor:
    """True where an element is zero."""
    return ~input.bool()


@accept_keyword_aliases
def isin(elements: Tensor, test_elements: Tensor | float | Sequence[float], *, invert: bool = False) -> Tensor:
    """True where an element occurs in `test_elements`, or with `invert`, where it does not."""
    xp, dtype = namespace(elements.array), elements.array.dtype if elements.dtype.is_floating_point else None
    candidates = test_elements.array if isinstance(test_elements, Tensor) else xp.asarray(test_elements, dtype)
    return elements.wrap(xp.asarray(xp.isin(elements.array, candidates, invert=invert)))


def _reduce_bool(op: str, x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    axes = () if is_empty(dim) else normalize_dims(dim, x.ndim)
    result = getattr(x.array, op)(axes, keepdims=bool(keepdim))
    return x.wrap(namespace(x.array).asarray(result, np.uint8 if x.array.dtype == np.uint8 else bool))


@accept_keyword_aliases
def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """True if any element along `dim`, by default all dimensions, is non-zero."""
    return _reduce_bool("any", input, dim, keepdim)


@accept_keyword_aliases
def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """True if every element along `dim`, by default all dimensions, is non-zero."""
    return _reduce_bool("all", input, dim, keepdim)


@accept_keyword_aliases
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    """The number of non-zero elements along `dim`, by default all dimensions."""
    return input.bool().sum(dim)


@accept_keyword_aliases
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The indices of the non-zero elements: a (count, ndim) tensor, or with `as_tuple`, a vector per dimension."""
    xp = namespace(input.array)
    coordinates = [indices.astype(np.int64) for indices in xp.nonzero(xp.atleast_1d(input.array))]
    if as_tuple:
        return tuple(map(input.wrap, coordinates))
    return input.wrap(xp.stack(coordinates, 1)[:, : input.ndim])
