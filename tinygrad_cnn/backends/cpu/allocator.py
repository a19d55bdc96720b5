"""A caching allocator for the kernels' results. Page faults on new memory take longer than most kernels."""

import functools
import math
import mmap
import sys
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import config

from tinygrad_cnn.backends.arrays import get_address

FLOAT32 = np.dtype(np.float32)
NO_ARRAY = np.zeros(0, np.float32)  # a kernel's argument for an array that is None
ALIGNMENT = 64
TAIL_PADDING = 320  # bytes after every array, so that reading a whole tile at its end is safe
PAGE_SIZE = 4096  # the minimum, in bytes
LARGE_BLOCK_SIZE = 2**24  # bytes from which a block also serves smaller arrays, to keep few such blocks
SWEEP_THRESHOLD = 2**25  # total bytes above which unused blocks are released
SWEEP_INTERVAL = 3.0  # seconds
MAX_BLOCKS_PER_SIZE = 64
SCRATCH_SIZE = 2**19  # floats


class Block(np.ndarray):
    """A reusable buffer. Every array in a block references it, so its reference count shows when it is free."""

    __slots__ = ("start", "recently_used")
    start: int
    recently_used: bool


_blocks: dict[int, list[Block]] = {}  # by size, with all large blocks under LARGE_BLOCK_SIZE
_thread_state = threading.local()
_sweep_timer: threading.Timer | None = None


def _find_block(blocks: Sequence[Block], reference_count: int) -> Block | None:
    for wrapped in zip(blocks):  # inside a tuple, because a debugger takes a reference of its own to each local
        if sys.getrefcount(wrapped[0]) == reference_count:
            return wrapped[0]
    return None


_FREE_REFERENCE_COUNT = next(count for count in range(9) if _find_block([Block(0)], count) is not None)


def _find_free_blocks(blocks: list[Block]) -> list[Block]:
    free_blocks = []  # a reference from this list stops any thread from finding a block again
    while (block := _find_block(blocks, _FREE_REFERENCE_COUNT)) is not None:
        free_blocks.append(block)
    return free_blocks


@functools.lru_cache(maxsize=1024)
def _round_block_size(shape: tuple[int, ...], itemsize: int) -> int:
    size = int(math.prod(shape)) * itemsize | 1023
    return size | (1 << size.bit_length() - 3) - 1  # rounds up, to one of four sizes in each doubling


def empty(shape: tuple[int, ...], dtype: np.dtype = FLOAT32) -> np.ndarray:
    """Like `np.empty`, aligned to a cache line."""
    size = _round_block_size(shape, dtype.itemsize)
    block = _find_block(_blocks.get(size, ()), _FREE_REFERENCE_COUNT)
    if block is None:
        block = _create_block(size) if size < LARGE_BLOCK_SIZE else _get_large_block(size)
    block.recently_used = True
    return np.ndarray(shape, dtype, block, block.start)


def _get_large_block(size: int) -> Block:
    free_blocks = _find_free_blocks(_blocks.get(LARGE_BLOCK_SIZE, []))
    if candidates := [block for block in free_blocks if size + TAIL_PADDING < len(block) <= 5 * size]:
        return min(candidates, key=len)
    _release_blocks(LARGE_BLOCK_SIZE, free_blocks)
    del free_blocks  # frees them before the new block is allocated
    return _create_block(size)


def _create_block(size: int) -> Block:
    key, size = min(size, LARGE_BLOCK_SIZE), size + ALIGNMENT + TAIL_PADDING
    # NumPy would request huge pages, which can take seconds per gigabyte in a virtual machine.
    pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY) if size > 4 * LARGE_BLOCK_SIZE else None
    block = Block(size, np.uint8, pages)
    block.start, block.recently_used = -block.ctypes.data % ALIGNMENT, True
    _blocks[key] = [*_blocks.get(key, [])[1 - MAX_BLOCKS_PER_SIZE :], block]
    if not (_sweep_timer and _sweep_timer.is_alive()):
        _schedule_sweep()
    return block


def _release_blocks(key: int, free_blocks: list[Block]) -> None:
    released = set(map(id, free_blocks))
    _blocks[key] = [block for block in _blocks.get(key, []) if id(block) not in released]


def _sweep_blocks() -> None:
    """Release the free blocks that have not been used since the last sweep."""
    for key in list(_blocks):
        _release_blocks(key, [block for block in _find_free_blocks(_blocks[key]) if not block.recently_used])
        for block in _blocks[key]:
            block.recently_used = False
    _schedule_sweep()


def _schedule_sweep() -> None:
    global _sweep_timer
    if _sweep_timer:
        _sweep_timer.cancel()  # two sweeps in quick succession would release blocks that are still needed
    if sum(len(block) for blocks in list(_blocks.values()) for block in blocks) > SWEEP_THRESHOLD:
        _sweep_timer = threading.Timer(SWEEP_INTERVAL, _sweep_blocks)
        _sweep_timer.daemon = True
        _sweep_timer.start()


def get_scratch(thread_count: int, size: int) -> np.ndarray:
    """Return a row of at least `size` floats for each thread. Small rows are reused, to stay in each core's cache."""
    if size > SCRATCH_SIZE:
        return empty((thread_count, size))
    if len(getattr(_thread_state, "rows", ())) < thread_count:
        _thread_state.rows = empty((thread_count, SCRATCH_SIZE))
    return _thread_state.rows


def add_tail_padding(array: np.ndarray) -> np.ndarray:
    """Return a flat array in memory that may be read TAIL_PADDING bytes past its end, copying it if necessary."""
    # Memory is mapped by the page, so the rest of the last page can be read too.
    is_padded = _is_in_block(array) or -(get_address(array) + array.nbytes) % PAGE_SIZE >= TAIL_PADDING
    if is_padded and not config.BOUNDSCHECK:
        return array
    padded = empty((len(array) + TAIL_PADDING // array.itemsize,))
    padded[: len(array)] = array
    return padded


def _is_in_block(array: Any) -> bool:
    while type(array) is np.ndarray:
        array = array.base
    return type(array) is Block
