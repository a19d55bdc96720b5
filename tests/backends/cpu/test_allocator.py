"""The caching allocator: when a block is reused, and when it is released."""

import gc
import tracemalloc

import pytest
from support.processes import run_python

import tinygrad_cnn as torch
from tinygrad_cnn import models
from tinygrad_cnn.backends.cpu import allocator
from tinygrad_cnn.nn import functional as F


@pytest.mark.parametrize("size", [10, 5000, allocator.LARGE_BLOCK_SIZE // 4, allocator.LARGE_BLOCK_SIZE + 1])
def test_block_is_reused_only_when_unreferenced(size):
    first = allocator.empty((size,))
    address, view = first.ctypes.data, torch.from_numpy(first[1:].reshape(1, -1).T)
    del first
    others = [allocator.empty((size,)) for _ in range(3)]
    assert address not in [other.ctypes.data for other in others]
    assert all(other.ctypes.data % 64 == 0 for other in others)
    del view
    assert address in [
        array.ctypes.data for array in [allocator.empty((size,)) for _ in range(8 if size > 5000 else 64)]
    ]


def test_debugger_references_do_not_make_a_block_appear_free():
    run_python(
        "-c",
        "import runpy, sys\n"
        "def debugger(frame, *_): frame.f_locals; return debugger\n"
        "import numpy; sys.settrace(debugger)\n"
        f"empty = runpy.run_path({allocator.__file__!r})['empty']\n"
        "sys.settrace(None)\n"
        "assert not numpy.shares_memory(empty((5000,)), empty((5000,)))",
    )


def test_sweep_releases_unused_blocks():
    live, freed = allocator.empty((2**20,)), allocator.empty((2**20,))
    address = freed.ctypes.data
    del freed
    allocator._sweep_blocks()
    allocator._sweep_blocks()
    cached_addresses = [block.ctypes.data + block.start for blocks in allocator._blocks.values() for block in blocks]
    assert live.ctypes.data in cached_addresses and address not in cached_addresses


def test_training_leaks_no_memory_without_the_garbage_collector():
    model = models.CNN9()
    optimizer, images, labels = torch.optim.Adam(model.parameters()), torch.randn(16, 1, 28, 28), torch.arange(16) % 10

    def run_steps(count):
        for _ in range(count):
            optimizer.zero_grad()
            F.cross_entropy(model(images), labels).backward()
            optimizer.step()

    run_steps(3)
    gc.collect()
    gc.disable()
    tracemalloc.start()
    try:
        run_steps(3)
        before = tracemalloc.get_traced_memory()[0]
        run_steps(20)
        assert tracemalloc.get_traced_memory()[0] - before < 50_000
        assert gc.collect() == 0
    finally:
        tracemalloc.stop()
        gc.enable()
