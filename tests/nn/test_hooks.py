"""Forward and backward hooks of modules."""

import copy
from collections import OrderedDict, namedtuple

import pytest

import tinygrad_cnn as torch
from tinygrad_cnn import nn


class FunctionModule(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args, **kwargs):
        return self.function(*args, **kwargs)


def record_backward_calls(module):
    calls = []
    module.register_full_backward_hook(lambda module, grad_input, grad_output: calls.append((grad_input, grad_output)))
    return calls


def test_forward_hook_runs_until_removed():
    layer, outputs = nn.ReLU(), []
    with layer.register_forward_hook(lambda module, args, output: outputs.append(output.item())):
        layer(torch.tensor(2.0))
    layer(torch.tensor(3.0))
    assert outputs == [2.0]


def test_hook_may_remove_itself():
    layer = nn.Identity()
    handle = layer.register_forward_hook(lambda module, args, output: handle.remove() or output + 1)
    assert [layer(0), layer(0)] == [1, 0]


def test_prepended_hook_runs_first():
    layer = nn.Identity()
    layer.register_forward_hook(lambda module, args, output: output + "a")
    layer.register_forward_hook(lambda module, args, output: output + "b", prepend=True)
    assert layer("") == "ba"


def test_hooks_with_kwargs():
    layer = FunctionModule(lambda x, scale: x * scale)
    layer.register_forward_pre_hook(lambda module, args, kwargs: (args, {"scale": 5}), with_kwargs=True)
    layer.register_forward_hook(lambda module, args, kwargs, output: output + kwargs["scale"], with_kwargs=True)
    assert layer(2, scale=1) == 15


def test_hook_dictionaries_can_be_read_and_replaced():
    def hook(module, args, output):
        return 0

    layer = nn.Identity()
    layer.register_forward_hook(hook)
    assert list(layer._forward_hooks.values()) == [hook] and not layer._forward_pre_hooks and not layer._backward_hooks
    duplicate = copy.deepcopy(layer)
    layer._forward_hooks = OrderedDict()
    assert (layer(1), duplicate(1)) == (1, 0)


def test_attribute_named_hooks_belongs_to_the_user():
    layer = nn.Identity()
    layer._hooks = [layer.register_forward_hook(lambda module, args, output: output + 1)]
    assert layer(1) == 2


def test_unused_output_gets_none_and_contributes_no_nan():
    layer, x = FunctionModule(lambda x: (x.log(), 3 * x)), torch.zeros(1, requires_grad=True)
    calls = record_backward_calls(layer)
    layer(x)[1].backward()
    [(grad_input, grad_output)] = calls
    assert x.grad.item() == grad_input[0].item() == 3 and grad_output[0] is None


def test_unused_input_keeps_a_gradient_of_none():
    layer = FunctionModule(lambda used, unused: 2 * used)
    used, unused = torch.ones(1, requires_grad=True), torch.ones(1, requires_grad=True)
    record_backward_calls(layer)
    layer(used, unused).backward()
    assert used.grad.item() == 2 and unused.grad is None


def test_backward_hook_preserves_a_named_tuple():
    Result = namedtuple("Result", "value label")
    layer = FunctionModule(lambda x: Result(x + 1, "text"))
    record_backward_calls(layer)
    result = layer(torch.ones(1, requires_grad=True))
    assert result.value.item() == 2 and result.label == "text"


def test_backward_hook_is_skipped_if_the_gradient_bypasses_the_outputs():
    intermediates = []
    layer, x = FunctionModule(lambda x: intermediates.append(4 * x) or x + 1), torch.ones(1, requires_grad=True)
    calls = record_backward_calls(layer)
    layer(x)
    intermediates[0].backward()
    assert x.grad.item() == 4 and not calls


def test_backward_hook_runs_if_no_input_requires_grad():
    layer = nn.Linear(1, 1)
    calls = record_backward_calls(layer)
    layer(torch.ones(1)).backward()
    [(grad_input, grad_output)] = calls
    assert grad_input == (None,) and grad_output[0].item() == 1


def test_backward_hook_must_return_one_gradient_per_input():
    layer = nn.Tanh()
    layer.register_full_backward_hook(lambda module, grad_input, grad_output: grad_input * 2)
    with pytest.raises(RuntimeError, match="returned 2 gradients, expected 1"):
        layer(torch.ones(1, requires_grad=True)).backward()
