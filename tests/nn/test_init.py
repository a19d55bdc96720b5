"""Statistics of initialized weights."""

import pytest

import tinygrad_cnn as torch
from tinygrad_cnn import nn


@pytest.mark.parametrize(
    ("fill", "variance"),
    [
        (nn.init.kaiming_normal_, 2 / 450),
        (nn.init.kaiming_uniform_, 2 / 450),
        (nn.init.xavier_normal_, 2 / 1350),
        (nn.init.xavier_uniform_, 2 / 1350),
        (lambda weight: weight, 1 / (3 * 450)),
    ],
)
def test_initial_variance(fill, variance):
    torch.manual_seed(0)
    assert fill(nn.Conv2d(50, 100, 3).weight).var().item() == pytest.approx(variance, rel=0.03)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_default_initialization_draws_what_uniform_draws(dtype):
    torch.manual_seed(1)
    layer = nn.Linear(4, 3, dtype=dtype)
    torch.manual_seed(1)
    for parameter in layer.parameters():
        assert torch.allclose(parameter, torch.empty_like(parameter).uniform_(-0.5, 0.5), atol=1e-3)


def test_constructor_calls_an_overridden_reset_parameters():
    class ConstantLinear(nn.Linear):
        def reset_parameters(self):
            nn.init.ones_(self.weight)

    assert ConstantLinear(2, 1).weight.tolist() == [[1, 1]]


def test_layer_without_inputs_has_a_zero_bias():
    assert nn.Linear(0, 2).bias.tolist() == [0, 0]


def test_truncated_normal_in_the_upper_tail():
    """Beyond a = 10, the mean of a standard normal variable is about a + 1 / a."""
    values = nn.init.trunc_normal_(torch.empty(2000), a=10, b=12)
    assert values.min() >= 10 and values.mean().item() == pytest.approx(10.098, abs=0.01)
