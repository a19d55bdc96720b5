"""`tinygrad-cnn train`: its output, files and flags, and resuming."""

import csv
import errno
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file
from support.small_data import TINY_MODEL_FLAGS, load_mnist_test_set, run_cli, save_digits

from tinygrad_cnn import training
from tinygrad_cnn.training import metrics, networks, run_directory
from tinygrad_cnn.training.trainer import Trainer


@pytest.fixture(autouse=True)
def digits_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_digits("digits.npz", 400, 200)


@pytest.fixture
def no_curves(monkeypatch):
    monkeypatch.setattr(run_directory, "save_curves", lambda *_: None)


def run_train(*flags):
    return run_cli("train", "--data", "digits.npz", *TINY_MODEL_FLAGS, *flags)


def read_model_bytes(run):
    with open(f"{run}/model.safetensors", "rb") as file:
        return file.read()


def test_a_run_learns_and_writes_its_files():
    status, stdout, stderr = run_train("--epochs", "4", "--batch-size", "16", "--lr", "0.01")
    assert (status, stderr) == (0, "")
    lines = stdout.splitlines()
    assert "320 training, 80 validation, 200 test" in stdout and "augmented" in stdout
    assert sum(line.startswith("Epoch") for line in lines) == 4
    assert float(re.fullmatch(r"Test accuracy: (\d+\.\d\d)%", lines[-1])[1]) > 65
    assert sorted(os.listdir("runs/cnn9-1")) == ["curves.png", "history.csv", "model.safetensors", "state.pth"]
    with open("runs/cnn9-1/history.csv") as file:
        history = list(csv.DictReader(file))
    assert [row["epoch"] for row in history] == ["1", "2", "3", "4"]
    assert float(history[-1]["train_loss"]) < float(history[0]["train_loss"])
    _, report, _ = run_cli("evaluate", "--checkpoint", "runs/cnn9-1", "--data", "digits.npz")
    assert report.splitlines()[-1] == lines[-1]


def test_locked_curves_file_is_a_warning(monkeypatch):
    def replace_unless_curves(source, target, replace=os.replace):
        if target.name == "curves.png":
            raise PermissionError(errno.EACCES, "Access is denied", source, None, target)
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace_unless_curves)
    status, stdout, _ = run_train("--epochs", "1")
    assert status == 0 and "curves.png. Is it open in another program?" in stdout
    assert stdout.splitlines()[-1].startswith("Test accuracy")


@pytest.mark.usefixtures("no_curves")
class TestWithoutCurves:
    def test_the_seed_determines_the_result_and_no_run_is_overwritten(self):
        for seed in ("1", "1", "2"):
            run_train("--epochs", "1", "--augment", "--seed", seed)
        first_bytes = read_model_bytes("runs/cnn9-1")
        assert first_bytes == read_model_bytes("runs/cnn9-2") != read_model_bytes("runs/cnn9-3")
        status, _, stderr = run_train("--epochs", "1", "--out", "runs/cnn9-1")
        assert status == 1 and "already contains a run" in stderr and read_model_bytes("runs/cnn9-1") == first_bytes
        assert run_train("--epochs", "1", "--out", "runs/cnn9-1", "--overwrite")[0] == 0
        assert read_model_bytes("runs/cnn9-1") != first_bytes

    @pytest.mark.parametrize(
        "flags, message",
        [
            (["--epochs", "0"], "--epochs"),
            (["--lr", "nan"], "--lr"),
            (["--seed", "-1"], "--seed"),
            (["--validation", "1"], "--validation"),
            (["--optimizer", "lion"], "adamw"),
            (["--model", "vgg"], "lenet5"),
            (["--model", "lenet5", "--dropout", "0.1"], "does not apply to LeNet5"),
            (["--channels", "4"], "2 values"),
            (["--image-size", "2"], "too small"),
            (["--data", "missing"], "missing"),
            (["--out", "digits.npz/run"], "not a directory"),
            (["--validation", "0", "--patience", "1"], "no validation"),
            (["--device", "tpu"], "tpu"),
            (["--resume", "."], "no run to resume"),
        ],
    )
    def test_invalid_input_fails_in_one_line_and_writes_nothing(self, flags, message):
        status, stdout, stderr = run_train(*flags)
        assert status != 0 and stdout == "" and message in stderr and stderr.count("\n") == 1
        assert os.listdir() == ["digits.npz"]

    def test_nan_stops_the_run(self):
        status, stdout, stderr = run_train("--optimizer", "sgd", "--lr", "1e30", "--no-batch-norm")
        assert status == 1 and "NaN" in stderr and "Test accuracy" not in stdout

    @pytest.mark.parametrize(
        "flags",
        [
            ["--model", "lenet5"],
            ["--model", "lenet5", "--classic", "--loss", "mse", "--optimizer", "adam"],
            ["--model", "strided", "--channels", "4,4,4"],
            ["--model", "two-conv", "--channels", "4,4"],
        ],
    )
    def test_each_network_reloads_to_the_same_accuracy(self, flags):
        status, stdout, _ = run_cli("train", "--data", "digits.npz", "--epochs", "1", "--out", "run", *flags)
        assert status == 0
        assert stdout.splitlines()[-1] == f"Test accuracy: {training.evaluate('run', 'digits.npz').accuracy:.2%}"

    def test_the_best_epoch_is_saved_and_patience_stops_early(self, monkeypatch):
        accuracies = iter([0.5, 0.9, 0.7, 0.8, 0.95])
        monkeypatch.setattr(metrics, "compute_accuracy", lambda *_: next(accuracies))
        _, stdout, _ = run_train(
            "--epochs", "9", "--patience", "2", "--schedule", "constant", "--no-augment", "--out", "long"
        )
        assert "Epoch 4/9" in stdout and "Epoch 5/9" not in stdout and "Saved epoch 2" in stdout
        accuracies = iter([0.5, 0.9, 0.9])
        run_train("--epochs", "2", "--schedule", "constant", "--out", "short")
        assert read_model_bytes("long") == read_model_bytes("short")

    def test_without_a_test_set_the_validation_accuracy_is_reported(self):
        save_digits("digits.npz", 100)
        assert run_train("--epochs", "1")[1].splitlines()[-1].startswith("Validation accuracy: ")

    @pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
    @pytest.mark.parametrize("epoch", [1, 3])
    def test_resuming_after_ctrl_c_gives_the_same_files(self, monkeypatch, optimizer, epoch):
        flags = ("--epochs", "3", "--augment", "--optimizer", optimizer)
        run_train(*flags, "--out", "uninterrupted")
        train_epoch = Trainer.train_epoch

        def interrupt_epoch(self, current_epoch, *args):
            result = train_epoch(self, current_epoch, *args)
            if current_epoch == epoch:
                raise KeyboardInterrupt
            return result

        with monkeypatch.context() as patch:
            patch.setattr(Trainer, "train_epoch", interrupt_epoch)
            status, _, stderr = run_train(*flags, "--out", "resumed")
        assert status == 130 and "--resume resumed" in stderr
        assert "settings cannot change" in run_cli("train", "--resume", "resumed", "--epochs", "4")[2]
        assert run_cli("train", "--resume", "resumed")[0] == 0
        assert read_model_bytes("resumed") == read_model_bytes("uninterrupted")
        with open("resumed/history.csv") as resumed, open("uninterrupted/history.csv") as uninterrupted:
            assert resumed.read() == uninterrupted.read()

    @pytest.mark.parametrize("write_count", [1, 2, 4, 5, 6])
    def test_resuming_after_a_full_disk(self, monkeypatch, write_count):
        run_train("--epochs", "2", "--out", "uninterrupted")
        remaining_writes = iter(range(write_count))

        def fsync(_):
            if next(remaining_writes, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fsync)
            status, _, stderr = run_train("--epochs", "2", "--out", "resumed")
        assert status == 1 and "No space left" in stderr and "--resume resumed" in stderr
        assert run_cli("train", "--resume", "resumed")[0] == 0
        assert read_model_bytes("resumed") == read_model_bytes("uninterrupted")

    def test_locked_history_file_does_not_abort_the_run(self, monkeypatch):
        def replace_as_windows_does(source, target, replace=os.replace):
            if target.name == "history.csv" and target.exists():
                raise PermissionError(errno.EACCES, "Access is denied", source, None, target)
            replace(source, target)

        monkeypatch.setattr(os, "replace", replace_as_windows_does)
        status, stdout, _ = run_train("--epochs", "2", "--out", "run")
        assert status == 0 and "history.csv. Is it open in another program?" in stdout
        assert sorted(os.listdir("run")) == ["history.csv", "model.safetensors", "state.pth"]

    def test_resuming_after_being_killed(self):
        flags = ["train", "--data", "digits.npz", *TINY_MODEL_FLAGS, "--epochs", "8"]
        run_cli(*flags, "--out", "uninterrupted")
        with subprocess.Popen(
            [sys.executable, "-m", "tinygrad_cnn", *flags, "--out", "resumed"], stdout=subprocess.PIPE, text=True
        ) as process:
            next(line for line in process.stdout if line.startswith("Epoch 2"))
            process.kill()
        assert "Resuming" in run_cli("train", "--resume", "resumed")[1]
        assert read_model_bytes("resumed") == read_model_bytes("uninterrupted")

    @pytest.mark.parametrize("model", ["cnn9", "strided"])
    def test_training_on_the_gpu_matches_the_cpu_and_resumes(self, cuda, model):
        sizes = [*TINY_MODEL_FLAGS, "--dropout", "0"] if model == "cnn9" else ["--channels", "4,4,4"]
        flags = ("--data", "digits.npz", "--model", model, *sizes, "--epochs", "1", "--augment", "--optimizer", "sgd")
        for device in ("cpu", cuda):
            assert run_cli("train", *flags, "--device", device, "--out", device)[0] == 0
        on_cpu, on_gpu = (load_file(f"{device}/model.safetensors") for device in ("cpu", cuda))
        for name in on_cpu:
            np.testing.assert_allclose(on_gpu[name], on_cpu[name], atol=2e-3)
        assert "cuda" in run_cli("train", "--resume", cuda)[1].splitlines()[0]

    def test_changed_data_is_not_resumed(self):
        run_train("--epochs", "1", "--out", "run")
        images, labels = load_mnist_test_set()
        np.savez("digits.npz", x_train=images[1:401], y_train=labels[1:401])
        assert "has changed" in run_cli("train", "--resume", "run")[2]

    def test_custom_network_trains_and_is_never_imported_implicitly(self, tmp_path, monkeypatch):
        monkeypatch.setattr(networks, "serve_as_torch", lambda: None)  # other tests import PyTorch
        (tmp_path / "custom.py").write_text(
            "from tinygrad_cnn import nn\n"
            "open('imported', 'w').close()\n"
            "class Net(nn.Sequential):\n"
            "    def __init__(self, num_classes):\n"
            "        super().__init__(nn.Flatten(), nn.Linear(784, num_classes))\n"
        )
        custom_flags = ("--data", "digits.npz", "--model", "custom.py:Net")
        assert run_cli("train", *custom_flags, "--epochs", "1", "--out", "run")[0] == 0
        assert set(load_file("run/model.safetensors")) == {"1.weight", "1.bias"}
        os.remove("imported")
        for flags in (["evaluate", "--checkpoint", "run"], ["train", "--resume", "run"]):
            assert "--model custom.py:Net" in run_cli(*flags)[2] and not os.path.exists("imported")
        assert run_cli("evaluate", "--checkpoint", "run", *custom_flags)[0] == 0
        assert "1x20x20" in run_cli("train", *custom_flags, "--image-size", "20")[2]
        assert "available: Net" in run_cli("train", "--model", "custom.py:Other")[2]
