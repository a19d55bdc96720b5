"""The dense matrix product: c[row, column] = Σ over steps of a[row, step] · b[step, column].

Rows and steps are looked up in tables of offsets, so the same code is a matrix product, a transposed one,
or any pass of a convolution, with no patches copied. Only columns must be adjacent in memory: they are the
lanes of the vectors. `plan.py` builds the tables.

Every element of c adds its terms in the same order, so equal rows of a give equal rows of c, bit for bit.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from tinygrad_cnn.backends.cpu.jit import jit_inline
from tinygrad_cnn.backends.cpu.simd import LANES, REGISTER_COUNT, allocate_locals, fma, load, prefetch, splat, store

# A job covers a range of each index, in blocks of rows and of steps, and writes at `output_offset` in c.
JOB = np.dtype(
    [(f"{edge}_{index}", np.int64) for index in ("batch", "panel", "row", "step") for edge in ("first", "end")]
    + [("row_block", np.int64), ("step_block", np.int64), ("output_offset", np.int64)]
)
# What one value of an index adds to the offset in each array. A panel is `width` adjacent columns.
OFFSETS = np.dtype([(name, np.int32) for name in ("a", "b", "c", "width")])
ROW_OVERHEAD = 5  # initializing and storing a row's sums takes as long as this many steps


class DenseTile(NamedTuple):
    """The sums that stay in registers: `row_count` rows of `vector_count` vectors."""

    vector_count: int
    lanewise: bool = False  # each column has its own a, as in a depthwise convolution

    @property
    def row_count(self) -> int:
        """As many as fit beside one row of b, up to the number of general registers left for pointers."""
        return min(9 if self.vector_count == 1 else 8, (REGISTER_COUNT - 1 - self.vector_count) // self.vector_count)

    def estimate_step_cost(self, column_count: int) -> float:
        """Return the cost of one step of one row, in vector multiplications. A narrow tile needs more loads."""
        return math.ceil(column_count / (self.vector_count * LANES)) * (self.vector_count + 0.5 / self.vector_count)


def choose_dense_tile(column_count: int, lanewise: bool = False) -> DenseTile:
    tiles = [tile for vector_count in range(1, 6) if (tile := DenseTile(vector_count, lanewise)).row_count >= 4]
    return min(tiles, key=lambda tile: tile.estimate_step_cost(column_count))


def estimate_dense_cost(row_count: int, step_count: int, column_count: int) -> float:
    """Return the cost of a product, in vector multiplications."""
    return row_count * (step_count + ROW_OVERHEAD) * choose_dense_tile(column_count).estimate_step_cost(column_count)


@functools.cache
def build_tile_store(row_count: int, vector_count: int) -> Any:
    """Return the compiled function that writes, or adds, a tile of sums to c."""
    sum_count, tile_width = row_count * vector_count, vector_count * LANES

    @jit_inline
    def store_tile(sums: Any, c: Any, c_start: int, offsets: Any, rows: Any, width: int, add: bool) -> None:
        """Store one row of sums for each entry of offsets[rows[0] : rows[1]], cut to its width and to `width`."""
        first_row, end_row = rows
        is_full = width == tile_width and first_row + row_count <= end_row
        for i in range(row_count):
            is_full = is_full and offsets[np.uintp(first_row + i)].width == tile_width
        if is_full:
            for i in range(row_count):
                row_start = c_start + offsets[np.uintp(first_row + i)].c
                for j in range(vector_count):
                    index, value = row_start + j * LANES, sums[i * vector_count + j]
                    store(c, index, LANES, value + load(c, index, LANES) if add else value)
            return
        # The masked loop is too long to unroll, and indexing `sums` by a variable would keep them out of registers.
        spilled = allocate_locals(sum_count, splat(0.0))
        for k in range(sum_count):
            spilled[k] = sums[k]
        for i in range(min(row_count, end_row - first_row)):
            row = offsets[np.uintp(first_row + i)]
            for j in range(vector_count):
                index, value = c_start + row.c + j * LANES, spilled[i * vector_count + j]
                lane_count = min(width, row.width) - j * LANES
                store(c, index, lane_count, value + load(c, index, lane_count) if add else value)

    return store_tile


@functools.cache
def build_dense_multiply(tile: DenseTile) -> Any:
    """Return the compiled function that runs one job with this tile."""
    vector_count, row_count, lanewise = tile.vector_count, tile.row_count, tile.lanewise
    sum_count, tile_width = row_count * vector_count, vector_count * LANES
    store_tile = build_tile_store(row_count, vector_count)

    @jit_inline
    def pack_panel(b: Any, b_start: int, width: int, steps: Any, offsets: Any, packed: Any) -> None:
        """Copy a block of b to consecutive addresses. At a power-of-two stride, it would fit in few cache sets."""
        for step in range(steps[0], steps[1]):
            source, target = b_start + offsets[np.uintp(step)].b, (step - steps[0]) * tile_width
            for j in range(vector_count):
                store(packed, target + j * LANES, LANES, load(b, source + j * LANES, width - j * LANES))

    @jit_inline
    def accumulate_tile(sums: Any, a_rows: Any, packed: Any, steps: Any, offsets: Any) -> None:
        b_row = allocate_locals(vector_count, splat(0.0))
        for step in range(steps[0], steps[1]):
            a_offset = offsets[np.uintp(step)].a  # unsigned, so that Numba does not test for a negative index
            for j in range(vector_count):
                b_row[j] = load(packed, (step - steps[0]) * tile_width + j * LANES, LANES)
            for i in range(row_count):
                a_row = a_rows[i]
                for j in range(vector_count):
                    factor = load(a_row, a_offset + j * LANES, LANES) if lanewise else splat(a_row[np.uintp(a_offset)])
                    sums[i * vector_count + j] = fma(factor, b_row[j], sums[i * vector_count + j])

    @jit_inline
    def multiply_block(
        a: Any, packed: Any, c: Any, bias: Any, add: bool, starts: Any, width: int, rows: Any, steps: Any, offsets: Any
    ) -> None:
        """Compute the tiles of a block of rows, which all read the same packed panel."""
        sums, a_rows = allocate_locals(sum_count, splat(0.0)), allocate_locals(row_count, a)
        (a_start, b_start, c_start), (first_row, end_row) = starts, rows
        for top in range(first_row, end_row, row_count):
            for i in range(row_count):  # the last tile may be partial, and then repeats a row
                row = offsets[np.uintp(min(top + i, end_row - 1))]
                a_rows[i] = a[np.uintp(a_start + row.a) :]  # a view, so that LLVM keeps one pointer for each row
                prefetch(c, c_start + row.c)
            for j in range(vector_count):
                initial = load(bias, b_start + j * LANES, width - j * LANES) if len(bias) and not add else splat(0.0)
                for i in range(row_count):
                    sums[i * vector_count + j] = initial
            accumulate_tile(sums, a_rows, packed, steps, offsets)
            store_tile(sums, c, c_start, offsets, (top, end_row), width, add)

    @jit_inline
    def multiply(
        a: Any, b: Any, c: Any, bias: Any, add: bool, job: Any, end_row: int, end_step: int, offsets: Any, scratch: Any
    ) -> None:
        for batch in range(job.first_batch, job.end_batch):
            origin = offsets[batch]
            for first_step in range(job.first_step, end_step, job.step_block):
                steps = first_step, min(first_step + job.step_block, end_step)
                add_block = add or first_step > job.first_step
                for first_row in range(job.first_row, end_row, job.row_block):
                    rows = first_row, min(first_row + job.row_block, end_row)
                    for panel_index in range(job.first_panel, job.end_panel):
                        panel = offsets[panel_index]
                        starts = origin.a + panel.a, origin.b + panel.b, origin.c + panel.c + job.output_offset
                        width = np.int64(panel.width)
                        pack_panel(b, starts[1], width, steps, offsets, scratch)
                        multiply_block(a, scratch, c, bias, add_block, starts, width, rows, steps, offsets)

    return multiply
