"""Multiplying axes of an array by sparse matrices, for average pooling, resampling and embeddings."""

import functools
import math
from typing import Any

import numpy as np

from tinygrad_cnn.backends.cpu.allocator import empty
from tinygrad_cnn.backends.cpu.layout import flatten, get_memory_order
from tinygrad_cnn.backends.cpu.simd import LANES, MAX_SUM_LENGTH, fma, load_sequential, splat, store_sequential
from tinygrad_cnn.backends.cpu.thread_pool import choose_job_count, get_job_range, kernel
from tinygrad_cnn.backends.sparse import SparseMatrix

_IDENTITY = SparseMatrix((1, 1), 0, 0)


def apply_sparse_matrices(x: np.ndarray, axis: int, matrices: tuple[SparseMatrix, ...]) -> np.ndarray:
    """Multiply by one matrix along each axis from `axis` on. Two axes that are adjacent in memory take one pass."""
    order, inverse_order = get_memory_order(x)
    position, term_count = inverse_order[axis], math.prod(matrix.max_row_length for matrix in matrices)
    is_pair = len(matrices) == 2 and inverse_order[axis + 1] == position + 1 and term_count <= MAX_SUM_LENGTH
    if len(matrices) > 1 and not is_pair:
        return apply_sparse_matrices(apply_sparse_matrices(x, axis + 1, matrices[1:]), axis, matrices[:1])
    if term_count > MAX_SUM_LENGTH:
        partial_sums, totals = _split_long_rows(matrices[0])
        return apply_sparse_matrices(apply_sparse_matrices(x, axis, (partial_sums,)), axis, (totals,))
    x, (y_matrix, x_matrix) = x.transpose(order), (_IDENTITY, *matrices)[-2:]
    pixel_shape = x.shape[position + len(matrices) :]
    out = empty((*x.shape[:position], *(matrix.shape[0] for matrix in matrices), *pixel_shape))
    job_count, sizes = choose_job_count(x.size + out.size), (y_matrix.shape[1], *x_matrix.shape, math.prod(pixel_shape))
    _multiply_images(job_count, job_count, flatten(x), out.ravel(), sizes, _get_csr(y_matrix), _get_csr(x_matrix))
    return out.transpose(inverse_order)


@functools.lru_cache(maxsize=4)
def _split_long_rows(matrix: SparseMatrix) -> tuple[SparseMatrix, SparseMatrix]:
    """Factor `matrix` to bound rounding error: one factor sums MAX_SUM_LENGTH terms, and the other adds those sums."""
    is_first = (np.arange(len(matrix.rows)) - matrix.row_offsets[matrix.rows]) % MAX_SUM_LENGTH == 0
    sum_count = int(is_first.sum())
    partial_sums = SparseMatrix((sum_count, matrix.shape[1]), is_first.cumsum() - 1, matrix.columns, matrix.weights)
    return partial_sums, SparseMatrix((matrix.shape[0], sum_count), matrix.rows[is_first], np.arange(sum_count))


def _get_csr(matrix: SparseMatrix) -> tuple[np.ndarray, ...]:
    return matrix.row_offsets.view(np.uint64), matrix.columns, matrix.weights.astype(np.float32)


@kernel
def _multiply_images(job: int, job_count: int, x: Any, out: Any, sizes: Any, y_matrix: Any, x_matrix: Any) -> None:
    """Treat `x` as (images, height, width, channels), and apply a CSR matrix along each of the middle axes."""
    height, out_width, width, channel_count = sizes
    (y_starts, ys, y_weights), (x_starts, xs, x_weights) = y_matrix, x_matrix
    first_pixel, end_pixel = get_job_range(job, job_count, len(out) // channel_count)
    (image, row), column = divmod(first_pixel // out_width, len(y_starts) - 1), first_pixel % out_width
    for pixel in range(first_pixel, end_pixel):
        for channel in range(0, channel_count, LANES):
            total, count = splat(0.0), channel_count - channel
            for i in range(y_starts[np.uintp(row)], y_starts[np.uintp(row + 1)]):
                for j in range(x_starts[np.uintp(column)], x_starts[np.uintp(column + 1)]):
                    source = ((image * height + ys[i]) * width + xs[j]) * channel_count + channel
                    total = fma(splat(y_weights[i] * x_weights[j]), load_sequential(x, source, count), total)
            store_sequential(out, pixel * channel_count + channel, count, total)
        column += 1
        if column == out_width:
            image, row, column = (image, row + 1, 0) if row + 2 < len(y_starts) else (image + 1, 0, 0)
