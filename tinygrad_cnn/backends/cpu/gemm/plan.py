"""Planning a product for the microkernels: its tables of offsets, and its division into jobs."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tinygrad_cnn.backends.cpu.gemm.microkernel import JOB, OFFSETS, ROW_OVERHEAD, DenseTile
from tinygrad_cnn.backends.cpu.gemm.sparse_microkernel import SparseTile
from tinygrad_cnn.backends.cpu.simd import LANES, MAX_SUM_LENGTH
from tinygrad_cnn.backends.cpu.thread_pool import choose_job_count, choose_part_count

ROW_BLOCK = 720  # rows that stay in the cache while every panel visits them; a multiple of each tile's row_count
MAX_OFFSET = 2**31 - 1  # the tables hold 32-bit offsets


class Loop(NamedTuple):
    """One index of a product: its length, and its stride in each array."""

    length: int
    a: int = 0
    b: int = 0
    c: int = 0


class GemmPlan:
    """c[batch, row, run, column] = Σ a[batch, row, step] · b[batch, step, run, column] + bias[column].

    Each index but the column is a nest of loops. The steps are summed in blocks of up to `max_step_block`, each a
    multiple of `step_unit`. They are divided into `part_count` partial sums, each with its own c of `output_size`
    elements. `part_count` and `job_count` follow from the sizes if they are None.

    Rows may overlap in c. Panels run from last to first, so an element of c receives its terms in the order of its
    rows, provided that each block of `row_unit` rows keeps that order within a run.
    """

    def __init__(
        self,
        tile: DenseTile | SparseTile,
        *,
        rows: Sequence[Loop],
        steps: Sequence[Loop],
        column_count: int,
        batch: Sequence[Loop] = (),
        runs: Sequence[Loop] = (),
        row_unit: int = 1,
        step_unit: int = 1,
        max_step_block: int = MAX_SUM_LENGTH,
        output_size: int = 0,
        part_count: int | None = 1,
        job_count: int | None = None,
    ) -> None:
        self.tile, self.output_size = tile, output_size
        width = tile.vector_count * LANES
        self.has_partial_panel, self.scratch_size = column_count % width > 0, MAX_SUM_LENGTH * width
        is_lanewise = isinstance(tile, DenseTile) and tile.lanewise
        panels = Loop(math.ceil(column_count / width), a=width if is_lanewise else 0, b=width, c=width)
        tables = [_build_offsets(loops) for loops in (batch, [*runs, panels], rows, steps)]
        if sum(table.max() for table in tables) > MAX_OFFSET - width:
            raise RuntimeError(f"one operand of this product has more than {MAX_OFFSET:,} elements: split it up")
        tables[1][:, 3] = np.resize(np.minimum(column_count - width * np.arange(panels.length), width), len(tables[1]))
        tables[2][:, 3] = width
        if runs:
            tables[1] = tables[1][::-1]
        self.offsets = np.concatenate(tables).astype(np.int32).view(OFFSETS).ravel()
        lengths = [len(table) for table in tables]
        starts = [0, *itertools.accumulate(lengths)]
        self.first_row, self.first_step = starts[2:4]

        work = math.prod(lengths[:3]) * (lengths[3] + ROW_OVERHEAD) * tile.vector_count
        job_count = job_count or choose_job_count(work, min_work=2**15)
        self.part_count = part_count or _choose_part_count(output_size, lengths[2], lengths[3], job_count)
        batch_spans, panel_spans, row_spans, step_spans = (
            [(start + low, start + high) for low, high in itertools.pairwise(edges)]
            for start, edges in zip(starts, self._partition_indices(job_count, lengths))
        )
        unit_count = math.ceil(lengths[3] / self.part_count / step_unit)
        step_block = step_unit * math.ceil(unit_count / math.ceil(unit_count / (max_step_block // step_unit)))
        blocks = row_unit * max(ROW_BLOCK // row_unit, 1), step_block
        # Rows vary slowly, so that a thread's results are adjacent, where the same thread of the next kernel reads.
        spans = itertools.product(enumerate(step_spans), batch_spans, row_spans, panel_spans)
        self.jobs = np.array([(*b, *p, *r, *s, *blocks, part * output_size) for (part, s), b, r, p in spans], JOB)

    def _partition_indices(self, job_count: int, lengths: list[int]) -> list[list[int]]:
        """Return the boundaries at which to divide each index, to get about `job_count` jobs."""
        batch_count, panel_count, row_count, step_count = lengths
        tile, column_count = self.tile, panel_count * self.tile.vector_count * LANES
        row_unit, panel_unit = (tile.row_count, 1) if isinstance(tile, DenseTile) else (1, tile.panel_count)
        batch_parts = min(max(job_count // self.part_count, 1), batch_count)
        remaining = max(job_count // self.part_count // batch_parts, 1)
        is_tall = isinstance(tile, SparseTile) or row_count * 4 > column_count
        tiles_across = panel_count // panel_unit
        row_parts = min(remaining if is_tall else max(remaining // tiles_across, 1), math.ceil(row_count / row_unit))
        panel_parts = min(max(remaining // row_parts, 1), tiles_across)
        return [
            _partition_range(batch_count, batch_parts),
            _partition_range(panel_count, panel_parts, panel_unit),
            _partition_range(row_count, row_parts, row_unit),
            _partition_range(step_count, self.part_count),
        ]


def _build_offsets(loops: Sequence[Loop]) -> np.ndarray:
    """Return a row of OFFSETS for each iteration of these nested loops."""
    table = np.zeros((1, 4), np.int64)
    for length, *strides in loops:
        table = (table[:, None] + np.outer(np.arange(length), [*strides, 0])).reshape(-1, 4)
    return table


def _choose_part_count(output_size: int, row_count: int, step_count: int, job_count: int) -> int:
    """Divide a sum to occupy the threads when c is small, and to bound its rounding error when it is very long."""
    parallel_count = min(job_count, choose_part_count(step_count, max(row_count * 2, 128)))
    return max(parallel_count if output_size <= 2**16 else 1, math.ceil(step_count / MAX_SUM_LENGTH**2))


def _partition_range(length: int, part_count: int, unit: int = 1) -> list[int]:
    unit_count = math.ceil(length / unit)
    return [min(unit_count * part // part_count * unit, length) for part in range(part_count + 1)]
