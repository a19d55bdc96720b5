"""Each common misuse raises an error that states the fix."""

import pickle
import re
import warnings

import numpy as np
import pytest
from PIL import Image

import tinygrad_cnn as torch
from tinygrad_cnn import nn, testing
from tinygrad_cnn.nn import functional as F
from tinygrad_cnn.vision import datasets, transforms

NAMESPACE = {
    **{"torch": torch, "nn": nn, "F": F, "np": np, "transforms": transforms, "datasets": datasets},
    "images": torch.ones(4, 1, 6, 6),
    "scores": torch.ones(4, 10),
    "labels": torch.tensor([1, 2, 3, 4]),
    "conv": nn.Conv2d(1, 2, 3),
    "pil_image": Image.new("L", (6, 6)),
}
ADVICE = {
    "conv(pil_image)": "transforms.ToTensor()",
    "conv([images, labels])": "images, labels = batch",
    "conv(images.double())": ".to(torch.float32)",
    "conv(images[:, 0])": "unsqueeze(1)",
    "nn.Linear(36, 2)(images)": "flatten(1)",
    "images.view(-1, 100)": "Each of its 4 samples has 36 values",
    "F.relu(None)": "`return` missing",
    "F.mse_loss(scores, [1.0])": "as_tensor",
    "torch.zeros_like(np.ones(2))": "as_tensor",
    "torch.stack([1.0, 2.0])": "as_tensor",
    "torch.cat(images, images)": "cat([a, b])",
    "np.ones(4) @ scores": "as_tensor",
    "scores @ scores": ".T",
    "scores ^ 2": "write **",
    "scores.astype(float)": "to(dtype)",
    "scores.copy()": "clone()",
    "scores.item()": "tolist()",
    "scores.sum().data[0]": "item()",
    "F.cross_entropy(scores, labels[:, None])": "squeeze(1)",
    "F.cross_entropy(scores, F.one_hot(labels, 10))": "argmax(1)",
    "F.cross_entropy(scores, labels[:3])": "from one batch",
    "F.cross_entropy(scores, labels + 7)": "Number the labels from 0",
    "F.cross_entropy(scores, labels.numpy())": "as_tensor",
    "F.cross_entropy(scores.argmax(1), labels)": "no argmax()",
    "F.cross_entropy(labels, scores)": "and then labels",
    "nn.CrossEntropyLoss(scores, labels)": "is a class",
    "nn.MSELoss(scores, scores)": "is a class",
    "nn.ReLU(scores)": "is a class",
    "nn.Sequential(conv, nn.ReLU)": "Pass an instance",
    "nn.Conv2D": "Did you mean 'Conv2d'?",
    "nn.Embedding(3, 2)(labels)": "num_embeddings",
    "torch.autograd.functional": "does not support",
    "torch.tensor(2, requires_grad=True)": "write 2.0",
    "torch.tensor([[1, 2], [3]])": "equal lengths",
    "torch.tensor([1.0, None])": "has NoneType",
    "torch.tensor(['cat'])": "convert class names to indices",
    "conv.load_state_dict('model.pth')": "torch.load(path)",
    "torch.save(conv.state_dict, 'model.pth')": "state_dict()",
    "transforms.Compose([transforms.ToTensor])": "write ToTensor()",
    "datasets.MNIST(transform=[transforms.ToTensor()])": "Compose",
}


@pytest.mark.parametrize("source", ADVICE)
def test_the_error_states_the_fix(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(Exception, match=re.escape(ADVICE[source])):
        eval(source, NAMESPACE)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "layer",
    [nn.ReLU(), nn.GELU(), nn.Flatten(), nn.MaxPool2d(2), nn.AvgPool2d(2), nn.Dropout2d(), nn.LayerNorm(6)],
    ids=str,
)
def test_a_layer_rejects_an_array(layer):
    with pytest.raises(TypeError, match="expects a tensor, but got ndarray"):
        layer(np.ones((4, 1, 6, 6), np.float32))


def test_an_array_is_noted_once_on_the_error_of_a_users_module():
    class Net(nn.Module):
        def forward(self, x):
            return x.view(-1, 36)

    with pytest.raises(ValueError) as caught:
        nn.Sequential(Net())(np.ones((4, 6, 6)))
    (note,) = caught.value.__notes__
    assert "Net was given ndarray" in note


def test_the_gradient_of_a_computed_tensor_warns_unless_it_is_retained():
    weight = torch.ones(2, requires_grad=True)
    updated = weight - 0.1
    with pytest.warns(UserWarning, match="retain_grad") as caught:
        assert updated.grad is None
    assert caught[0].filename == __file__
    updated.retain_grad()
    with warnings.catch_warnings(action="error"):
        assert weight.grad is None and updated.grad is None and torch.ones(1).grad is None
        updated.sum().backward()
        assert updated.grad.tolist() == [1, 1]


def test_the_broadcast_warning_points_to_the_users_line():
    with pytest.warns(UserWarning, match="broadcast") as caught:
        nn.MSELoss()(torch.ones(4, 1), torch.ones(4))
    assert caught[0].filename == __file__


def test_valid_calls_that_resemble_a_misuse_are_accepted():
    assert nn.CrossEntropyLoss(torch.ones(10)).weight.shape == (10,)
    assert nn.Linear(torch.tensor(3), 2).weight.shape == (2, 3)
    assert (torch.ones(2, dtype=torch.float64) @ np.ones(2)).item() == 2


@pytest.mark.parametrize("op", [torch.tanh, torch.clip, F.relu, F.relu_, F.mse_loss], ids=lambda op: op.__qualname__)
def test_a_model_that_keeps_a_function_can_be_pickled(op):
    model = nn.Identity()
    model.activation = op
    assert pickle.loads(pickle.dumps(model)).activation is op


def test_an_exercise_suggests_a_missing_return():
    with pytest.raises(TypeError) as caught, testing.exercise():
        torch.tensor([print()])
    assert "`return` statement" in caught.value.__notes__[0]
