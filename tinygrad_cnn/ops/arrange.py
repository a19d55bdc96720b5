"""Ops that repeat, reverse, mask or pad a tensor. Each returns a copy."""

import operator
from collections.abc import Callable, Sequence

import numpy as np

from tinygrad_cnn.backends import namespace
from tinygrad_cnn.backends.primitives import assign_array
from tinygrad_cnn.compat.keywords import accept_keyword_aliases
from tinygrad_cnn.core.dispatch import copy_array
from tinygrad_cnn.core.graph import Gradients, record
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.ops.arguments import Dims, cast_value, clear_view, is_empty, normalize_dims, parse_shape
from tinygrad_cnn.ops.elementwise import where
from tinygrad_cnn.ops.gather import add_at
from tinygrad_cnn.ops.shape import cat
from tinygrad_cnn.ops.views import require_dim


@accept_keyword_aliases
def repeat(input: Tensor, *repeats: int | Sequence[int]) -> Tensor:
    """Concatenate `repeats[d]` copies of `input` along each dimension d."""
    counts = parse_shape(repeats)
    if len(counts) < input.ndim or min(counts, default=0) < 0:
        raise RuntimeError(f"repeat needs a count >= 0 for each of {input.ndim} dimensions, but got {counts}")
    shape = (1,) * (len(counts) - input.ndim) + input.array.shape
    interleaved_shape = [size for pair in zip(counts, shape) for size in pair]

    def backward(grad: Tensor) -> Gradients:
        """Each element's gradient is the sum of the gradients of its copies."""
        return (grad.reshape(interleaved_shape).sum(list(range(0, len(interleaved_shape), 2))),)

    unsqueezed = input.array.reshape([size for length in shape for size in (1, length)])
    result = copy_array(namespace(unsqueezed).broadcast_to(unsqueezed, interleaved_shape))
    return record("repeat", result.reshape([count * size for count, size in zip(counts, shape)]), (input,), backward)


@accept_keyword_aliases
def tile(input: Tensor, *dims: int | Sequence[int]) -> Tensor:
    """`repeat`, with `dims` padded on the left with ones."""
    counts = parse_shape(dims)
    return repeat(input, (1,) * (input.ndim - len(counts)) + counts)


@accept_keyword_aliases
def repeat_interleave(input: Tensor, repeats: int | Tensor, dim: int | None = None) -> Tensor:
    """Repeat each slice along `dim` consecutively: [a, b] with repeats=2 gives [a, a, b, b]."""
    x = input.flatten() if dim is None else input
    axis = require_dim("repeat_interleave", x, dim or 0)
    counts = np.asarray(repeats.cpu() if isinstance(repeats, Tensor) else repeats)
    if (counts < 0).any() or counts.size not in (1, x.shape[axis]):
        raise RuntimeError(f"repeat_interleave: repeats must hold 1 or {x.shape[axis]} counts >= 0, but got {counts}")
    return x.index_select(axis, x.wrap(np.arange(x.shape[axis]).repeat(counts)).to(x.device))


@accept_keyword_aliases
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Concatenate along dimension 0, treating scalars and vectors as single rows."""
    return cat([tensor if tensor.ndim > 1 else tensor.reshape(1, tensor.numel()) for tensor in tensors])


@accept_keyword_aliases
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Concatenate along dimension 1, or along dimension 0 for scalars and vectors."""
    return cat([tensor if tensor.ndim else tensor.reshape(1) for tensor in tensors], int(tensors[0].ndim > 1))


@accept_keyword_aliases
def flip(input: Tensor, *dims: int | Sequence[int]) -> Tensor:
    """Reverse the order of the elements along each of `dims`."""
    axes = normalize_dims(parse_shape(dims), input.ndim) if parse_shape(dims) else ()

    def backward(grad: Tensor) -> Gradients:
        """A flip is its own transpose, so the gradient is flipped along the same dimensions."""
        return (flip(grad, axes),)

    key = [slice(None, None, -1 if axis in axes else 1) for axis in range(input.ndim)]
    return record("flip", copy_array(input.array[*key, ...]), (input,), backward)


@accept_keyword_aliases
def fliplr(input: Tensor) -> Tensor:
    """Reverse dimension 1."""
    return flip(input, 1)


@accept_keyword_aliases
def flipud(input: Tensor) -> Tensor:
    """Reverse dimension 0."""
    return flip(input, 0)


@accept_keyword_aliases
def roll(input: Tensor, shifts: int | Sequence[int], dims: Dims = None) -> Tensor:
    """out[(i + shift) % size] = input[i] along each of `dims`, or along the flattened input."""
    if dims is None or is_empty(dims):
        return clear_view(roll(input.flatten(), shifts, 0).reshape(input.shape))
    offsets, axes = parse_shape((shifts,)), tuple(require_dim("roll", input, dim) for dim in parse_shape((dims,)))
    if len(offsets) != len(axes):
        raise RuntimeError(f"roll: shifts={shifts} and dims={dims} must have the same length")

    def backward(grad: Tensor) -> Gradients:
        """The gradient is rolled by the negated shifts."""
        return (roll(grad, [-offset for offset in offsets], axes),)

    return record("roll", namespace(input.array).roll(input.array, offsets, axes), (input,), backward)


@accept_keyword_aliases
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """Rotate by k·90 degrees, from `dims[0]` towards `dims[1]`."""
    first, second = normalize_dims(dims, input.ndim)
    flipped = flip(input, [[], [second], [first, second], [first]][k % 4])
    return clear_view(flipped.transpose(first, second)) if k % 2 else flipped


def _mask_triangle(x: Tensor, diagonal: int, compare: Callable) -> Tensor:
    if x.ndim < 2:
        raise RuntimeError(f"tril and triu need at least 2 dimensions, but got shape {tuple(x.shape)}")
    rows, columns = (namespace(x.array).arange(size) for size in x.shape[-2:])
    return where(x.wrap(compare(columns - rows[:, None], operator.index(diagonal))), x, False)


@accept_keyword_aliases
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """input[..., i, j] where j - i <= diagonal, and 0 elsewhere."""
    return _mask_triangle(input, diagonal, operator.le)


@accept_keyword_aliases
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """input[..., i, j] where j - i >= diagonal, and 0 elsewhere."""
    return _mask_triangle(input, diagonal, operator.ge)


@accept_keyword_aliases
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """The diagonal j - i = `diagonal` of a matrix, or a square matrix with a vector on that diagonal."""
    if input.ndim not in (1, 2):
        raise RuntimeError(f"diag expects a vector or a matrix, but got shape {tuple(input.shape)}")
    offset = operator.index(diagonal)
    if input.ndim == 2:
        return input.diagonal(offset).clone()
    size = len(input) + abs(offset)
    flat_indices = namespace(input.array).arange(len(input)) * (size + 1) + max(offset, -offset * size)
    return add_at(input, input.wrap(flat_indices), (size, size))


@accept_keyword_aliases
def trace(input: Tensor) -> Tensor:
    """Σᵢ input[i, i]"""
    if input.ndim != 2:
        raise RuntimeError(f"trace expects a matrix, but got shape {tuple(input.shape)}")
    return input.diagonal().sum()


def constant_pad(input: Tensor, widths: Sequence[tuple[int, int]], value: float = 0) -> Tensor:
    """Pad each dimension with (before, after) copies of `value`. A negative width crops."""
    shape = [before + size + after for size, (before, after) in zip(input.shape, widths)]
    cropped_shape = [size + min(before, 0) + min(after, 0) for size, (before, after) in zip(input.shape, widths)]
    if min(cropped_shape, default=0) < 0:
        raise RuntimeError(f"pad: the negative widths in {widths} exceed the input's shape {tuple(input.shape)}")
    negated_widths = [(-before, -after) for before, after in widths]

    def backward(grad: Tensor) -> Gradients:
        """The gradient is padded by the negated widths, which crops the padding and zero-fills the crop."""
        return (constant_pad(grad, negated_widths),)

    target = [slice(max(before, 0), max(before, 0) + size) for (before, _), size in zip(widths, cropped_shape)]
    source = [slice(max(-before, 0), max(-before, 0) + size) for (before, _), size in zip(widths, cropped_shape)]
    result = namespace(input.array).full(shape, cast_value(value, input).item(), input.array.dtype)
    assign_array(result[*target, ...], input.array[*source, ...])
    return record("pad", result, (input,), backward)
