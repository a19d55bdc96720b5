"""ReLU and softmax on generated shapes and layouts, against the reference in float64."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support.kernel_checks import (
    check_primitive,
    draw_array,
    shapes,
)

from tinygrad_cnn.backends.primitives import compute_softmax
from tinygrad_cnn.core.elementwise import compute_relu, compute_threshold
from tinygrad_cnn.core.loss import compute_log_softmax


@given(st.data(), shapes, st.sampled_from([0, np.nan, np.inf]))
def test_relu_and_its_gradient(data, shape, special):
    grad, x = draw_array(data, *shape), draw_array(data, *shape)
    x = np.where(abs(x) < 0.2, np.float32(special), x)
    check_primitive(compute_relu, x)
    np.testing.assert_array_equal(check_primitive(compute_threshold, grad, x), np.where(x <= 0, 0, grad))


@given(st.data(), shapes, st.sampled_from([compute_softmax, compute_log_softmax]), st.sampled_from([0, -np.inf, 1e9]))
def test_softmax(data, shape, primitive, special):
    x, axis = 3 * draw_array(data, *shape), data.draw(st.integers(-len(shape), len(shape) - 1))
    check_primitive(primitive, np.where(abs(x) < 0.2, np.float32(special), x), axis)


def test_softmax_of_a_scalar():
    assert check_primitive(compute_softmax, np.array(3, np.float32), 0) == 1


def test_softmax_of_large_negative_logits():
    check_primitive(compute_softmax, np.random.default_rng(0).random((3, 21), np.float32) - np.float32(200), 1)


def test_softmax_of_a_long_row():
    check_primitive(compute_log_softmax, np.random.default_rng(0).random((2, 100_001), np.float32), 1)
