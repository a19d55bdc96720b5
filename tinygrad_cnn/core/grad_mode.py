"""Per-thread state: whether ops are recorded, and which observers are notified."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any


class State(threading.local):
    grad_enabled = True
    observers: Sequence[Any] = []  # instances of graph.Observer


state = State()


@contextlib.contextmanager
def set_grad_enabled(mode: bool) -> Iterator[None]:
    """Within the block, record ops only if `mode` is true."""
    previous, state.grad_enabled = state.grad_enabled, mode
    try:
        yield
    finally:
        state.grad_enabled = previous


def no_grad() -> contextlib.AbstractContextManager[None]:
    """Within the block, record nothing: for evaluation, which needs no gradients."""
    return set_grad_enabled(False)
