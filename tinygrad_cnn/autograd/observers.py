"""Subscribing to the graph's events, and the default observer, which keeps what a drawing of a small graph needs."""

import contextlib
import threading
import weakref
from collections.abc import Iterator, Sequence
from types import CodeType

from tinygrad_cnn.backends.selection import record_callbacks
from tinygrad_cnn.core.dispatch import Array
from tinygrad_cnn.core.grad_mode import State, state
from tinygrad_cnn.core.graph import Gradients, Node, Observer
from tinygrad_cnn.core.tensor import Tensor

MAX_KEPT_SIZE = 64  # elements


class ModuleState(threading.local):
    scope: tuple | None = None  # the running modules, innermost first: (weak reference to a module, outer scope)


module_state = ModuleState()


class SmallValueObserver(Observer):
    """Runs the back ends' callbacks, and fills these keys of `node.metadata`. A value above MAX_KEPT_SIZE is None.

    "rule"       the closure's code
    "scope"      `module_state.scope`
    "values"     a copy of each output; for a leaf, of its value at first use
    "constants"  by input index, for each input that does not require grad: (weak reference, shape, value)
    "gradients"  by output index, a copy from the last backward pass
    """

    def on_record(self, node: Node, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor]) -> None:
        values: list[Array | None] = []
        for output in outputs:
            values.append(output.array.copy() if output.array.size <= MAX_KEPT_SIZE else None)
        node.metadata = {"rule": get_backward_code(node), "scope": module_state.scope, "values": values}
        for callback in record_callbacks:
            callback(node, inputs, outputs)
        index = -1
        for edge in node.next_edges:  # every op comes through here, and `enumerate` and `zip` would double its cost
            index += 1
            if (edge is None or not edge[0].metadata) and (input := inputs[index]) is not None:
                array = input.array
                value = array.copy() if array.size <= MAX_KEPT_SIZE else None
                if edge is None:
                    node.metadata.setdefault("constants", {})[index] = weakref.ref(input), array.shape, value
                else:
                    edge[0].metadata["values"] = [value] * len(edge[0].output_types)

    def on_backward(self, node: Node, grad_outputs: Gradients, grad_inputs: Gradients) -> None:
        for index, grad in enumerate(grad_outputs):
            if grad is not None and grad.array.size <= MAX_KEPT_SIZE:
                node.metadata.setdefault("gradients", {})[index] = grad.array.copy()


default_observer = SmallValueObserver()
State.observers.append(default_observer)  # type: ignore[attr-defined]


@contextlib.contextmanager
def set_observers(observers: Sequence[Observer]) -> Iterator[None]:
    """Within the block, notify exactly `observers` of this thread's ops."""
    previous, state.observers = state.observers, observers
    try:
        yield
    finally:
        state.observers = previous


@contextlib.contextmanager
def observe(observer: Observer) -> Iterator[None]:
    """Within the block, notify `observer` too, after the others. Other changes to the observers outlast the block."""
    state.observers = [*state.observers, observer]
    try:
        yield
    finally:
        state.observers = [other for other in state.observers if other is not observer]


def get_backward_code(node: Node) -> CodeType | None:
    """Return the code of the node's closure or, if that wraps a formula or a Function's `backward`, of that."""
    return getattr(getattr(node.backward, "__wrapped__", node.backward), "__code__", None)
