"""The Python attributes that a program sets on a tensor, which a checkpoint stores beside its values."""

from typing import Any

from tinygrad_cnn.core.tensor import Tensor


def select_user_attributes(attributes: dict[Any, Any]) -> dict[str, Any]:
    """Omit private names and Tensor's own, so that a file cannot replace `array` or `__array_interface__`."""
    return {
        name: value
        for name, value in attributes.items()
        if isinstance(name, str) and not name.startswith("_") and name != "array" and not hasattr(Tensor, name)
    }
