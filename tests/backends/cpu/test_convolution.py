"""Every method of convolution, forced onto generated shapes and layouts, against the reference in float64."""

import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.kernel_checks import check_primitive, create_square_window, draw_array, draw_window, pairs, seeds, widths

import tinygrad_cnn as torch
from tinygrad_cnn.backends.cpu import convolution
from tinygrad_cnn.backends.cpu.allocator import TAIL_PADDING
from tinygrad_cnn.backends.cpu.convolution import direct, pixel_packing, transposed
from tinygrad_cnn.backends.cpu.convolution.layer import FORWARD, INPUT_GRAD, WEIGHT_GRAD, Layer
from tinygrad_cnn.backends.cpu.gemm import sparse_microkernel
from tinygrad_cnn.backends.cpu.gemm.sparse_microkernel import SparseTile
from tinygrad_cnn.backends.cpu.simd import LANES
from tinygrad_cnn.backends.groups import add_groups
from tinygrad_cnn.core.convolution import compute_conv2d, compute_conv2d_input_grad, compute_conv2d_weight_grad
from tinygrad_cnn.core.window import create_window

# (batch size, input channels, output channels, groups, window)
BLOCKED_LAYERS = {
    "threads-divide-the-filters": (1, 33, 96, 1, create_square_window(11, 5, 2, 1)),
    "threads-divide-wide-filters": (2, 40, 192, 1, create_square_window(6, 3, 2)),
    "one-large-image": (1, 3, 20, 1, create_square_window(90, 3, 2, 1)),
    "short-last-block": (37, 3, 20, 1, create_square_window(12, 7, 2, 3)),
    "groups": (67, 24, 40, 2, create_square_window(9, 3, 2, 1)),
    "several-jobs-in-a-part": (7, 70, 70, 1, create_square_window(7, 3, 2, 2)),
    "several-blocks-of-output-channels": (3, 9, 300, 1, create_square_window(6, 3, 1, 1)),
    "depthwise-cropped-gradient": (45, 20, 20, 20, create_square_window(14, 3, 1, 3)),
    "depthwise-adjacent-patches": (45, 20, 20, 20, create_square_window(14, 2, 2)),
    "adjacent-patches": (45, 20, 33, 1, create_square_window(14, 2, 2)),
    "uncovered-row": (45, 20, 33, 1, create_square_window(15, 2, 2)),
    "filter-covers-the-image": (45, 20, 33, 1, create_square_window(5, 5)),
}
ROLES = {direct: (), pixel_packing: (FORWARD, WEIGHT_GRAD), transposed: (INPUT_GRAD, WEIGHT_GRAD)}
LENET_LAYER = 64, 6, 16, 1, create_square_window(14, 5)
CNN9_LAYER = 20, 32, 64, 1, create_square_window(12, 5)


@contextlib.contextmanager
def force_method(method):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(convolution, "choose_method", lambda _, role: method if role in ROLES[method] else direct)
        yield patch


def create_operands(batch_size, in_channels, out_channels, groups, window, density=1.0, seed=0):
    generator = np.random.default_rng(seed)
    x = generator.standard_normal((batch_size, in_channels, *window.image), np.float32).clip(0)
    weight = generator.standard_normal((out_channels, in_channels // groups, *window.kernel), np.float32)
    grad = generator.standard_normal((batch_size, out_channels, *window.output), np.float32)
    return x, weight, grad * (generator.random(grad.shape) < density)


def check_gradients(x, weight, grad, window, groups):
    return (
        check_primitive(compute_conv2d_input_grad, grad, weight, add_groups(window, groups)),
        check_primitive(compute_conv2d_weight_grad, x, grad, add_groups(window, groups)),
    )


def check_drawn_layer(data, batch_size, in_channels, out_channels, groups, window):
    x = draw_array(data, batch_size, in_channels, *window.image)
    weight = draw_array(data, out_channels, in_channels // groups, *window.kernel)
    bias = draw_array(data, out_channels) if data.draw(st.booleans()) else None
    check_primitive(compute_conv2d, x, weight, bias, add_groups(window, groups))
    check_gradients(x, weight, draw_array(data, batch_size, out_channels, *window.output), window, groups)


def check_layer(*sizes):
    (x, weight, grad), (groups, window) = create_operands(*sizes), sizes[3:]
    check_primitive(compute_conv2d, x, weight, weight[:, 0, 0, 0], add_groups(window, groups))
    check_gradients(x, weight, grad, window, groups)


def check_sparse_gradients(x, weight, grad, window, groups, tile=None):
    """Assert that skipping zeros matches the reference, and the dense kernel bit for bit."""
    results = []
    with force_method(direct) as patch:
        if tile:  # each tile takes seconds to compile
            patch.setattr(direct, "choose_sparse_tile", lambda *_: tile)
            for name in ("_plan_input_grad", "_plan_sparse_weight_grad"):
                patch.setattr(direct, name, getattr(direct, name).__wrapped__)
        for is_sparse in (False, True):
            patch.setattr(direct, "is_sparse", lambda *_, is_sparse=is_sparse: is_sparse)
            results.append(check_gradients(x, weight, grad, window, groups))
    for dense, sparse in zip(*results):
        np.testing.assert_array_equal(sparse, dense)


@given(st.data(), st.integers(1, 5), widths, widths, st.integers(1, 3), pairs(1, 4), pairs(0, 3))
def test_convolution(data, batch_size, in_channels, out_channels, groups, kernel, padding):
    window = draw_window(data, kernel, padding)
    check_drawn_layer(data, batch_size, in_channels * groups, out_channels * groups, groups, window)


@given(st.data(), st.integers(1, 5), st.sampled_from([2, 6, 16]), pairs(1, 4), pairs(0, 2))
def test_depthwise_convolution(data, batch_size, channels, kernel, padding):
    check_drawn_layer(data, batch_size, channels, channels, channels, draw_window(data, kernel, padding))


def test_depthwise_convolution_several_vectors_wide():
    check_layer(3, 60, 60, 60, create_window((6, 7), (3, 3), (1, 1), (1, 0), (1, 1)))


@given(st.data(), st.integers(1, 5), st.integers(1, 4), st.integers(1, 8), pairs(1, 4), pairs(1, 3), st.integers(2, 6))
def test_pixel_packing(data, batch_size, in_channels, out_channels, kernel, stride, half_width):
    window = create_window((7, (2 * half_width - 1) * stride[1] + kernel[1]), kernel, stride, (1, 0), (1, 1))
    sizes = batch_size, in_channels, out_channels, 1, window
    assert pixel_packing.pack_layer(Layer(*sizes)).out_channels > out_channels
    with force_method(pixel_packing):
        check_drawn_layer(data, *sizes)


@given(st.data(), st.integers(1, 5), widths, st.integers(1, 5), pairs(1, 4), pairs(0, 4), pairs(1, 2))
def test_transposed_method(data, batch_size, in_channels, out_channels, kernel, padding, dilation):
    window = create_window((8, 9), kernel, (1, 1), padding, dilation)
    with force_method(transposed):
        check_drawn_layer(data, batch_size, in_channels, out_channels, 1, window)


@pytest.mark.parametrize(
    ("batch_size", "in_channels", "out_channels", "image", "kernel", "padding"),
    [(70, 32, 64, 12, 5, 0), (130, 1, 6, 28, 5, 2), (9, 130, 40, 8, 3, 1), (100, 20, 16, 28, 1, 0)],
)
def test_convolution_in_many_jobs(batch_size, in_channels, out_channels, image, kernel, padding):
    check_layer(batch_size, in_channels, out_channels, 1, create_square_window(image, kernel, 1, padding))


@pytest.mark.parametrize("thread_count", [1, 2, 3])
@pytest.mark.parametrize("name", BLOCKED_LAYERS)
def test_convolution_in_blocks(name, thread_count, threads):
    threads(thread_count)
    check_layer(*BLOCKED_LAYERS[name])


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("operand", range(3))
@pytest.mark.parametrize("padding", [0, 4])
@pytest.mark.parametrize("method", [direct, pixel_packing, transposed])
def test_non_finite_value_reaches_only_its_own_sums(method, padding, operand, value):
    window = create_square_window(10, 3, 1, padding)
    x, weight, grad = operands = [np.abs(each) + 1 for each in create_operands(2, 20, 2, 1, window)]
    operands[operand].flat[0] = value
    with force_method(method):
        check_primitive(compute_conv2d, x, weight, None, window)
        check_gradients(x, weight, grad, window, 1)


@given(st.data(), st.integers(1, 5), widths, widths, st.integers(1, 3), pairs(1, 4), pairs(0, 3))
def test_sparse_gradients(data, batch_size, in_channels, out_channels, groups, kernel, padding):
    groups = 1 if in_channels == out_channels == 1 else groups  # a depthwise layer has no sparse plan
    window, density = draw_window(data, kernel, padding), data.draw(st.sampled_from([0.2, 0.02, 1, 0]))
    sizes = batch_size, in_channels * groups, out_channels * groups, groups, window
    check_sparse_gradients(*create_operands(*sizes, density, data.draw(seeds)), window, groups, SparseTile(2, 1))


@pytest.mark.parametrize("thread_count", [1, 2, 3])
@pytest.mark.parametrize("name", [name for name in BLOCKED_LAYERS if "depthwise" not in name])
def test_sparse_gradients_in_blocks(name, thread_count, threads):
    threads(thread_count)
    *_, groups, window = sizes = BLOCKED_LAYERS[name]
    check_sparse_gradients(*create_operands(*sizes, 0.2), window, groups, SparseTile(2, 1))


@pytest.mark.parametrize("sizes", [LENET_LAYER, CNN9_LAYER], ids=["lenet5", "cnn9"])
def test_sparse_gradients_with_the_chosen_tile(sizes):
    check_sparse_gradients(*create_operands(*sizes, 0.2), sizes[4], 1)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("index", [0, -1])
@pytest.mark.parametrize("operand", range(3))
@pytest.mark.parametrize("padding", [0, 1])
def test_sparse_gradients_keep_zero_times_a_non_finite_value(padding, operand, index, value):
    window = create_square_window(9, 3, 1, padding)
    operands = create_operands(19, 5, 11, 1, window, 0.1)
    operands[operand].flat[index] = value
    check_sparse_gradients(*operands, window, 1, SparseTile(2, 1))


@pytest.mark.parametrize("role", [INPUT_GRAD, WEIGHT_GRAD])
def test_gradient_after_max_pool_is_sparse_and_a_dense_one_is_not(role):
    output = torch.randn(20, 64, 8, 8, requires_grad=True)
    torch.nn.functional.max_pool2d(output.relu(), 2).sum().backward()
    grad = output.grad.permute(0, 2, 3, 1).flatten().numpy()
    assert direct.is_sparse(grad, Layer(*CNN9_LAYER), role)
    assert not direct.is_sparse(grad + 1, Layer(*CNN9_LAYER), role)


@given(st.integers(1, 49), st.integers(1, 5000))
def test_sparse_tile_divides_the_panels_and_reads_within_the_tail_padding(run_count, column_count):
    tile = sparse_microkernel.choose_sparse_tile(run_count, column_count)
    panel_count, overread = divmod(-column_count, tile.vector_count * LANES)
    assert run_count * panel_count % tile.panel_count == 0
    assert 4 * overread <= TAIL_PADDING
