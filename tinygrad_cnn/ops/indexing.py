"""Selecting elements with `x[key]`, and adding them back. Each is the other's gradient."""

import operator
from typing import Any

import numpy as np

from tinygrad_cnn import devices
from tinygrad_cnn.backends import Array, ignore_fp_errors, namespace
from tinygrad_cnn.backends.primitives import check_key
from tinygrad_cnn.core.grad_mode import state
from tinygrad_cnn.core.graph import Gradients, record, record_view
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.ops.arguments import widen_float16
from tinygrad_cnn.ops.slice_gradient import SliceGradient


def getitem(input: Tensor, key: Any) -> Tensor:
    """Return input[key]. Integers and slices give a view; lists, masks and index tensors give a copy."""
    key, is_view = normalize_key(key, input.array)
    if is_view:
        return select_view(input, key)
    if keys := split_integers(key):
        return input[keys[0]][keys[1]]
    shape = input.array.shape

    def backward(grad: Tensor) -> Gradients:
        """Each gradient is added at its element's index. An element that was selected twice gets both."""
        return (add_to_zeros(grad, key, shape),)

    check_key(input.array, key)
    return record("index", input.array[key], (input,), backward)


def select_view(input: Tensor, key: tuple) -> Tensor:
    shape = input.array.shape

    def backward(grad: Tensor) -> Gradients:
        """The slice gets the gradient, and every other element gets zero."""
        return (add_to_zeros(grad, key, shape) if state.grad_enabled else SliceGradient(shape, key, grad.array),)

    return record_view("index", operator.itemgetter(key), input, backward)


@widen_float16
def add_to_zeros(input: Tensor, key: tuple, shape: tuple[int, ...]) -> Tensor:
    """Return zeros of `shape`, with `input` added at `key`."""

    def backward(grad: Tensor) -> Gradients:
        """The gradient is selected at the same indices."""
        return (grad[key],)

    xp = namespace(input.array)
    result = xp.zeros(shape, input.array.dtype)
    if not any(hasattr(part, "dtype") and part.dtype != bool for part in key):
        result[key] = input.array
    elif 16 * input.array.size < result.size:  # `result[key] += values` would count a repeated index once
        ignore_fp_errors(xp.add.at, result, key, input.array)
    else:  # `add.at` is fast only on flat arrays
        flat_indices = xp.arange(result.size).reshape(shape)[key]
        ignore_fp_errors(xp.add.at, result.ravel(), flat_indices.ravel(), input.array.ravel())
    return record("index_add", result, (input,), backward)


def normalize_key(key: Any, array: Array) -> tuple[tuple, bool]:
    """Return a key for `array` that shares no mutable object with `key`, and whether it selects a view."""
    if type(key) is int:
        if not array.ndim:
            raise IndexError("invalid index of a 0-d tensor: use .item() for its value")
        return (key, ...), True
    if isinstance(key, list) and len(key) < 32 and not all(isinstance(part, (int, np.generic)) for part in key):
        key = tuple(key)  # PyTorch reads `x[[rows, columns]]` as `x[rows, columns]`
    parts = [normalize_key_part(part, array) for part in (key if isinstance(key, tuple) else (key,))]
    is_view = not any(hasattr(part, "shape") for part in parts)
    if not any(part is ... for part in parts):
        parts.append(...)  # with it, NumPy returns a 0-d array instead of a scalar
    return tuple(parts), is_view


def normalize_key_part(part: Any, array: Array) -> Any:
    if type(part) is int or part is None or part is ...:
        return part
    if isinstance(part, slice):
        part = slice(
            *[None if bound is None else operator.index(bound) for bound in (part.start, part.stop, part.step)]
        )
        if part.step is not None and part.step <= 0:
            raise ValueError("step must be greater than zero; flip() reverses a tensor")
        return part
    index = part.array if isinstance(part, Tensor) else part if hasattr(part, "ndim") else np.array(part)
    if index.dtype.kind not in "iub" and index.size:
        raise IndexError(f"indices must be integers or booleans, but got {index.dtype}. Convert with .long()")
    is_mask = index.dtype.char in "?B" and not isinstance(part, np.integer)  # bool or uint8
    if index.ndim == 0 and not is_mask:
        return int(index)
    if isinstance(part, list | tuple) and index.size == len(part) > 0 and isinstance(part[0], Tensor):
        index = index.ravel()  # in a list, a one-element tensor is a number
    index = devices.move(np.asanyarray(index) if np.isscalar(index) else index, devices.get_device(array))
    return index.astype(bool if is_mask else np.int64)  # a copy


def split_integers(key: tuple) -> tuple[tuple, tuple] | None:
    """Split a key that mixes integers with index arrays into two keys to apply in turn.

    PyTorch applies the integers first. NumPy would treat them as arrays, and reorder the result's dimensions.
    """
    if not any(type(part) is int for part in key):
        return None
    integer_key: list = []
    for part in key:
        is_mask = hasattr(part, "shape") and part.dtype == bool
        if type(part) is int or part is ...:
            integer_key.append(part)
        elif part is not None:
            integer_key += [slice(None)] * (part.ndim if is_mask else 1)
    return tuple(integer_key), tuple(part for part in key if type(part) is not int)
