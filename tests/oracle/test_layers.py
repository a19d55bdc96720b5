"""Compares layers, containers, initializers and distributions with PyTorch."""

from collections import OrderedDict

import numpy as np
import pytest
from support.differential import assert_same, compute_gradients, torch

import tinygrad_cnn

IMAGE, SIGNAL, MATRIX = (3, 4, 6, 6), (3, 4, 6), (5, 4)
LAYERS = {
    MATRIX: """Linear(4, 3) ; Linear(np.int64(4), 3, bias=False) ; Identity(7) ; Unflatten(1, (2, 2)) ; BatchNorm1d(4)
        ReLU() ; ReLU(True) ; LeakyReLU(0.2, inplace=True) ; PReLU() ; ELU() ; GELU() ; GELU('tanh') ; SiLU() ; SELU()
        Mish() ; Softplus() ; Sigmoid() ; Tanh() ; Softmax(1) ; Softmax() ; LogSoftmax(dim=1) ; Hardtanh() ; ReLU6()
        Hardswish() ; Hardsigmoid() ; LogSigmoid() ; Softsign() ; Dropout(0.0) ; LayerNorm(4) ; LSTM(4, 3)
        RNNCell(4, 3, nonlinearity='relu') ; LSTMCell(4, 3) ; GRUCell(4, 3, bias=False)
        Sequential(nn.Linear(4, 3), nn.Sequential(nn.ReLU(), nn.Linear(3, 2)), nn.Tanh())
        Sequential(OrderedDict(a=nn.Linear(4, 3), b=nn.ReLU(), c=nn.Linear(3, 2)))[:-1]""",
    SIGNAL: """Conv1d(4, 2, 3, 2, 1) ; ConvTranspose1d(4, 2, 3, 2) ; MaxPool1d(2) ; AvgPool1d(2) ; BatchNorm1d(4)
        AdaptiveAvgPool1d(4) ; AdaptiveMaxPool1d(1) ; Dropout1d(0.0) ; LayerNorm([4, 6], bias=False)
        RNN(6, 5, 2, 'relu', batch_first=True) ; LSTM(6, 5, 2, bidirectional=True) ; GRU(6, 5, 2, batch_first=True)
        TransformerEncoder(nn.TransformerEncoderLayer(6, 2, 8, 0.0, 'gelu', batch_first=True), 2)
        TransformerEncoderLayer(6, 3, 8, 0.0, norm_first=True)""",
    IMAGE: """Conv2d(4, 2, 3) ; Conv2d(4, 6, (3, 2), 2, 1, 2, 2, False) ; Conv2d(4, 2, 2, padding='same')
        Conv2d(4, 2, 3, padding=(1, 2), padding_mode='reflect') ; Conv2d(4, 2, 2, 1, 'same', padding_mode='circular')
        ConvTranspose2d(4, 6, 4, 2, 1, bias=False) ; ConvTranspose2d(4, 6, 3, 2, 1, 1, 2) ; MaxPool2d(2) ; Flatten()
        MaxPool2d(3, 2, 1, return_indices=True, ceil_mode=True) ; AvgPool2d(2) ; AdaptiveAvgPool2d((1, 1))
        AdaptiveMaxPool2d(4) ; BatchNorm2d(4) ; BatchNorm2d(4, 0.8, None) ; BatchNorm2d(4, affine=False) ; PReLU(4)
        BatchNorm2d(4, track_running_stats=False) ; GroupNorm(2, 4) ; InstanceNorm2d(4, affine=True) ; Dropout2d(0.0)
        Upsample(scale_factor=2) ; Upsample((7, 9), mode='bilinear') ; UpsamplingBilinear2d(scale_factor=2)
        UpsamplingNearest2d(9) ; PixelShuffle(2) ; ZeroPad2d(1) ; ReflectionPad2d(2) ; ReplicationPad2d((1, 0, 2, 1))
        ConstantPad2d(1, 3.5) ; LocalResponseNorm(2)""",
}
CASES = [(source.strip(), shape) for shape, text in LAYERS.items() for source in text.replace("\n", ";").split(";")]


def create_module(source, lib):
    return eval(f"nn.{source}", {"nn": lib.nn, "T": lib, "np": np, "OrderedDict": OrderedDict})


def create_random_tensor(lib, shape, seed=0):
    return lib.tensor(np.random.default_rng(seed).standard_normal(tuple(shape)), dtype=lib.float32)


def set_seeded_weights(module, lib):
    for seed, parameter in enumerate(module.parameters()):
        parameter.data = create_random_tensor(lib, parameter.shape, seed) / 2
    return module


@pytest.mark.parametrize(("source", "shape"), CASES)
def test_layer(source, shape):
    def run_program(lib):
        layer, results = set_seeded_weights(create_module(source, lib), lib), []
        for seed, training in enumerate([True, True, False]):
            x = create_random_tensor(lib, shape, seed).requires_grad_()
            output = layer.train(training)(x * 1)
            results += [output, compute_gradients(output, [x, *layer.parameters()], lib)]
        return repr(layer).replace("NonDynamicallyQuantizable", ""), results, layer.state_dict()

    assert_same(run_program)


@pytest.mark.parametrize(
    "source",
    [
        "Linear(300, 200)",
        "Conv2d(20, 200, 5, groups=2)",
        "ConvTranspose2d(20, 200, 3)",
        "Embedding(300, 50, -1)",
        "LSTM(50, 100)",
        "MultiheadAttention(200, 2)",
        "BatchNorm2d(3)",
    ],
)
def test_default_initialization(source):
    torch.manual_seed(0)
    tinygrad_cnn.manual_seed(0)
    for actual, expected in zip(
        create_module(source, tinygrad_cnn).parameters(), create_module(source, torch).parameters()
    ):
        assert actual.std().item() == pytest.approx(expected.std().item(), rel=0.15)
        assert actual.abs().max().item() == pytest.approx(expected.abs().max().item(), rel=0.2)


@pytest.mark.parametrize(
    "call",
    [
        "xavier_uniform_(w, 2.0)",
        "xavier_normal_(w, nn.init.calculate_gain('tanh'))",
        "kaiming_uniform_(w, a=5**0.5)",
        "kaiming_normal_(w, mode='fan_out', nonlinearity='relu')",
        "trunc_normal_(w, 0.5, 2.0)",
        "orthogonal_(w, 3)",
        "uniform_(w, -1, 3)",
        "normal_(w, 1, 0.02)",
    ],
)
def test_initializers_give_the_same_distribution(call):
    def compute_quantiles(lib):
        lib.manual_seed(0)
        weight = eval(f"nn.init.{call}", {"nn": lib.nn, "w": lib.nn.Parameter(lib.empty(100, 40, 3, 3))})
        return np.quantile(weight.detach().numpy(), [0.01, 0.2, 0.5, 0.8, 0.99])

    expected = compute_quantiles(torch)
    np.testing.assert_allclose(compute_quantiles(tinygrad_cnn), expected, atol=0.02 * np.ptp(expected))


@pytest.mark.parametrize(
    "source",
    [
        "CrossEntropyLoss(T.arange(4.0), ignore_index=1, label_smoothing=0.1)",
        "CrossEntropyLoss(size_average=False)",
        "NLLLoss(reduce=False)",
        "MSELoss(reduction='sum')",
        "L1Loss()",
        "MultiMarginLoss(2, 0.5)",
        "CosineSimilarity()",
        "PairwiseDistance(1)",
        "SmoothL1Loss(beta=0.2)",
        "HuberLoss(delta=0.2)",
        "BCELoss(T.arange(4.0))",
        "BCEWithLogitsLoss(pos_weight=T.arange(4.0))",
        "KLDivLoss(reduction='batchmean')",
    ],
)
def test_loss(source):
    def run_program(lib):
        criterion, x = create_module(source, lib), create_random_tensor(lib, MATRIX).requires_grad_()
        takes_class_indices = source.startswith(("Cross", "NLL", "Multi"))
        loss = criterion(
            x.sigmoid(),
            lib.tensor([0, 1, 3, 2, 3]) if takes_class_indices else create_random_tensor(lib, MATRIX, 1).sigmoid(),
        )
        return repr(criterion), loss, compute_gradients(loss, [x], lib), criterion.state_dict()

    assert_same(run_program)


def test_attention_with_masks():
    def run_program(lib):
        layer = set_seeded_weights(lib.nn.MultiheadAttention(6, 2), lib)
        query, memory = create_random_tensor(lib, (4, 3, 6)), create_random_tensor(lib, (5, 3, 6), 1)
        padding = lib.arange(5) > lib.tensor([[4], [2], [1]])
        return layer(query, memory, memory, padding, attn_mask=lib.ones(4, 5).triu(1).bool())

    assert_same(run_program)


def test_names_order_and_printing_of_a_mixed_tree():
    def run_program(lib):
        nn = lib.nn
        net, shared = nn.Module(), nn.Linear(2, 2)
        net.late = None
        net.blocks = nn.ModuleList([nn.Linear(2, 2), shared, nn.ReLU()])
        net.register_buffer("mean", lib.zeros(2))
        net.register_buffer("scratch", lib.zeros(2), persistent=False)
        net.heads = nn.ModuleDict({"b": shared, "a": nn.Embedding(3, 2, 0)})
        net.scale = nn.Parameter(lib.ones(2))
        net.offsets = nn.ParameterList([lib.ones(2, 3), lib.ones(1)])
        net.late = nn.Sequential(nn.Conv2d(1, 1, 1), nn.BatchNorm2d(1))
        net.blocks.insert(1, nn.Tanh())
        del net.late[0]
        iterators = (net.named_parameters, net.named_buffers, net.named_modules, net.named_children)
        return repr(net), repr(net.scale), list(net.state_dict()), [list(dict(iterate())) for iterate in iterators]

    assert_same(run_program)


def test_hooks():
    def run_program(lib):
        net, hook_calls = (
            set_seeded_weights(create_module("Sequential(nn.Linear(4, 3), nn.Linear(3, 2))", lib), lib),
            [],
        )

        def double_gradient(module, grad_input, grad_output):
            hook_calls.append((grad_input, grad_output))
            return None if grad_input[0] is None else (2 * grad_input[0],)

        for layer in net:
            layer.register_forward_pre_hook(lambda module, args: args[0] + 1)
            layer.register_forward_hook(lambda module, args, output: output * args[0].sum())
            layer.register_full_backward_hook(double_gradient)
        net(create_random_tensor(lib, MATRIX)).sum().backward()
        return hook_calls, [parameter.grad for parameter in net.parameters()]

    assert_same(run_program)


@pytest.mark.parametrize("order", [2, 1, "inf"])
def test_gradient_clipping(order):
    def run_program(lib):
        layer = set_seeded_weights(lib.nn.Linear(4, 3), lib)
        layer(create_random_tensor(lib, MATRIX)).square().sum().backward()
        norms = [lib.nn.utils.clip_grad_norm_(layer.parameters(), max_norm, order) for max_norm in (1e4, 0.5)]
        return norms, layer.weight.grad, layer.bias.grad

    assert_same(run_program)


@pytest.mark.parametrize("shape", [(2000,), (40, 40), (7, 3, 50), (2, 1, 28, 28), (30,), (0, 3)])
@pytest.mark.parametrize("scale", [1, 1e-6, 300, 1e9])
def test_printing_large_tensors(shape, scale):
    def run_program(lib):
        x = create_random_tensor(lib, shape) * scale
        return [repr(tensor) for tensor in (x, x.round(), x.long(), x > 0, x.double().requires_grad_(), x.relu())]

    assert_same(run_program)


@pytest.mark.parametrize("source", ["Conv2d(4, 3, 2)", "ConvTranspose2d(4, 3, 2)"])
def test_spectral_norm(source):
    def run_program(lib):
        layer = set_seeded_weights(lib.nn.utils.spectral_norm(create_module(source, lib)), lib)
        layer.weight_u.fill_(0.5)
        outputs = [
            layer(create_random_tensor(lib, IMAGE)),
            layer(create_random_tensor(lib, IMAGE)),
            layer.eval()(create_random_tensor(lib, IMAGE)),
        ]
        return outputs, compute_gradients(outputs, list(layer.parameters()), lib), layer.state_dict()

    assert_same(run_program)


@pytest.mark.parametrize(
    "source",
    [
        "Normal(x, x.exp())",
        "normal.Normal(0, x.exp())",
        "Uniform(x - 9, 9)",
        "Bernoulli(x.sigmoid())",
        "Bernoulli(logits=x)",
        "Categorical(x.exp())",
        "Categorical(logits=x)",
        "Independent(D.Normal(x, 2.0), 1)",
    ],
)
def test_distribution(source):
    def create_distribution(lib):
        x = create_random_tensor(lib, MATRIX).requires_grad_()
        return x, eval(f"D.{source}", {"D": lib.distributions, "x": x})

    def run_program(lib):
        x, distribution = create_distribution(lib)
        samples = distribution.sample((2,))
        results = [distribution.log_prob(lib.ones_like(samples)), distribution.entropy()]
        if "Normal" in source:
            other = eval(f"D.{source}", {"D": lib.distributions, "x": x.flip(0)})
            results.append(lib.distributions.kl.kl_divergence(distribution, other))
        return samples * 0, tuple(distribution.batch_shape), results, compute_gradients(results, [x], lib)

    def compute_moments(lib):
        lib.manual_seed(0)
        samples = create_distribution(lib)[1].sample((4000,)).numpy()
        return samples.mean(0), samples.std(0)

    assert_same(run_program)
    (mean, std), (expected_mean, expected_std) = compute_moments(tinygrad_cnn), compute_moments(torch)
    assert (abs(mean - expected_mean) < 0.1 * expected_std).all() and np.allclose(std, expected_std, rtol=0.1)
