"""Cases that finite differences cannot check: dtypes, ties, infinities and errors."""

import math

import numpy as np
import pytest

import tinygrad_cnn as torch
from tinygrad_cnn import nn
from tinygrad_cnn.nn import functional as F

INF, NAN = math.inf, math.nan


def compute_gradient(function, values):
    x = torch.tensor(values, requires_grad=True)
    function(x).sum().backward()
    return x.grad.tolist()


def test_type_promotion_matches_pytorch():
    integers, pixels, floats = torch.arange(1, 3), torch.ones(2, dtype=torch.uint8), torch.ones(2)
    for result in (
        integers / 2,
        pixels / 255,
        pixels * 0.5,
        floats + integers,
        floats**integers,
        floats * np.float64(2),
    ):
        assert result.dtype == torch.float32
    assert (floats * torch.tensor(2.0, dtype=torch.float64)).dtype == torch.float32
    assert (pixels + 1).dtype == torch.uint8
    assert (integers > 0).sum().dtype == pixels.sum().dtype == torch.int64


def test_numpy_scalar_as_left_operand_is_differentiable():
    assert compute_gradient(lambda x: np.float64(1) - np.float32(4) * x + np.int64(1) / x, [1.0]) == [-5]


def test_scalar_tensor_converts_to_python_number():
    loss, label = torch.tensor(1.5), torch.tensor(2)
    assert (f"{loss:.2f}", float(loss), sum([loss, loss]).item()) == ("1.50", 1.5, 3)
    assert ["a", "b", "c"][label] == "c" and list(range(label)) == [0, 1] and label == 2


@pytest.mark.parametrize("convert", [float, int])
def test_multi_element_conversion_raises_the_error_that_matplotlib_expects(convert):
    with pytest.raises(ValueError, match="only one element"):
        convert(torch.ones(2))


def test_matmul_squeezes_vector_dimensions():
    matrix, vector = torch.ones(2, 3), torch.ones(3)
    assert [(matrix @ vector).shape, (vector @ matrix.T).shape, (vector @ vector).shape] == [(2,), (2,), ()]


def test_duplicate_indices_accumulate_gradients():
    assert compute_gradient(lambda x: x[[1, 1, 0, 1]], [0.0, 0.0, 0.0]) == [1, 3, 0]


def test_duplicate_indices_accumulate_gradients_in_large_index_select():
    table, index = torch.zeros(4, 600, requires_grad=True), torch.arange(90) % 3
    table.index_select(0, index).backward(torch.arange(90.0)[:, None].expand(90, 600))
    assert table.grad.tolist() == [[total] * 600 for total in (1305, 1335, 1365, 0)]


def test_ties_split_the_gradient_unless_indices_are_returned():
    assert compute_gradient(torch.max, [5.0, 1.0, 5.0]) == [0.5, 0, 0.5]
    assert compute_gradient(lambda x: x.max(0).values, [5.0, 1.0, 5.0]) == [1, 0, 0]
    assert compute_gradient(lambda x: torch.maximum(x, torch.ones(3)), [0.0, 1.0, 2.0]) == [0, 0.5, 1]


def test_gradients_at_zero():
    assert (
        compute_gradient(torch.relu, [0.0])
        == compute_gradient(torch.abs, [0.0])
        == compute_gradient(torch.norm, [0.0])
        == [0]
    )
    assert compute_gradient(lambda x: x**0, [0.0]) == compute_gradient(lambda x: x ** torch.zeros(1), [0.0]) == [0]
    assert compute_gradient(lambda x: torch.zeros(2) ** x, [0.0, 2.0]) == [0, 0]
    assert compute_gradient(lambda x: torch.zeros(1) ** x, [-1.0]) == [-INF]
    assert compute_gradient(lambda x: x.atan2(torch.zeros(2)), [0.0, 1.0]) == [0, 0]
    assert compute_gradient(lambda x: x[:1].atan2(x[1:]), [0.0, 1.0]) == [1, 0]
    assert compute_gradient(torch.std, [2.0, 2.0]) == [0, 0]


def test_second_derivative_of_norm_at_zero_is_zero():
    x, grad_output = torch.zeros(2, requires_grad=True), torch.ones((), requires_grad=True)
    (derivative,) = torch.autograd.grad(x.norm(), x, grad_output, create_graph=True)
    assert [g.tolist() for g in torch.autograd.grad(derivative[0], [x, grad_output])] == [[0, 0], 0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_softplus_gradient_is_sigmoid_below_threshold_and_one_above(dtype):
    def differentiate(values, **options):
        x = torch.tensor(values, dtype=dtype, requires_grad=True)
        return torch.autograd.grad(F.softplus(x, **options).sum(), x)[0].tolist()

    assert differentiate([0.0, 21.0]) == differentiate([0.0, 3.0], threshold=2) == [0.5, 1]
    assert differentiate([0.0, 1.0], beta=3, threshold=2) == [0.5, 1]


def test_elu_does_not_overflow_in_unselected_branch():
    x = torch.tensor(1000.0, requires_grad=True)
    (derivative,) = torch.autograd.grad(F.elu(x), x, create_graph=True)
    assert (derivative.item(), torch.autograd.grad(derivative, x)[0].item()) == (1, 0)


def test_infinite_lower_bound_receives_gradient():
    assert compute_gradient(lambda low: torch.zeros(1).clamp(min=low), [INF]) == [1]


def test_abs_propagates_nan_gradient_at_zero():
    assert math.isnan(*compute_gradient(lambda x: x.abs() * NAN, [0.0]))


def test_binary_cross_entropy_gradient_is_finite_at_zero_and_one():
    gradients = compute_gradient(lambda p: F.binary_cross_entropy(p, torch.ones(2), reduction="sum"), [0.0, 1.0])
    assert gradients == pytest.approx([-1e12, 0])


def test_convolution_with_every_option_matches_explicit_loops():
    x, filters, bias = torch.randn(2, 4, 7, 6), torch.randn(6, 2, 2, 3), torch.randn(6)
    out = F.conv2d(x, filters, bias, stride=(1, 2), padding=(2, 1), dilation=(3, 1), groups=2)
    padded = np.pad(x.numpy(), [(0, 0), (0, 0), (2, 2), (1, 1)])
    assert out.shape == (2, 6, 8, 3)
    for n, o, row, column in np.ndindex(out.shape):
        patch = padded[n, o // 3 * 2 : o // 3 * 2 + 2, row : row + 4 : 3, 2 * column : 2 * column + 3]
        expected = (patch * filters[o].numpy()).sum() + bias[o].item()
        assert out[n, o, row, column].item() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("value", [3.0, -INF])
def test_max_pooling_tie_selects_first_index(value):
    assert compute_gradient(lambda x: F.max_pool2d(x, 2), [[[value] * 2] * 2]) == [[[1, 0], [0, 0]]]


@pytest.mark.parametrize("index", range(4))
def test_max_pooling_propagates_nan_at_any_index(index):
    window = torch.full((4,), INF)
    window[index] = NAN
    assert math.isnan(F.max_pool2d(window.view(1, 2, 2), 2).item())


def test_max_pooling_never_selects_padding_and_limits_its_size():
    assert F.max_pool2d(-torch.ones(1, 2, 2), 3, 1, 1).tolist() == [[[-1, -1], [-1, -1]]]
    with pytest.raises(RuntimeError, match="at most half"):
        F.max_pool2d(torch.ones(1, 5, 5), 3, padding=2)


def test_batch_norm_normalizes_with_biased_variance_and_tracks_unbiased():
    layer = nn.BatchNorm1d(1, eps=1e-12, momentum=0.5)
    assert layer(torch.tensor([[1.0], [7.0]])).flatten().tolist() == pytest.approx([-1, 1])
    assert [value.item() for value in layer.buffers()] == [2, 9.5, 1]
    assert layer.eval()(torch.tensor([[21.0]])).item() == pytest.approx(2 * 9.5**0.5)
    assert layer.running_mean.item() == 2
    with pytest.raises(ValueError, match="more than 1 value.*eval"):
        layer.train()(torch.ones(1, 1))


@pytest.mark.parametrize(
    ("logits", "loss", "gradients"),
    [([3e9, 3e9], math.log(2), [-0.5, 0.5]), ([-500.0, 500.0], 1000, [-1, 1]), ([2.0, -INF], 0, [0, 0])],
)
def test_cross_entropy_of_extreme_logits(logits, loss, gradients):
    label = torch.tensor(0)
    assert F.cross_entropy(torch.tensor(logits), label).item() == pytest.approx(loss)
    assert compute_gradient(lambda x: F.cross_entropy(x, label), logits) == gradients


def test_gradient_is_zero_if_every_label_is_ignored():
    assert compute_gradient(lambda x: F.cross_entropy(x, torch.tensor([-100])), [[1.0, 2.0]]) == [[0, 0]]


@pytest.mark.parametrize("label", [-1, 3])
def test_out_of_range_label_raises_index_error(label):
    with pytest.raises(IndexError, match=f"Target {label} is out of bounds"):
        F.cross_entropy(torch.zeros(2, 3), torch.tensor([0, label]))


def test_dropout_preserves_mean_and_accepts_probability_one():
    out = F.dropout(torch.ones(2000), 0.75)
    assert set(out.tolist()) == {0, 4} and out.mean().item() == pytest.approx(1, abs=0.15)
    assert F.dropout(torch.ones(2), 1.0).tolist() == compute_gradient(lambda x: F.dropout(x, 1.0), [1.0, 2.0]) == [0, 0]


def test_shared_layer_has_one_parameter_and_two_state_dict_keys():
    layer = nn.Linear(1, 1, bias=False)
    net = nn.Sequential(layer, layer)
    assert len(list(net.parameters())) == 1 and list(net.state_dict()) == ["0.weight", "1.weight"]


def test_adam_resumes_exactly_from_state_dict():
    def train(restart):
        w = torch.tensor([1.0, -2.0], requires_grad=True)
        optimizer = torch.optim.Adam([w], lr=0.2)
        for _ in range(5):
            if restart:
                state, optimizer = optimizer.state_dict(), torch.optim.Adam([w])
                optimizer.load_state_dict(state)
            optimizer.zero_grad()
            w.exp().sum().backward()
            optimizer.step()
        return w.tolist()

    assert train(restart=True) == train(restart=False)


def test_float16_gelu_gradient_is_finite_for_large_inputs():
    x = torch.tensor([-2000, -100, 100, 2000], dtype=torch.float16, requires_grad=True)
    F.gelu(x, approximate="tanh").sum().backward()
    assert x.grad.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("divisor", [0.3, -0.3, 2.0, 1e-9, 0.0, INF])
def test_remainder_of_large_tensor_is_exact(divisor):
    x = np.random.default_rng(0).standard_normal(5000, np.float32) * np.float32(10.0) ** (np.arange(5000) % 9 - 6)
    x = np.append(x, np.arange(-9, 9) * np.float32(0.3)).astype(np.float32)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(torch.tensor(x) % divisor, x % np.float32(divisor))


def test_isin_does_not_truncate_a_fractional_test_element():
    assert torch.isin(torch.tensor([2, 3]), 2.5).tolist() == [False, False]


def test_float16_std_mean_is_finite_when_the_variance_overflows():
    assert [value.item() for value in torch.std_mean(torch.tensor([-600.0, 600.0]).half())] == [848.5, 0]


def test_nan_to_num_gradient_is_zero_for_replaced_values():
    assert compute_gradient(torch.nan_to_num, [NAN, -INF, 2.0]) == [0, 0, 1]


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda w: torch.zeros(3).fill_(torch.arange(3.0)), RuntimeError, "0-d tensor"),
        (lambda w: torch.zeros(3).copy_(torch.ones(1, 3)), RuntimeError, "cannot be broadcast"),
        (lambda w: w.sum().backward(inputs=[]), RuntimeError, "inputs cannot be empty"),
        (lambda w: torch.autograd.grad(w.sum(), []), RuntimeError, "inputs cannot be empty"),
        (lambda w: torch.arange(start=3), TypeError, "end= is missing"),
        (lambda w: torch.randint(low=1, size=(2,)), TypeError, "high= is missing"),
        (lambda w: torch.randint_like(w, low=1), TypeError, "high= is missing"),
        (lambda w: F.batch_norm(torch.ones(2, 3), torch.ones(3), w), RuntimeError, "not differentiable"),
        (lambda w: w.view(torch.int32), TypeError, r"view\(dtype\) is not supported"),
    ],
)
def test_invalid_argument_raises(call, error, message):
    with pytest.raises(error, match=message):
        call(torch.ones(3, requires_grad=True))


def test_cat_requires_grad_if_only_an_empty_input_does():
    empty = torch.zeros(0, requires_grad=True)
    torch.cat([empty, torch.ones(2, 2)]).sum().backward()
    assert empty.grad.shape == (0,)
