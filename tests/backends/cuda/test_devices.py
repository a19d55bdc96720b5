"""Moving between devices. These run on the GPU if there is one, and on a fake if not."""

import copy
import subprocess
import sys

import numpy as np
import pytest

import tinygrad_cnn as torch
from tinygrad_cnn import models, nn, optim
from tinygrad_cnn.autograd.observers import default_observer
from tinygrad_cnn.core.grad_mode import State, state
from tinygrad_cnn.nn import functional as F

OPTIMIZERS = [kind for kind in vars(optim).values() if isinstance(kind, type) and kind is not optim.Optimizer]


def step(model, optimizer, images, labels):
    optimizer.zero_grad()
    loss = F.cross_entropy(model(images), labels, label_smoothing=0.1)
    loss.backward()
    optimizer.step()
    return loss.detach()


def test_each_device_argument_form_moves_a_tensor(cuda):
    x = torch.arange(3.0)
    moved = [x.cuda(), x.cuda(0), x.to(cuda), x.to(torch.device("cuda:0")), torch.arange(3.0, device=cuda)]
    for tensor in [*moved, x.to(moved[0]), torch.tensor([0.0, 1, 2], device=cuda), copy.deepcopy(moved[0])]:
        assert tensor.is_cuda and str(tensor.device) == "cuda:0" and tensor.cpu().tolist() == [0, 1, 2]
    assert torch.zeros_like(moved[0]).is_cuda and torch.tensor(moved[0]).is_cuda
    assert repr(moved[0]) == "tensor([0., 1., 2.], device='cuda:0')"
    with pytest.raises(TypeError, match=r"\.cpu\(\)"):
        moved[0].numpy()


@pytest.mark.parametrize("observers", [State.observers, [default_observer]], ids=["shared", "per-thread"])
def test_gradients_cross_back(cuda, observers, monkeypatch):
    monkeypatch.setattr(state, "observers", observers)
    x, scale = torch.ones(2, requires_grad=True), torch.tensor(3.0, requires_grad=True)
    (x.to(cuda) * scale).cpu().sum().backward()
    assert x.grad.numpy().tolist() == [3, 3] and scale.grad.numpy() == 2


@pytest.mark.parametrize(
    "mix",
    [
        torch.add,
        torch.matmul,
        torch.maximum,
        torch.eq,
        F.mse_loss,
        F.linear,
        lambda a, b: F.linear(a, a, b[0]),
        lambda a, b: torch.cat([a, b]),
        lambda a, b: torch.stack([a, b]),
        lambda a, b: torch.where(a > 0, a, b),
        lambda a, b: a.add_(b),
        lambda a, b: F.conv2d(a[None, None], b[None, None]),
        lambda a, b: F.batch_norm(a, b[0], b[1]),
        lambda a, b: F.cross_entropy(a, b[0].long()),
    ],
)
def test_mixing_devices_names_both(mix, cuda):
    for devices in (("cpu", cuda), (cuda, "cpu")):
        with pytest.raises(RuntimeError, match="cuda:0 and cpu"):
            mix(*(torch.ones(2, 2, device=device) for device in devices))


@pytest.mark.parametrize("optimizer_class", OPTIMIZERS)
def test_training_matches_the_cpu(optimizer_class, cuda):
    images, labels, first = (
        torch.randn(4, 1, 28, 28).double(),
        torch.arange(4),
        models.CNN9(channels=(2, 3), hidden=8).double(),
    )
    losses = []
    for device in ("cpu", cuda):
        torch.manual_seed(1)
        model = copy.deepcopy(first).to(device)
        optimizer = optimizer_class(model.parameters(), lr=0.01)
        losses.append([step(model, optimizer, images.to(device), labels.to(device)).item() for _ in range(3)])
    np.testing.assert_allclose(*losses, rtol=1e-6)


@pytest.mark.parametrize("name", models.MODELS)
@pytest.mark.skipif(torch.cuda.is_available(), reason="a process cannot use both CuPy and its fake")
def test_a_step_does_not_wait_for_the_device(name, fake_gpu):
    model = models.MODELS[name]().cuda()
    batch = torch.randn(2, *model.input_shape).cuda(), torch.arange(2).cuda()
    fake_gpu.waits.clear()
    loss = step(model, optim.AdamW(model.parameters()), *batch)
    assert fake_gpu.waits == []
    assert loss.item() > 0 and fake_gpu.waits


def test_expand_checks_sizes_and_is_read_only(device):
    x = torch.zeros(1, 3, device=device)
    with pytest.raises(RuntimeError, match="expanded"):
        x.expand(2, 3).add_(1)
    with pytest.raises(RuntimeError, match="cannot expand"):
        x.expand(-2, 3)
    assert x[None].add_(1).tolist() == [[[1, 1, 1]]]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.bool, torch.float16])
def test_scatter_add_takes_small_types(dtype, device):
    ones, index = torch.ones(3, dtype=dtype, device=device), torch.tensor([2, 0, 2], device=device)
    assert torch.zeros_like(ones).scatter_add(0, index, ones).tolist() == torch.tensor([1, 0, 2]).to(dtype).tolist()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("op", [torch.remainder, torch.floor_divide])
def test_division_matches_the_cpu(op, dtype, cuda):
    a = torch.tensor([1.0, -1.0, 0.0, 6.0, 1e6, np.inf, np.nan], dtype=dtype)[:, None]
    b = torch.tensor([0.1, -0.1, 0.3, 3.0, 0.0, np.inf, -np.inf], dtype=dtype)
    for left, right in ((a, b), (a, b[0]), (a[0, 0], b)):  # a 0-d operand stays on the CPU
        actual = op(*(x.to(cuda) if x.ndim else x for x in (left, right)))
        np.testing.assert_array_equal(actual.cpu().numpy(), op(left, right).numpy(), strict=True)


def test_checkpoints_move_between_devices(cuda, tmp_path):
    source, target = nn.Linear(2, 3).to(cuda), nn.Linear(2, 3)
    torch.save(source.state_dict(), tmp_path / "model.pth")
    assert not torch.load(tmp_path / "model.pth", map_location="cpu")["weight"].is_cuda
    target.load_state_dict(torch.load(tmp_path / "model.pth", map_location=cuda))
    assert torch.equal(target.weight, source.weight.cpu())


def test_without_cupy_the_answer_is_quiet_and_the_error_says_what_to_install():
    program = "import sys; sys.modules['cupy'] = None; import tinygrad_cnn as t; print(t.cuda.is_available())"
    quiet = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (quiet.stdout.strip(), quiet.stderr) == ("False", "")
    asking = subprocess.run([sys.executable, "-c", program + "; t.ones(1).cuda()"], capture_output=True, text=True)
    assert "pip install" in asking.stderr
