"""Deferred annotations, lazy imports and code objects, in this package and in a user's code."""

import functools
import sys

import pytest

import tinygrad_cnn as torch
from tinygrad_cnn import viz
from tinygrad_cnn.training import networks
from tinygrad_cnn.vision import transforms


@pytest.fixture
def write_model_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(networks, "serve_as_torch", lambda: None)
    (tmp_path / "lazy_layers.py").write_text("""
from tinygrad_cnn import nn

class Head(nn.Sequential):
    def __init__(self, num_classes: NotImported = 10):
        super().__init__(nn.Flatten(), nn.Linear(16, num_classes))
""")

    def write(source):
        (tmp_path / "model.py").write_text(source)
        return f"{tmp_path / 'model.py'}:Head"

    return write


def test_model_class_may_be_lazily_imported_and_have_undefined_annotations(write_model_file):
    name = write_model_file("lazy import not_installed\nlazy from lazy_layers import Head")
    network_class = networks.load_network_class(name)
    network = networks.build_network(name, network_class, (1, 4, 4), 3, networks.resolve_options(network_class, {}))
    assert network(torch.zeros(2, 1, 4, 4)).shape == (2, 3)


def test_failing_lazy_import_of_the_model_class_names_the_module(write_model_file):
    with pytest.raises(ValueError, match="importing .*model.py failed.*not_installed"):
        networks.load_network_class(write_model_file("lazy from not_installed import Head"))


def test_repr_of_a_transform_subclass_with_an_undefined_annotation():
    class Square(transforms.CenterCrop):
        def __init__(self, size: NotImported):  # noqa: F821
            super().__init__(size)

    assert repr(Square(3)) == "Square(size=(3, 3))"


@pytest.mark.parametrize("statement, expected", [("'Doubles it.'", "Doubles it."), ("label = 'a constant'", "")])
def test_rule_of_a_wrapped_backward_without_source_is_its_docstring(statement, expected):
    namespace = {}
    exec(f"def backward(ctx, grad):\n    {statement}\n    return grad * 2", namespace)

    class Double(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(functools.wraps(namespace["backward"])(lambda *args: namespace["backward"](*args)))

    assert [step.rule for step in viz.trace(Double.apply(torch.ones(1, requires_grad=True)))] == [expected]
