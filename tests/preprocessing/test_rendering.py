import numpy as np
import pytest

from tinygrad_cnn.preprocessing.morphology import estimate_stroke_width, find_bounds
from tinygrad_cnn.preprocessing.rendering import render_digit


@pytest.mark.parametrize("stroke_width", [2, 12, 20])
def test_digit_is_normalized_to_mnist_size_center_and_stroke_width(stroke_width):
    distance = np.hypot(*np.mgrid[-60:90, -55:55])
    ring = (distance <= 50) & (distance > 50 - stroke_width)
    pixels = np.asarray(render_digit(ring.astype(np.float32))[0])
    assert pixels.shape == (28, 28)
    assert pixels[find_bounds(pixels > 64)].shape == pytest.approx((20, 20), abs=1)
    center = [np.average(indices, weights=pixels) for indices in np.indices(pixels.shape)]
    assert center == pytest.approx([14, 14], abs=0.25)
    assert 2 < estimate_stroke_width(pixels > 127) < 3.6
