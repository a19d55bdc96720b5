"""Peak memory stays proportional to the sizes of an op's inputs and its result."""

import tracemalloc

import pytest

import tinygrad_cnn as torch
from tinygrad_cnn import backends
from tinygrad_cnn.nn import functional as F


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("backend", ["reference", "auto"])
@pytest.mark.parametrize(
    "op, shapes",
    [
        (lambda x: F.max_pool2d(x, 256), [(1, 1, 256, 256)]),
        (lambda x: F.max_pool2d(x, 128, 1), [(1, 1, 256, 256)]),
        (lambda x: F.max_pool1d(x, 8000, 1, 4000), [(1, 1, 16_000)]),
        (lambda x: F.avg_pool1d(x, 4000, 1), [(1, 1, 16_000)]),
        (lambda x: F.adaptive_avg_pool1d(x, 6001), [(1, 4, 16_000)]),
        (lambda x: F.adaptive_max_pool1d(x, 6001), [(1, 4, 16_000)]),
        (torch.matmul, [(400, 1, 256), (256, 256)]),
        (torch.matmul, [(400, 1, 256), (1, 256, 256)]),
        (torch.matmul, [(256, 256), (400, 256, 1)]),
        (torch.matmul, [(400, 2, 1, 256), (2, 256, 256)]),
    ],
)
def test_forward_and_backward_memory_is_linear(op, shapes, backend):
    inputs = [torch.rand(shape, requires_grad=True) for shape in shapes]
    with backends.use(backend):
        op(*inputs).sum().backward()  # compiling a kernel allocates memory too
        peak_bytes = measure_peak_bytes(lambda: op(*inputs).sum().backward())
    assert peak_bytes < 40 * sum(x.array.nbytes for x in inputs)


def test_adaptive_average_pooling_builds_no_dense_matrix():
    signal = torch.rand(1, 1, 16_001)
    with backends.use("reference"):
        assert measure_peak_bytes(lambda: F.adaptive_avg_pool1d(signal, 6000)) < 5 * 2**20


def test_wide_max_pool_runs_on_each_device(device):
    x = torch.arange(30.0, device=device).view(1, 1, 30).requires_grad_()
    maxima, indices = F.max_pool1d(x, 20, 1, return_indices=True)
    maxima.sum().backward()
    assert maxima.tolist() == indices.tolist() == [[list(range(19, 30))]]
    assert x.grad.tolist() == [[[0] * 19 + [1] * 11]]
