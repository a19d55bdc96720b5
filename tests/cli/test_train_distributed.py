"""`mpiexec -n 2 tinygrad-cnn train`, with two real ranks."""

import os
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file
from support.processes import needs_mpi, run_python
from support.small_data import TINY_MODEL_FLAGS, run_cli, save_digits

# Rank 1 fails as its second epoch begins, while rank 0 is waiting for its gradients.
FAILING_PROGRAM = """
import sys, time
from tinygrad_cnn.cli import main
from tinygrad_cnn.training import process_group, trainer
train_epoch = trainer.Trainer.train_epoch
def fail_in_second_epoch(self, epoch, *args):
    if epoch == 2 and process_group.get_rank() == 1:
        time.sleep(0.5)
        raise RuntimeError("rank 1 failed")
    return train_epoch(self, epoch, *args)
trainer.Trainer.train_epoch = fail_in_second_epoch
sys.exit(main())
"""


@pytest.fixture(autouse=True)
def digits_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_digits("digits.npz", 86)  # 69 training samples: the last batch is 3 + 2


def train_on_two_ranks(*arguments, program=("-m", "tinygrad_cnn")):
    return run_python(*program, "train", *arguments, ranks=2, check=False)


@needs_mpi
def test_two_ranks_train_as_one_process_does_on_the_concatenated_batches():
    flags = (
        "--data",
        "digits.npz",
        *TINY_MODEL_FLAGS,
        "--no-batch-norm",
        "--dropout",
        "0",
        "--optimizer",
        "sgd",
        "--epochs",
        "2",
    )
    result = train_on_two_ranks(*flags, "--batch-size", "16")
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("2 processes") == result.stdout.count("Validation accuracy") == 1
    assert os.listdir("runs") == ["cnn9-1"]
    run_cli("train", *flags, "--batch-size", "32", "--out", "one")
    actual, expected = load_file("runs/cnn9-1/model.safetensors"), load_file("one/model.safetensors")
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], atol=1e-6)


@needs_mpi
def test_when_one_rank_fails_all_stop_and_the_run_resumes():
    flags = ("--data", "digits.npz", *TINY_MODEL_FLAGS, "--epochs", "3", "--batch-size", "16", "--augment")
    failed = train_on_two_ranks(*flags, "--out", "resumed", program=("-c", FAILING_PROGRAM))
    assert failed.returncode != 0 and "rank 1 failed" in failed.stderr
    assert "mpiexec -n 2" in run_cli("train", "--resume", "resumed")[2]
    assert "Resuming after epoch 1" in train_on_two_ranks("--resume", "resumed").stdout
    train_on_two_ranks(*flags, "--out", "uninterrupted")
    np.testing.assert_equal(load_file("resumed/model.safetensors"), load_file("uninterrupted/model.safetensors"))


def test_under_mpiexec_without_the_extra_nothing_trains(monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "2")
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    status, stdout, stderr = run_cli("train", "--data", "digits.npz")
    assert (status, stdout) == (1, "") and "mpi extra" in stderr and not os.path.exists("runs")
