import tracemalloc

import numpy as np
import pytest

from tinygrad_cnn import backends, nn, training
from tinygrad_cnn.models import Recipe
from tinygrad_cnn.training import metrics
from tinygrad_cnn.training.data.split import create_split
from tinygrad_cnn.training.model_file import Description, TrainedModel


def create_model(class_count):
    classes = [str(index) for index in range(class_count)]
    network = nn.Sequential(nn.Flatten(), nn.Linear(16, class_count))
    return TrainedModel(network, Description("linear", {}, (1, 4, 4), classes, 0.0, 1.0, False))


def create_arrays(image_count):
    return np.random.default_rng(0).integers(256, size=(image_count, 4, 4), dtype=np.uint8), np.arange(image_count) % 10


def test_memory_is_not_the_product_of_the_image_and_class_counts(tmp_path):
    """All logits together have 190 MiB, and the confusion matrix has 95 MiB."""
    model, (images, labels) = create_model(5000), create_arrays(10_000)
    np.savez(tmp_path / "data.npz", x=images, y=labels)
    with backends.use("reference"):
        tracemalloc.start()
        try:
            report = str(training.evaluate(model, tmp_path / "data.npz"))
            metrics.validate_network(model.network, model.description, create_split("", images, labels, None), Recipe())
            peak_bytes = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert "10,000 images" in report and peak_bytes < 70 * 2**20


def test_chunks_do_not_change_the_metrics(monkeypatch):
    model, split = create_model(10), create_split("", *create_arrays(100), None)
    arguments = model.network, model.description, split
    expected_predictions, expected = metrics.predict_split(*arguments), metrics.validate_network(*arguments, Recipe())
    monkeypatch.setattr(metrics, "LOGITS_PER_CHUNK", 70)
    assert np.array_equal(metrics.predict_split(*arguments), expected_predictions)
    assert metrics.validate_network(*arguments, Recipe())[:2] == pytest.approx(expected[:2])
