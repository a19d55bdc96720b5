"""Values at the limits of a dtype, and windows and batches large enough for their own code paths."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support.differential import assert_same, assert_same_or_both_raise, compute_gradients, torch

import tinygrad_cnn
from tinygrad_cnn import backends

UNIFORM = np.random.default_rng(0).random(100_000)
NORMAL = np.random.default_rng(0).standard_normal(100)
NEAR_ZERO = np.array([-1e-8, -1e-6, -1e-4, -1e-2, 1e-8, -20])


def evaluate(source, lib, **names):
    return eval(source, {"T": lib, "F": lib.nn.functional, "np": np, **names})


def assert_matches_float64(source, values, dtype, rtol):
    """Compare each element of the result and the gradient with PyTorch's in float64, rounded to `dtype`."""

    def compute(lib, array):
        x = lib.tensor(array, requires_grad=True)
        result = evaluate(source, lib, x=x)
        assert result.dtype == x.dtype
        result.sum().backward()
        return result.detach().numpy(), x.grad.numpy()

    array = np.asarray(values, dtype)
    for actual, expected in zip(compute(tinygrad_cnn, array), compute(torch, array.astype(np.float64))):
        atol = 2 * float(np.finfo(dtype).smallest_subnormal)
        np.testing.assert_allclose(actual.astype(float), expected.astype(dtype).astype(float), rtol, atol)


@pytest.mark.parametrize(
    "source, values",
    [
        ("x.sum()", UNIFORM),
        ("x.mean()", UNIFORM * 100),
        ("x.cumsum(0)[-1]", UNIFORM),
        ("x.norm()", UNIFORM * 30),
        ("x.norm(3)", UNIFORM * 30),
        ("x.std()", NORMAL * 3000),
        ("x.logsumexp(0)", UNIFORM / 10),
        ("x.prod()", [300, 300, 0.01, 0.05]),
        ("x.prod()", [300, 300, 0, 0.01]),
        ("x[T.zeros(5000).long()].sum()", [1, 1]),
        ("F.unfold(x[None, None], (1, 2500)).mean() * 8192", np.ones((1, 5000))),
        ("F.conv2d(x, x.new_ones(1, 1, 1, 2500)).mean() * 1024", np.ones((1, 1, 1, 5000)) / 100),
        ("T.addmm(x[:, :1], x, x.t(), alpha=0.01)", [[200, 200]]),
        ("T.addcdiv(x, x, x.detach(), value=1000)", [300]),
        ("T.lerp(-x.detach(), x, 0.25)", [60000]),
        ("T.cdist(x, x.new_zeros(30, 2))", [[300, 400]]),
        ("x.sigmoid()", [-12, 0, 3]),
        ("F.silu(x)", [-12, 0, 3]),
        ("F.gelu(x)", [-4, -3, 3]),
        ("F.normalize(x)", [[60000, 40000]]),
        ("F.local_response_norm(x, 2)", np.full((1, 3, 1), 300)),
        ("F.batch_norm(x, None, None, training=True)[0]", NORMAL.reshape(50, 2) * 500),
        ("F.scaled_dot_product_attention(x.detach(), x.detach(), x)", np.full((1, 2, 64), 200)),
        ("F.mse_loss(x, T.zeros_like(x))", [300, 0, 0, 0]),
        ("F.smooth_l1_loss(x, T.zeros_like(x), beta=1e-5)", [1e-3]),
        ("F.binary_cross_entropy(x, T.ones_like(x))", [1, 0.5]),
        ("F.nll_loss(x, T.zeros(len(x)).long())", UNIFORM[:, None]),
        ("F.kl_div(x, T.ones_like(x), reduction='batchmean')", -5 * UNIFORM[:, None]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_float16_rounds_only_the_result(source, values):
    assert_matches_float64(source, values, np.float16, 3e-3)


@pytest.mark.parametrize("scale", [1e19, 1e-25])
@pytest.mark.parametrize("source", ["x.std()", "x.view(4, 25).std(1)", "x.norm()", "x.norm(3)", "x.norm(-2)"])
def test_statistics_of_extreme_magnitudes(source, scale):
    assert_matches_float64(source, NORMAL * scale, np.float32, 1e-4)


@pytest.mark.parametrize("backend", ["reference", "kernels"])
@pytest.mark.parametrize(
    "source, values",
    [
        ("x.var()", np.tile(NORMAL, 10) * 1e18),
        ("x.std()", [2**24 - 1, 2**24 - 2]),
        ("x.norm(100)", [100, 101]),
        ("F.elu(x)", NEAR_ZERO),
        ("F.selu(x)", NEAR_ZERO),
        ("F.softplus(x)", NEAR_ZERO),
        ("F.mish(x)", NEAR_ZERO),
        ("F.logsigmoid(-x)", NEAR_ZERO),
        ("F.binary_cross_entropy_with_logits(x, T.ones_like(x), reduction='none')", [10, 20, -20]),
        ("T.lerp(x, T.ones_like(x), T.ones_like(x))", [1e8]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_float32_does_not_cancel_or_overflow(source, values, backend):
    with backends.use(backend):
        assert_matches_float64(source, values, np.float32, 1e-5)


def test_float16_batch_norm_updates_running_statistics():
    def program(lib):
        mean, variance = lib.zeros(2).half(), lib.ones(2).half()
        lib.nn.functional.batch_norm(lib.tensor(NORMAL * 300).view(50, 2).half(), mean, variance, training=True)
        return mean, variance

    assert_same(program)


INVALID_CALLS = """
T.tensor([300], dtype=T.uint8)
T.tensor([-1.0], dtype=T.uint8)
T.tensor([np.int64(200)], dtype=T.int8)
T.tensor([1, float('nan')], dtype=T.long)
T.tensor([2.0**63], dtype=T.long)
T.tensor([2**63])
T.ByteTensor([300])
T.full((2,), 300, dtype=T.uint8)
T.full((2,), 1e5, dtype=T.half)
T.full((2,), T.ones(2))
byte.clone().fill_(np.int64(300))
byte.masked_fill(byte > 0, T.tensor(300))
T.where(byte > 0, byte, 300)
byte**300
byte.add(byte, alpha=300)
byte.clone().random_(300)
T.linspace(0, 300, 3, dtype=T.uint8)
T.randint(-5, 5, (2,), dtype=T.uint8)
T.randint(3, (2,), dtype=T.bool)
T.randperm(300, dtype=T.uint8)
T.randperm(3000, dtype=T.half)
T.randperm(-1)
x.half().uniform_(0, 1e6)
F.scaled_dot_product_attention(x[None], x[None], x[None], T.zeros(5, 2, 2))
F.scaled_dot_product_attention(x[None, :1], x[None], x[None], T.zeros(2, 2))
x.var(unbiased=False, correction=1)
x.sum(dim=0, axis=1)
T.max(x, 0, other=x)
x.scatter(0, T.tensor([[0]]), x, value=3)
T.zeros(2, size=(3,))
T.normal(x, 1.0, size=(3,))
T.add(byte, byte, out=byte.bool())
x.to(T.float64, dtype=T.half)
x.cuda('cpu')
T.Generator('tpu')
F.one_hot(T.tensor([1]), 2.7)
F.max_unpool2d(x[None], x.long()[None], 2, output_size=(9, 9))
F.multi_margin_loss(x, T.tensor([0, 1]), weight=T.ones(5))
F.triplet_margin_loss(x, x, x[0])
F.cross_entropy(x, x, ignore_index=1)
F.cross_entropy(x, T.tensor([0, 1]), T.ones(3, requires_grad=True))
F.softplus(x, beta=T.tensor(2.0, requires_grad=True))
F.leaky_relu(x, T.tensor(2.0, requires_grad=True))
F.elu(x, T.tensor(2.0, requires_grad=True))
F.hardtanh(x, T.tensor(0.0, requires_grad=True))
F.huber_loss(x, x, delta=T.tensor(2.0, requires_grad=True))
F.pad(x, (1, 1), value=T.tensor(2.0, requires_grad=True))
T.full((2,), T.tensor(2.0, requires_grad=True))
T.normal(x, x, requires_grad=True)
x.new(3, size=(2,))
x.requires_grad_().unique().sum().backward()
"""

VALID_CALLS = """
T.tensor([-1, 255.5], dtype=T.int16), T.tensor([-1], dtype=T.uint8), T.tensor(np.array([300]), dtype=T.uint8)
T.arange(256, dtype=T.uint8), T.randint(255, 256, (2,), dtype=T.uint8), T.randperm(256, dtype=T.uint8).sort()[0]
T.tensor([2**63 - 1]), T.full((2,), np.float64(3)), T.full((2,), 2**63 - 1), T.eye(2, dtype=T.bool)
T.Generator().initial_seed(), T.Generator().set_state(T.Generator().manual_seed(5).get_state()).initial_seed()
(T.zeros(100_000).half().uniform_() < 1).all(), (T.zeros(200_000).uniform_(1000, 1001) < 1001).all()
F.max_pool1d(x, 2, []), F.avg_pool1d(x, 2, []), F.kl_div(x, x, size_average=False, reduction='batchmean')
F.dropout(T.ones(100).half(), 0.99999).isnan().any()
x.to(T.float32, False, True) is x, x.to(T.float32, True) is x, x.to('cpu', T.float32, True) is x
T.autograd.grad(F.cross_entropy(x, x, w := T.ones(3, requires_grad=True)), w)
"""


def create_program(source):
    return lambda lib: evaluate(source, lib, x=lib.arange(6.0).view(2, 3), byte=lib.ones(2, dtype=lib.uint8))


@pytest.mark.parametrize("source", INVALID_CALLS.strip().splitlines())
def test_both_libraries_raise(source):
    for lib in (torch, tinygrad_cnn):
        with pytest.raises((RuntimeError, TypeError, ValueError)):
            create_program(source)(lib)


@pytest.mark.parametrize("source", VALID_CALLS.strip().splitlines())
def test_both_libraries_accept(source):
    assert_same(create_program(source))


@pytest.mark.parametrize("enabled", [True, False])
def test_gradient_scaler_skips_a_step_with_infinite_gradients(enabled):
    def program(lib):
        weight, scaler = lib.ones(2, requires_grad=True), lib.GradScaler("cpu", enabled=enabled)
        optimizer, context = lib.optim.SGD([weight], lr=0.5), lib.autocast("cpu")
        for factor in (np.inf, 1.0):
            optimizer.zero_grad()
            with context:
                loss = (weight * factor).sum()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        return weight, scaler.is_enabled()

    assert_same(program)


@given(st.data(), st.sampled_from(["reference", "auto"]), st.sampled_from([0.0, 0.01]), st.booleans())
def test_wide_max_pool(data, backend, nan_fraction, ceil_mode):
    def draw_pair(low, high):
        return data.draw(st.tuples(st.integers(low, high), st.integers(low, high)))

    kernel, stride, dilation, margin = draw_pair(1, 20), draw_pair(1, 4), draw_pair(1, 2), draw_pair(0, 30)
    assume(np.prod(kernel) > 16)
    padding = [data.draw(st.integers(0, size // 2)) for size in kernel]
    rng, shape = np.random.default_rng(0), (2, 2, *np.multiply(kernel, dilation) + margin)
    values = rng.integers(data.draw(st.sampled_from([2, 500])), size=shape).astype(np.float32)
    values[rng.random(shape) < nan_fraction] = np.nan
    values[0, 0] = -np.inf

    def program(lib):
        x, options = lib.tensor(values, requires_grad=True), (kernel, stride, padding, dilation, ceil_mode)
        result = lib.nn.functional.max_pool2d(x, *options, return_indices=True)
        return result, compute_gradients(result, [x], lib), lib.nn.functional.max_pool2d(x.detach(), *options)

    with backends.use(backend):
        assert assert_same_or_both_raise(program)


@pytest.mark.parametrize("options", [(False, True, None), (True, True, None), (True, False, None), (False, True, 7)])
@pytest.mark.parametrize("kernel, stride, padding", [((3, 301), (2, 1), (1, 150)), ((1, 512), (1, 3), 0)])
def test_wide_average_pool(kernel, stride, padding, options):
    def program(lib):
        x = lib.tensor(UNIFORM[:12_000].reshape(1, 2, 4, 1500), requires_grad=True)
        result = lib.nn.functional.avg_pool2d(x, kernel, stride, padding, *options)
        return result, compute_gradients(result, [x], lib)

    assert_same(program)


@pytest.mark.parametrize(
    "shapes",
    [
        ((20, 2, 30), (1, 30, 30)),
        ((30, 30), (20, 30, 2)),
        ((20, 3, 2, 30), (3, 30, 30)),
        ((3, 1, 30, 30), (3, 20, 30, 1)),
        ((20, 1, 2, 300), (20, 300, 2)),
    ],
    ids=str,
)
def test_matmul_with_a_broadcast_operand(shapes):
    def program(lib):
        a, b = (lib.tensor(np.random.default_rng(0).random(shape), requires_grad=True) for shape in shapes)
        return a @ b, (a @ b).is_contiguous(), compute_gradients(a @ b, [a, b], lib)

    assert_same(program)
