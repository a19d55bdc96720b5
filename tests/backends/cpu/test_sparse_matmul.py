"""Products with sparse matrices on generated shapes and layouts, against the reference in float64."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.kernel_checks import (
    check_primitive,
    draw_array,
    seeds,
    shapes,
)

from tinygrad_cnn.backends.primitives import apply_sparse_matrices
from tinygrad_cnn.backends.sparse import SparseMatrix


def draw_sparse_matrix(data, column_count):
    row_count, generator = data.draw(st.sampled_from([1, 3, 17, 40])), np.random.default_rng(data.draw(seeds))
    count = data.draw(st.integers(1, 3 * row_count))
    return SparseMatrix(
        (row_count, column_count),
        *(generator.integers(size, size=count) for size in (row_count, column_count)),
        generator.normal(size=count),
    )


@given(st.data(), shapes, st.booleans())
def test_sparse_matrices(data, shape, has_nans):
    first = data.draw(st.integers(0, len(shape) - 1))
    matrices = tuple(draw_sparse_matrix(data, size) for size in shape[first : first + data.draw(st.integers(1, 3))])
    x = draw_array(data, *shape)
    check_primitive(
        apply_sparse_matrices, np.where(abs(x) < 0.02, np.float32(np.nan), x) if has_nans else x, first, matrices
    )


@pytest.mark.parametrize("channel_count", [1, 3, 20, 40])
@given(data=st.data())
def test_sparse_matrices_on_images(channel_count, data):
    x = draw_array(data, 5, channel_count, 9, 37, layouts=["channels-last", "row-major"])
    check_primitive(apply_sparse_matrices, x, 2, (draw_sparse_matrix(data, 9), draw_sparse_matrix(data, 37)))
