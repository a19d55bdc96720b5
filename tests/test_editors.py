"""What an editor shows for the public API: a signature, a docstring, and examples that run."""

import doctest
import importlib
import inspect
import pydoc

import pytest

import tinygrad_cnn as torch

PUBLIC_MODULES = """
amp autograd cuda distributed distributions linalg models nn nn.functional nn.init nn.utils optim optim.lr_scheduler
testing training utils.data vision.datasets vision.io vision.transforms vision.transforms.functional vision.utils viz
"""
MODULE_NAMES = ["tinygrad_cnn", *(f"tinygrad_cnn.{name}" for name in PUBLIC_MODULES.split())]


def find_public_callables(module_name):
    """Return the module's own functions and classes, and their methods, by qualified name."""
    module = importlib.import_module(module_name)
    members = {name: getattr(module, name) for name in getattr(module, "__all__", dir(module)) if name[0] != "_"}
    for class_name, class_ in list(members.items()):
        if inspect.isclass(class_):
            members |= {f"{class_name}.{name}": getattr(class_, name, None) for name in dir(class_) if name[0] != "_"}
    return {
        name: member
        for name, member in members.items()
        if (inspect.isroutine(member) or inspect.isclass(member))
        and getattr(member, "__module__", None)
        and member.__module__.startswith("tinygrad_cnn")
    }


@pytest.mark.parametrize("module_name", MODULE_NAMES)
def test_public_callables_have_signatures_and_docstrings(module_name):
    callables = find_public_callables(module_name)
    assert callables
    assert [name for name, member in callables.items() if not inspect.getdoc(member)] == []
    for function in filter(inspect.isfunction, callables.values()):
        inspect.signature(function)  # evaluates every annotation
        assert function.__name__ in pydoc.render_doc(function, renderer=pydoc.plaintext)


def test_the_examples_in_docstrings_run():
    members = [member for name in MODULE_NAMES for member in find_public_callables(name).values()]
    examples = {member.__doc__: member.__name__ for member in members if ">>>" in (member.__doc__ or "")}
    runner, names = doctest.DocTestRunner(), {"torch": torch, "nn": torch.nn, "F": torch.nn.functional}
    for docstring, name in examples.items():
        runner.run(doctest.DocTestParser().get_doctest(docstring, dict(names), name, None, 0))
    assert len(examples) >= 30 and runner.failures == 0
