"""Properties that a direct sum has exactly. A norm of the error cannot see them, but ReLU and max pooling do."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.budget import set_example_count
from support.kernel_checks import create_square_window, draw_window, pairs, seeds, widths
from support.small_data import load_mnist_test_set

import tinygrad_cnn as torch
from tinygrad_cnn import backends, models
from tinygrad_cnn.backends.groups import add_groups
from tinygrad_cnn.core import convolution
from tinygrad_cnn.core.window import unfold

pytestmark = pytest.mark.parametrize("backend", ["kernels", "reference"])

# (batch size, input channels, output channels, groups, window), large enough for each method and each kind of block.
LARGE_LAYERS = [
    (16, 32, 64, 1, create_square_window(12, 5)),
    (32, 1, 6, 1, create_square_window(28, 5, 1, 2)),
    (8, 32, 2, 1, create_square_window(24, 5, 1, 2)),
    (2, 8, 16, 1, create_square_window(60, 3, 1, 1)),
    (2, 3, 16, 1, create_square_window(80, 4, 2, 1)),
    (1, 8, 300, 1, create_square_window(30, 3, 1, 1)),
    (4, 24, 24, 24, create_square_window(20, 3, 1, 1)),
]


def draw_small_layer(data):
    groups, window = data.draw(st.integers(1, 2)), draw_window(data, data.draw(pairs(1, 5)), data.draw(pairs(0, 2)))
    return data.draw(st.integers(1, 4)), groups * data.draw(widths), groups * data.draw(widths), groups, window


def for_each_layer(check):
    """Turn `check(layer)` into a test over generated small layers and every large one."""

    @set_example_count(15)
    @given(st.data(), seeds)
    def check_small_layers(backend, data, seed):
        check(Convolution(backend, seed, *draw_small_layer(data)))

    def test(backend):
        check_small_layers(backend)
        for sizes in LARGE_LAYERS:
            check(Convolution(backend, 0, *sizes))

    return test


class Convolution:
    """A layer's three passes on one back end, and random operands for them."""

    def __init__(self, backend, seed, batch_size, in_channels, out_channels, groups, window):
        self.backend, self.generator, self.groups, self.window = backend, np.random.default_rng(seed), groups, window
        self.input_shape = batch_size, in_channels, *window.image
        self.output_shape = batch_size, out_channels, *window.output
        self.weight = self.sample_normal((out_channels, in_channels // groups, *window.kernel))
        self.bias = self.sample_normal(out_channels)

    def run(self, name, *operands):
        with backends.use(self.backend):
            return getattr(convolution, f"compute_{name}")(*operands, add_groups(self.window, self.groups))

    def run_exactly(self, name, *operands):
        """Return the result in float64, which is exact for small integers."""
        converted = (None if operand is None else operand.astype(np.float64) for operand in operands)
        return self.run(name, *converted)

    def sample_normal(self, shape):
        return self.generator.standard_normal(shape, np.float32)

    def sample_regions(self, shape):
        """Return one-channel images of rectangles, labelled 0 to 2."""
        batch_size, _, height, width = shape
        coarse = self.generator.integers(3, size=(batch_size, 1, 2, 2))
        return coarse[:, :, np.arange(height) * 2 // height][..., np.arange(width) * 2 // width]

    def fill_regions(self, labels, channel_count):
        """Return a piecewise-constant image, which is zero where `labels` is."""
        colors = self.sample_normal((3, channel_count)) * np.float32([[0], [1], [1]])
        return np.moveaxis(colors[labels[:, 0]], -1, 1)

    def sample_sparse(self, shape):
        return self.sample_normal(shape) * (self.generator.random((shape[0], 1, *shape[2:])) < 0.04)


def assert_equal_keys_have_equal_pixels(keys, images):
    keys, pixels = (np.moveaxis(array, 1, -1).reshape(-1, array.shape[1]) for array in (keys, images))
    _, first_indices, key_indices = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    np.testing.assert_array_equal(pixels, pixels[first_indices[key_indices]])


def create_one_hot_filters(window):
    """Return (1, cells, height, width) filters, each of which selects one cell of a window."""
    return np.eye(math.prod(window.kernel)).reshape(1, -1, *window.kernel)


@for_each_layer
def test_blank_windows_give_the_bias_and_zero_gradients(layer):
    x, grad = layer.sample_sparse(layer.input_shape), layer.sample_sparse(layer.output_shape)
    ones = np.ones_like(layer.weight)
    for name, operands, masks, blank_value in [
        ("conv2d", (x, layer.weight, layer.bias), (x != 0, ones, None), layer.bias[:, None, None]),
        ("conv2d_input_grad", (grad, layer.weight), (grad != 0, ones), 0),
        ("conv2d_weight_grad", (x, grad), (x != 0, grad != 0), 0),
    ]:
        is_blank, actual = layer.run_exactly(name, *masks) == 0, layer.run(name, *operands)
        np.testing.assert_array_equal(actual, np.where(is_blank, blank_value, actual), name)


@for_each_layer
def test_equal_windows_give_equal_outputs(layer):
    labels = layer.sample_regions(layer.input_shape)
    output = layer.run("conv2d", layer.fill_regions(labels, layer.input_shape[1]), layer.weight, layer.bias)
    assert_equal_keys_have_equal_pixels(unfold(labels, layer.window)[:, 0], output)


@for_each_layer
def test_equal_windows_give_equal_input_gradients(layer):
    labels = layer.sample_regions(layer.output_shape)
    input_grad = layer.run("conv2d_input_grad", layer.fill_regions(labels, layer.output_shape[1]), layer.weight)
    keys = convolution.compute_conv2d_input_grad(labels, create_one_hot_filters(layer.window), layer.window)
    assert_equal_keys_have_equal_pixels(keys, input_grad)


@for_each_layer
def test_pixel_affects_only_its_receptive_field(layer):
    weight = layer.weight * (layer.generator.random(layer.window.kernel) < 0.7)  # a masked filter
    for name, shape, others in [("conv2d", layer.input_shape, [None]), ("conv2d_input_grad", layer.output_shape, [])]:
        images, is_outlier = layer.sample_normal(shape), np.zeros(shape, bool)
        is_outlier[0, :, *map(layer.generator.integers, shape[2:])] = True
        is_reached = layer.run_exactly(name, is_outlier, weight != 0, *others) > 0
        before = layer.run(name, images, weight, *others)
        after = layer.run(name, np.where(is_outlier, np.float32(1e6), images), weight, *others)
        np.testing.assert_array_equal(after != before, is_reached, name)


@for_each_layer
def test_small_integers_stay_exact(layer):
    x, weight, bias, grad = (
        (3 * layer.sample_normal(shape)).round()
        for shape in (layer.input_shape, layer.weight.shape, layer.bias.shape, layer.output_shape)
    )
    for name, *operands in [
        ("conv2d", x, weight, bias),
        ("conv2d_input_grad", grad, weight),
        ("conv2d_weight_grad", x, grad),
    ]:
        np.testing.assert_array_equal(layer.run(name, *operands), layer.run_exactly(name, *operands), name)


@pytest.mark.parametrize("network", [models.CNN9, models.LeNet5, models.TwoConvNet, models.StridedNet])
def test_saliency_of_real_digits_matches_float64(network, backend):
    """A digit's blank background gives ties, and max pooling must resolve them as it does in float64."""
    model = network().eval()
    _, height, width = model.input_shape
    digits = load_mnist_test_set()[0][:32, None, :height, :width] / 255
    gradients = []
    for dtype in (torch.float32, torch.float64):
        images = torch.tensor(digits, dtype=dtype, requires_grad=True)
        with backends.use(backend):
            model.to(dtype)(images).logsumexp(1).sum().backward()
        gradients.append(images.grad.flatten(1).numpy())
    actual, expected = gradients
    assert np.median(np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)) < 1e-5
