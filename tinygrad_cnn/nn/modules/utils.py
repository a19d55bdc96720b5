"""Conversion of size arguments to tuples. Custom layers import PyTorch's `_pair` and its variants from here."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

Ints = int | Sequence[int]


def expand_to_tuple(value: Any, length: int) -> tuple[int, ...]:
    """Repeat an integer `length` times, or convert a list or tuple to a tuple of integers."""
    return tuple(map(operator.index, value if isinstance(value, (tuple, list)) else [value] * length))


_single, _pair, _triple, _quadruple = (partial(expand_to_tuple, length=length) for length in (1, 2, 3, 4))
