"""Running one pass of a direct convolution over a batch.

The batch is divided into parts, and a part into blocks of images. One GemmPlan serves every block. A job pads
each block in its own scratch memory, so the copies never leave its cache.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tinygrad_cnn.backends import threads
from tinygrad_cnn.backends.cpu.allocator import TAIL_PADDING, add_tail_padding
from tinygrad_cnn.backends.cpu.convolution.layer import FORWARD, INPUT_GRAD, WEIGHT_GRAD, Layer
from tinygrad_cnn.backends.cpu.gemm.microkernel import DenseTile, build_dense_multiply
from tinygrad_cnn.backends.cpu.gemm.plan import GemmPlan
from tinygrad_cnn.backends.cpu.gemm.sparse_microkernel import SparseTile, build_sparse_multiply
from tinygrad_cnn.backends.cpu.jit import jit_inline
from tinygrad_cnn.backends.cpu.simd import LANES, MAX_SUM_LENGTH, fill_zeros, load_sequential, store_sequential
from tinygrad_cnn.backends.cpu.thread_pool import choose_job_count, choose_part_count, get_job_range, kernel
from tinygrad_cnn.core.window import Window

MIN_BLOCK_PIXELS = 256  # to amortize reading all the filters for a block
MAX_BLOCK_FLOATS = 2**15  # in a block that has those pixels
MAX_PARTIAL_SUMS = 2**22


class Settings(NamedTuple):
    """The kernel's scalar arguments. Sizes count the floats of one image."""

    role: int
    batch_size: int
    block_size: int
    part_count: int
    pixel_count: int  # of one output image
    first_pixel: int  # the index at which the pixels start in the GemmPlan's table of offsets
    image_size: int
    padded_size: int
    padded_row_count: int
    output_size: int
    weight_size: int
    padded_start: int  # the index in scratch memory of the padded images, or 0 if none are needed
    patches_overlap: int  # whether results are added to the image


SETTINGS = np.dtype([(name, np.int64) for name in Settings._fields])


class Partition(NamedTuple):
    block_size: int  # in images
    part_count: int
    jobs_per_part: int


def partition_batch(role: int, layer: Layer, cost: float) -> Partition:
    batch_size, pixel_count = layer.batch_size, layer.output_pixel_count
    job_count = choose_job_count(int(cost), min_work=2**15)
    cached_image_count = MAX_BLOCK_FLOATS // (math.prod(layer.window.padded) * layer.in_channels)
    block_size = max(math.ceil(MIN_BLOCK_PIXELS / pixel_count), min(cached_image_count, batch_size // job_count))
    if role == INPUT_GRAD:  # patches overlap, so an image cannot be divided among jobs
        block_size = min(block_size, math.ceil(batch_size / min(job_count, 2 * threads.count)))
    block_size = math.ceil(batch_size / math.ceil(batch_size / block_size))  # nearly equal blocks
    part_count = job_count
    if role == WEIGHT_GRAD:  # each part writes a whole set of filters, and needs enough pixels to amortize that
        min_pixel_count = min(2 * math.prod(layer.weight_shape[1:]), 4 * MAX_SUM_LENGTH)
        part_count = min(part_count, choose_part_count(batch_size * pixel_count, min_pixel_count))
        part_count = max(part_count, batch_size * pixel_count // MAX_SUM_LENGTH**2)
        part_count = min(part_count, choose_part_count(MAX_PARTIAL_SUMS, layer.weight_size))
    part_count = min(part_count, math.ceil(batch_size / block_size))
    is_balanced = role == INPUT_GRAD or part_count % threads.count == 0 or part_count >= 4 * threads.count
    job_count = min(job_count, 2 * threads.count)  # each job of a part repeats the packing of its panels
    return Partition(block_size, part_count, 1 if is_balanced else math.ceil(job_count / part_count))


class BlockedPass:
    """The kernel and its tables for one pass of one layer. If `is_planar`, each channel is padded separately."""

    def __init__(self, role: int, layer: Layer, is_planar: bool, partition: Partition, gemm: GemmPlan) -> None:
        window, in_channels = layer.window, layer.in_channels
        self.role, self.partition, self.gemm, self.kernel = role, partition, gemm, _build_kernel(gemm.tile)
        self.job_count = partition.part_count * len(gemm.jobs)
        self.partial_sums_shape = partition.part_count * gemm.part_count, layer.weight_size
        # These tiles read whole vectors of an operand in place, past the end of its last row.
        self.overreads = gemm.has_partial_panel and (layer.is_depthwise or isinstance(gemm.tile, SparseTile))
        if role == INPUT_GRAD:
            geometry = _get_geometry(window.padded, window.image, tuple(-x for x in window.padding), in_channels)
        else:
            geometry = _get_geometry(window.image, window.padded, window.padding, 1 if is_planar else in_channels)
        has_padding = window.padded != window.image or any(window.padding)
        padded_size = math.prod(window.padded) * in_channels
        settings = Settings(
            role,
            layer.batch_size,
            partition.block_size,
            partition.part_count,
            layer.output_pixel_count,
            first_pixel=gemm.first_step if role == WEIGHT_GRAD else gemm.first_row,
            image_size=math.prod(window.image) * in_channels,
            padded_size=padded_size,
            padded_row_count=window.padded[0] * (in_channels if is_planar else 1),
            output_size=layer.output_pixel_count * layer.out_channels,
            weight_size=layer.weight_size,
            padded_start=gemm.scratch_size if has_padding else 0,
            patches_overlap=role == INPUT_GRAD and not _patches_tile_image(window),
        )
        self.scratch_size = gemm.scratch_size + has_padding * (partition.block_size * padded_size + TAIL_PADDING)
        self.tables = np.array([settings], SETTINGS), gemm.jobs, gemm.offsets, geometry

    def run(self, images: np.ndarray, weight: np.ndarray, outputs: np.ndarray, bias: np.ndarray) -> None:
        """Write `outputs`, `weight` or `images`, according to the role, from the other two."""
        if self.overreads and self.role == INPUT_GRAD:
            weight, outputs = add_tail_padding(weight), add_tail_padding(outputs)
        elif self.overreads:
            images = add_tail_padding(images)
        self.kernel(self.job_count, self.scratch_size, images, weight, outputs, bias, self.tables)


def _patches_tile_image(window: Window) -> bool:
    """Return whether each pixel is in exactly one patch."""
    covered = tuple(output * kernel for output, kernel in zip(window.output, window.kernel))
    return window.stride == window.kernel and window.dilation == (1, 1) and covered == window.padded


def _get_geometry(source: tuple[int, ...], result: tuple[int, ...], corner: tuple[int, ...], channel_count: int) -> Any:
    """Return the source's height and width, the result's, and the source's top and left in the result, in floats."""
    return tuple(size for y, x in (source, result, corner) for size in (y, x * channel_count))


@jit_inline
def _pad_rows(images: Any, out: Any, geometry: Any, row_count: int) -> None:
    """Write `row_count` rows of `out`: `images` padded with zeros or, at a negative offset, cropped."""
    height, width, out_height, out_width, top, left = geometry
    start, stop = min(max(left, 0), out_width), max(min(left + width, out_width), 0)
    image, y = 0, 0
    for row in range(0, row_count * out_width, out_width):
        if 0 <= y - top < height:
            origin = (image * height + y - top) * width - left
            fill_zeros(out, row, row + start)
            for x in range(start, stop, LANES):
                store_sequential(out, row + x, stop - x, load_sequential(images, origin + x, stop - x))
            fill_zeros(out, row + stop, row + out_width)
        else:
            fill_zeros(out, row, row + out_width)
        image, y = (image, y + 1) if y + 1 < out_height else (image + 1, 0)


@functools.lru_cache(maxsize=None, typed=True)  # tiles of the two types can be equal as tuples
def _build_kernel(tile: DenseTile | SparseTile) -> Callable[..., None]:
    is_sparse = isinstance(tile, SparseTile)
    multiply = build_sparse_multiply(tile) if is_sparse else build_dense_multiply(tile)

    def convolve_blocks(
        job: int, thread: int, scratch: Any, images: Any, weight: Any, outputs: Any, bias: Any, tables: Any
    ) -> None:
        settings_array, gemm_jobs, offsets, geometry = tables
        settings, part, gemm_job = settings_array[0], job // len(gemm_jobs), gemm_jobs[job % len(gemm_jobs)]
        block_count = (settings.batch_size + settings.block_size - 1) // settings.block_size
        first_block, end_block = get_job_range(part, settings.part_count, block_count)
        for block in range(first_block, end_block):
            first_image = block * settings.block_size
            image_count = min(settings.block_size, settings.batch_size - first_image)
            image, output = images[first_image * settings.image_size :], outputs[first_image * settings.output_size :]
            padded_count = image_count * settings.padded_size
            padded = scratch[thread][settings.padded_start :] if settings.padded_start else image
            if settings.padded_start and settings.role != INPUT_GRAD:
                _pad_rows(image, padded, geometry, image_count * settings.padded_row_count)
            if settings.patches_overlap:
                fill_zeros(padded, np.int64(0), padded_count)

            end_pixel = settings.first_pixel + image_count * settings.pixel_count
            add, end_row, end_step = settings.patches_overlap != 0, min(gemm_job.end_row, end_pixel), gemm_job.end_step
            if settings.role == FORWARD:
                a, b, c = padded, weight, output
            elif settings.role == INPUT_GRAD:
                a, b, c = output, weight, padded
            else:
                a, b, c = padded, output, weight[part * (len(weight) // settings.part_count) :]
                add, end_row, end_step = block > first_block, gemm_job.end_row, min(gemm_job.end_step, end_pixel)
            if is_sparse:  # the sparse operand is always the output's gradient
                b, b_size = (b, settings.weight_size) if settings.role == INPUT_GRAD else (a, padded_count)
                multiply(output, b, c, add, gemm_job, end_row, end_step, offsets, b_size, settings.role == WEIGHT_GRAD)
            else:
                multiply(a, b, c, bias, add, gemm_job, end_row, end_step, offsets, scratch[thread])

            if settings.padded_start and settings.role == INPUT_GRAD:
                _pad_rows(padded, image, geometry, image_count * geometry[2])

    return kernel(convolve_blocks, type(tile).__name__, *tile)
