"""Loading a whole model that the released version pickled."""

import pickle

import pytest
from support.released.pickled_model import FIXTURE_PATH, Network, run_training_step

import tinygrad_cnn as torch
from tinygrad_cnn import nn


@pytest.fixture
def checkpoint():
    return torch.load(FIXTURE_PATH, weights_only=False)


@pytest.mark.parametrize("is_pickled_again", [False, True])
def test_training_continues_with_the_released_results(checkpoint, is_pickled_again):
    objects = pickle.loads(pickle.dumps(checkpoint["objects"])) if is_pickled_again else checkpoint["objects"]
    for expected_output, expected_gradient in checkpoint["results"]:
        output, gradient = run_training_step(*objects)
        assert output == [pytest.approx(row, rel=1e-4) for row in expected_output]
        assert gradient == pytest.approx(expected_gradient, rel=1e-3, abs=1e-5)


def test_members_are_registered(checkpoint):
    model, new_model = checkpoint["objects"][0], Network()
    assert list(model.state_dict()) == checkpoint["keys"] == list(new_model.state_dict())
    assert repr(model) == repr(new_model)
    assert model.double().std.dtype == torch.float64


def test_none_parameter_is_assignable(checkpoint):
    layer = checkpoint["objects"][0].heads["linear"]
    assert layer.bias is None
    layer.bias = nn.Parameter(torch.ones(2))
    assert list(layer.state_dict()) == ["weight", "bias"] and layer.bias.tolist() == [1, 1]


def test_pickled_handle_removes_its_hook(checkpoint):
    model = checkpoint["objects"][0]
    hooked_output = model.heads["gru"](torch.ones(2))
    model.handle.remove()
    assert torch.equal(2 * model.heads["gru"](torch.ones(2)), hooked_output)
