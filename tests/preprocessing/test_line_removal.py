import numpy as np

from tinygrad_cnn.preprocessing.line_removal import remove_lines


def test_lines_are_removed_and_a_crossing_stroke_is_preserved():
    stroke = np.zeros((120, 150), np.uint8)
    stroke[20:100, 70:78] = 100
    ruled = stroke.copy()
    ruled[10::25] = 100
    result, has_lines = remove_lines(ruled, 10)
    assert has_lines
    np.testing.assert_array_equal(result, stroke)
    result, has_lines = remove_lines(stroke, 10)
    assert not has_lines and result is stroke
