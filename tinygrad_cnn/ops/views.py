"""The less common ops that return views."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygrad_cnn.backends import Array, namespace
from tinygrad_cnn.compat.keywords import accept_keyword_aliases
from tinygrad_cnn.core.grad_mode import no_grad, state
from tinygrad_cnn.core.graph import Gradients, record_outputs, record_view
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.ops.arguments import is_tensor, normalize_dim, normalize_dims, parse_shape
from tinygrad_cnn.ops.indexing import add_to_zeros, select_view
from tinygrad_cnn.ops.shape import cat, stack


def view_as(input: Tensor, other: Tensor) -> Tensor:
    """`view` with the shape of `other`."""
    return input.view(other.shape)


def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    """`reshape` with the shape of `other`."""
    return input.reshape(other.shape)


def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """`expand` with the shape of `other`."""
    return input.expand(other.shape)


@accept_keyword_aliases
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Return views of the tensors, expanded to their common shape."""
    shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    return tuple(tensor.expand(shape) for tensor in tensors)


@accept_keyword_aliases
def t(input: Tensor) -> Tensor:
    """Return a matrix's transpose."""
    if input.ndim > 2:
        raise RuntimeError(f"t() expects at most 2 dimensions, but got {input.ndim}; see transpose()")
    return input.transpose(0, -1)


@accept_keyword_aliases
def movedim(input: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """Return a view with the dimensions `source` moved to `destination`."""
    sources, destinations = normalize_dims(source, input.ndim), normalize_dims(destination, input.ndim)
    order = [axis for axis in range(input.ndim) if axis not in sources]
    for index, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(index, axis)
    return input.permute(order)


def require_dim(op: str, x: Tensor, dim: int) -> int:
    if x.ndim == 0:
        raise RuntimeError(f"{op} needs a tensor with at least one dimension")
    return normalize_dim(dim, x.ndim)


@accept_keyword_aliases
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Split one dimension into several. One size may be -1."""
    axis, shape, sizes = require_dim("unflatten", input, dim), input.array.shape, parse_shape((sizes,))
    known = math.prod(size for size in sizes if size != -1)
    parts = [shape[axis] // known if size == -1 and known else size for size in sizes]
    if math.prod(parts) != shape[axis] or sizes.count(-1) > 1 or min(parts) < 0:
        raise RuntimeError(f"unflatten: sizes {sizes} do not multiply to {shape[axis]}, in a shape of {shape}")
    return input.reshape(*shape[:axis], *parts, *shape[axis + 1 :])


@accept_keyword_aliases
def select(input: Tensor, dim: int, index: int) -> Tensor:
    """Return the view at `index` along `dim`, without that dimension."""
    return input[(slice(None),) * require_dim("select", input, dim) + (operator.index(index),)]


@accept_keyword_aliases
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """Return a view of `length` elements along `dim`, from `start`."""
    axis = require_dim("narrow", input, dim)
    size = input.array.shape[axis]
    first = start + size if start < 0 else start
    if not 0 <= first <= first + length <= size:
        raise RuntimeError(f"narrow: {length} elements from {start} do not fit a dimension of size {size}")
    return input[(slice(None),) * axis + (slice(int(first), int(first + length)),)]


@accept_keyword_aliases
def split(tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Return views of one length along `dim`, of which the last may be shorter, or of the listed lengths."""
    axis, lengths = require_dim("split", tensor, dim), split_size_or_sections
    size = tensor.array.shape[axis]
    if not isinstance(lengths, Sequence):
        if (length := operator.index(lengths)) < (1 if size else 0):
            raise RuntimeError(f"split cannot divide {size} elements into chunks of {length}")
        lengths = [min(length, size - start) for start in range(0, size, length or 1)] or [0]
    lengths = parse_shape((list(lengths),))
    if sum(lengths) != size or min(lengths, default=0) < 0:
        raise RuntimeError(f"split: the lengths {list(lengths)} must not be negative, and must sum to {size}")
    offsets = itertools.accumulate(lengths, initial=0)
    return record_slices("split", tensor, axis, [slice(*bounds) for bounds in itertools.pairwise(offsets)], cat)


@accept_keyword_aliases
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Return at most `chunks` views of one length along `dim`. The last may be shorter."""
    if chunks < 1:
        raise RuntimeError(f"chunk expects chunks >= 1, but got {chunks}")
    size = input.array.shape[require_dim("chunk", input, dim)]
    return split(input, -(-size // chunks) or [0] * chunks, dim)


@accept_keyword_aliases
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """Return a view for each index along `dim`, without that dimension."""
    axis = require_dim("unbind", input, dim)
    return record_slices("unbind", input, axis, range(input.array.shape[axis]), stack)


def record_slices(op: str, input: Tensor, axis: int, indices: Sequence[Any], join: Callable) -> tuple[Tensor, ...]:
    """Record one node whose outputs are the views at `indices` along `axis`. `join` is its inverse."""
    is_tracked = state.grad_enabled and (input._view is None or input._view.is_tracked)
    with no_grad():
        outputs = tuple([select_view(input, (*[slice(None)] * axis, index, ...)) for index in indices])
    for output in outputs:
        output._view.is_tracked = is_tracked  # type: ignore[union-attr]
    shapes = [output.array.shape for output in outputs]

    def backward(*grads: Tensor | None) -> Gradients:
        """The outputs' gradients are joined again, with zeros for any output that was not used."""
        like = next(grad for grad in grads if grad is not None)
        return (join([like.new_zeros(shape) if grad is None else grad for grad, shape in zip(grads, shapes)], axis),)

    if state.grad_enabled and outputs:
        record_outputs(op, outputs, (input,), backward)
    return outputs


def record_strided(op: str, x: Tensor, describe: Callable[[Array], tuple[Array, Any, Any]]) -> Tensor:
    """Record a view whose first element, shape and strides `describe` computes for any array of the shape of `x`."""
    shape = x.array.shape

    def view_fn(array: Array) -> Array:
        return namespace(array).lib.stride_tricks.as_strided(*describe(array))

    def backward(grad: Tensor) -> Gradients:
        """Each gradient is added to the element that the view has at its index."""
        size = math.prod(shape)
        indices = view_fn(namespace(grad.array).arange(size).reshape(shape)).ravel()
        return (add_to_zeros(grad.flatten(), (indices,), (size,)).reshape(shape),)

    return record_view(op, view_fn, x, backward)


@accept_keyword_aliases
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """Return a view of the diagonal of each matrix in `dim1` and `dim2`, as the last dimension."""
    if input.ndim < 2:
        raise IndexError(f"diagonal needs two dimensions, but got shape {tuple(input.shape)}")
    axes, offset = normalize_dims((dim1, dim2), input.ndim), operator.index(offset)

    def describe(array: Array) -> tuple[Array, Any, Any]:
        matrices = namespace(array).moveaxis(array, axes, (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
        shape, strides = matrices.shape, matrices.strides
        return matrices, (*shape[:-2], min(shape[-2:])), (*strides[:-2], sum(strides[-2:]))

    return record_strided("diagonal", input, describe)


def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Return a view of the windows of `size` along a dimension, `step` apart, each along a new last dimension."""
    axis, size, step = normalize_dim(dimension, input.ndim), operator.index(size), operator.index(step)
    if input.ndim == 0:
        return unfold(input.reshape(1), 0, size, step)[0]
    if not 0 <= size <= input.shape[axis] or step < 1:
        raise RuntimeError(f"unfold: windows of size={size} and step={step} do not fit {input.shape[axis]} elements")

    def describe(array: Array) -> tuple[Array, Any, Any]:
        shape, strides = [*array.shape, size], [*array.strides, array.strides[axis]]
        shape[axis], strides[axis] = (shape[axis] - size) // step + 1, strides[axis] * step
        return array, shape, strides

    return record_strided("unfold", input, describe)


@accept_keyword_aliases
def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """Return the coordinates of every point of a grid, given the values along each axis."""
    vectors = list(tensors if is_tensor(tensors[0]) else tensors[0])
    if indexing not in (None, "ij", "xy") or any(v.ndim > 1 or v.dtype != vectors[0].dtype for v in vectors):
        raise RuntimeError("meshgrid expects vectors of one dtype, and indexing 'ij' or 'xy'")
    grids = (vector.reshape(vector.numel(), *[1] * (len(vectors) - 1 - axis)) for axis, vector in enumerate(vectors))
    swap = indexing == "xy" and len(vectors) > 1
    return tuple(grid.transpose(0, 1) if swap else grid for grid in broadcast_tensors(*grids))
