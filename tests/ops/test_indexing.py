"""The gradients of slices: their values, their cost, and keys that change after the forward pass."""

import tracemalloc

import numpy as np
import pytest

import tinygrad_cnn as torch
from tinygrad_cnn.autograd import grad

SLICERS = {
    "iteration": list,
    "unbind": lambda x: x.unbind(1)[::2],
    "split": lambda x: x.split(3),
    "rows": lambda x: [x[index] for index in range(len(x))],
    "prefixes": lambda x: [x[:count] for count in range(len(x))],
    "rows and the whole": lambda x: [x[0], x, x[1], x[2], x.view(-1), x[2]],
}


@pytest.mark.parametrize("name", SLICERS)
@pytest.mark.parametrize("create_graph", [False, True])
def test_the_gradients_of_slices_add(name, create_graph):
    x, expected = torch.randn(20, 8, requires_grad=True), torch.zeros(160)
    for factor, indices in enumerate(SLICERS[name](torch.arange(160).view(20, 8))):
        expected[indices.flatten()] += factor
    loss = sum(part.sum() * factor for factor, part in enumerate(SLICERS[name](x * 1)))
    (actual,) = grad(loss, x, create_graph=create_graph)
    assert type(actual) is torch.Tensor and actual.flatten().tolist() == expected.tolist()


def test_the_gradients_of_rows_are_not_each_padded_with_zeros(monkeypatch):
    x, shapes = torch.ones(50, 4, requires_grad=True), []
    loss, zeros_like = sum(x[index].sum() for index in range(50)), np.zeros_like
    monkeypatch.setattr(
        "numpy.zeros_like", lambda *args, **kwargs: shapes.append(kwargs) or zeros_like(*args, **kwargs)
    )
    loss.backward()
    assert len(shapes) == 1 and x.grad.unique().tolist() == [1]


def test_overlapping_slices_use_memory_proportional_to_the_tensor():
    x = torch.ones(200, 1000, requires_grad=True)  # 0.8 MB; the gradients of all prefixes have 80 MB
    loss = sum((x[:count] * 2).sum() for count in range(200))
    with torch.backends.use("reference"):
        tracemalloc.start()
        loss.backward()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 8e6 and x.grad[:, 0].tolist() == list(range(398, -1, -2))


def test_a_slice_is_not_added_into_a_gradient_that_is_shared():
    x, other, upstream = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True), torch.ones(2)
    torch.autograd.backward([x[0], x + other], [None, upstream])
    assert x.grad.tolist() == [2, 1] and other.grad.tolist() == upstream.tolist() == [1, 1]


def test_the_result_of_grad_does_not_alias_the_seed():
    x, upstream = torch.ones(3, requires_grad=True), torch.ones(2)
    (actual,) = grad(x[1:], x, upstream)
    upstream.zero_()
    assert actual.tolist() == [0, 1, 1]


def test_a_slice_bound_that_is_a_tensor_may_change_after_the_forward_pass():
    x, start, loss = torch.arange(4.0).requires_grad_(), torch.tensor(0), 0
    while start < 4:
        loss = loss + (x[start : start + 1] ** 2).sum()
        start += 1
    loss.backward()
    assert x.grad.tolist() == [0, 2, 4, 6]


@pytest.mark.parametrize("divide", [torch.unbind, lambda x: x.split(1), lambda x: x.chunk(3), tuple])
def test_dividing_a_tensor_records_one_node(divide):
    parts = divide(torch.ones(3, 2, requires_grad=True))
    assert [part.sum().grad_fn.next_functions for part in parts] == [((parts[0].grad_fn, index),) for index in range(3)]


@pytest.mark.parametrize("create_index", [torch.tensor, np.array, list])
def test_list_of_index_arrays_indexes_one_dimension_each(create_index):
    x, key = torch.arange(9.0).reshape(3, 3), [create_index([0, 1]), create_index([1, 2])]
    assert x[key].tolist() == [1, 5]
    x[key] = 0
    assert x.flatten().tolist() == [0, 0, 2, 3, 4, 0, 6, 7, 8]


def test_uint8_array_is_a_mask_and_uint8_scalar_is_an_integer():
    x = torch.arange(3)
    assert x[np.array([1, 0, 1], np.uint8)].tolist() == [0, 2]
    assert x[torch.tensor(1, dtype=torch.uint8)].tolist() == [[0, 1, 2]]
    assert x[np.uint8(1)].tolist() == 1
