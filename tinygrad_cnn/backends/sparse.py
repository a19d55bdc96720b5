"""The sparse matrix that average pooling, interpolation and padding apply along one dimension."""

import functools

import numpy as np
from numpy.typing import ArrayLike


class SparseMatrix:
    """A matrix in compressed sparse row format, built from entries (`rows[i]`, `columns[i]`, `weights[i]`).

    The entries of row r have the indices from `row_offsets[r]` to `row_offsets[r + 1]`, exclusive.
    """

    def __init__(self, shape: tuple[int, int], rows: ArrayLike, columns: ArrayLike, weights: ArrayLike = 1.0) -> None:
        rows, columns, weights = (array.ravel() for array in np.broadcast_arrays(rows, columns, weights))
        order = np.argsort(rows, kind="stable")
        self.shape, self.rows, self.columns, self.weights = shape, rows[order], columns[order], weights[order]
        self.row_lengths = np.bincount(self.rows, minlength=shape[0])
        self.row_offsets, self.max_row_length = np.append(0, self.row_lengths.cumsum()), int(self.row_lengths.max())

    @functools.cached_property
    def transposed(self) -> SparseMatrix:
        return SparseMatrix((self.shape[1], self.shape[0]), self.columns, self.rows, self.weights)

    @functools.cached_property
    def jagged_diagonals(self) -> list[tuple[np.ndarray, ...]]:
        """For each k, the rows, columns and weights of the k-th entry of every row that has one."""
        ranks = np.arange(len(self.rows)) - self.row_offsets[self.rows]
        diagonals = np.split(np.argsort(ranks, kind="stable"), np.bincount(ranks).cumsum()[:-1])
        return [(self.rows[entries], self.columns[entries], self.weights[entries]) for entries in diagonals]
