"""Ops that rearrange elements. Each element's gradient returns to the index that the element came from."""

import numpy as np

from .arguments import normalize_dim
from .dispatch import Array, copy_array, primitive
from .graph import Gradients, record, record_view
from .tensor import Tensor


def reshape(input: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Return the same elements in the same order, in a new shape. It is a view if the strides allow one."""
    array = input.mark_aliased().array
    input_shape = array.shape

    def backward(grad: Tensor) -> Gradients:
        """The gradient is reshaped back."""
        return (reshape(grad, input_shape),)

    try:
        result = reshape_array(array, shape)
    except ValueError:
        message = f"shape {list(shape)} is invalid for input of size {array.size}, whose shape is {input_shape}"
        raise RuntimeError(message) from None
    if array.flags.c_contiguous or np.may_share_memory(array, result):
        return record_view("reshape", lambda x: x.reshape(shape), input, backward)
    return record("reshape", result, (input,), backward)


@primitive
def reshape_array(x: Array, shape: tuple[int, ...]) -> Array:
    return x.reshape(shape)


def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Return a view with two dimensions swapped."""
    first, second = normalize_dim(dim0, input.array.ndim), normalize_dim(dim1, input.array.ndim)

    def backward(grad: Tensor) -> Gradients:
        """The same two dimensions are swapped back."""
        return (transpose(grad, first, second),)

    return record_view("transpose", lambda x: x.swapaxes(first, second), input, backward)


def expand(input: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Return a view that repeats the dimensions of size 1, as broadcasting does."""

    def backward(grad: Tensor) -> Gradients:
        """The engine undoes broadcasting: each element gets the sum over its copies."""
        return (grad,)

    return record_view("expand", lambda x: np.broadcast_to(x, shape), input, backward)


def clone(input: Tensor) -> Tensor:
    """Return a copy in new memory."""

    def backward(grad: Tensor) -> Gradients:
        """A copy passes its gradient unchanged."""
        return (grad,)

    return record("clone", copy_array(input.array), (input,), backward)
