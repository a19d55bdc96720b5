"""`state_dict`, `load_state_dict` and the methods that a subclass overrides to customize them."""

import copy

import pytest

import tinygrad_cnn as torch
from tinygrad_cnn import nn


def create_network():
    return nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.Flatten(), nn.Linear(8, 3))


def test_invalid_state_dict_reports_every_error_and_changes_nothing():
    net = create_network()
    before = copy.deepcopy(net.state_dict())
    invalid = create_network().state_dict() | {"extra": torch.ones(1), "4.weight": torch.ones(3, 9)}
    del invalid["0.bias"]
    with pytest.raises(RuntimeError, match=r'(?s)Missing.*"0.bias".*Unexpected.*"extra".*4.weight.*\(3, 9\)'):
        net.load_state_dict(invalid)
    assert all(torch.equal(before[key], value) for key, value in net.state_dict().items())
    with pytest.raises(RuntimeError, match=r'checkpoint\["model"\]'):
        net.load_state_dict({"model": before})
    del invalid["4.weight"]
    assert net.load_state_dict(invalid, strict=False) == (["0.bias", "4.weight"], ["extra"])
    assert torch.equal(net[0].weight, invalid["0.weight"])


def test_positional_arguments():
    layer, destination = nn.Linear(1, 1, bias=False), {}
    assert layer.state_dict(destination, "head.", True) is destination
    assert destination["head.weight"] is layer.weight


def test_assign_adopts_the_tensors():
    layer, weight = nn.Linear(1, 1, bias=False).requires_grad_(False), torch.zeros(1, 1, dtype=torch.float64)
    layer.load_state_dict({"weight": weight}, assign=True)
    weight += 1
    assert isinstance(layer.weight, nn.Parameter) and layer.weight.item() == 1 and not layer.weight.requires_grad


def test_key_of_a_none_member_is_unexpected():
    net = nn.ModuleList([nn.Linear(1, 1, bias=False), None])
    state_dict = nn.ModuleList([nn.Linear(1, 1), nn.PReLU()]).state_dict()
    assert sorted(net.load_state_dict(state_dict, strict=False).unexpected_keys) == ["0.bias", "1.weight"]


def test_loading_does_not_call_an_overridden_state_dict():
    class Exporter(nn.PReLU):
        def state_dict(self, *args, **kwargs):
            return {"format": 2, "weight": self.weight.detach().clone()}

    layer = Exporter()
    layer.load_state_dict({"weight": torch.tensor([9.0])})
    assert layer.weight.item() == 9


def test_extra_state_round_trips():
    class Tokenizer(nn.Module):
        def get_extra_state(self):
            return self.tokens

        def set_extra_state(self, state):
            self.tokens = state

    source, target = nn.Sequential(Tokenizer()), nn.Sequential(Tokenizer())
    source[0].tokens = ["a", "b"]
    assert source.state_dict() == {"0._extra_state": ["a", "b"]}
    target.load_state_dict(source.state_dict())
    assert target[0].tokens == ["a", "b"]
    assert target.load_state_dict({}, strict=False).missing_keys == ["0._extra_state"]


def test_save_and_load_overrides_rename_a_key():
    class RenamingPReLU(nn.PReLU):
        def _save_to_state_dict(self, destination, prefix, keep_vars):
            super()._save_to_state_dict(destination, prefix, keep_vars)
            destination[prefix + "slope"] = destination.pop(prefix + "weight")

        def _load_from_state_dict(self, state_dict, prefix, *args):
            state_dict[prefix + "weight"] = state_dict.pop(prefix + "slope")
            super()._load_from_state_dict(state_dict, prefix, *args)
            self.loaded_slope = self.weight.item()

    state_dict, target = nn.Sequential(RenamingPReLU(init=2.0)).state_dict(), nn.Sequential(RenamingPReLU())
    target.load_state_dict(state_dict)
    assert target[0].loaded_slope == 2 and list(state_dict) == ["0.slope"]
