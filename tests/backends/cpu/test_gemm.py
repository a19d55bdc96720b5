"""Matrix products on generated shapes and layouts, against the reference in float64."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.kernel_checks import (
    check_primitive,
    draw_array,
    widths,
)

from tinygrad_cnn.core.linear import compute_matmul


@given(st.data(), widths, st.sampled_from([1, 5, 33, 300, 1100]), widths, st.booleans())
def test_matmul(data, row_count, step_count, column_count, with_bias):
    a, bias = draw_array(data, row_count, step_count), draw_array(data, column_count) if with_bias else None
    check_primitive(compute_matmul, a, draw_array(data, step_count, column_count), bias)
    check_primitive(compute_matmul, a, draw_array(data, column_count, step_count, layouts=["row-major"]).T, bias)


@pytest.mark.parametrize("column_count", [100, 200, 330])
def test_matmul_several_panels_wide(column_count):
    a, b = (np.random.default_rng(0).standard_normal(shape, np.float32) for shape in [(1300, 300), (300, column_count)])
    check_primitive(compute_matmul, a, b, b[0])


@given(
    st.data(),
    widths,
    widths,
    widths,
    st.lists(st.sampled_from([(), (1,), (3,), (2, 1), (2, 3)]), min_size=2, max_size=2),
)
def test_matmul_of_stacks(data, row_count, step_count, column_count, batch_shapes):
    a, b = (
        draw_array(data, *batch_shapes[0], row_count, step_count),
        draw_array(data, *batch_shapes[1], column_count, step_count).mT,
    )
    check_primitive(compute_matmul, a, b, None)


@pytest.mark.parametrize(
    ("a", "b"), [((0, 9, 5), (5, 7)), ((7, 5), (0, 5, 9)), ((0, 9, 5), (1, 5, 7)), ((9, 0), (0, 7))]
)
def test_matmul_of_empty_operands(a, b):
    check_primitive(compute_matmul, np.ones(a, np.float32), np.ones(b, np.float32), None)


@pytest.mark.parametrize("length", [1, 63, 64, 1000, 2**20 + 301])
def test_matmul_of_two_vectors(length):
    a, b = np.random.default_rng(0).random((2, 1, length), np.float32)
    check_primitive(compute_matmul, a, b.T, None)
    check_primitive(compute_matmul, np.full_like(a, 0.1), np.ones_like(a).T, None)


@pytest.mark.parametrize("step_count", [1000, 16_000, 2**20 + 300])
def test_matmul_of_long_rows_of_equal_terms_is_accurate(step_count):
    for value in (0.1, 0.7):
        a, ones = np.full((3, step_count), value, np.float32), np.ones((3, step_count), np.float32)
        check_primitive(compute_matmul, a, ones.T, ones[0, :3])
        check_primitive(compute_matmul, np.asfortranarray(a), ones.T.copy(), ones[0, :3])
