"""Resolves the classes and functions that a pickle from version 0.1.0 names by a path that no longer exists."""

import contextlib
import pkgutil
from collections.abc import Callable
from pickle import UnpicklingError
from typing import Any

# Modules of 0.1.0 whose names are exported by a namespace other than one of their parent packages.
_NAMESPACE_BY_MODULE = {
    "backends.gpu": "cuda",
    "nn.spectral": "nn.utils",
    "ops": "Tensor",
    "spellings.return_types": "return_types",
    "spellings.tensors": "Tensor",
}
# Private or renamed globals of 0.1.0, and their current "module:name". The old path may now name another object.
_MOVED_GLOBALS = {
    "more_methods.MoreMethods": "tinygrad_cnn:Tensor",
    "nn.hooks.Hook": "tinygrad_cnn.nn.migration:LegacyHook",
    "nn.hooks.Hooks": "builtins:list",
    "nn.hooks.RemovableHandle": "tinygrad_cnn.nn.migration:LegacyHandle",
    "ops.index.getitem": "tinygrad_cnn:Tensor.__getitem__",
    "spellings.tensors.Variable": "tinygrad_cnn.autograd:Variable",
    "spellings.tensors.tensor_type": "tinygrad_cnn.compat.legacy_types:tensor_type",
    "spellings.tensors.type_": "tinygrad_cnn:Tensor.type",
}


def resolve_package_global(module: str, name: str, find_class: Callable[[str, str], Any]) -> Any:
    """Try `_MOVED_GLOBALS`, then `find_class`, then the namespace of each parent of `module`, innermost first."""
    components = module.split(".")[1:]
    if moved_path := _MOVED_GLOBALS.get(".".join([*components, name])):
        return pkgutil.resolve_name(moved_path)
    with contextlib.suppress(ModuleNotFoundError, AttributeError):
        return find_class(module, name)
    for length in range(len(components), -1, -1):
        parent = ".".join(components[:length])
        path = f"{_NAMESPACE_BY_MODULE.get(parent, parent)}.{name}".removeprefix(".")
        with contextlib.suppress(AttributeError):
            if callable(value := pkgutil.resolve_name(f"tinygrad_cnn:{path}")):  # not a submodule of the same name
                return value
    raise UnpicklingError(f"{module}.{name} does not exist in this version; load the file with the one that saved it")
