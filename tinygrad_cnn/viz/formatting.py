"""Compact text formats for numbers, shapes, names and arrays."""

import math
import re
from collections.abc import Sequence

import numpy as np

from tinygrad_cnn.backends import Array
from tinygrad_cnn.backends.arrays import to_host

MAX_NAME_LENGTH = 300
CHUNK_SIZE = 2**16  # elements; bounds the memory that `ArraySummary` allocates
# Characters that are invalid in XML or in a table row.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def format_number(value: float, digits: int = 4) -> str:
    value = float(value)
    if math.isnan(value):
        return "NaN"
    if 10**digits <= abs(value) < 1e6:
        return f"{value:.0f}"
    return re.sub(r"e\+?(-?)0?", r"e\1", f"{value + 0:.{digits}g}")  # adding 0 turns -0 into 0


def format_shape(shape: Sequence[int]) -> str:
    return "×".join(map(str, shape)) if len(shape) != 1 else f"({shape[0]},)"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def sanitize_name(name: str) -> str:
    """Truncate `name` to `MAX_NAME_LENGTH`, and replace each control character with its Python escape."""
    name = name if len(name) <= MAX_NAME_LENGTH else name[:MAX_NAME_LENGTH] + "…"
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], name)


def format_table(rows: Sequence[Sequence[str]], right_aligned_column: int) -> str:
    """Align `rows` in columns, and underline the first row."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    specs = [f"{'>' if index == right_aligned_column else '<'}{width}" for index, width in enumerate(widths)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join("  ".join(map(format, row, specs)).rstrip() for row in rows)


class ArraySummary:
    """Statistics of an array, and its elements as `grid` if it is small. `norm` is NaN unless all are finite."""

    def __init__(self, array: Array) -> None:
        values = to_host(array)
        self.size, self.grid = values.size, _arrange_grid(values)
        self.nan_count = self.inf_count = 0
        self.min, self.max, self.norm = math.inf, -math.inf, 0.0
        elements = values.ravel("K")
        for start in range(0, self.size, CHUNK_SIZE):
            chunk = elements[start : start + CHUNK_SIZE].astype(np.float64)
            self.nan_count += int(np.isnan(chunk).sum())
            self.inf_count += int(np.isinf(chunk).sum())
            self.min, self.max = min(self.min, float(chunk.min())), max(self.max, float(chunk.max()))
            if self.nan_count or self.inf_count:
                self.norm = math.nan
            elif scale := max(-self.min, self.max):  # without scaling, the square of 1e-200 would underflow
                self.norm = math.hypot(self.norm, scale * math.sqrt(np.square(chunk / scale).sum()))

    def format(self, is_gradient: bool) -> str:
        """Describe a gradient by its norm, and a value by its range."""
        if self.size <= 1:
            return "empty" if self.grid is None else format_number(self.grid.item())
        if count := self.nan_count or self.inf_count:
            kind = "NaN" if self.nan_count else "inf"
            return f"all {kind}" if count == self.size else f"{count:,} {kind} of {self.size:,}"
        if self.min == self.max:
            return f"all {format_number(self.min)}"
        if is_gradient:
            return f"norm {format_number(self.norm, 2)}"
        return f"{format_number(self.min, 3)} … {format_number(self.max, 3)}"


def _arrange_grid(values: np.ndarray) -> np.ndarray | None:
    """Return `values` as a matrix of at most 8×8, or None if they do not fit."""
    if not 0 < values.size <= 64:
        return None
    grid = values.astype(np.float64).reshape(-1, values.shape[-1] if values.ndim else 1)
    if len(grid) == 1 and 8 < grid.size <= 16:  # wrap onto two rows, padded with a masked element
        grid = np.ma.concatenate([grid[0], np.ma.masked_all(grid.size % 2)]).reshape(2, -1)
    elif grid.shape[1] == 1 and len(grid) > 4 and values.ndim > 2:
        grid = grid.T
    return grid if max(grid.shape) <= 8 else None
