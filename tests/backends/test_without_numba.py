"""Without a working Numba, everything runs on the reference back end and one notice says so."""

import os

import numpy as np
import pytest
from support.processes import needs_mpi, run_python
from support.small_data import TINY_MODEL_FLAGS, load_mnist_test_set

from tinygrad_cnn import bundled

NOTICE = "using the slower reference back end"
LARGE_OPS_PROGRAM = """
import multiprocessing, sys
import torch

def train_step():
    weight = torch.ones(8, 1, 3, 3, requires_grad=True)
    images = torch.ones(64, 1, 66, 66, dtype=torch.uint8).float()
    (torch.nn.functional.conv2d(images, weight).relu() * 2).mean().backward()
    torch.optim.SGD([weight], lr=1).step()
    print(weight.mean().item(), flush=True)

if __name__ == "__main__":
    train_step()
    if "--worker" in sys.argv:
        worker = multiprocessing.get_context("spawn").Process(target=train_step)
        worker.start()
        worker.join()
"""


@pytest.fixture(autouse=True)
def clean_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TINYGRAD_CNN_REPORTED_FALLBACK", raising=False)


@pytest.fixture
def replace_numba(tmp_path, monkeypatch):
    """Return a function that makes `import numba` execute its argument in subprocesses."""

    def write_module(source):
        (tmp_path / "modules").mkdir()
        (tmp_path / "modules" / "numba.py").write_text(source)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "modules"), prepend=os.pathsep)

    return write_module


def write_program(import_line="import torch"):
    with open("program.py", "w") as file:
        file.write(LARGE_OPS_PROGRAM.replace("import torch", import_line))
    return "program.py"


@pytest.mark.parametrize(
    "source, cause",
    [
        ("raise ModuleNotFoundError('No module named numba')", "ModuleNotFoundError: No module named numba"),
        ("raise OSError('cannot load llvmlite.dll')", "OSError: cannot load llvmlite.dll"),
    ],
    ids=["absent", "broken"],
)
def test_run_reports_a_failed_import_once(replace_numba, source, cause):
    replace_numba(source)
    result = run_python("-m", "tinygrad_cnn", "run", write_program())
    assert result.stdout == "0.75\n"
    assert result.stderr == f"tinygrad_cnn: {NOTICE}, because importing Numba raised {cause}\n"


def test_disabled_jit_is_reported_once_by_a_process_and_its_worker():
    result = run_python(write_program("import tinygrad_cnn as torch"), "--worker", NUMBA_DISABLE_JIT=1)
    assert (result.stdout, result.stderr.count(NOTICE)) == ("0.75\n" * 2, 1)


@needs_mpi
def test_only_one_rank_reports():
    result = run_python(write_program("import tinygrad_cnn as torch"), ranks=2, NUMBA_DISABLE_JIT=1)
    assert (result.stdout.count("0.75"), result.stderr.count(NOTICE)) == (2, 1)


def test_train_and_predict(replace_numba):
    replace_numba("raise ModuleNotFoundError('No module named numba')")
    images, labels = load_mnist_test_set()
    np.savez("digits.npz", x_train=images[:100], y_train=labels[:100])
    training = run_python("-m", "tinygrad_cnn", "train", "--data", "digits.npz", *TINY_MODEL_FLAGS, "--epochs", "1")
    assert "Validation accuracy" in training.stdout and training.stderr.count(NOTICE) == 1
    prediction = run_python("-m", "tinygrad_cnn", "predict", bundled.path("data/samples/7-ruled.jpg"))
    assert "7-ruled.jpg: 7 " in prediction.stdout and prediction.stderr.count(NOTICE) <= 1
