"""Multi-op programs: shared memory, legacy APIs, NumPy interoperability, copies and random sampling."""

import copy
import pickle

import numpy as np
import pytest
from support.differential import assert_same, assert_same_or_both_raise

# ruff: noqa: E501
# Each program ends in the expression to compare. It starts with x = [[0, 1, 2], [3, 4, 5]] and a leaf w = [1, -2, 3].
PROGRAMS = """
k = [T.tensor([0, 1]), T.tensor([1, 2])]; y = x[k]; x[k] = 0; x, y, x[[np.array([1, 0]), range(2)]], x[k[:1]]
i = T.tensor(1); x[[i, i]], x[[i, 0]], x[[None]], x[[..., 1]], x[[0, None]], x[[i] * 32], x[[i[None], i[None]], :]
x[T.tensor(1).byte()], x[0, T.tensor(0).byte()], x[:, np.uint8([1, 0, 1])], x[np.uint8(1)], x[list(np.uint8([0, 1]))]
w.requires_grad_(False).unsqueeze_(0).requires_grad_(); (w * 2).sum().backward(); w.grad
e = T.zeros(0, requires_grad=True); y = T.cat([e, x, e], 1); y.sum().backward(); y, e.grad
x.numpy()[0] = 9; x.data[1, 0] = 8; x.detach()[1, 1] = 7; x.t()[2, 1] = 6; x
x.diagonal().fill_(9); x.split(2, 1)[1].zero_(); x.unbind()[0].add_(1); x.unfold(1, 1, 2)[1].mul_(2); x
for y in (x.flip(0), x.roll(0), x.repeat(1, 1), x.sort()[0], x.clamp(0), x.round(), F.pad(x, (0, 0))): y.zero_()\\nx
for y in (x.tril(5), x.cumsum(0), x.diag(), x.prod(0), x.max(0)[0], x.long().floor(), x.sum(0), x.rot90(0)): y.zero_()\\nx
for y in (F.interpolate(x[None], 3), F.adaptive_avg_pool1d(x, 3), F.pad(x, (0, 0), 'reflect')): y.zero_()\\nx
w.data.clamp_(0, 2); v = w.data; w.data = T.ones(3); v, w
w.data -= 0.5 * x[0]; w.data.add_(-0.1, x[1]); w.data.addcmul_(2, x[0], x[1]); w
y = w * 2; y.unsqueeze_(0); y.mul_(w); y.t_(); y.sum().backward(); y, w.grad
y = w.exp() + 0; y.clamp_(max=3); y.pow_(2).add_(w).mul_(-1); y.sum().backward(); w.grad
y = F.leaky_relu(w * 1, 0.1, True); y = F.elu(y, inplace=False); y += w; y.sum().backward(); w.grad
y = F.layer_norm(w * x, [3]); F.relu(y, True); (y * x).sum().backward(); w.grad
w.clamp(min=0).sqrt().sum().backward(); w.grad
(w * 0).norm().backward(); (w * 0).std().backward(); w.grad
x[range(2), T.tensor([2, 0])] = -1; x[:, :1] *= 0.5; x[x > 3] += 1; x
F.gumbel_softmax(w * 99, hard=True), F.gumbel_softmax(x).sum(1), x.resize(6), x.is_cpu, x.get_device()
y = w * 1; z = T.Tensor(y); y.mul_(w); z.sum().backward(); w.grad, y.grad_fn.name()
n = np.int64(2); T.nn.MaxPool2d(n)(x[None]), T.nn.AvgPool2d(n)(x[None]), x.roll(n, n - 1), x.any(n - 1), x.topk(n), x.repeat(n, n)
x.resize_(3, 2); x.unsqueeze_(0); x, x.resize_(4)
T.zeros(2, 3).scatter_(1, T.tensor([[2], [0]]), 1), T.eye(3)[T.tensor([2, 0])], T.zeros(3).scatter(0, T.tensor([1]), value=2)
T.FloatTensor(3, 1).shape, T.FloatTensor(np.arange(3)), T.LongTensor(np.array([1.7])), T.FloatTensor(x.size()).shape
T.FloatTensor([T.tensor(1), 2]), T.ByteTensor([1]), T.DoubleTensor([[1]]), T.FloatTensor().shape, T.Tensor(np.eye(2))
T.Tensor(x).add_(1), x, T.Tensor(x.long()), T.Tensor(w), T.Tensor([w[0].detach(), 1]), T.Tensor(2, 3).shape
a = np.zeros(2, 'float32'); T.FloatTensor(a).add_(1); T.Tensor(a).add_(1); a
x.type(T.LongTensor), x.type('torch.DoubleTensor'), x.type(T.int32), x.long().type(T.Tensor), x.new([1, 2]), x.new(2).shape
isinstance(x, T.FloatTensor), isinstance(x, T.LongTensor), isinstance(x, T.autograd.Variable), T.is_tensor(w)
v = T.autograd.Variable(x, requires_grad=True); v.sum().backward(); v.grad, x.requires_grad, T.autograd.Variable(w * 2)
y = T.empty(0); T.add(x, 1, out=y); y, T.sum(x, axis=0, keepdims=True), T.cat([x, x], axis=1), x.max(axis=1)
T.reshape(x, shape=(3, 2)), x.view(size=(6,)), T.permute(input=x, dims=(1, 0)), T.flip(x, dims=[1]), x.repeat(repeats=(1, 2))
x[None, None].contiguous(memory_format=T.channels_last), T.zeros_like(x, memory_format=T.preserve_format), T.zeros(1, dtype=int)
np.exp(x), np.asarray(x), np.array([x[0, 0], x[1, 1]]), np.transpose(x, (1, 0)), np.argmax(x, axis=1), np.squeeze(x[:1])
np.mean([x.sum(), x.mean()]).item(), np.concatenate([x, x]), np.clip(x, 1, 2), np.reshape(x, 6), np.isnan(x), np.round(x, 1)
x * np.ones(3), x + np.ones(3, 'float32'), x == np.zeros(3)
round(x.sum().item(), 2), 'abc'[x[0, 1].long()], f'{w.sum():.2f}', '%.1f' % x[1, 1], sum(x), max(x[0]), list(range(x[0, 2].int()))
list(reversed(x)), 4 in x, 9 in x, x == None, x.stride(), x.t().stride(0), x.element_size(), x.nelement(), x.ndimension()
y = copy.deepcopy(w); y.data.zero_(); w, y, pickle.loads(pickle.dumps([x.long(), T.float32 == x.dtype, T.nn.Parameter(x)]))
w.sum().backward(); copy.deepcopy(w).grad, repr(x.shape), repr(x.dtype), repr(x.device), str(T.Size([1, 2])[1:])
repr(w * 2), repr((w + 1).mean()), repr((w**2).sum()), repr(w.relu()), repr(w.exp().sqrt()), repr(F.mse_loss(w, x[0]))
repr(F.linear(x, w * x, w[:2])), repr(F.cross_entropy(w * x, T.tensor([0, 1]))), repr(w.view(3, 1)), repr(w.softmax(0))
repr(F.max_pool2d((w * x)[None, None], 1)), repr(F.conv2d(x[None, None], w.view(1, 1, 1, 3))), repr(w.double()), repr(w.max())
T.set_printoptions(2, 3, 1, 30, sci_mode=True); text = repr(x / 7); T.set_printoptions(profile='default'); text
T.finfo(T.float32).eps, T.iinfo(T.int32).max, T.pi, T.get_default_dtype() == T.float, T.numel(x), T.isin(x, T.tensor([1, 4]))
T.normal(w, 0.0), T.normal(2.0, 0.0, (2,)), T.bernoulli(T.tensor([0.0, 1.0])), T.multinomial(T.eye(3), 1), x.uniform_(2, 2)
T.multinomial(T.ones(4), 4).sort()[0], T.multinomial(T.eye(2), 3, True), T.empty(2).random_(3, 4), x.bernoulli_(1)
T.randint(3, 4, (2,)), T.randint(1, (2,)), T.randint_like(x, 1), T.randperm(3).sort()[0], T.rand_like(x).floor()
T.tensor([3, 1, 3]).repeat_interleave(T.tensor([1, 0, 2])), T.unique(x.long() % 2, dim=1), T.einsum('ii', x[:, :2])
y = T.arange(100.0).sin(); y.topk(5), y.topk(3, largest=False), T.cdist(y.view(50, 2), x.t()), (w * x).cumprod(1)
"""

INVALID_PROGRAMS = """
w.detach().fill_(x[0])
w.detach().copy_(x[:1])
w.sum().backward(inputs=[])
T.autograd.grad(w.sum(), [])
T.arange(start=3)
T.randint(low=1, size=(2,))
T.randint_like(x, low=1)
F.batch_norm(x, w, T.ones(3))
F.batch_norm(x, T.ones(3), w, training=True)
w.normal_()
w.resize_(1, 3)
w.unsqueeze_(0)
T.sum([1, 2])
T.exp(2.0)
T.max(x, 0.5)
1 - (x > 0)
x.long() // 0
x.long().add_(x)
x.long().add(x.long(), alpha=0.5)
x.byte().fill_(300)
x.t().view(6)
x.expand(2, 2, 3).add_(1)
T.add(w, 1, out=x)
T.zeros(2, dtype=np.float32)
T.FloatTensor(2.5)
T.tensor([[1, 2], [3]])
x.gather(1, T.tensor([0, 1]))
F.one_hot(T.tensor([-1]))
F.embedding(T.tensor([2]), x)
F.binary_cross_entropy(x, x.long())
T.bernoulli(x)
T.multinomial(x - 1, 1)
T.normal(x, -1.0)
"""


def create_program(source):
    *statements, last = source.replace("\\n", "\n").replace("; ", "\n").split("\n")

    def program(lib):
        names = {"T": lib, "F": lib.nn.functional, "np": np, "copy": copy, "pickle": pickle}
        names |= {"x": lib.arange(6.0).view(2, 3), "w": lib.tensor([1.0, -2, 3], requires_grad=True)}
        exec("\n".join(statements), names)
        return eval(last, names)

    return program


@pytest.mark.parametrize("source", PROGRAMS.strip().splitlines())
def test_program(source):
    assert_same(create_program(source))


@pytest.mark.parametrize("source", INVALID_PROGRAMS.strip().splitlines())
def test_both_libraries_raise(source):
    assert not assert_same_or_both_raise(create_program(source))
