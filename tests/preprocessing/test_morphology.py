import numpy as np
import pytest

from tinygrad_cnn.preprocessing.morphology import dilate, erode, estimate_stroke_width, find_bounds


@pytest.mark.parametrize("radii", [(0, 1), (2, 0), (3, 3), (20, 20)])
@pytest.mark.parametrize("operation, reduce", [(dilate, np.max), (erode, np.min)])
def test_windows_are_clipped_at_the_border(operation, reduce, radii):
    image = np.random.default_rng(0).integers(0, 256, (7, 9), np.uint8)
    padded = np.pad(image, [(radius, radius) for radius in radii], mode="edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, [2 * radius + 1 for radius in radii])
    np.testing.assert_array_equal(operation(image, *radii), reduce(windows, axis=(2, 3)))


def test_stroke_width_and_bounds_of_a_ring():
    distance = np.hypot(*np.mgrid[-50:51, -60:61])
    ring = (distance >= 30) & (distance <= 40)
    assert estimate_stroke_width(ring) == pytest.approx(10, rel=0.03)
    assert find_bounds(ring) == (slice(10, 91), slice(20, 101))
