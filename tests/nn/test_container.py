"""Sequential, and the list and dictionary containers."""

from collections import OrderedDict

import pytest

import tinygrad_cnn as torch
from tinygrad_cnn import nn


def test_sequential_mutation():
    net = nn.Sequential(OrderedDict(first=nn.ReLU(), second=nn.Tanh()))
    net[0] = nn.Sigmoid()
    net._modules["second"] = nn.Identity()
    net.append(nn.Flatten(0))
    assert isinstance(net.first, nn.Sigmoid) and isinstance(net[1:][0], nn.Identity)
    assert net(torch.zeros(1, 1)).tolist() == [0.5]


def test_sequential_slice_is_indexed_by_position_and_appends_under_a_free_name():
    layers = [nn.Identity() for _ in range(4)]
    tail = nn.Sequential(*layers[:3])[1:].append(layers[3])
    assert [tail[index] for index in range(3)] == layers[1:] and list(tail._modules) == ["1", "2", "3"]


def test_sequential_index_ignores_numeric_names():
    layers = {name: nn.Identity() for name in ("1", "activation", "2")}
    assert nn.Sequential(OrderedDict(layers))[1] is layers["activation"]


def test_module_dict_mutation():
    heads = nn.ModuleDict({"a": nn.Linear(1, 1)})
    assert "a" in heads and len(list(heads.parameters())) == 2
    heads.pop("a")
    assert not list(heads.parameters())


@pytest.mark.parametrize(
    ("create_container", "create_entry"),
    [
        (nn.ModuleList, nn.ReLU),
        (lambda layers: nn.Sequential(*layers), nn.ReLU),
        (nn.ParameterList, lambda: nn.Parameter(torch.ones(1))),
    ],
)
def test_none_occupies_an_index(create_container, create_entry):
    first, second = create_entry(), create_entry()
    entries = create_container([None, first, None])
    assert len(entries) == 3 and entries[0] is None and entries[1] is first
    entries[0], entries[1] = second, None
    assert entries[-3] is second and entries[1] is None
    del entries[0]
    assert list(entries) == [None, None] and not entries.state_dict() and "None" in repr(entries)
    with pytest.raises(IndexError, match="out of range"):
        entries[2]


@pytest.mark.parametrize("container_class", [nn.ModuleDict, nn.ParameterDict])
def test_none_is_a_dictionary_value(container_class):
    entries = container_class({"shortcut": None})
    assert list(entries.items()) == [("shortcut", None)] and entries["shortcut"] is None


def test_module_list_indexes_and_appends_without_iterating():
    class NonIterableDict(dict):
        __iter__ = keys = values = items = None

    layers, last = nn.ModuleList(nn.Identity() for _ in range(5)), nn.ReLU()
    layers._modules = NonIterableDict(layers._modules)
    layers.append(last)
    layers[2] = last
    assert layers[2] is layers[-1] is last and len(layers) == 6
