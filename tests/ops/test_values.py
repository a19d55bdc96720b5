"""Forward values of the ops outside the core, on each device. The op table checks their gradients."""

import numpy as np
import pytest

import tinygrad_cnn as torch
from tinygrad_cnn import nn

# x is [[3, -1, 3], [0, 2, -4]] and labels is [2, 0, 2].
VALUES = {
    "x.sign()": [[1, -1, 1], [0, 1, -1]],
    "(x / 2).round()": [[2, 0, 2], [0, 1, -2]],
    "x // 2": [[1, -1, 1], [0, 1, -2]],
    "x.long() % 2": [[1, 1, 1], [0, 0, 0]],
    "x.clamp(-1, 2)": [[2, -1, 2], [0, 2, -1]],
    "(x / 0).nan_to_num(7, 8, 9)": [[8, 9, 8], [7, 8, 9]],
    "x.masked_fill(x < 0, 5)": [[3, 5, 3], [0, 2, 5]],
    "x.isclose(x.abs())": [[1, 0, 1], [1, 1, 0]],
    "torch.isin(x, labels.float())": [[0, 0, 0], [1, 1, 0]],
    "x.all(1)": [1, 0],
    "(x == 3).nonzero()": [[0, 0], [0, 2]],
    "x.var(0)": [4.5, 4.5, 24.5],
    "x.norm(dim=0)": [3, 5**0.5, 5],
    "x.cumsum(1)": [[3, 2, 5], [0, 2, -2]],
    "x.prod(1)": [-9, 0],
    "x.triu(2**63 - 1) + x.tril(2**63 - 1)": [[3, -1, 3], [0, 2, -4]],
    "F.pad(x, (-1, 2), 'circular')": [[-1, 3, -1, 3], [2, -4, 2, -4]],
    "(x[0] * 0 + 2048).half().scatter_add(0, labels, (x[0] * 0 + 1).half())": [2048, 2048, 2050],
    "x.sort(descending=True).indices": [[0, 2, 1], [1, 0, 2]],
    "x.long().topk(2, largest=False).indices": [[1, 0], [2, 0]],
    "x.median(1).values": [3, 0],
    "torch.stack(labels.unique(return_counts=True))": [[0, 2], [1, 2]],
    "labels.bincount()": [1, 0, 2],
    "F.one_hot(labels)": [[0, 0, 1], [1, 0, 0], [0, 0, 1]],
    "x.gather(1, labels[:2, None])": [[3], [0]],
    "x.scatter(1, labels[:2, None], 9)": [[3, -1, 9], [9, 2, -4]],
    "x[0].index_add(0, labels, x[1])": [5, -1, -1],
    "x.flip(1).roll(1, 0)": [[-4, 2, 0], [3, -1, 3]],
    "x.diagonal(1).repeat(2)": [-1, -4, -1, -4],
    "x.triu(1)": [[0, -1, 3], [0, 0, -4]],
    "torch.einsum('ij,kj->ik', x, x)": [[19, -14], [-14, 20]],
    "F.pad(x, (1, -1), value=7)": [[7, 3, -1], [7, 0, 2]],
    "F.pad(x, (0, 1), 'reflect')": [[3, -1, 3, -1], [0, 2, -4, 2]],
    "F.avg_pool2d(x[None], 2, ceil_mode=True)": [[[1, -0.5]]],
    "F.interpolate(x[None, 1:], 6, mode='linear')": [[[0, 0.5, 1.5, 0.5, -2.5, -4]]],
    "F.conv_transpose1d(x[:1], x.new_ones(1, 1, 2))": [[3, 2, 2, 3]],
    "F.layer_norm(x.t(), [2], eps=0)": [[1, -1], [-1, 1], [1, -1]],
    "F.gelu(x[0])": [2.9959503, -0.15865525, 2.9959503],
    "F.smooth_l1_loss(x, x * 0)": 10.5 / 6,
    "F.binary_cross_entropy_with_logits(x * 1000, (x > 0).float(), reduction='sum')": np.log(2),
    "torch.multinomial((x == 2).flatten().float(), 1)": [4],
    "x.uniform_(2, 2).bernoulli_(1)": [[1, 1, 1], [1, 1, 1]],
    "x.type_as(labels).new([5])": [5],
}


@pytest.mark.parametrize("source", VALUES)
def test_value(source, device):
    x, labels = torch.tensor([[3.0, -1, 3], [0, 2, -4]], device=device), torch.tensor([2, 0, 2], device=device)
    result = eval(source, {"torch": torch, "F": nn.functional, "x": x, "labels": labels})
    assert result.device.type == device and result.shape == np.shape(VALUES[source])
    np.testing.assert_allclose(result.cpu().numpy(), VALUES[source], rtol=1e-5)


@pytest.mark.parametrize("name", ["SGD", "Adam", "Adamax", "Adagrad", "RMSprop", "Adadelta"])
def test_loss_decreases_for_network_of_mixed_layers(name, device):
    net = nn.Sequential(
        *(nn.Embedding(4, 8), nn.Unflatten(1, (2, 2, 2)), nn.ConvTranspose2d(2, 4, 2, 2), nn.GroupNorm(2, 4)),
        *(nn.PReLU(), nn.Upsample(5, mode="bilinear"), nn.AdaptiveAvgPool2d(2), nn.Flatten(2), nn.GRU(4, 4)),
    ).to(device)
    optimizer, labels, losses = getattr(torch.optim, name)(net.parameters()), torch.arange(4, device=device), []
    for _ in range(3):
        optimizer.zero_grad()
        losses.append(nn.functional.cross_entropy(net(labels)[0][:, -1], labels))
        losses[-1].backward()
        nn.utils.clip_grad_norm_(net.parameters(), 0.5)
        optimizer.step()
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("count", [50_000, 2**16, 300_001])
def test_randn_is_normal_uncorrelated_and_seeded(count):
    samples, tolerance = torch.randn(count), 5 / count**0.5
    for bound, probability in [(-2, 0.02275), (-1, 0.15866), (0, 0.5), (0.5, 0.69146), (3, 0.99865)]:
        assert (
            abs((samples < bound).float().mean() - probability) < tolerance * (probability * (1 - probability)) ** 0.5
        )
    for lag in (1, 2**15):
        assert abs((samples * samples.roll(lag)).mean()) < tolerance
        assert abs((samples**2 * samples.roll(lag) ** 2).mean() - 1) < 3 * tolerance
    torch.manual_seed(0)
    assert torch.equal(torch.empty(count).normal_(), samples)


def test_mutable_kernel_size_is_not_cached():
    images, as_tensor, as_list = torch.ones(1, 1, 12, 12), torch.tensor(2), [2, 2]
    for size in (2, 3):
        as_list[:] = [as_tensor.fill_(size).item()] * 2
        for kernel in (size, as_tensor, (as_tensor, as_tensor), as_list):
            assert nn.functional.max_pool2d(images, kernel).shape[-1] == 12 // size
    for integral, fractional in [(2, 2.0), ((2, 2), (2.0, 2.0))]:
        nn.functional.max_pool2d(images, integral)
        with pytest.raises(TypeError, match="integers"):
            nn.functional.max_pool2d(images, fractional)


def test_keepdim_without_dim_keeps_every_dimension():
    x = torch.tensor([[1.0, 2.0, 4.0]])
    results = [op(x, keepdim=True).tolist() for op in (torch.max, torch.min, torch.median, torch.prod)]
    assert results == [[[4]], [[1]], [[2]], [[8]]]


def test_bincount_is_differentiable_in_its_weights():
    weights = torch.ones(3, requires_grad=True)
    torch.bincount(torch.tensor([1, 0, 1]), weights).backward(torch.tensor([5.0, 7.0]))
    assert weights.grad.tolist() == [7, 5, 7]
