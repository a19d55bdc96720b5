"""PyTorch's context managers for the grad mode, which also work as decorators."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from tinygrad_cnn.core.grad_mode import state


def is_grad_enabled() -> bool:
    """Return whether this thread records ops."""
    return state.grad_enabled


class GradMode:
    """Enables or disables recording, as a `with` block or as a decorator."""

    mode: bool

    def __new__(cls, function: Any = None, *, mode: bool = True) -> Any:
        self = super().__new__(cls)
        if callable(function):  # `@no_grad`, without the parentheses
            cls.__init__(self)
            return self(function)
        return self

    def __init__(self) -> None:
        self._previous_modes: list[bool] = []

    def __enter__(self) -> None:
        self._previous_modes.append(state.grad_enabled)
        state.grad_enabled = self.mode

    def __exit__(self, *error: object) -> None:
        state.grad_enabled = self._previous_modes.pop()

    def __call__[Function: Callable](self, function: Function) -> Function:
        @functools.wraps(function)
        def call_function(*args: Any, **kwargs: Any) -> Any:
            previous, state.grad_enabled = state.grad_enabled, self.mode
            try:
                return function(*args, **kwargs)
            finally:
                state.grad_enabled = previous

        @functools.wraps(function)
        def run_generator(*args: Any, **kwargs: Any) -> Any:
            """A generator runs in this mode only from each resumption to its next `yield`."""
            resume, sent = GradMode.__call__(self, function(*args, **kwargs).send), None
            try:
                while True:
                    sent = yield resume(sent)
            except StopIteration as end:
                return end.value

        return run_generator if inspect.isgeneratorfunction(function) else call_function  # type: ignore[return-value]


class no_grad(GradMode):
    """Record no op: for evaluation, and for updating parameters.

    >>> with torch.no_grad():
    ...     y = torch.ones(1, requires_grad=True) * 2
    >>> y.requires_grad
    False
    """

    mode = False


class enable_grad(GradMode):
    """Record ops again inside a `no_grad` block."""

    mode = True


class inference_mode(GradMode):
    """Equivalent to `no_grad`."""

    def __init__(self, mode: bool = True) -> None:
        super().__init__()
        self.mode = not mode


class set_grad_enabled(GradMode):
    """Set the mode immediately, so that it also works as a plain call."""

    def __init__(self, mode: bool) -> None:
        self._previous_modes = [state.grad_enabled]
        self.mode = state.grad_enabled = bool(mode)

    def __enter__(self) -> None:
        state.grad_enabled = self.mode

    def __exit__(self, *error: object) -> None:
        state.grad_enabled = self._previous_modes[0]

    def __call__[Function: Callable](self, function: Function) -> Function:
        self.__exit__()
        return super().__call__(function)
