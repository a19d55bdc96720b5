"""Warnings and error messages that many ops and layers share."""

import functools
import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from tinygrad_cnn.core.tensor import Tensor


def warn(message: str) -> None:
    """Warn at the innermost line outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("tinygrad_cnn."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def get_conversion_advice(value: object) -> str:
    if value is None:
        return "is a `return` missing, as at the end of forward()?"
    if type(value).__module__.startswith("PIL."):
        return "convert it with transforms.ToTensor()"
    if isinstance(value, list | tuple) and any(isinstance(item, Tensor) for item in value):
        return "unpack it, as in `images, labels = batch`, or join its tensors with stack()"
    if callable(value):
        return "call it first, with parentheses"
    return "convert it with torch.as_tensor(...)"


def create_tensor_type_error(op: str, value: object) -> TypeError:
    return TypeError(f"{op} expects a tensor, but got {type(value).__name__}: {get_conversion_advice(value)}")


def raise_if_non_tensor(op: Callable, error: Exception, args: Sequence[Any]) -> None:
    """If `error` arose because `op` used one of `args` as a tensor, raise a TypeError that says so."""
    for value in args:
        lacks_attribute = isinstance(error, AttributeError) and error.name and error.obj is value
        # An array has methods with the names of Tensor's, which raise NumPy's errors.
        is_array_input = value is args[0] and isinstance(value, np.ndarray)
        if (lacks_attribute or is_array_input) and not isinstance(value, Tensor):
            raise create_tensor_type_error(op.__name__, value) from None


def explain_non_tensor_errors[Op: Callable](op: Op) -> Op:
    """Wrap `op` so that an error caused by a non-tensor argument becomes a TypeError that says how to convert it."""

    @functools.wraps(op)
    def call_op(*args: Any, **kwargs: Any) -> Any:
        try:
            return op(*args, **kwargs)
        except (AttributeError, TypeError) as error:
            raise_if_non_tensor(op, error, (*args, *kwargs.values()))
            raise

    return cast(Op, call_op)


def note_non_tensor(module: object, error: Exception, args: Sequence[Any]) -> None:
    """A module may take any argument, so an array or an image is only a likely cause of its error."""
    if hasattr(error, "__notes__") or "expects a tensor" in str(error):
        return
    for value in args:
        if isinstance(value, np.ndarray) or type(value).__module__.startswith("PIL."):
            name, kind = type(module).__name__, type(value).__name__
            return error.add_note(f"{name} was given {kind}. If it expects a tensor, {get_conversion_advice(value)}")
