"""The product of `microkernel.py` for an `a` that is mostly zeros, as gradients are after ReLU and max pooling.

It lists the non-zero elements of one row of a, and adds up the rows of b that they select. The terms that
remain are added in the dense kernel's order, so both kernels give the same bits.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from tinygrad_cnn.backends.cpu import simd
from tinygrad_cnn.backends.cpu.gemm.microkernel import build_tile_store
from tinygrad_cnn.backends.cpu.jit import jit_inline
from tinygrad_cnn.backends.cpu.simd import LANES, MAX_SUM_LENGTH, allocate_locals, fma, load, splat, where

MAX_PANEL_COUNT = 6  # each panel of a tile takes a general register for its pointer
MAX_OVERREAD = 2 * LANES  # floats past the end of a run of b, which its tail padding must cover
WORD_COUNT = MAX_SUM_LENGTH // 32  # 32-bit masks that cover a block of steps
MIN_SUM_COUNT = 8  # with fewer independent sums, a multiply-add waits for the previous one
SCAN_COST = 3  # of testing one element of a for zero, in vector multiplications
ROW_OVERHEAD = 3  # storing a row's sums takes as long as this many terms
TERM_COST = 1.7  # of a multiplication that loads its own operand, relative to one in a dense tile


class SparseTile(NamedTuple):
    """The sums that stay in registers: `panel_count` panels of one row, each of `vector_count` vectors."""

    vector_count: int
    panel_count: int

    def estimate_term_cost(self, run_count: int, column_count: int) -> float:
        """Return the cost of one non-zero element of a, in vector multiplications."""
        panel_total = run_count * math.ceil(column_count / (self.vector_count * LANES))
        if panel_total % self.panel_count or -column_count % (self.vector_count * LANES) > MAX_OVERREAD:
            return math.inf
        sum_count = self.vector_count * self.panel_count
        return TERM_COST * panel_total / self.panel_count * (max(sum_count, MIN_SUM_COUNT) + 1)


def choose_sparse_tile(run_count: int, column_count: int) -> SparseTile:
    """Return the cheapest tile for rows of c that consist of `run_count` runs of `column_count` adjacent columns."""
    tiles = [
        SparseTile(vector_count, panel_count)
        for panel_count in range(1, MAX_PANEL_COUNT + 1)
        for vector_count in range(1, min((simd.REGISTER_COUNT - 2) // panel_count, 12) + 1)
    ]
    return min(tiles, key=lambda tile: tile.estimate_term_cost(run_count, column_count))


def estimate_max_density(dense_cost: float, step_count: int, run_count: int, column_count: int) -> float:
    """Return the density of a at which this kernel costs `dense_cost` for each element of a."""
    tile = choose_sparse_tile(run_count, column_count)
    return (dense_cost - SCAN_COST) / tile.estimate_term_cost(run_count, column_count) - ROW_OVERHEAD / step_count


@jit_inline
def _is_finite(values: Any) -> bool:
    zeros = splat(0.0)
    for index in range(0, len(values), LANES):
        value = load(values, index, len(values) - index)
        zeros = zeros + (value - value)
    return simd.reduce_add(zeros) == 0


@jit_inline
def _mask_row(a: Any, start: int, step_count: int, skipped: Any) -> np.uint64:
    """Return a bit for each of up to 64 adjacent elements, which is set unless the element equals `skipped`."""
    bits = np.uint64(0)
    for index in range(0, min(step_count, 64), LANES):
        is_kept = (load(a, start + index, step_count - index) != skipped) & simd.mask_first_lanes(step_count - index)
        bits |= simd.pack_bits(is_kept) << np.uint64(index)
    return bits


@jit_inline
def _mask_adjacent_rows(a: Any, start: int, row_count: int, steps: Any, offsets: Any, skipped: Any, masks: Any) -> None:
    """Write the same bits for a vector of rows: lane i of masks[k] has those of row i, for 32 steps from 32k."""
    for word in range(WORD_COUNT):
        bits, first_step = splat(0), steps[0] + 32 * word
        for step in range(first_step, min(first_step + 32, steps[1])):
            is_kept = load(a, start + offsets[np.uintp(step)].a, row_count) != skipped
            bits = bits | where(is_kept, splat(1 << step - first_step), splat(0))
        masks[word] = bits


@jit_inline
def _get_row_mask(masks: Any, word: int, lane: int) -> np.uint64:
    low, high = np.uint32(simd.get_lane(masks[word], lane)), np.uint32(simd.get_lane(masks[word + 1], lane))
    return np.uint64(low) | np.uint64(high) << np.uint64(32)


@functools.cache
def build_sparse_multiply(tile: SparseTile) -> Any:
    """Return the compiled function that runs one job with this tile. Either the rows or the steps of a are adjacent."""
    vector_count, panel_count = tile
    sum_count, panel_width = vector_count * panel_count, vector_count * LANES
    store_tile = build_tile_store(panel_count, vector_count)

    @jit_inline
    def multiply_tile(terms: Any, b: Any, c: Any, add: bool, starts: Any, first_panel: int, offsets: Any) -> None:
        sums, b_panels = allocate_locals(sum_count, splat(0.0)), allocate_locals(panel_count, 0)
        (factors, b_offsets, term_count), (b_start, c_start) = terms, starts
        for i in range(panel_count):
            b_panels[i] = b_start + offsets[np.uintp(first_panel + i)].b
            for j in range(vector_count):
                sums[i * vector_count + j] = splat(0.0)
        for term in range(term_count):
            factor = splat(factors[term])
            for i in range(panel_count):
                for j in range(vector_count):
                    b_vector = load(b, b_panels[i] + b_offsets[term] + j * LANES, LANES)
                    sums[i * vector_count + j] = fma(factor, b_vector, sums[i * vector_count + j])
        store_tile(sums, c, c_start, offsets, (first_panel, first_panel + panel_count), np.int64(panel_width), add)

    @jit_inline
    def multiply(
        a: Any,
        b: Any,
        c: Any,
        add: bool,
        job: Any,
        end_row: int,
        end_step: int,
        offsets: Any,
        b_size: int,
        rows_are_adjacent: bool,
    ) -> None:
        factors, masks = allocate_locals(MAX_SUM_LENGTH, np.float32(0)), allocate_locals(WORD_COUNT, splat(0))
        b_offsets = allocate_locals(MAX_SUM_LENGTH, np.int32(0))
        skipped = splat(0.0 if _is_finite(b[:b_size]) else np.nan)  # 0 · inf is NaN, and nothing equals NaN
        for batch in range(job.first_batch, job.end_batch):
            origin = offsets[batch]
            for first_step in range(job.first_step, end_step, job.step_block):
                steps = first_step, min(first_step + job.step_block, end_step)
                add_block = add or first_step > job.first_step
                for row_index in range(job.first_row, end_row):
                    row, lane = offsets[np.uintp(row_index)], (row_index - job.first_row) % LANES
                    a_start, term_count = origin.a + row.a, 0
                    if rows_are_adjacent and lane == 0:
                        _mask_adjacent_rows(a, a_start, end_row - row_index, steps, offsets, skipped, masks)
                    for start in range(first_step, steps[1], 64):
                        if rows_are_adjacent:
                            bits = _get_row_mask(masks, (start - first_step) // 32, lane)
                        else:
                            bits = _mask_row(a, a_start + offsets[np.uintp(start)].a, steps[1] - start, skipped)
                        while bits:
                            step = offsets[np.uintp(start + simd.count_trailing_zeros(bits))]
                            factors[term_count], b_offsets[term_count] = a[np.uintp(a_start + step.a)], step.b
                            term_count, bits = term_count + 1, bits & bits - np.uint64(1)
                    if term_count or not add_block:
                        terms = factors, b_offsets, term_count
                        starts = origin.b, origin.c + row.c + job.output_offset
                        for first_panel in range(job.first_panel, job.end_panel, panel_count):
                            multiply_tile(terms, b, c, add_block, starts, first_panel, offsets)

    return multiply
