"""The disk cache of compiled kernels: damaged files, concurrent writers and unwritable directories."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.processes import needs_mpi, run_python

from tinygrad_cnn.backends.cpu import jit

RELU_PROGRAM = "import tinygrad_cnn as torch; print(torch.ones(50_000).relu().numpy().sum())"
DOUBLE_PROGRAM = """
import sys, numpy as np
from tinygrad_cnn.backends.cpu.jit import jit_cached
double = jit_cached(lambda x: x + x)
print([double(np.dtype(name).type(21)) for name in sys.argv[1:]], double.stats.cache_misses.total())
"""


def double(x):
    return x + x


def call_in_new_dispatcher(x):
    """Return `double(x)` and the number of compilations, as a new process would see them."""
    dispatcher = jit.jit_cached(double)
    return dispatcher(x), dispatcher.stats.cache_misses.total()


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(jit, "_get_cache_directory", lambda: tmp_path / "cache")
    return tmp_path / "cache"


def flip_middle_bit(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


CORRUPTIONS = {
    "empty": lambda data: b"",
    "truncated": lambda data: data[: len(data) // 2],
    "last byte missing": lambda data: data[:-1],
    "zeroed": lambda data: bytes(len(data)),
    "bit flip": flip_middle_bit,
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_file_is_a_miss_and_is_rewritten(cache_directory, corruption):
    assert call_in_new_dispatcher(21) == (42, 1)
    (path,) = cache_directory.iterdir()
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    assert call_in_new_dispatcher(21) == (42, 1)
    assert call_in_new_dispatcher(21) == (42, 0)


def test_file_of_another_signature_is_a_miss(cache_directory):
    call_in_new_dispatcher(21)
    (integer_path,) = cache_directory.iterdir()
    call_in_new_dispatcher(0.25)
    (float_path,) = set(cache_directory.iterdir()) - {integer_path}
    shutil.copy(integer_path, float_path)
    assert call_in_new_dispatcher(0.25) == (0.5, 1)


def test_cache_directory_deleted_during_a_run_is_recreated(cache_directory):
    call_in_new_dispatcher(21)
    shutil.rmtree(cache_directory)
    assert [call_in_new_dispatcher(21) for _ in range(2)] == [(42, 1), (42, 0)]


def test_closures_over_different_values_have_separate_entries(cache_directory):
    def compile_adder(term):
        return jit.jit_cached(lambda x: x + term)

    assert [compile_adder(term)(10) for term in (1, 2, 1)] == [11, 12, 11]
    assert len(list(cache_directory.iterdir())) == 2


def test_concurrent_processes_lose_no_entry(tmp_path):
    def run_double(dtypes):
        return run_python("-c", DOUBLE_PROGRAM, *dtypes, NUMBA_CACHE_DIR=tmp_path).stdout

    with ThreadPoolExecutor() as pool:
        list(pool.map(run_double, [("int64", "float32", "int16"), ("float64", "int32", "int16")]))
    assert run_double(["int64", "float32", "int16", "float64", "int32"]) == "[42, 42.0, 42, 42.0, 42] 0\n"


def test_compilation_is_announced_once_and_the_next_process_is_warm(tmp_path):
    cold, warm = (run_python("-c", RELU_PROGRAM, NUMBA_CACHE_DIR=tmp_path) for _ in range(2))
    assert cold.stdout == warm.stdout == "50000.0\n"
    assert (cold.stderr.count("compiling"), warm.stderr) == (1, "")


def test_unoptimized_kernel_runs_without_being_cached(tmp_path):
    assert run_python("-c", RELU_PROGRAM, NUMBA_CACHE_DIR=tmp_path, NUMBA_OPT="0").stdout == "50000.0\n"
    assert not list(tmp_path.rglob("_apply_threshold*"))


def test_unwritable_cache_directory_is_reported(tmp_path):
    (tmp_path / "file").touch()
    result = run_python("-c", DOUBLE_PROGRAM, "int64", NUMBA_CACHE_DIR=tmp_path / "file" / "cache")
    assert result.stdout == "[42] 1\n" and "no writable cache directory" in result.stderr


@needs_mpi
def test_only_one_rank_announces_compilation(tmp_path):
    (tmp_path / "file").touch()  # with no cache, both ranks compile
    result = run_python("-c", DOUBLE_PROGRAM, "int64", ranks=2, NUMBA_CACHE_DIR=tmp_path / "file" / "cache")
    assert (result.stdout.count("[42] 1"), result.stderr.count("compiling")) == (2, 1)
