"""Traced elementwise formulas and in-place updates, against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.kernel_checks import (
    assert_close,
    convert_to_float64,
    draw_array,
    shapes,
)

from tinygrad_cnn.backends import cpu
from tinygrad_cnn.backends.arrays import ignore_fp_errors
from tinygrad_cnn.backends.cpu.fusion import elementwise, update

SPECIAL_VALUES = st.sampled_from([0, 1, np.nan, np.inf, -np.inf])


FORMULAS = [
    lambda x, y: y / (1 + np.exp(-x)),
    lambda x, y: np.sqrt(abs(x)) * y**2 - x**3,
    lambda x, y: np.where((x > 0) & (y <= 0) | ~(x < 1), np.maximum(x, y), np.minimum(y, 0.5)),
    lambda x, y: (x >= y) * x.clip(-1, 1) + np.isnan(y).astype(x.dtype) + (x == 0) * y + (x != 0) * np.square(y),
]


def is_traced(function, *arrays):
    return elementwise._build_plan(elementwise._Formula(None, function), *map(elementwise._get_layout, arrays))


def draw_operands(data, shape, special):
    other = [size if data.draw(st.booleans()) else 1 for size in shape][data.draw(st.integers(0, len(shape) - 1)) :]
    x, y = draw_array(data, *shape), draw_array(data, *other)
    return [np.where(abs(a) < 0.2, np.float32(special), a) for a in (x, y)] if special else [x, y]


@given(
    st.data(),
    shapes,
    st.sampled_from([*FORMULAS, np.add, np.arctan2, lambda x, y: np.tanh(x) * y, np.greater]),
    SPECIAL_VALUES,
)
def test_elementwise(data, shape, function, special):
    arrays = draw_operands(data, shape, special)[:: data.draw(st.sampled_from([1, -1]))]
    assert_close(cpu.elementwise(function, *arrays), ignore_fp_errors(function, *convert_to_float64(arrays)))


@pytest.mark.parametrize("function", FORMULAS)
@pytest.mark.parametrize("other", [(37,), (3, 300, 1), (3, 300, 37), (300, 1), (3, 1, 1), (3, 1, 37), (300, 37)])
def test_formulas_run_in_the_kernel(function, other):
    x, y = (np.random.default_rng(len(s)).standard_normal(s, np.float32).round(1) for s in ((3, 300, 37), other))
    assert is_traced(function, x, y) and is_traced(np.where, x > 0, x, y)
    assert_close(cpu.elementwise(function, x, y), ignore_fp_errors(function, *convert_to_float64([x, y])))
    np.testing.assert_array_equal(cpu.elementwise(np.where, x > 0, x, y), np.where(x > 0, x, y))


def test_exp_is_accurate_over_its_whole_range():
    x = np.append(np.linspace(-110, 95, 100_000), [np.nan, np.inf, -np.inf]).astype(np.float32)
    expected = ignore_fp_errors(lambda: np.exp(x.astype(np.float64)).astype(np.float32))
    np.testing.assert_allclose(cpu.elementwise(lambda x: np.exp(x), x), expected, rtol=3e-7, atol=2e-45)


def test_tanh_is_accurate_over_its_whole_range():
    magnitudes = np.concatenate([np.linspace(0, 12, 100_000), np.geomspace(1e-44, 3e38, 1000), [np.inf, np.nan]])
    x = np.append(magnitudes, -magnitudes).astype(np.float32)
    actual = cpu.elementwise(np.tanh, x)
    assert is_traced(np.tanh, x) and np.nanmax(abs(actual)) == 1
    np.testing.assert_allclose(actual, np.tanh(x.astype(np.float64)), rtol=2e-7)
    np.testing.assert_array_equal(np.signbit(actual[x == 0]), [False, True])


def test_untraceable_formula_runs_in_numpy():
    x = np.random.default_rng(0).random((701, 801), np.float32)
    assert_close(cpu.elementwise(lambda x: np.log(x + 1), x), np.log(x.astype(np.float64) + 1))
    assert_close(cpu.elementwise(np.arctan2, x[:, 1:], x[0, 1:]), np.arctan2(x[:, 1:], x[0, 1:]))
    assert_close(cpu.elementwise(lambda y: y * x, x), x.astype(np.float64) ** 2)


def apply_rmsprop(weights, grad, square_avg, lr, decay):
    if decay:
        grad = grad + decay * weights
    square_avg += 0.1 * (grad * grad - square_avg)
    weights -= lr * grad / (np.sqrt(square_avg) + 1e-8)


@given(st.data(), shapes, st.sampled_from([0, 0.1]))
def test_update_matches_numpy_bit_for_bit(data, shape, decay):
    weights, square = (draw_array(data, *shape, layouts=("row-major", "strided")) for _ in range(2))
    actual = (weights, draw_array(data, *shape), np.abs(square, out=square))
    expected = [each.copy() for each in actual]
    cpu.update(apply_rmsprop, actual, (0.3, decay), False)
    apply_rmsprop(*expected, 0.3, decay)
    np.testing.assert_array_equal(actual, expected)


def test_update_runs_in_the_kernel_in_many_jobs(monkeypatch):
    monkeypatch.setattr(update, "ignore_fp_errors", None)  # so that falling back to NumPy fails
    actual = np.random.default_rng(0).random((3, 70_001), np.float32)
    expected = actual.astype(np.float64)
    cpu.update(apply_rmsprop, tuple(actual), (0.3, 0.1), True)
    apply_rmsprop(*expected, 0.3, 0.1)
    assert_close(actual, expected)


@pytest.mark.parametrize(("flush", "expected"), [(True, 0), (False, 1e-37)])
def test_update_flushes_only_values_below_the_threshold(flush, expected):
    def negate(x):
        x *= -1

    x = np.array([-1e-30, -1e-37, 1e-37, 1e-30], np.float32)
    cpu.update(negate, (x,), (), flush)
    np.testing.assert_array_equal(x, np.array([1e-30, expected, -expected, -1e-30], np.float32))
