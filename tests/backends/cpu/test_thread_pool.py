"""The thread pool: thread counts, failing jobs, concurrent callers and forks."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.processes import run_python

import tinygrad_cnn as torch
from tinygrad_cnn.backends.cpu import thread_pool
from tinygrad_cnn.nn import functional as F


def compute_gradient(seed):
    generator = np.random.default_rng(seed)
    x, weight = (torch.tensor(generator.standard_normal(s, np.float32)) for s in [(32, 32, 12, 12), (64, 32, 5, 5)])
    F.max_pool2d(F.conv2d(x, weight.requires_grad_()).relu(), 2).sum().backward()
    return weight.grad.numpy()


@pytest.mark.parametrize("thread_count", [1, 2, 3, 7])
def test_every_thread_count_is_accurate_and_deterministic(thread_count, threads):
    expected = compute_gradient(0)
    threads(thread_count)
    actual = compute_gradient(0)
    assert np.linalg.norm(actual - expected) < 1e-5 * np.linalg.norm(expected)
    np.testing.assert_array_equal(compute_gradient(0), actual)


@thread_pool.kernel
def count_runs(job, run_counts):
    run_counts[job] += 1


@pytest.mark.parametrize("thread_count", [1, 2, 3])
def test_every_job_runs_once(thread_count, threads):
    threads(thread_count)
    for job_count in [1, 2, 3, 5, 32] * 40:
        run_counts = np.zeros(40, np.int64)
        count_runs(job_count, run_counts)
        np.testing.assert_array_equal(run_counts, np.arange(40) < job_count)


@thread_pool.kernel
def wait_at_barrier(job, counters):
    """Count arrivals in counters[0]. If three jobs arrive before the timeout, count their exits in counters[1]."""
    thread_pool._atomic_add(counters, 0, 1)
    for _ in range(2**30):
        if thread_pool._atomic_load(counters, 0, 0) == 3:
            for _ in range(job * 2**26):  # the caller, which has job 0, finishes first
                thread_pool._atomic_load(counters, 0, 0)
            thread_pool._atomic_add(counters, 1, 1)
            return


def test_workers_run_concurrently_and_are_joined(threads):
    threads(3)
    for _ in range(10):  # a worker that is going to sleep misses one launch
        counters = np.zeros(2, np.int64)
        wait_at_barrier(3, counters)
        if counters[1] == 3:
            return
    pytest.fail(f"{counters[1]} of 3 jobs had passed the barrier when the launch returned")


@thread_pool.kernel
def fail_one_job(job, failing_job):
    if job == failing_job:
        raise IndexError


@pytest.mark.parametrize("thread_count", [1, 2])
def test_failing_job_is_reported(thread_count, threads):
    threads(thread_count)
    for failing_job in range(4):
        with pytest.raises(IndexError, match="fail_one_job"):
            fail_one_job(4, failing_job)
        fail_one_job(4, -1)


def test_concurrent_callers():
    expected = [compute_gradient(seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(compute_gradient, list(range(4)) * 5)), expected * 5)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fork():
    expected = compute_gradient(1)
    reader, writer = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=lambda: writer.send(compute_gradient(1)))
    child.start()
    assert reader.poll(30)
    np.testing.assert_array_equal(reader.recv(), expected)
    child.join()


def test_small_tensors_never_import_numba():
    run_python(
        "-c",
        "import sys, tinygrad_cnn as t; x = t.randn(4, 1, 8, 8, requires_grad=True)\n"
        "t.nn.Sequential(t.nn.Conv2d(1, 2, 3), t.nn.ReLU(), t.nn.MaxPool2d(2))(x).sum().backward()\n"
        "(t.rand(80, 80, 2) @ t.rand(2, 2)).sigmoid()\n"  # as in a plot of a small network's decision boundary
        "assert not {'numba', 'matplotlib', 'PIL', 'hypothesis'} & set(sys.modules)",
    )
