"""A run's output directory: its files, overwriting, locking and interrupted writes."""

import os
import signal
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest
from PIL import Image
from support.small_data import TINY_MODEL_FLAGS, run_cli, save_digits

from tinygrad_cnn import training
from tinygrad_cnn.training import run_directory
from tinygrad_cnn.training.trainer import Trainer

MODEL_PATH = Path("out/model.safetensors")


@pytest.fixture(autouse=True)
def digits_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_digits("digits.npz", 100)


def train_network(seed=0, validation=0.2, overwrite=False, **recipe):
    options = {"channels": (4, 8), "hidden": 32}
    recipe = {"epochs": 2} | recipe
    settings = training.Settings(data="digits.npz", seed=seed, validation=validation, recipe=recipe, options=options)
    return training.train(settings, "out", overwrite, quiet=True)


def interrupt_run(monkeypatch, interrupted_epoch, **arguments):
    def train_epoch(self, epoch, *args, train_epoch=Trainer.train_epoch):
        if epoch == interrupted_epoch:
            raise KeyboardInterrupt
        return train_epoch(self, epoch, *args)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "train_epoch", train_epoch)
        train_network(**arguments)


@pytest.mark.parametrize("validation", [0.2, 0])
def test_train_and_resume_write_the_curves(validation):
    train_network(validation=validation)
    expected = Path("out/curves.png").read_bytes()
    os.remove("out/curves.png")
    training.resume("out", quiet=True)
    assert Path("out/curves.png").read_bytes() == expected
    with Image.open("out/curves.png") as image:
        assert image.size == (990, 396)


def test_overwrite_keeps_the_previous_run_until_the_new_one_ends(monkeypatch):
    train_network()
    previous_files = {path.name: path.read_bytes() for path in Path("out").iterdir()}
    interrupt_run(monkeypatch, 1, seed=1, overwrite=True)
    assert MODEL_PATH.read_bytes() == previous_files["model.safetensors"]
    interrupt_run(monkeypatch, 2, seed=2, overwrite=True)
    assert MODEL_PATH.read_bytes() != previous_files["model.safetensors"]
    assert {path.name: path.read_bytes() for path in Path("out/overwritten-run-1").iterdir()} == previous_files
    training.resume("out", quiet=True)
    assert set(os.listdir("out")) == set(run_directory.RUN_FILES)


def test_deleting_a_backup_keeps_other_files(monkeypatch):
    train_network()
    interrupt_run(monkeypatch, 1, overwrite=True)
    Path("out/overwritten-run-1/notes.txt").touch()
    training.resume("out", quiet=True)
    assert os.listdir("out/overwritten-run-1") == ["notes.txt"]


def test_read_only_model_is_rejected_before_training(monkeypatch):
    train_network()
    monkeypatch.setattr(os, "access", lambda path, mode: path != MODEL_PATH)  # file modes do not apply to root
    with pytest.raises(PermissionError, match="read-only"):
        train_network(overwrite=True)
    assert set(os.listdir("out")) == set(run_directory.RUN_FILES)


def test_a_directory_in_use_rejects_other_runs(monkeypatch):
    def train_epoch(self, *args, train_epoch=Trainer.train_epoch):
        for start_run in (lambda: train_network(overwrite=True), lambda: training.resume("out")):
            with pytest.raises(FileExistsError, match="out is in use"):
                start_run()
        return train_epoch(self, *args)

    interrupt_run(monkeypatch, 2)
    monkeypatch.setattr(run_directory, "LOCK_TIMEOUT", 0)
    monkeypatch.setattr(Trainer, "train_epoch", train_epoch)
    training.resume("out", quiet=True)
    train_network(overwrite=True)


def test_resume_waits_for_a_run_that_is_exiting(monkeypatch):
    interrupt_run(monkeypatch, 2)
    run_directory.lock_directory(Path("out"), locks := ExitStack())
    threading.Timer(0.3, locks.close).start()
    assert len(training.resume("out", quiet=True).history) == 2


def test_ctrl_c_while_pickling_prints_only_the_resume_command():
    save_count = 0

    def interrupt_second_save(frame, event, argument):
        nonlocal save_count
        save_count += event == "call" and frame.f_code is run_directory.save_state.__code__
        if save_count == 2 and event == "call" and frame.f_code.co_name == "save_reduce":
            raise KeyboardInterrupt

    sys.setprofile(interrupt_second_save)
    try:
        status, _, stderr = run_cli("train", "--data", "digits.npz", *TINY_MODEL_FLAGS, "--epochs", "1", "--out", "out")
    finally:
        sys.setprofile(None)
    assert (status, stderr.strip()) == (130, "Interrupted; to resume: tinygrad-cnn train --resume out")
    assert os.listdir("out") == ["state.pth"] and len(training.resume("out", quiet=True).history) == 1


def test_sigint_during_a_write_completes_the_files_of_the_epoch(monkeypatch):
    def save_state(directory, state, save_state=run_directory.save_state):
        if state["history"]:
            signal.raise_signal(signal.SIGINT)
        save_state(directory, state)

    monkeypatch.setattr(run_directory, "save_state", save_state)
    original_handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores SIGINT
    try:
        with pytest.raises(KeyboardInterrupt):
            train_network()
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, original_handler)
    assert sorted(os.listdir("out")) == ["history.csv", "model.safetensors", "state.pth"]
    assert len(run_directory.load_state(Path("out"))["history"]) == 1


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"loss": "MSE"}, "loss must be one of"),
        ({"schedule": "cosine"}, "schedule must be one of"),
        ({"optimizer": "lion"}, "optimizer must be one of"),
        ({"epochs": 0}, "must be positive"),
        ({"loss": "mse", "label_smoothing": 0.1}, "applies to cross-entropy"),
        ({"validation": 20}, "validation must be a fraction"),
    ],
)
def test_invalid_settings_raise_and_write_nothing(arguments, message):
    with pytest.raises(ValueError, match=message):
        train_network(**arguments)
    assert os.listdir() == ["digits.npz"]
