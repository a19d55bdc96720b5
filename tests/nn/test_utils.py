"""Gradient clipping and parameter vectors."""

import pytest

import tinygrad_cnn as torch
from tinygrad_cnn import nn


def test_clipping_an_exhausted_generator_warns():
    parameters = nn.Linear(2, 1).parameters()
    torch.optim.SGD(parameters)
    with pytest.warns(UserWarning, match="exhausted generator"):
        nn.utils.clip_grad_norm_(parameters, 1.0)


def test_parameters_round_trip_through_a_vector():
    layer = nn.Linear(2, 1)
    nn.utils.vector_to_parameters(torch.arange(3.0), layer.parameters())
    assert layer.weight.tolist() == [[0, 1]]
    assert nn.utils.parameters_to_vector(layer.parameters()).tolist() == [0, 1, 2]
