"""From equal weights and batches, each network's losses match PyTorch's for 20 steps.

PyTorch runs this package's source of the network: its modules are executed again with `nn` bound to `torch.nn`.
"""

import importlib.util
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from support.differential import torch

import tinygrad_cnn
from tinygrad_cnn import bundled, models
from tinygrad_cnn.vision.idx import read_idx

STEP_COUNT, BATCH_SIZE = 20, 32


def load_class_with_pytorch(network):
    with mock.patch.dict(sys.modules, tinygrad_cnn=SimpleNamespace(nn=torch.nn, **{"__path__": []})):
        for name in (models.Classifier.__module__, network.__module__):
            spec = importlib.util.spec_from_file_location(name, sys.modules[name].__file__)
            sys.modules[name] = module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
    return getattr(module, network.__name__)


def create_model_pair(name):
    """Return our network and PyTorch's, with equal weights."""
    options = {"dropout": 0.0} if name == "cnn9" else {}  # the two libraries draw different masks
    model, reference_model = models.MODELS[name](**options), load_class_with_pytorch(models.MODELS[name])(**options)
    assert isinstance(reference_model, torch.nn.Module) and repr(model) == repr(reference_model)
    reference_model.load_state_dict({key: torch.tensor(value.numpy()) for key, value in model.state_dict().items()})
    return model, reference_model


@pytest.fixture(scope="module")
def digits():
    directory = bundled.path("data/MNIST")
    images, labels = (read_idx(next(directory.rglob(f"t10k-{kind}-*"))) for kind in ("images", "labels"))
    return images[: STEP_COUNT * BATCH_SIZE, None] / np.float32(255), labels[: STEP_COUNT * BATCH_SIZE].astype(np.int64)


def compute_loss_history(lib, net, images, labels, optimizer_name):
    options = {"lr": 0.01, "momentum": 0.9} if optimizer_name == "SGD" else {"lr": 0.001}
    optimizer, history = getattr(lib.optim, optimizer_name)(net.parameters(), **options), []
    _, height, width = net.input_shape
    for batch, targets in zip(np.split(images[..., :height, :width], STEP_COUNT), np.split(labels, STEP_COUNT)):
        optimizer.zero_grad()
        loss = lib.nn.functional.cross_entropy(net(lib.tensor(batch)), lib.tensor(targets), label_smoothing=0.1)
        loss.backward()
        optimizer.step()
        history.append(loss.item())
    return [*history, lib.nn.functional.cross_entropy(net.eval()(lib.tensor(batch)), lib.tensor(targets)).item()]


# In float32 the runs diverge: rounding changes a ReLU's sign, and Adam amplifies a gradient that is nearly zero.
# float64 shows that the arithmetic itself is the same.
@pytest.mark.parametrize(
    ("optimizer_name", "dtype", "tolerance"),
    [("SGD", "float32", 5e-3), ("AdamW", "float32", 2e-2), ("AdamW", "float64", 1e-8)],
)
@pytest.mark.parametrize("name", models.MODELS)
def test_losses_match_pytorch(name, optimizer_name, dtype, tolerance, digits):
    model, reference_model = create_model_pair(name)
    model.to(getattr(tinygrad_cnn, dtype))
    reference_model.to(getattr(torch, dtype))
    sample_count = STEP_COUNT * (BATCH_SIZE if dtype == "float32" else 3)  # float64 has no fast kernels
    digits = digits[0][:sample_count].astype(dtype), digits[1][:sample_count]
    expected = compute_loss_history(torch, reference_model, *digits, optimizer_name)
    np.testing.assert_allclose(
        compute_loss_history(tinygrad_cnn, model, *digits, optimizer_name), expected, rtol=tolerance
    )


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize("name", models.MODELS)
def test_input_gradients_of_real_digits_match_pytorch(name, is_training, digits):
    """A few images may differ, where rounding resolves a near tie the other way, so the median is compared."""
    model, reference_model = create_model_pair(name)
    _, height, width = model.input_shape
    gradients = []
    for lib, network in ((tinygrad_cnn, model), (torch, reference_model)):
        images = lib.tensor(digits[0][:64, :, :height, :width], requires_grad=True)
        lib.nn.functional.cross_entropy(network.train(is_training)(images), lib.tensor(digits[1][:64])).backward()
        gradients.append(images.grad.flatten(1).numpy())
    actual, expected = gradients
    assert np.median(np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)) < 1e-5
