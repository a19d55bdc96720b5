import gc
import tracemalloc

import pytest
from support.small_data import save_digits

import tinygrad_cnn as torch
from tinygrad_cnn import training
from tinygrad_cnn.training.run import Run


@pytest.fixture(autouse=True)
def digits_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_digits("digits.npz", 400, 200)


@pytest.mark.skipif(torch.cuda.is_available(), reason="a process cannot use both CuPy and its fake")
def test_steps_do_not_synchronize_with_the_gpu(fake_gpu):
    counts = []
    for batch_size in (160, 16):
        settings = training.Settings(
            data="digits.npz", recipe={"batch_size": batch_size}, options={"channels": (2, 2), "hidden": 4}
        )
        trainer = Run(settings, "cuda", quiet=True).trainer
        fake_gpu.waits.clear()
        trainer.train_epoch(1)
        counts.append(len(fake_gpu.waits))
    assert counts[0] == counts[1]


def test_memory_is_constant_without_the_garbage_collector():
    options = {"channels": (4, 8), "hidden": 16}
    trainer = Run(training.Settings(data="digits.npz", recipe={"epochs": 9}, options=options), "cpu", True).trainer
    trainer.train_epoch(1)
    gc.disable()
    tracemalloc.start()
    try:
        memory_usage = [(trainer.train_epoch(epoch), tracemalloc.get_traced_memory()[0])[1] for epoch in range(2, 8)]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert memory_usage[-1] - memory_usage[1] < 100_000  # one step's activations are over a megabyte
