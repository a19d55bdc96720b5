"""Strategies and assertions for comparing a kernel with the reference back end in float64."""

import numpy as np
from hypothesis import strategies as st

from tinygrad_cnn import backends
from tinygrad_cnn.core.window import create_window
from tinygrad_cnn.ops.pooling import create_ceil_window

# Widths on both sides of every vector and tile size.
widths = st.sampled_from([1, 2, 3, 6, 8, 15, 16, 17, 20, 32, 33, 64, 70, 100])
seeds = st.integers(0, 2**32)
shapes = st.builds(
    lambda batch_size, channel_count, image: (batch_size, channel_count, *image),
    st.sampled_from([2, 7, 50]),
    widths,
    st.sampled_from([(), (1,), (3,), (2, 5), (9, 9), (600,)]),
)
LAYOUTS = {
    "row-major": lambda x: x,
    "channels-last": lambda x: np.moveaxis(np.moveaxis(x, min(1, x.ndim - 1), -1).copy(), -1, min(1, x.ndim - 1)),
    "column-major": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "read-only": lambda x: np.broadcast_to(x, x.shape),
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
}


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def draw_array(data, *shape, layouts=tuple(LAYOUTS)):
    values = np.random.default_rng(data.draw(seeds)).standard_normal(shape, np.float32) + np.float32(0.3)
    return LAYOUTS[data.draw(st.sampled_from(layouts))](values)


def draw_window(data, kernel, padding, ceil_mode=False):
    stride, dilation = data.draw(pairs(1, 3)), data.draw(pairs(1, 2))
    extra = data.draw(pairs(0, 9))
    image = tuple(max((k - 1) * d + 1 - 2 * p, 1) + e for k, d, p, e in zip(kernel, dilation, padding, extra))
    return (create_ceil_window if ceil_mode else create_window)(image, kernel, stride, padding, dilation)


def create_square_window(image, kernel, stride=1, padding=0, dilation=1):
    return create_window(*((size, size) for size in (image, kernel, stride, padding, dilation)))


def convert_to_float64(args):
    return [a.astype(np.float64) if getattr(a, "dtype", None) == np.float32 else a for a in args]


def assert_close(actual, expected, min_norm=1.0):
    assert actual.shape == expected.shape
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected)
        return
    assert actual.dtype == np.float32
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    # `min_norm` is for results of a few elements, whose terms may happen to cancel.
    error = np.linalg.norm(actual[finite] - expected[finite])
    assert error <= 1e-5 * max(np.linalg.norm(expected[finite]), min_norm)


def check_primitive(primitive, *args):
    """Assert that the kernel for `primitive` matches its reference and leaves `args` unchanged. Return its result."""
    originals = [np.copy(a) for a in args if isinstance(a, np.ndarray)]
    with backends.use("kernels"):
        actual = primitive(*args)
    with backends.use("reference"):
        expected = primitive(*convert_to_float64(args))
    for pair in zip(actual, expected, strict=True) if isinstance(expected, tuple) else [(actual, expected)]:
        assert_close(*pair)
    for original, argument in zip(originals, (a for a in args if isinstance(a, np.ndarray))):
        np.testing.assert_array_equal(original, argument)
    return actual
