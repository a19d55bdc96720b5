import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from support.small_data import load_mnist_test_set

import tinygrad_cnn as torch
from tinygrad_cnn import bundled
from tinygrad_cnn.training import evaluate, load_model

IMAGES, LABELS = load_mnist_test_set()


@pytest.mark.parametrize(
    "name, min_accuracy", [("cnn9", 0.99), ("lenet5", 0.98), ("strided", 0.97), ("two-conv", 0.96)]
)
def test_the_trained_models_load_and_reach_their_accuracy(tmp_path, name, min_accuracy):
    np.savez(tmp_path / "test.npz", x_test=IMAGES[-1000:], y_test=LABELS[-1000:])
    assert (
        evaluate(Path(__file__).parents[2] / "models" / f"{name}.safetensors", tmp_path / "test.npz").accuracy
        >= min_accuracy
    )


def test_loading_preserves_the_rng_state():
    torch.manual_seed(3)
    expected = torch.rand(2).tolist()
    torch.manual_seed(3)
    load_model()
    assert torch.rand(2).tolist() == expected


@pytest.mark.parametrize(
    "overrides, message",
    [
        ({"format_version": 99}, "upgrade"),
        ({"options": {"hidden": 10**9}}, "sizes do not match"),
        ({"input_shape": [1, 10**6, 28]}, "input_shape"),
        ({"input_shape": [1, 1024, 1024]}, "sizes do not match"),
        ({"input_shape": [1, 40, 40]}, "is incompatible"),
        ({"model": "lenet5"}, "is incompatible with LeNet5"),
        ({"temperature": "hot"}, "corrupt"),
    ],
)
def test_invalid_metadata_is_rejected(tmp_path, overrides, message):
    bundled_path = bundled.path("models/cnn9.safetensors")
    with safetensors.safe_open(bundled_path, "numpy") as file:
        fields = json.loads(file.metadata()["tinygrad_cnn"]) | overrides
    metadata = {"tinygrad_cnn": json.dumps(fields)}
    safetensors.numpy.save_file(safetensors.numpy.load_file(bundled_path), tmp_path / "model.safetensors", metadata)
    with pytest.raises(ValueError, match=message):
        load_model(tmp_path)
