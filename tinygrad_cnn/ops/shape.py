"""Ops that change a tensor's shape, dtype or device, and those that join tensors."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_cnn import core, devices, dtypes
from tinygrad_cnn.backends import Array, namespace
from tinygrad_cnn.backends.primitives import allocate_in_order_of, assign_array
from tinygrad_cnn.compat.keywords import accept_keyword_aliases
from tinygrad_cnn.core.arguments import cast, promote_types
from tinygrad_cnn.core.grad_mode import state
from tinygrad_cnn.core.graph import Gradients, record, record_view
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.ops.arguments import (
    Dims,
    Sizes,
    check_tensor_list,
    is_empty,
    normalize_dim,
    normalize_dims,
    parse_shape,
)


@accept_keyword_aliases
def reshape(input: Tensor, *shape: Sizes) -> Tensor:
    """Return the same elements in a new shape, in which one size may be -1. It is a view if the strides allow one.

    >>> torch.arange(6).reshape(2, -1)
    tensor([[0, 1, 2],
            [3, 4, 5]])
    """
    sizes, input_shape = parse_shape(shape), input.array.shape
    if sizes and min(sizes) < -1:
        raise RuntimeError(f"shape {list(sizes)} is invalid: only -1 may be negative")
    try:
        return core.reshape(input, sizes)
    except RuntimeError as error:
        if len(sizes) != 2 or len(input_shape) < 3:
            raise
        advice = f"Each of its {input_shape[0]} samples has {math.prod(input_shape[1:])} values"
        raise RuntimeError(f"{error}. {advice}, and flatten(1) makes them rows") from None


@accept_keyword_aliases
def view(input: Tensor, *shape: Sizes) -> Tensor:
    """`reshape`, but never a copy.

    >>> torch.zeros(2, 3).view(-1).shape
    torch.Size([6])
    """
    output = reshape(input, *shape)
    if output._storage is not input._storage:
        raise RuntimeError("view size is not compatible with the tensor's strides. Use .reshape(...) instead.")
    return output


@accept_keyword_aliases
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the dimensions from `start_dim` to `end_dim` into one."""
    shape = input.array.shape
    first, last = normalize_dim(start_dim, len(shape)), normalize_dim(end_dim, len(shape))
    if first > last:
        raise RuntimeError(f"flatten: start_dim={start_dim} cannot come after end_dim={end_dim}")
    return core.reshape(input, (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]))


@accept_keyword_aliases
def squeeze(input: Tensor, dim: Dims = None) -> Tensor:
    """Remove the dimensions of size 1 among `dim`, or all of them."""
    shape, axes = input.array.shape, () if is_empty(dim) else normalize_dims(dim, input.array.ndim)
    return core.reshape(input, tuple([size for axis, size in enumerate(shape) if size != 1 or axis not in axes]))


@accept_keyword_aliases
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """Insert a dimension of size 1."""
    shape, axis = input.array.shape, normalize_dim(dim, input.array.ndim + 1)
    return core.reshape(input, (*shape[:axis], 1, *shape[axis:]))


@accept_keyword_aliases
def permute(input: Tensor, *dims: Sizes) -> Tensor:
    """Return a view with the dimensions reordered."""
    ndim = input.array.ndim
    order = [normalize_dim(dim, ndim) for dim in parse_shape(dims)]
    if sorted(order) != list(range(ndim)):
        raise RuntimeError(f"permute needs each of the {ndim} dimensions once, but got {parse_shape(dims)}")

    def backward(grad: Tensor) -> Gradients:
        """The gradient is permuted back."""
        return (permute(grad, [order.index(axis) for axis in range(ndim)]),)

    keep_permuted_layout(input, input.array.transpose(order))
    return record_view("permute", lambda x: x.transpose(order), input, backward)


@accept_keyword_aliases
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Return a view with two dimensions swapped."""
    ndim = input.array.ndim
    first, second = normalize_dim(dim0, ndim), normalize_dim(dim1, ndim)
    if ndim == 0:
        return core.reshape(input, ())
    keep_permuted_layout(input, input.array.swapaxes(first, second))
    return core.transpose(input, first, second)


def keep_permuted_layout(input: Tensor, permuted: Array) -> None:
    """Permuting such a result back gives row-major order in PyTorch, so `mark_aliased` must not reorder it."""
    if permuted.flags.c_contiguous and has_inherited_layout(input):
        input._storage.array, input._is_aliased = input.array, True


def has_inherited_layout(input: Tensor) -> bool:
    """Return whether an op's result kept the layout of a permuted input, as an elementwise op's does in PyTorch.

    Channels-last images are excluded: a kernel chooses that layout where PyTorch's is row-major.
    """
    array = input.array
    if input._is_aliased or array.flags.c_contiguous:
        return False
    return array.ndim != 4 or not array.transpose(0, 2, 3, 1).flags.c_contiguous


@accept_keyword_aliases
def expand(input: Tensor, *size: Sizes) -> Tensor:
    """Return a view that repeats dimensions of size 1. A size of -1 keeps its dimension."""
    sizes, input_shape = parse_shape(size), input.array.shape
    padded_shape = (-1,) * (len(sizes) - len(input_shape)) + input_shape
    shape = tuple(actual if requested == -1 else requested for requested, actual in zip(sizes, padded_shape))
    is_valid = all(new >= 0 and old in (-1, 1, new) for old, new in zip(padded_shape, shape))
    if not is_valid or len(sizes) < len(input_shape):
        raise RuntimeError(f"cannot expand shape {input_shape} to {sizes}: only dimensions of size 1 expand")
    # With nothing repeated, the result stays writeable.
    return core.reshape(input, shape) if math.prod(shape) == input.array.size else core.expand(input, shape)


@accept_keyword_aliases
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors along an existing dimension.

    >>> torch.cat([torch.zeros(2), torch.ones(1)])
    tensor([0., 0., 1.])
    """
    check_tensor_list("cat", tensors)
    if not tensors or any(tensor.array.ndim == 0 for tensor in tensors):
        raise RuntimeError("cat needs one or more tensors with at least one dimension; stack joins 0-d ones")
    # Programs start from `tensor([])` and append to it, so that shape is compatible with any other.
    parts = [tensor for tensor in tensors if tensor.array.shape != (0,)] or tensors
    axis, shapes = normalize_dim(dim, parts[0].array.ndim), [part.array.shape for part in parts]
    if len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) > 1:
        raise RuntimeError(f"cat: sizes must match except in dimension {axis}, but got {list(dict.fromkeys(shapes))}")
    if len(parts) < len(tensors):  # an omitted tensor that requires grad must still be in the graph
        omitted = [tensor for tensor in tensors if tensor.array.shape == (0,) and tensor.requires_grad]
        parts = [*parts, *(core.reshape(tensor, (*shapes[0][:axis], 0, *shapes[0][axis + 1 :])) for tensor in omitted)]
    offsets = list(itertools.accumulate((part.array.shape[axis] for part in parts), initial=0))
    keys = [(slice(None),) * axis + (slice(*bounds),) for bounds in itertools.pairwise(offsets)]
    shape = (*shapes[0][:axis], offsets[-1], *shapes[0][axis + 1 :])
    return record_join("cat", parts, keys, allocate_in_order_of(parts[0].array, shape, get_common_dtype(tensors)))


@accept_keyword_aliases
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors of one shape along a new dimension.

    >>> torch.stack([torch.zeros(2), torch.ones(2)]).shape
    torch.Size([2, 2])
    """
    check_tensor_list("stack", tensors)
    if len(shapes := list(dict.fromkeys(tensor.array.shape for tensor in tensors))) != 1:
        raise RuntimeError(f"stack expects each tensor to be equal size, but got {shapes or 'no tensors'}")
    axis = normalize_dim(dim, len(shapes[0]) + 1)
    keys = [(slice(None),) * axis + (index, ...) for index in range(len(tensors))]
    shape = (*shapes[0][:axis], len(tensors), *shapes[0][axis:])
    return record_join("stack", tensors, keys, namespace(tensors[0].array).empty(shape, get_common_dtype(tensors)))


def get_common_dtype(tensors: Sequence[Tensor]) -> np.dtype:
    return promote_types(*{(tensor.array.dtype, 0) for tensor in tensors})


def record_join(op: str, parts: Sequence[Tensor], keys: Sequence[tuple], result: Array) -> Tensor:
    """Copy each part to `result[key]`."""

    def backward(grad: Tensor) -> Gradients:
        """Each input gets the slice of the gradient that it was copied to."""
        if state.grad_enabled:
            return [grad[key] for key in keys]
        return [Tensor.wrap(grad.array[key], grad._storage) for key in keys]  # a view would force row-major order

    namespace(*[part.array for part in parts])  # rejects mixed devices
    with np.errstate(over="ignore"):  # a large integer becomes infinite in float16
        for part, key in zip(parts, keys):
            if part.array.size < 2**15:  # there may be thousands
                result[key] = part.array
            else:
                assign_array(result[key], part.array)
    return record(op, result, parts, backward)


@accept_keyword_aliases
def clone(input: Tensor) -> Tensor:
    """Return a copy in new memory, which stays in the graph."""
    return core.clone(input)


@accept_keyword_aliases
def contiguous(input: Tensor) -> Tensor:
    """Return the tensor in row-major order: itself, if it already is."""
    return input if input.is_contiguous() and not has_inherited_layout(input) else core.clone(input)


def ravel(input: Tensor) -> Tensor:
    """Return the elements as a contiguous vector."""
    return contiguous(flatten(input))


@accept_keyword_aliases
def to(
    input: Tensor,
    *targets: dtypes.dtype | devices.DeviceLike | Tensor | type,
    dtype: dtypes.dtype | None = None,
    device: devices.DeviceLike | None = None,
    non_blocking: bool = False,
    copy: bool = False,
) -> Tensor:
    """Return the tensor in another dtype or on another device; given a tensor, in both of that tensor's.

    >>> torch.tensor([1.5]).to(torch.int64)
    tensor([1])
    """
    target: Any
    for target in targets:
        if isinstance(target, dtypes.dtype):
            if dtype is not None:
                raise TypeError(f"to() got two dtypes, {dtype} and {target}")
            dtype = target
        elif isinstance(target, Tensor):
            dtype, device = target.dtype, target.device
        elif target in (float, int, bool):
            dtype = dtypes.get_dtype(target)
        elif not isinstance(target, bool):
            device = target
    if len(targets) > 2 and isinstance(targets[-2], bool):  # the positional bools are `non_blocking` and `copy`
        copy = bool(targets[-1])
    output = input if device is None else move_to_device(input, device)
    output = output if dtype is None else cast(output, dtype.numpy)
    return core.clone(input) if copy and output is input else output


def move_to_device(input: Tensor, device: devices.DeviceLike) -> Tensor:
    array, source_device = devices.move(input.array, device), input.device

    def backward(grad: Tensor) -> Gradients:
        """The gradient moves back to the input's device."""
        return (move_to_device(grad, source_device),)

    return input if array is input.array else record("to", array, (input,), backward)
