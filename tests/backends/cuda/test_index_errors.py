"""An invalid index or label raises IndexError at the next synchronization, and checking it adds none."""

import pytest
from support import fake_cupy

import tinygrad_cnn as torch
from tinygrad_cnn import backends
from tinygrad_cnn.nn import functional as F

pytestmark = pytest.mark.usefixtures("cuda")

# Each takes a (3, 5) matrix and three indices into its second dimension.
NUMPY_STYLE = {
    "getitem": lambda x, indices: x[:, indices],
    "ellipsis": lambda x, indices: x[None, ..., indices],
    "two arrays": lambda x, indices: x[torch.arange(3), indices],
    "list": lambda x, indices: x[0, indices.tolist()],
    "setitem": lambda x, indices: x.__setitem__((slice(None), indices), 1),
    "tracked setitem": lambda x, indices: x.clone().requires_grad_().clone().__setitem__((0, indices), 1),
}
NON_NEGATIVE = {
    "gather": lambda x, indices: x.gather(1, indices[:, None]),
    "scatter": lambda x, indices: x.scatter(1, indices[:, None], 1.0),
    "index_select": lambda x, indices: x.index_select(1, indices.int()),
    "index_add": lambda x, indices: x.index_add(1, indices, x[:, :3]),
    "embedding": lambda x, indices: F.embedding(indices, x.T),
    "one_hot": lambda x, indices: F.one_hot(indices, 5),
    "cross_entropy": F.cross_entropy,
    "weighted cross_entropy": lambda x, indices: F.cross_entropy(x, indices, x[0]),
    "nll_loss": lambda x, indices: F.nll_loss(x, indices, reduction="none"),
}
OPS = NUMPY_STYLE | NON_NEGATIVE


def run_op(name, *indices):
    OPS[name](torch.ones(3, 5, device="cuda"), torch.tensor(indices, device="cuda"))


@pytest.mark.parametrize("name", OPS)
def test_the_error_is_deferred_and_raised_once(name):
    lowest = -5 if name in NUMPY_STYLE else 0
    fake_cupy.waits.clear()
    run_op(name, 0, lowest, 4)
    assert name == "list" or not fake_cupy.waits
    torch.cuda.synchronize()
    for invalid in (5, lowest - 1):
        run_op(name, 0, invalid, 4)
        with pytest.raises(IndexError, match=f" {invalid} is out of bounds for .*5"):
            torch.cuda.synchronize()
        torch.cuda.synchronize()


@pytest.mark.parametrize(
    "read", [torch.Tensor.item, torch.Tensor.tolist, torch.Tensor.cpu, float, int, bool, repr, lambda x: x.equal(x)]
)
def test_every_read_raises_it(read):
    x = torch.ones(1, device="cuda")
    run_op("cross_entropy", 0, 7, 0)
    with pytest.raises(IndexError, match="Target 7"):
        read(x)


@pytest.mark.parametrize("name", ["getitem", "setitem", "embedding", "cross_entropy"])
def test_with_the_reference_back_end_the_op_itself_raises(name):
    with backends.use("reference"), pytest.raises(IndexError, match="7 is out of bounds"):
        run_op(name, 0, 1, 0)
        run_op(name, 0, 7, 0)


def test_valid_indices_stay_valid_in_backward():
    x = torch.zeros(9, 2, device="cuda", requires_grad=True)
    mask, rows = torch.tensor([True, False], device="cuda"), torch.tensor([8, -9], device="cuda")
    (x[rows].sum() + x.T[mask, rows].sum()).backward()
    assert x.grad.tolist() == [[2, 1], *[[0, 0]] * 7, [2, 1]]
