"""clamp's gradients at its bounds, and its integer ranges. Expected values are PyTorch 2.16's."""

import math

import pytest

import tinygrad_cnn as torch
from tinygrad_cnn.nn import functional as F


def compute_gradients(function, *values):
    leaves = [torch.tensor(value, dtype=torch.float32, requires_grad=True) for value in values]
    return [grad.tolist() for grad in torch.autograd.grad(function(*leaves).sum(), leaves)]


@pytest.mark.parametrize(
    "function, expected",
    [
        (lambda x: x.clamp(-2, 3), [0, 0, 1, 0, 0]),
        (lambda x: x.clone().clip_(-2, 3), [0, 0, 1, 0, 0]),
        (lambda x: x.clamp(torch.tensor(-2.0), 3), [0, 0, 1, 0, 0]),
        (lambda x: x.clamp_min(-2), [0, 0, 1, 1, 1]),
        (lambda x: x.clone().clamp_max_(3), [1, 1, 1, 0, 0]),
        (lambda x: x.clamp(3, -2), [0, 0, 0, 0, 0]),
        (lambda x: x.clamp_min(torch.tensor(-2.0)), [0, 0.5, 1, 1, 1]),
        (lambda x: x.clamp(max=torch.tensor(3.0)), [1, 1, 1, 0.5, 0]),
    ],
)
def test_input_gradient_at_and_beyond_the_bounds(function, expected):
    assert compute_gradients(function, [-math.inf, -2, 1, 3, math.inf]) == [expected]


@pytest.mark.parametrize(
    "low, high, expected",
    [
        (1, 3, [[0, 0.5, 1, 0.5, 0], [1, 0.5, 0, 0, 0], [0, 0, 0, 0.5, 1]]),
        (2, 2, [[0, 0, 1, 0, 0], [1, 1, 0, 0, 0], [0, 0, 0, 1, 1]]),
        (3, 1, [[0] * 5, [0] * 5, [1] * 5]),
    ],
)
def test_gradients_of_input_and_tensor_bounds(low, high, expected):
    assert compute_gradients(torch.clamp, [0, 1, 2, 3, 4], [low] * 5, [high] * 5) == expected


def test_integer_bound_outside_the_dtype_does_not_wrap():
    pixels = torch.tensor([0, 7, 255], dtype=torch.uint8)
    assert pixels.clamp(-1, 300).tolist() == [0, 7, 255]
    assert F.relu6(pixels).tolist() == [0, 6, 6]
    with pytest.raises(RuntimeError, match="max=-1 is out of range for torch.uint8"):
        pixels.clamp_max(-1)


def test_cosine_similarity_differentiates_a_norm_below_eps():
    assert compute_gradients(lambda x: F.cosine_similarity(x, torch.tensor([2.0]), 0, eps=1.0), [0.5]) == [[0.5]]
