"""Build the network that `--model` names: a predefined one, or a custom class in the user's file."""

import importlib.util
import inspect
import sys
import traceback
from annotationlib import Format
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeIs

from tinygrad_cnn import nn
from tinygrad_cnn.autograd.modes import no_grad
from tinygrad_cnn.compat.alias import serve_as_torch
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.models import MODELS, Recipe
from tinygrad_cnn.ops.creation import zeros


def is_custom_model(name: str) -> bool:
    return ":" in name or name.endswith(".py")


def resolve_model_name(stored_name: str, given_name: str | None, source: Path) -> str:
    """Return the network to build for a saved model. A name read from a file never causes an import."""
    if given_name is None and is_custom_model(stored_name):
        raise ValueError(f"{source} has a custom network, which is not imported implicitly; add --model {stored_name}")
    return given_name or stored_name


def load_network_class(name: str) -> type[nn.Module]:
    if name.lower() in MODELS:
        return MODELS[name.lower()]
    file_name, _, class_name = name.rpartition(":")
    if not file_name.endswith(".py"):
        raise ValueError(f"model must be {', '.join(MODELS)} or file.py:Class, got {name!r}")
    path = Path(file_name).resolve(strict=True)
    if "torch" not in sys.modules:
        serve_as_torch()
    spec = importlib.util.spec_from_file_location(f"users_{path.stem}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.parent))  # for imports of its sibling modules
    with _wrap_custom_errors(f"importing {file_name}", name):
        spec.loader.exec_module(module)
        # getattr resolves a `lazy import`; vars() would return its proxy.
        selected = getattr(module, class_name, None)
    if not _is_network_class(selected):
        available = ", ".join(key for key, value in vars(module).items() if _is_network_class(value)) or "none"
        raise ValueError(f"{file_name} has no tinygrad_cnn.nn.Module named {class_name!r} (available: {available})")
    return selected


def _is_network_class(value: object) -> TypeIs[type[nn.Module]]:
    return inspect.isclass(value) and issubclass(value, nn.Module)


def get_recipe(network_class: type[nn.Module]) -> Recipe:
    recipe = getattr(network_class, "recipe", None)
    return recipe if isinstance(recipe, Recipe) else Recipe()


def _get_constructor_parameters(network_class: type[nn.Module]) -> Mapping[str, inspect.Parameter]:
    # An annotation may name something that exists only for type checkers, so none is evaluated.
    return inspect.signature(network_class.__init__, annotation_format=Format.STRING).parameters


def resolve_options(network_class: type[nn.Module], options: dict[str, Any]) -> dict[str, Any]:
    """Validate `options`. Add a predefined network's defaults, so that a saved model does not depend on them."""
    parameters = _get_constructor_parameters(network_class)
    for option in options:
        if option not in parameters:
            raise ValueError(f"--{option.replace('_', '-')} does not apply to {network_class.__name__}")
    if network_class not in MODELS.values():
        return options
    return {name: parameter.default for name, parameter in list(parameters.items())[3:]} | options


def build_network(
    name: str, network_class: type[nn.Module], input_shape: Sequence[int], class_count: int, options: dict[str, Any]
) -> nn.Module:
    """Instantiate `network_class`, passing `input_shape`, `in_channels` and `num_classes` if it accepts them."""
    arguments = {"input_shape": tuple(input_shape), "in_channels": input_shape[0], "num_classes": class_count}
    parameters, class_name = _get_constructor_parameters(network_class), network_class.__name__
    with _wrap_custom_errors(f"building {class_name}", name):
        network = network_class(**{key: value for key, value in arguments.items() if key in parameters}, **options)
    if is_custom_model(name):
        with _wrap_custom_errors(f"running {class_name} on {'x'.join(map(str, input_shape))} images", name), no_grad():
            shape = tuple(compute_logits(network.eval(), zeros(2, *input_shape)).shape)
        if shape != (2, class_count):
            raise ValueError(f"{class_name} returns shape {shape} for 2 images, but the data has {class_count} classes")
        if not any(parameter.requires_grad for parameter in network.parameters()):
            raise ValueError(f"{class_name} has no trainable parameters")
    return network


def compute_logits(network: nn.Module, images: Tensor) -> Tensor:
    output = network(images)
    return output[0] if isinstance(output, tuple) else output  # some networks also return their features


@contextmanager
def _wrap_custom_errors(action: str, name: str) -> Iterator[None]:
    """Convert an exception from a custom model to a one-line ValueError with the line number in its file."""
    try:
        yield
    except Exception as error:
        if not is_custom_model(name):
            raise
        path = Path(name.rpartition(":")[0]).resolve()
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        location = f" at {path.name}, line {lines[-1]}" if lines else ""
        raise ValueError(f"{action} failed{location}: {type(error).__name__}: {error}") from error
