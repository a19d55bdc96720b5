import math

import pytest

import tinygrad_cnn as torch
from tinygrad_cnn.models import BPNetwork

CORNERS, XOR = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]


@pytest.mark.parametrize("seed", range(3))
def test_a_bp_network_learns_xor(seed):
    torch.manual_seed(seed)
    net = BPNetwork(2, 4, 1)
    assert net.fit(CORNERS, XOR, epochs=600)[-1] < 0.01
    assert net(CORNERS).round().flatten().tolist() == XOR


def test_a_bp_network_approximates_a_sine_between_its_samples():
    net, x = BPNetwork([1, 8, 1], linear_output=True), torch.linspace(-math.pi, math.pi, 30)
    net.fit(x, x.sin())
    midpoints = (x[:-1, None] + x[1:, None]) / 2
    assert (net(midpoints) - midpoints.sin()).abs().max() < 0.1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: BPNetwork(2), "sizes must be"),
        (lambda: BPNetwork().fit(CORNERS, XOR[:3]), "4 inputs but 3 targets"),
        (lambda: BPNetwork().fit(XOR, XOR), r"\(samples, 2\)"),
        (lambda: BPNetwork().fit(CORNERS, [0, 1, -1, 0]), "linear_output=True"),
        (lambda: BPNetwork(linear_output=True).fit(CORNERS, XOR, rate=1e4), "rate below"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises((ValueError, FloatingPointError), match=message):
        call()
