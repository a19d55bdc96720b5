"""Convolution by its definition. The three passes are the same loops, with the arrays in different roles.

Each gradient has a dense and a sparse plan. They give the same bits, so a sample of `grad` can choose between them.
"""

import math
from typing import NamedTuple

import numpy as np

from tinygrad_cnn.backends import threads
from tinygrad_cnn.backends.cpu.allocator import NO_ARRAY, empty
from tinygrad_cnn.backends.cpu.convolution.batch_blocking import BlockedPass, partition_batch
from tinygrad_cnn.backends.cpu.convolution.layer import FORWARD, INPUT_GRAD, WEIGHT_GRAD, Layer
from tinygrad_cnn.backends.cpu.gemm.microkernel import choose_dense_tile, estimate_dense_cost
from tinygrad_cnn.backends.cpu.gemm.plan import ROW_BLOCK, GemmPlan, Loop
from tinygrad_cnn.backends.cpu.gemm.sparse_microkernel import choose_sparse_tile, estimate_max_density
from tinygrad_cnn.backends.cpu.layout import to_channels_first, to_channels_last, transpose_matrices
from tinygrad_cnn.backends.cpu.simd import LANES, MAX_SUM_LENGTH

SAMPLE_SIZE = 256  # elements of `grad` from which its density is estimated
MIN_SPARSE_COST = 2**18  # a cheaper pass cannot repay compiling another kernel
PIXEL_BLOCK = MAX_SUM_LENGTH // 2  # steps of the weight gradient, each of which keeps a cache line of the image in use


class LoopNest(NamedTuple):
    """A layer's indices, with a as the padded image, b as the filters with outputs last, and c as the output."""

    group: Loop
    image: Loop
    y: Loop
    x: Loop
    kernel_y: Loop
    kernel_x: Loop
    channel: Loop


def compute_output(layer: Layer, x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    images, is_planar = _flatten_images(x, layer)
    out, plan = empty((layer.batch_size, *layer.window.output, layer.out_channels)), _plan_output(layer, is_planar)
    plan.run(images, _move_outputs_last(weight), out.ravel(), bias)
    return to_channels_first(out)


def compute_input_grad(layer: Layer, grad: np.ndarray, weight: np.ndarray) -> np.ndarray:
    filters = _move_outputs_last(weight) if layer.is_depthwise else to_channels_last(weight).ravel()
    grad, out = to_channels_last(grad).ravel(), empty((layer.batch_size, *layer.window.image, layer.in_channels))
    _plan_input_grad(layer, is_sparse(grad, layer, INPUT_GRAD)).run(out.ravel(), filters, grad, NO_ARRAY)
    return to_channels_first(out)


def compute_weight_grad(layer: Layer, x: np.ndarray, grad: np.ndarray) -> np.ndarray:
    grad, (out_channels, group_channels, *kernel) = to_channels_last(grad).ravel(), layer.weight_shape
    if is_sparse(grad, layer, WEIGHT_GRAD):  # the partial sums are (out, height, width, in)
        images, plan = to_channels_last(x).ravel(), _plan_sparse_weight_grad(layer)
        matrix_shape = math.prod(kernel), group_channels
    else:  # they are (in, height, width, out)
        images, is_planar = _flatten_images(x, layer)
        plan, matrix_shape = _plan_weight_grad(layer, is_planar), (layer.weight_size // out_channels, out_channels)
    partial_sums = empty(plan.partial_sums_shape)
    plan.run(images, partial_sums.ravel(), grad, NO_ARRAY)
    return transpose_matrices(partial_sums, *matrix_shape, len(partial_sums)).reshape(layer.weight_shape)


def is_sparse(grad: np.ndarray, layer: Layer, role: int) -> bool:
    """Return whether skipping the zeros of a flat, channels-last `grad` is likely to be faster."""
    max_count, stride = _plan_sampling(layer, role)
    return max_count > 0 and int(np.count_nonzero(grad[::stride])) < max_count


@threads.cache_per_thread_count
def _plan_sampling(layer: Layer, role: int) -> tuple[float, int]:
    """Return the number of non-zero samples below which the sparse plan is faster, and their stride."""
    image_size, dense_cost = layer.output_pixel_count * layer.out_channels, estimate_cost(layer, role)
    if layer.is_depthwise or dense_cost < MIN_SPARSE_COST:
        return 0, 1
    size = layer.batch_size * image_size
    stride = max(size // SAMPLE_SIZE, 1)
    while math.gcd(stride, image_size) > 1:  # so that the samples cover all channels and positions
        stride += 1
    runs, column_count = _get_patch_runs(layer)
    step_count = layer.out_channels // layer.groups if role == INPUT_GRAD else PIXEL_BLOCK
    run_count = math.prod(run.length for run in runs)
    max_density = estimate_max_density(dense_cost / size, step_count, run_count, column_count)
    return max_density * size / stride, stride


def estimate_cost(layer: Layer, role: int) -> float:
    """Return the cost of a dense pass, in vector multiplications."""
    pixel_count = layer.batch_size * layer.output_pixel_count
    out_channels, group_channels, height, width = layer.weight_shape
    if role == INPUT_GRAD and not layer.is_depthwise:
        return estimate_dense_cost(pixel_count * height, out_channels, width * group_channels)
    return estimate_dense_cost(pixel_count, group_channels * height * width, out_channels)


def _move_outputs_last(weight: np.ndarray) -> np.ndarray:
    return transpose_matrices(weight, len(weight), weight.size // len(weight))


def _flatten_images(x: np.ndarray, layer: Layer) -> tuple[np.ndarray, bool]:
    """Return the flat images, and whether each channel is a separate plane. A few planes are not worth interleaving."""
    if layer.in_channels < LANES and x.flags.carray and not layer.is_depthwise:
        return x.ravel(), layer.in_channels > 1
    return to_channels_last(x).ravel(), False


def _build_loop_nest(layer: Layer, block_size: int, is_planar: bool) -> LoopNest:
    _, in_channels, out_channels, groups, window = layer
    (height, width), (out_height, out_width) = window.padded, window.output
    kernel_height, kernel_width = window.kernel
    channel_stride, pixel_stride = (height * width, 1) if is_planar else (1, in_channels)
    group_inputs, group_outputs = in_channels // groups, out_channels // groups
    return LoopNest(
        Loop(1 if layer.is_depthwise else groups, group_inputs * channel_stride, group_outputs, group_outputs),
        Loop(block_size, a=height * width * in_channels, c=out_height * out_width * out_channels),
        Loop(out_height, a=window.stride[0] * width * pixel_stride, c=out_width * out_channels),
        Loop(out_width, a=window.stride[1] * pixel_stride, c=out_channels),
        Loop(kernel_height, a=window.dilation[0] * width * pixel_stride, b=kernel_width * out_channels),
        Loop(kernel_width, a=window.dilation[1] * pixel_stride, b=out_channels),
        Loop(group_inputs, a=channel_stride, b=kernel_height * kernel_width * out_channels),
    )


def _count_columns(layer: Layer, channel_count: int) -> int:
    return channel_count if layer.is_depthwise else channel_count // layer.groups


def _get_patch_runs(layer: Layer) -> tuple[list[Loop], int]:
    """Divide a patch into runs of adjacent elements. Return their loops and their length.

    Here b is a channels-last filter, and c is the channels-last padded image.
    """
    nest, column_count = _build_loop_nest(layer, 1, is_planar=False), _count_columns(layer, layer.in_channels)
    rows = Loop(nest.kernel_y.length, b=nest.kernel_x.length * column_count, c=nest.kernel_y.a)
    if nest.kernel_x.a == column_count and not layer.is_depthwise:
        return [rows], nest.kernel_x.length * column_count
    return [rows, Loop(nest.kernel_x.length, b=column_count, c=nest.kernel_x.a)], column_count


@threads.cache_per_thread_count
def _plan_output(layer: Layer, is_planar: bool) -> BlockedPass:
    partition = partition_batch(FORWARD, layer, estimate_cost(layer, FORWARD))
    nest = _build_loop_nest(layer, partition.block_size, is_planar)
    column_count = _count_columns(layer, layer.out_channels)
    gemm = GemmPlan(
        choose_dense_tile(column_count, layer.is_depthwise),
        batch=[nest.group],
        rows=[nest.image, nest.y, nest.x],
        # A block of steps holds whole filter rows, so that packed pixels' shifted filters round alike.
        steps=[nest.kernel_y, nest.channel, nest.kernel_x],
        step_unit=nest.kernel_x.length if nest.kernel_x.length <= MAX_SUM_LENGTH else 1,
        column_count=column_count,
        job_count=partition.jobs_per_part,
    )
    return BlockedPass(FORWARD, layer, is_planar, partition, gemm)


@threads.cache_per_thread_count
def _plan_input_grad(layer: Layer, skips_zeros: bool) -> BlockedPass:
    """Each output pixel adds a patch to the image: a is the gradient, b the filters, and c the image."""
    partition = partition_batch(INPUT_GRAD, layer, estimate_cost(layer, INPUT_GRAD))
    nest, (runs, column_count) = _build_loop_nest(layer, partition.block_size, False), _get_patch_runs(layer)
    image, y, x = (Loop(loop.length, a=loop.c, c=loop.a) for loop in (nest.image, nest.y, nest.x))
    group_outputs, filter_size = layer.out_channels // layer.groups, layer.weight_size // layer.out_channels
    # The dense kernel goes down each band before across, so that a patch need not wait for an overlapping store.
    heights = range(1, 2 if skips_zeros else max(ROW_BLOCK // x.length, 8) + 1)
    band = y._replace(length=max(height for height in heights if y.length % height == 0))
    gemm = GemmPlan(
        choose_sparse_tile(math.prod(run.length for run in runs), column_count)
        if skips_zeros
        else choose_dense_tile(column_count, layer.is_depthwise),
        batch=[Loop(nest.group.length, group_outputs, group_outputs * filter_size, nest.group.a)],
        rows=[image, Loop(y.length // band.length, a=band.length * y.a, c=band.length * y.c), x, band],
        row_unit=x.length * band.length,
        steps=[Loop(group_outputs, a=1, b=filter_size)],
        runs=runs,
        column_count=column_count,
        job_count=1,
    )
    return BlockedPass(INPUT_GRAD, layer, False, partition, gemm)


@threads.cache_per_thread_count
def _plan_weight_grad(layer: Layer, is_planar: bool) -> BlockedPass:
    """Each filter cell is a sum over pixels: a is the image, b the gradient, and c the filters."""
    partition = partition_batch(WEIGHT_GRAD, layer, estimate_cost(layer, WEIGHT_GRAD))
    loops = _build_loop_nest(layer, partition.block_size, is_planar)
    nest = LoopNest(*(Loop(length, a, c, b) for length, a, b, c in loops))
    column_count = _count_columns(layer, layer.out_channels)
    gemm = GemmPlan(
        choose_dense_tile(column_count, layer.is_depthwise),
        batch=[nest.group],
        rows=[nest.kernel_y, nest.kernel_x, nest.channel],
        steps=[nest.image, nest.y, nest.x],
        column_count=column_count,
        max_step_block=PIXEL_BLOCK,
        output_size=layer.weight_size,
        # In a short last block, some parts of a divided sum would stay unwritten.
        part_count=1 if layer.batch_size % partition.block_size else None,
        job_count=partition.jobs_per_part,
    )
    return BlockedPass(WEIGHT_GRAD, layer, is_planar, partition, gemm)


@threads.cache_per_thread_count
def _plan_sparse_weight_grad(layer: Layer) -> BlockedPass:
    """Each filter is a sum of patches: a is the gradient, b the image, and c the channels-last filters."""
    dense = _plan_weight_grad(layer, False)  # dividing the sums as it does gives the same rounding
    nest, (runs, column_count) = _build_loop_nest(layer, dense.partition.block_size, False), _get_patch_runs(layer)
    group_outputs, filter_size = layer.out_channels // layer.groups, layer.weight_size // layer.out_channels
    gemm = GemmPlan(
        choose_sparse_tile(math.prod(run.length for run in runs), column_count),
        batch=[Loop(nest.group.length, group_outputs, nest.group.a, group_outputs * filter_size)],
        rows=[Loop(group_outputs, a=1, c=filter_size)],
        steps=[Loop(loop.length, a=loop.c, b=loop.a) for loop in (nest.image, nest.y, nest.x)],
        runs=[Loop(run.length, b=run.c, c=run.b) for run in runs],
        column_count=column_count,
        max_step_block=PIXEL_BLOCK,
        output_size=layer.weight_size,
        part_count=dense.gemm.part_count,
        job_count=dense.partition.jobs_per_part,
    )
    return BlockedPass(WEIGHT_GRAD, layer, False, dense.partition, gemm)
