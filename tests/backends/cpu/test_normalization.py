"""Batch normalization on generated shapes and layouts, against the reference in float64."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.kernel_checks import (
    check_primitive,
    draw_array,
    shapes,
)

import tinygrad_cnn as torch
from tinygrad_cnn.backends import cpu
from tinygrad_cnn.core.normalization import batch_norm_backward, compute_batch_statistics, normalize_channels


@torch.no_grad()
def compute_gradients(*args):
    tensors = [torch.Tensor.wrap(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    return tuple(grad.array for grad in batch_norm_backward(*tensors))


@given(st.data(), shapes, st.sampled_from([0, 1000]))
def test_batch_norm(data, shape, offset):
    x, grad = draw_array(data, *shape) + np.float32(offset), draw_array(data, *shape)
    weight, bias, variance = draw_array(data, shape[1]), draw_array(data, shape[1]), abs(draw_array(data, shape[1]))
    mean = draw_array(data, shape[1]) + np.float32(offset)
    check_primitive(compute_batch_statistics, x)
    for affine in [(weight, bias), (None, bias), (weight, None)]:
        check_primitive(normalize_channels, x, mean, variance, 0.01, *affine)
        for training in (False, True):
            check_primitive(compute_gradients, grad, x, affine[0], mean, (variance + 0.01) ** -0.5, training)


def test_batch_norm_input_gradient_in_evaluation_is_independent_of_an_infinite_input():
    x, ones = np.full((50, 3), np.inf, np.float32), np.ones(3, np.float32)
    grad_x, _, _ = cpu.batch_norm_backward(np.ones_like(x), x, 2 * ones, ones, 3 * ones, False)
    np.testing.assert_array_equal(grad_x, 6)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("shape", [(50, 3), (2, 3, 600)])
def test_statistics_of_a_channel_that_is_not_finite(shape, value):
    x = np.random.default_rng(0).standard_normal(shape, np.float32) + np.float32(1000)
    x[1, 1] = value
    check_primitive(compute_batch_statistics, x)


@pytest.mark.parametrize("shape", [(50, 3), (2, 3, 600)])
def test_variance_is_accurate_when_it_is_small_relative_to_the_mean(shape):
    x = 1 + np.random.default_rng(0).standard_normal(shape, np.float32) / 1000
    _, variance = cpu.compute_batch_statistics(x)
    np.testing.assert_allclose(variance, x.var((0, *range(2, x.ndim)), np.float64), rtol=1e-5)
