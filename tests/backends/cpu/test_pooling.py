"""Max pooling on generated shapes and layouts, against the reference in float64."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support.kernel_checks import (
    check_primitive,
    draw_array,
    draw_window,
    pairs,
    widths,
)

from tinygrad_cnn.backends.primitives import compute_window_maxima
from tinygrad_cnn.core.pooling import compute_max_pool2d, compute_max_pool2d_backward
from tinygrad_cnn.core.window import create_window


@given(st.data(), st.integers(1, 3), widths, pairs(1, 3), st.booleans(), st.sampled_from([0, np.nan, -np.inf]))
def test_max_pool(data, batch_size, channel_count, kernel, ceil_mode, special):
    padding = tuple(data.draw(st.integers(0, size // 2)) for size in kernel)
    window = draw_window(data, kernel, padding, ceil_mode)
    if data.draw(st.booleans()):  # windows that tile the image
        window = create_window((3 * kernel[0], 2 * kernel[1]), kernel, kernel, (0, 0), (1, 1))
    x = draw_array(data, batch_size, channel_count, *window.image).round()  # for ties
    x = np.where(x == 0, np.float32(special), x)
    maxima, indices = check_primitive(compute_max_pool2d, x, window)
    np.testing.assert_array_equal(check_primitive(compute_window_maxima, x, window), maxima)
    np.testing.assert_array_equal(maxima, compute_max_pool2d.__wrapped__(x, window)[0])
    check_primitive(compute_max_pool2d_backward, draw_array(data, *indices.shape), indices, window)
