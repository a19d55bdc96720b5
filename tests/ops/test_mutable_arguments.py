"""Changing a list or a 0-d tensor argument after the forward pass must affect neither the gradient nor later calls."""

import pytest

import tinygrad_cnn as torch
from tinygrad_cnn.nn import functional as F

# x has shape (2, 3, 4, 4). `one`, `two` and `half` are 0-d tensors, `pair` is [1, 2], and `index` is [[[[1], [0]]]].
EXPRESSIONS = """
x.repeat(one, two, 1, 1) ; x.tile(pair) ; x.repeat_interleave(two, one) ; x.flip(pair) ; x.flip(one)
x.roll(pair, pair) ; x.roll(one, two) ; x.rot90(one, pair) ; x.tril(one) ; x.triu(one) ; x[0, 0, 0].diag(one)
x.gather(two, index) ; x.scatter(two, index, x) ; x.scatter_add(two, index, x) ; x.index_select(one, one)
x.index_add(one, index.flatten(), x[:, :2]) ; x.sort(one).values ; x.topk(two, one).values ; x.median(one).values
x.var(pair, correction=one) ; x.std(one) ; x.norm(two, pair) ; x.norm(two + one, one) ; x.logsumexp(pair)
x.cumsum(one) ; x.cumprod(one) ; x.prod(one) ; x.clamp(half, 1) ; x.round(decimals=one) ; x.masked_fill(x > 0, half)
F.leaky_relu(x, half) ; F.elu(x, half) ; F.softplus(x, two, half) ; F.hardtanh(x, half, one)
F.softmax(x, one) ; F.log_softmax(x, one) ; F.huber_loss(x, x * 0, 'none', half) ; F.smooth_l1_loss(x, x * 0, beta=half)
F.pad(x, pair) ; F.pad(x, (one, two), value=half) ; F.pad(x, pair * 2, 'reflect') ; F.unfold(x, pair, one, one, two)
F.interpolate(x, pair, mode='bilinear') ; F.interpolate(x, scale_factor=two) ; F.adaptive_avg_pool2d(x, pair)
F.adaptive_max_pool2d(x, two) ; F.avg_pool2d(x, pair, one, divisor_override=two) ; F.avg_pool1d(x[0], two)
F.conv_transpose2d(x, x.transpose(0, 1), None, pair, one, 0, one) ; F.pixel_shuffle(x.transpose(1, 2), two)
F.layer_norm(x[..., :1, :2], pair, eps=half) ; F.group_norm(x, one, eps=half) ; F.local_response_norm(x, 2, half)
F.normalize(x, two, one) ; F.cosine_similarity(x, x.flip(0), one) ; F.embedding(index, x[0, 0], one)
"""


def create_variables():
    x = torch.randn(2, 3, 4, 4, generator=torch.Generator().manual_seed(0), requires_grad=True)
    scalars = {"one": torch.tensor(1), "two": torch.tensor(2), "half": torch.tensor(0.5)}
    return {"F": F, "x": x, "pair": [1, 2], "index": torch.tensor([[[[1], [0]]]]), **scalars}


def mutate_arguments(variables):
    variables["pair"][:] = [2, 3]
    for name in ("one", "two", "half"):
        variables[name].add_(1)


def compute_gradient(output, x):
    weights = torch.arange(float(output.numel())).reshape(output.shape)
    return torch.autograd.grad(output, x, weights)[0]


@pytest.mark.parametrize("source", " ; ".join(EXPRESSIONS.strip().splitlines()).split(" ; "))
def test_gradient_ignores_mutation_after_forward(source):
    unchanged, changed = create_variables(), create_variables()
    expected = compute_gradient(eval(source, unchanged), unchanged["x"])
    output = eval(source, changed)
    mutate_arguments(changed)
    assert torch.equal(compute_gradient(output, changed["x"]), expected)


def test_tensor_divisor_override_is_not_cached():
    image, divisor = torch.ones(1, 2, 2), torch.tensor(2)
    assert F.avg_pool2d(image, 2, divisor_override=divisor).item() == 2
    assert F.avg_pool2d(image, 2, divisor_override=divisor.fill_(4)).item() == 1
