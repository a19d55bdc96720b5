"""Matrix products of any strides."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_cnn.backends import threads
from tinygrad_cnn.backends.arrays import ignore_fp_errors
from tinygrad_cnn.backends.cpu import simd
from tinygrad_cnn.backends.cpu.allocator import NO_ARRAY, empty
from tinygrad_cnn.backends.cpu.gemm.microkernel import DenseTile, build_dense_multiply, choose_dense_tile
from tinygrad_cnn.backends.cpu.gemm.plan import GemmPlan, Loop
from tinygrad_cnn.backends.cpu.layout import flatten
from tinygrad_cnn.backends.cpu.simd import LANES, MAX_SUM_LENGTH, allocate_locals, fma, load, splat
from tinygrad_cnn.backends.cpu.thread_pool import choose_job_count, get_job_range, kernel

type Shape = tuple[int, ...]
DOT_TILE = (4, 5) if simd.REGISTER_COUNT == 32 else (3, 4)  # rows and columns of dot products that share loads
SINGLE_ROW_DOT_TILE = (1, 4)


def matmul(a: np.ndarray, b: np.ndarray, bias: np.ndarray | None) -> np.ndarray:
    """Return a @ b + bias, for matrices or stacks of them."""
    a_is_transposed = not a.flags.c_contiguous and a.mT.flags.c_contiguous
    multiply = _choose_method(a.shape, b.shape, a_is_transposed, b.flags.f_contiguous)
    return multiply(a, b, NO_ARRAY if bias is None else flatten(bias))


@threads.cache_per_thread_count
def _choose_method(a_shape: Shape, b_shape: Shape, a_is_transposed: bool, b_is_transposed: bool) -> Callable:
    (row_count, step_count), column_count = a_shape[-2:], b_shape[-1]
    # The tile kernel needs a row-major b. A layer's weight is transposed, and copying it pays only for many rows.
    is_thin = row_count <= min(128, step_count // 4) or column_count < LANES
    has_long_rows = 4 * LANES <= step_count <= MAX_SUM_LENGTH**2 * LANES
    if len(a_shape) == len(b_shape) == 2 and b_is_transposed and is_thin and has_long_rows:
        dot_kernel = _build_dot_kernel(*(SINGLE_ROW_DOT_TILE if row_count == 1 else DOT_TILE))
        job_count = choose_job_count((row_count + 16) * math.prod(b_shape), min_work=2**18)
        return functools.partial(_multiply_by_dots, dot_kernel, job_count)
    return functools.partial(_multiply_by_tiles, a_is_transposed, *_build_plan(a_shape, b_shape, a_is_transposed))


def _multiply_by_dots(dot_kernel: Callable, job_count: int, a: Any, b: Any, bias: Any) -> np.ndarray:
    out = empty((len(a), b.shape[1]))
    dot_kernel(job_count, job_count, flatten(a), flatten(b.T), bias, out.ravel(), len(b))
    return out


def _multiply_by_tiles(a_is_transposed: bool, plan: GemmPlan, shape: Shape, a: Any, b: Any, bias: Any) -> np.ndarray:
    a, b, out = flatten(a.mT if a_is_transposed else a), flatten(b), empty((plan.part_count, plan.output_size))
    _build_tile_kernel(plan.tile)(len(plan.jobs), plan.scratch_size, a, b, bias, out.ravel(), plan.jobs, plan.offsets)
    return (out if plan.part_count == 1 else ignore_fp_errors(np.add.reduce, out)).reshape(shape)


@functools.cache
def _build_tile_kernel(tile: DenseTile) -> Callable[..., None]:
    multiply = build_dense_multiply(tile)

    def multiply_matrices(
        job: int, thread: int, scratch: Any, a: Any, b: Any, bias: Any, c: Any, jobs: Any, offsets: Any
    ) -> None:
        gemm_job = jobs[job]
        part_bias = bias[:0] if gemm_job.output_offset else bias
        multiply(a, b, c, part_bias, False, gemm_job, gemm_job.end_row, gemm_job.end_step, offsets, scratch[thread])

    return kernel(multiply_matrices, tile.vector_count)


def _build_plan(a_shape: Shape, b_shape: Shape, a_is_transposed: bool) -> tuple[GemmPlan, Shape]:
    (row_count, step_count), column_count = a_shape[-2:], b_shape[-1]
    out_shape = (*np.broadcast_shapes(a_shape[:-2], b_shape[:-2]), row_count, column_count)

    def build_batch_loop(axis: int) -> Loop:
        shapes = a_shape, b_shape, out_shape
        strides = [math.prod(shape[axis + 1 :]) if len(shape) >= -axis and shape[axis] > 1 else 0 for shape in shapes]
        return Loop(out_shape[axis], *strides)

    plan = GemmPlan(
        choose_dense_tile(column_count),
        batch=[build_batch_loop(axis) for axis in range(-len(out_shape), -2)],
        rows=[Loop(row_count, a=1 if a_is_transposed else step_count, c=column_count)],
        steps=[Loop(step_count, a=row_count if a_is_transposed else 1, b=column_count)],
        column_count=column_count,
        output_size=math.prod(out_shape),
        part_count=None if a_is_transposed or step_count > MAX_SUM_LENGTH**2 else 1,
    )
    return plan, out_shape


@functools.cache
def _build_dot_kernel(height: int, width: int) -> Callable[..., None]:
    sum_count, block_length = height * width, MAX_SUM_LENGTH * LANES

    def compute_dots(job: int, job_count: int, a: Any, b: Any, bias: Any, out: Any, step_count: int) -> None:
        """out[i, j] = a[i] · b[j]. The lanes run along the sum, and are reduced at the end of each block."""
        sums, a_rows = allocate_locals(sum_count, splat(0.0)), allocate_locals(height, splat(0.0))
        row_count, column_count = len(a) // step_count, len(b) // step_count
        tiles_down, tiles_across = (row_count + height - 1) // height, (column_count + width - 1) // width
        first_tile, end_tile = get_job_range(job, job_count, tiles_down * tiles_across)
        for tile in range(first_tile, end_tile):
            # Read the larger matrix once, and the smaller one repeatedly.
            top = height * (tile // tiles_across if row_count > column_count else tile % tiles_down)
            left = width * (tile % tiles_across if row_count > column_count else tile // tiles_down)
            for start in range(0, step_count, block_length):
                for k in range(sum_count):
                    sums[k] = splat(0.0)
                for step in range(start, min(start + block_length, step_count), LANES):
                    for i in range(height):
                        a_rows[i] = load(a, min(top + i, row_count - 1) * step_count + step, step_count - step)
                    for j in range(width):
                        b_row = load(b, min(left + j, column_count - 1) * step_count + step, step_count - step)
                        for i in range(height):
                            sums[i * width + j] = fma(a_rows[i], b_row, sums[i * width + j])
                for j in range(width):
                    if left + j < column_count:
                        initial = bias[left + j] if len(bias) else np.float32(0)
                        for i in range(height):
                            if top + i < row_count:
                                index = np.uintp((top + i) * column_count + left + j)
                                out[index] = simd.reduce_add(sums[i * width + j]) + (out[index] if start else initial)

    return kernel(compute_dots, height, width)
