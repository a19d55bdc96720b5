import math

import pytest

import tinygrad_cnn as torch
from tinygrad_cnn.models import Perceptron

CORNERS, XOR = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]


def test_the_perceptron_follows_the_worked_example():
    perceptron = Perceptron(2)
    result = perceptron.fit([[1, 1], [-1, -1]], [1, 0])
    assert (result.converged, result.passes, result.updates) == (True, 2, [(0, (1, 1), 1)])
    assert perceptron([[1, 1], [-1, 0], [-1, -1]]).tolist() == [1, 0, 0]


def test_the_perceptron_converges_on_linearly_separable_data(device):
    points = torch.randn(60, 3, device=device)
    margin = points @ torch.tensor([1.0, -2.0, 0.5], device=device) + 0.3
    points, labels = points[margin.abs() > 0.2], margin[margin.abs() > 0.2] > 0
    perceptron = Perceptron(3, rate=0.1).to(device)
    assert perceptron.fit(points, labels).converged
    assert perceptron(points).tolist() == labels.tolist()


def test_the_perceptron_detects_a_cycle_on_xor(capsys):
    result = Perceptron().fit(CORNERS, XOR)
    assert not result.converged and result.passes < 10
    assert "No line separates" in capsys.readouterr().out


def test_reaching_max_passes_is_not_reported_as_inseparable():
    result = Perceptron(1).fit([[10.0], [10.1]], [0, 1], max_passes=3)
    assert not result.converged and "higher max_passes" in result.message


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Perceptron(3).fit(CORNERS, XOR), r"shape \(4, 3\)"),
        (lambda: Perceptron().fit(CORNERS, [-1, 1, 1, -1]), "targets must be 0 or 1"),
        (lambda: Perceptron(1).fit([[math.nan]], [1]), "NaN"),
        (lambda: Perceptron(rate=0), "must be positive"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call()
