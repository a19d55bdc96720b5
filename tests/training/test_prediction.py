import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

import tinygrad_cnn as torch
from tinygrad_cnn import nn, training
from tinygrad_cnn.training import networks
from tinygrad_cnn.training.model_file import Description, TrainedModel


def create_model(*layers):
    network = nn.Sequential(nn.Flatten(), *layers, nn.Linear(16, 2))
    return TrainedModel(network, Description("linear", {}, (1, 4, 4), ["a", "b"], 0.0, 1.0, False))


def test_overlapping_calls_do_not_suppress_later_warnings(tmp_path):
    Image.fromarray(np.random.default_rng(0).integers(256, size=(300, 300), dtype=np.uint8)).save(tmp_path / "a.png")
    model = create_model()
    with warnings.catch_warnings(record=True, action="always") as records, ThreadPoolExecutor(4) as executor:
        list(executor.map(training.predict, [tmp_path / "a.png"] * 160, [model] * 160))
        warnings.warn("emitted after predict()", stacklevel=1)
    assert [str(record.message) for record in records] == ["emitted after predict()"]


def test_a_network_in_training_mode_predicts_in_eval_mode():
    model, image = create_model(nn.Dropout()), Image.new("L", (4, 4), 200)
    assert training.predict(image, model).probabilities == training.predict(image, model).probabilities


def test_loading_a_model_does_not_rewind_the_random_numbers_of_another_thread(monkeypatch):
    def build_network(*args, build_network=networks.build_network):
        thread = threading.Thread(target=lambda: values.append(torch.rand(1).item()))
        thread.start()
        thread.join()
        return build_network(*args)

    monkeypatch.setattr(networks, "build_network", build_network)
    torch.manual_seed(0)
    expected, values = [torch.rand(1).item() for _ in range(2)], []
    torch.manual_seed(0)
    training.load_model()
    assert [*values, torch.rand(1).item()] == expected
