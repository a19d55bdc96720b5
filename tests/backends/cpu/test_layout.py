"""Copies between memory layouts."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.kernel_checks import (
    draw_array,
    shapes,
)

from tinygrad_cnn.backends import cpu
from tinygrad_cnn.backends.cpu import layout
from tinygrad_cnn.backends.cpu.layout import is_channels_last, to_channels_first, to_channels_last


@pytest.mark.parametrize(
    "source", ["x", "x[:, ::-1]", "x[::-1]", "x[:1]", "x[:, :1]", "x[0, 0, ...]", "wide[:, 3:804]"]
)
@pytest.mark.parametrize("target", ["x.copy()", "wide.copy()[:, 1:802]"])
def test_large_assignments(source, target):
    wide = np.random.default_rng(0).random((401, 810), np.float32)
    out, value = (eval(each, {"wide": wide, "x": 1 - wide[:, :801]}) for each in (target, source))
    out += 1
    cpu.assign(out, value)
    np.testing.assert_array_equal(out, np.broadcast_to(value, out.shape))
    if out.base is not None:
        np.testing.assert_array_equal(out.base[:, [0, 802]], wide[:, [0, 802]])


@pytest.mark.parametrize("source", ["x[:, 1:-1, 2:-3]", "x[::-1, 2:, 5:]", "x[:, :1:-1, :37]"])
def test_large_assignments_of_blocks_run_in_the_kernel(source, monkeypatch):
    monkeypatch.setattr(layout, "ignore_fp_errors", None)  # so that falling back to NumPy fails
    x, out = np.random.default_rng(0).random((51, 32, 42), np.float32), np.zeros((51, 33, 40), np.float32)
    expected = out.copy()
    expected[:, 1:31, 2:39] = value = eval(source, {"x": x})
    cpu.assign(out[:, 1:31, 2:39], value)
    np.testing.assert_array_equal(out, expected)


@given(st.data(), shapes)
def test_copy(data, shape):
    x = draw_array(data, *shape).transpose(data.draw(st.permutations(range(len(shape)))))
    out = cpu.copy(x)
    assert out.flags.c_contiguous and not np.shares_memory(out, x)
    np.testing.assert_array_equal(out, x)
    np.testing.assert_array_equal(to_channels_first(to_channels_last(x)), x)


@given(st.data(), shapes)
def test_reshape(data, shape):
    x = draw_array(data, *shape).transpose(data.draw(st.permutations(range(len(shape)))))
    actual, expected = cpu.reshape(x, (len(x), -1)), x.reshape(len(x), -1)
    np.testing.assert_array_equal(actual, expected)
    assert np.shares_memory(actual, x) == np.shares_memory(expected, x)


def test_assignment_between_overlapping_views():
    x = np.random.default_rng(0).random((701, 801), np.float32)
    expected = x[:-1].copy()
    cpu.assign(x[1:], x[:-1])
    np.testing.assert_array_equal(x[1:], expected)


def test_empty_in_order_of_keeps_channels_last():
    like = to_channels_first(np.ones((2, 4, 5, 3), np.float32))
    out = cpu.empty_in_order_of(like, (2, 7, 4, 5), like.dtype)
    assert out.shape == (2, 7, 4, 5) and is_channels_last(out)
