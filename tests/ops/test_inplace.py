"""Shared memory and in-place ops. `test_random_graphs.py` tries them in combination."""

import copy
import pickle

import numpy as np
import pytest

import tinygrad_cnn as torch
from tinygrad_cnn import testing
from tinygrad_cnn.autograd.observers import observe
from tinygrad_cnn.core.graph import Observer
from tinygrad_cnn.nn import functional as F


@pytest.fixture
def w():
    return torch.tensor([1.0, 2.0, 3.0, 4.0], requires_grad=True)


def test_a_parameter_is_updated_in_place_under_no_grad_or_through_data(w):
    original = w
    w.sum().backward()
    with torch.no_grad():
        w -= w.grad
    w.data.mul_(2)
    assert w is original and w.is_leaf and w.requires_grad and w.tolist() == [0, 2, 4, 6]


@pytest.mark.parametrize("write", [lambda w: w.sub_(1), lambda w: w[:2].zero_(), lambda w: w.__setitem__(0, 9)])
def test_a_leaf_is_not_modified_while_recording(w, write):
    with pytest.raises(RuntimeError, match="leaf.*no_grad"):
        write(w)
    assert w.tolist() == [1, 2, 3, 4]


def test_a_skip_connection_added_in_place(w):
    out = w * w
    out += w
    out.sum().backward()
    assert w.grad.tolist() == [3, 5, 7, 9]


@pytest.mark.parametrize(
    "write",
    [
        lambda y: y.add_(1),
        lambda y: y.__setitem__(1, 0),
        lambda y: y.view(2, 2)[0].zero_(),
        lambda y: y.detach().neg_(),
    ],
)
def test_a_saved_value_that_was_modified_is_rejected(w, write):
    y = w.tanh()
    loss = y.sum()
    write(y)
    with pytest.raises(RuntimeError, match="modified by an inplace.*tanh"):
        loss.backward()


def test_a_step_between_forward_and_backward_is_rejected(w):
    loss = (w * w).sum()
    w.grad = torch.ones(4)
    torch.optim.SGD([w], 0.1).step()
    with pytest.raises(RuntimeError, match="only after backward"):
        loss.backward()


def test_a_write_to_a_value_that_no_gradient_needs_is_allowed(w):
    h = w + 0
    loss = (h * 3).sum()
    h.zero_()
    loss.backward()
    assert w.grad.tolist() == [3] * 4


def test_a_write_through_a_view_reaches_the_base_and_its_other_views(w):
    h = w + 0
    tail = h[1:]
    h.view(2, 2)[:, 1].mul_(10)
    (h.sum() + tail.sum()).backward()
    assert tail.tolist() == [20, 3, 40] and w.grad.tolist() == [1, 20, 2, 20]


def test_writing_into_a_constant_buffer_starts_its_history(w):
    buffer = torch.zeros(2, 4)
    for row in range(2):
        buffer[row] = w * (row + 1)
    buffer.sum().backward()
    assert w.grad.tolist() == [3] * 4


def test_an_index_modified_afterwards_does_not_move_the_gradient(w):
    index = torch.tensor([0, 0])
    picked = w[index]
    index += 3
    picked.sum().backward()
    assert w.grad.tolist() == [2, 0, 0, 0]


def test_memory_is_shared_with_numpy_both_ways():
    array = np.zeros((2, 2), np.float32)
    tensor = torch.from_numpy(array)
    tensor.T[0, 1] = 1
    tensor.detach().numpy()[0, 0] = 2
    array[1, 1] = 3
    assert array.tolist() == tensor.tolist() == [[2, 0], [1, 3]]


def test_a_view_of_a_large_convolutions_output_is_in_order_and_shares_memory():
    images, filters = torch.randn(8, 16, 10, 10), torch.randn(32, 16, 3, 3)
    out = F.conv2d(images, filters)
    flat = out.view(8, -1)
    testing.assert_close(flat, F.conv2d(images.double(), filters.double()).view(8, -1), atol=1e-3)
    flat[0, 1] = 99
    assert out[0, 0, 0, 1] == 99


@pytest.mark.parametrize(
    "create_view",
    [
        lambda base: base[1],
        lambda base: base.T[2:].flatten(0, 0)[:, 1],
        lambda base: base.diagonal(1),
        lambda base: base.unfold(1, 2, 2)[1],
        lambda base: base.unbind(1)[2],
        lambda base: base.split(3, 1)[0],
        lambda base: base[None],
    ],
)
@pytest.mark.parametrize(
    "create_base", [torch.zeros_like, lambda x: x.new_zeros(4, 2).T, lambda x: x.new_zeros(4, 2).t_()]
)
def test_a_view_from_before_a_write_has_the_new_history(create_view, create_base):
    def compute(x):
        base = create_base(x)
        view = create_view(base)
        base += x
        view.mul_(3)
        return base * base, view * view

    testing.check_gradients(compute, torch.randn(2, 4, dtype=torch.float64, requires_grad=True))


def test_a_view_of_a_base_that_was_transposed_in_place(w):
    base = torch.zeros(2, 4)
    row = base[1]
    base.t_()
    base[:, 1] += w
    (row * w.detach()).sum().backward()
    assert w.grad.tolist() == [1, 2, 3, 4]


def test_a_write_to_a_numpy_array_in_column_major_order(w):
    buffer = torch.from_numpy(np.zeros((4, 2), np.float32).T)
    buffer[0] += w
    buffer.sum().backward()
    assert w.grad.tolist() == [1] * 4


def test_the_base_keeps_its_retained_gradient_after_a_write_to_a_view(w):
    hidden = (w - 2.5).view(2, 2).clone()
    hidden.retain_grad()
    (10 * hidden.flatten().relu_().sum() + hidden.sum()).backward()
    assert hidden.grad.tolist() == [[11, 11], [11, 11]] and w.grad.tolist() == [0, 0, 11, 11]


def test_a_view_created_under_no_grad_rejects_a_recorded_write_to_a_history(w):
    hidden, buffer = w * 1, torch.zeros(8)
    with torch.no_grad():
        view_of_hidden, view_of_buffer = hidden[:2], buffer[:4]
    with pytest.raises(RuntimeError, match="created under no_grad"):
        view_of_hidden.mul_(3)
    view_of_buffer += w
    (buffer.sum() + view_of_buffer.sum()).backward()
    assert w.grad.tolist() == [2] * 4


def test_a_write_records_one_node_however_many_views_exist(w):
    buffer, counter = torch.zeros(100, 4), NodeCounter()
    views = [buffer[index] for index in range(100)]
    with observe(counter):
        buffer[3] = w
    assert counter.count == 1 and views[3].requires_grad


class NodeCounter(Observer):
    count = 0

    def on_record(self, node, inputs, outputs):
        self.count += 1


def test_a_long_chain_of_views_is_rebuilt_without_recursion(w):
    base = view = torch.zeros(4)
    for _ in range(5000):
        view = view[:]
    base += w
    view.sum().backward()
    assert w.grad.tolist() == [1] * 4


def test_an_expansion_that_repeats_nothing_is_writeable():
    assert torch.zeros(3).expand(1, 3).contiguous().add_(1).tolist() == [[1, 1, 1]]


def test_an_elementwise_result_keeps_a_permuted_layout():
    x = torch.randn(2, 3, 4)
    assert torch.equal(x.transpose(1, 2).relu().transpose(1, 2).view(2, -1), x.relu().view(2, -1))
    permuted = x.transpose(1, 2).abs()
    permuted.contiguous().zero_()
    assert permuted.min() > 0


@pytest.mark.parametrize("backend", ["kernels", "reference"])
def test_dropouts_mask_does_not_depend_on_the_layout(backend):
    def compute_mask(prepare):
        torch.manual_seed(0)
        with torch.backends.use(backend):
            return F.dropout(prepare(F.conv2d(torch.ones(4, 3, 9, 9), torch.ones(8, 3, 3, 3)))) == 0

    assert torch.equal(compute_mask(lambda y: y), compute_mask(torch.detach))


def test_a_deep_copy_keeps_shared_memory_shared():
    base = torch.arange(6.0).view(2, 3)
    base_copy, column_copy, detached_copy = copy.deepcopy([base, base[:, 1], base[1].detach()])
    column_copy += 10
    assert base_copy.tolist() == [[0, 11, 2], [3, 14, 5]] and detached_copy.tolist() == [3, 14, 5]
    assert base.tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_leaf_gets_its_own_gradient(w, duplicate):
    (w * 1).sum()
    w_copy = duplicate(w)
    w_copy.sum().backward()
    assert w_copy.grad.tolist() == [1] * 4 and w.grad is None


def test_a_deep_copy_of_a_computed_tensor_stays_in_the_graph(w):
    copy.deepcopy(w * 2).sum().backward()
    assert w.grad.tolist() == [2] * 4


@pytest.mark.parametrize(
    "op",
    [
        lambda x: F.conv1d(x, torch.ones(2, 4, 2)),
        lambda x: F.conv2d(x, torch.ones(2, 4, 2, 2)),
        lambda x: F.conv_transpose2d(x, torch.ones(4, 2, 2, 2)),
        lambda x: F.max_pool1d(x, 2, return_indices=True)[0],
        lambda x: F.max_pool2d(x, 2),
        lambda x: F.avg_pool2d(x, 2),
        lambda x: F.max_unpool2d(x, torch.arange(16).view(4, 4).repeat(4, 1, 1), 2),
        lambda x: F.pixel_shuffle(x, 2),
        lambda x: F.unfold(x, 2),
        lambda x: F.layer_norm(x, [4]),
        lambda x: F.group_norm(x, 2),
        lambda x: F.embedding(torch.tensor([[0, 1]]), x[0]),
        lambda x: F.linear(x, torch.ones(2, 4)),
        lambda x: F.grid_sample(x[None], torch.zeros(1, 2, 2, 2)),
        lambda x: F.affine_grid(x[:, :2, :3], (4, 1, 2, 2)),
        lambda x: x @ x[0],
        lambda x: x @ x[0, 0],
        lambda x: x.roll(1),
        lambda x: x.rot90(),
        lambda x: x.max(0).values,
        lambda x: x.median(0).values,
        lambda x: x.sum_to_size(4, 4),
    ],
)
def test_hook_on_an_op_result_survives_an_in_place_write(op):
    result, grads = op(torch.rand(4, 4, 4, requires_grad=True)), []
    result.register_hook(grads.append)
    result[0] = 0
    result.sum().backward()
    (grad,) = grads
    assert not grad[0].any() and grad[1:].all()


@pytest.mark.parametrize(
    "modify",
    [
        lambda x: x.unsqueeze_(0),
        lambda x: x.squeeze_(),
        lambda x: x.t_(),
        lambda x: x.transpose_(0, 1),
        lambda x: x.resize_(5),
        lambda x: setattr(x, "data", torch.ones(2).double()),
    ],
)
def test_leaf_modified_while_frozen_gets_a_gradient_of_its_new_shape_and_dtype(modify):
    x = torch.ones(1, 3, requires_grad=True)
    modify(x.requires_grad_(False))
    (x.requires_grad_() * 2).sum().backward()
    torch.testing.assert_close(x.grad, torch.full_like(x, 2))


def test_the_gradient_of_a_completely_overwritten_tensor_is_a_constant_zero():
    old, new = torch.ones(2, requires_grad=True), torch.tensor(3.0, requires_grad=True)
    loss = (old * 1).fill_(new).square().sum()
    grad_old, grad_new = torch.autograd.grad(loss, [old, new], create_graph=True)
    assert (grad_old.tolist(), grad_old.requires_grad) == ([0, 0], False)
    assert (grad_new.item(), grad_new.requires_grad) == (12, True)


def test_a_result_of_autograd_grad_records_a_write_through_its_view():
    x, factor = torch.ones(2, 1, requires_grad=True), torch.tensor(5.0, requires_grad=True)
    (grad,) = torch.autograd.grad((x.squeeze() * 3).sum(), x)
    grad.view(-1).mul_(factor)
    grad.sum().backward()
    assert factor.grad.item() == 6
