"""Sums on generated shapes and layouts, against the reference in float64."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.kernel_checks import (
    check_primitive,
    draw_array,
    shapes,
)

from tinygrad_cnn.core.reduction import compute_sum


@given(st.data(), shapes, st.sampled_from([None, 3]))
def test_sum(data, shape, divisor):
    axes = tuple(data.draw(st.sets(st.integers(0, len(shape) - 1), min_size=1)))
    check_primitive(compute_sum, draw_array(data, *shape), axes, divisor)


@pytest.mark.parametrize("shape", [(3, 300_001), (3, 100_001, 17)])
def test_sum_over_a_long_inner_axis_is_accurate(shape):
    x = np.full(shape, 0.1, np.float32)
    x[1, 5] = np.inf
    check_primitive(compute_sum, x, (1,), None)


@pytest.mark.parametrize("length", [1000, 16_000, 2**20 + 300])
@pytest.mark.parametrize("value", [0.1, 0.7])
def test_sum_of_equal_terms_is_accurate(length, value):
    check_primitive(compute_sum, np.full((3, length), value, np.float32), (0, 1), None)
