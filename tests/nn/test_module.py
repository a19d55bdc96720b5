"""Registration, traversal, conversion and copying of modules."""

import copy
import gc
import inspect
import pickle
import weakref

import pytest

import tinygrad_cnn as torch
from tinygrad_cnn import core, nn
from tinygrad_cnn.autograd.observers import module_state


def create_network():
    return nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.Flatten(), nn.Linear(8, 3))


def create_images():
    return torch.linspace(-1, 1, 32).view(2, 1, 4, 4)


def test_shared_layer_is_deduplicated_in_parameters_but_not_in_state_dict():
    layer = nn.Linear(2, 2)
    net = nn.Sequential(layer, nn.ReLU(), layer)
    assert [name for name, _ in net.named_parameters()] == ["0.weight", "0.bias"]
    assert list(net.state_dict()) == ["0.weight", "0.bias", "2.weight", "2.bias"]
    assert len(net) == 3


def test_parameters_and_state_dicts_share_memory():
    data = torch.zeros(2)
    module = nn.Module()
    module.weight = nn.Parameter(data)
    module.state_dict()["weight"].add_(1)
    assert data.tolist() == [1, 1] and not data.requires_grad


def test_assigning_a_tensor_to_a_parameter_raises():
    layer = nn.Linear(2, 2)
    with pytest.raises(TypeError, match="nn.Parameter"):
        layer.weight = layer.weight - 1


def test_usage_errors_raise_with_advice():
    class WithoutSuperInit(nn.Module):
        def __init__(self):
            self.layer = nn.Linear(1, 1)

    with pytest.raises(AttributeError, match=r"super\(\).__init__"):
        WithoutSuperInit()
    with pytest.raises(NotImplementedError, match="forward"):
        nn.Module()(1)
    with pytest.raises(TypeError, match="unpack"):
        nn.Sequential([nn.ReLU()])
    with pytest.raises(TypeError, match="must be a Module"):
        nn.Sequential(nn.ReLU)
    with pytest.raises(TypeError, match="//"):
        nn.Linear(28 / 2, 3)


@pytest.mark.parametrize("copy_module", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_copy_is_equal_and_independent(copy_module):
    net = create_network()
    duplicate_net = copy_module(net)
    assert torch.equal(net(create_images()), duplicate_net(create_images()))
    assert all(type(p) is nn.Parameter and p.requires_grad for p in duplicate_net.parameters())
    nn.init.zeros_(duplicate_net[4].weight)
    assert net[4].weight.abs().sum() > 0


def test_conversion_keeps_the_parameters_and_the_integer_buffers():
    net = create_network()
    net(create_images()).sum().backward()
    weight = net[0].weight
    assert net.double() is net and net[0].weight is weight
    assert weight.dtype == weight.grad.dtype == net[1].running_var.dtype == torch.float64
    assert net[1].num_batches_tracked.dtype == torch.int64
    assert net(create_images().double()).dtype == torch.float64


def test_train_calls_overrides_in_submodules():
    class Frozen(nn.BatchNorm1d):
        def train(self, mode=True):
            return super().train(False)

    net = nn.Sequential(nn.Dropout(), Frozen(2)).train()
    assert [module.training for module in net.modules()] == [True, True, False]
    assert not any(module.training for module in net.eval().modules())


def test_exception_in_forward_restores_the_scope():
    with pytest.raises(RuntimeError):
        create_network()(torch.ones(2, 1, 9, 9))
    assert module_state.scope is None


def test_model_is_freed_without_the_garbage_collector():
    gc.disable()
    try:
        net = create_network()
        loss, reference = net(create_images()).sum(), weakref.ref(net)
        del net
        assert reference() is None and loss.requires_grad
    finally:
        gc.enable()


def test_repr():
    assert repr(create_network()[2:]) == (
        "Sequential(\n  (2): ReLU()\n  (3): Flatten(start_dim=1, end_dim=-1)\n"
        "  (4): Linear(in_features=8, out_features=3, bias=True)\n)"
    )
    assert repr(torch.tensor([[1.5, -2], [0, 10]])) == "tensor([[ 1.5000, -2.0000],\n        [ 0.0000, 10.0000]])"
    assert repr(torch.arange(2000)) == "tensor([   0,    1,    2,  ..., 1997, 1998, 1999])"
    assert repr(nn.Parameter(torch.ones(1))) == "Parameter containing:\ntensor([1.], requires_grad=True)"


def test_member_dictionaries_are_the_storage():
    layer = nn.Linear(1, 1, bias=False)
    assert list(layer._parameters) == ["weight", "bias"] and "weight" not in vars(layer)
    layer._buffers["mask"] = mask = torch.ones(1)
    assert layer.mask is mask and list(layer.state_dict()) == ["weight", "mask"]
    del layer.weight, layer.mask
    assert not layer.state_dict() and not hasattr(layer, "weight")


def test_object_setattr_does_not_register():
    module = nn.Module()
    object.__setattr__(module, "reference", nn.Linear(1, 1))
    assert module.reference.in_features == 1 and not list(module.parameters())


def test_subclass_may_delegate_getattr():
    class Proxy(nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def __getattr__(self, name):
            try:
                return super().__getattr__(name)
            except AttributeError:
                return getattr(self.inner, name)

    assert copy.deepcopy(Proxy(nn.Dropout(0.25))).p == 0.25


def test_conversion_calls_apply_overrides_in_submodules():
    class Table(nn.Module):
        values = torch.ones(1)

        def _apply(self, fn):
            self.values = fn(self.values)
            return super()._apply(fn)

    assert nn.ModuleList([nn.Sequential(Table())]).half()[0][0].values.dtype == torch.float16


def test_parameter_subclass_may_define_new():
    class TaggedParameter(nn.Parameter):
        def __new__(cls, data=None, requires_grad=True):
            parameter = super().__new__(cls, data, requires_grad)
            parameter.tag = "bias"
            return parameter

    module = nn.Module()
    module.offset = TaggedParameter(torch.ones(2))
    [parameter] = copy.deepcopy(module).parameters()
    assert type(parameter) is TaggedParameter and parameter.tag == "bias" and parameter.tolist() == [1, 1]


@pytest.mark.parametrize("name", ["Module", "Parameter"])
def test_class_is_the_core_class(name):
    assert getattr(nn, name) is getattr(core.module, name)


@pytest.mark.parametrize(
    "name", ["Linear", "Conv2d", "BatchNorm2d", "MaxPool2d", "ReLU", "Dropout", "Flatten", "Sequential"]
)
def test_layer_subclasses_the_core_layer(name):
    assert issubclass(getattr(nn, name), getattr(core, name))


def test_parameters_follows_an_overridden_named_parameters():
    class WeightOnly(nn.Linear):
        def named_parameters(self, prefix="", recurse=True):
            yield "weight", self.weight

    assert len(list(WeightOnly(1, 1).parameters())) == 1


def test_dir_lists_the_registered_members():
    assert {"weight", "running_mean", "forward"} <= set(dir(nn.BatchNorm1d(1)))


def test_to_accepts_a_tensor_a_dtype_or_a_device():
    layer = nn.BatchNorm1d(1)
    assert layer.to(torch.ones(1).double()).weight.dtype == torch.float64
    assert layer.to("cpu", torch.float16, non_blocking=True).running_mean.dtype == torch.float16
    assert layer.to(torch.float32, True).num_batches_tracked.dtype == torch.int64
    with pytest.raises(TypeError, match="floating point"):
        layer.to(dtype=torch.int64)


def test_layer_without_arguments_has_an_empty_signature():
    assert not inspect.signature(nn.Tanh).parameters
