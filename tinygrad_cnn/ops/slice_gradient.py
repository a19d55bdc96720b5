"""The gradient of `x[key]` is zero outside the slice. Padding each of n slices with zeros would take O(n²) time."""

import functools
import math
import operator
from typing import Any

import numpy as np

from tinygrad_cnn import core
from tinygrad_cnn.backends import Array
from tinygrad_cnn.core.dispatch import IGNORE_FP_ERRORS, copy_array
from tinygrad_cnn.core.grad_mode import state
from tinygrad_cnn.core.tensor import Storage, Tensor


class SliceGradient(Tensor):
    """A sum of zero-padded slices. It becomes an ordinary tensor when its `array` is first read."""

    def __init__(self, shape: tuple[int, ...], key: tuple, values: Array) -> None:
        self._storage, self._padded_shape, self._term_size = Storage(), shape, values.size
        self._terms: tuple = (key, values, None)  # a linked list, so that a sum shares its operand's terms

    @functools.cached_property
    def array(self) -> Array:  # type: ignore[override]
        terms, link = [], self._terms
        while link:
            terms.append(link[:2])
            link = link[2]
        array = np.zeros_like(terms[0][1], shape=self._padded_shape, order="C")
        for key, values in reversed(terms):
            IGNORE_FP_ERRORS.copy().run(operator.iadd, array[key], values)
        del self._terms
        self.__class__ = Tensor  # type: ignore[assignment]
        return array

    def _reduce_to(self, shape: tuple[int, ...], dtype: Any) -> Tensor:
        is_unchanged = shape == self._padded_shape and dtype == self._terms[1].dtype
        return self if is_unchanged else Tensor._reduce_to(self, shape, dtype)

    def __add__(self, other: Any) -> Tensor:  # type: ignore[override]
        shape, dtype = self._padded_shape, self._terms[1].dtype
        if state.grad_enabled or not isinstance(other, Tensor) or self._term_size > 2 * math.prod(shape):
            return core.add(self, other)
        if isinstance(other, SliceGradient) and other._terms[2] is None and other._padded_shape == shape:
            key, values, _ = other._terms
        elif other is not self and other.array.shape == shape:
            key, values = (...,), copy_array(other.array)
        else:
            return core.add(self, other)
        if values.dtype != dtype:
            return core.add(self, other)
        total = SliceGradient(shape, key, values)
        total._terms, total._term_size = (key, values, self._terms), self._term_size + values.size
        return total

    __radd__ = __add__
