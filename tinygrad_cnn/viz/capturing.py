"""`capture()`: keep copies of the large values and gradients that a graph does not keep."""

import contextlib
import functools
import weakref
from collections.abc import Sequence
from typing import NamedTuple

from tinygrad_cnn.autograd.observers import observe
from tinygrad_cnn.backends import Array
from tinygrad_cnn.core.graph import Node, Observer
from tinygrad_cnn.core.tensor import Tensor


class Capture(NamedTuple):
    """The copies for one op, stored as `node.metadata[Capture]`."""

    outputs: list[Array]
    inputs: dict[int, Array]  # leaves and constants by position, because they may change after the forward pass
    gradients: dict[int, Array]  # by output index


class CaptureObserver(Observer):
    def __init__(self) -> None:
        # All uses of a leaf share one copy, until its storage or version changes.
        self.leaf_copies: weakref.WeakKeyDictionary[Node, tuple[object, Array]] = weakref.WeakKeyDictionary()

    def on_record(self, node: Node, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor]) -> None:
        copies = node.metadata[Capture] = Capture([output.array.copy() for output in outputs], {}, {})
        for position, (edge, input) in enumerate(zip(node.next_edges, inputs)):
            if input is not None and not (edge and edge[0].next_edges):
                copies.inputs[position] = self._copy_leaf(edge[0], input) if edge else input.array.copy()
        for index in range(len(outputs)):  # hooks, because backward() may run after the block has ended
            node.hooks.setdefault(index, {})[Capture] = functools.partial(_copy_gradient, copies.gradients, index)

    def _copy_leaf(self, node: Node, leaf: Tensor) -> Array:
        version = leaf._storage, leaf._storage.version
        if node not in self.leaf_copies or self.leaf_copies[node][0] != version:
            self.leaf_copies[node] = version, leaf.array.copy()
        return self.leaf_copies[node][1]


def _copy_gradient(gradients: dict[int, Array], index: int, gradient: Tensor) -> None:
    gradients[index] = gradient.array.copy()


def capture() -> contextlib.AbstractContextManager[None]:
    """Keep every value of a forward pass run in this block, and later its gradients, for `graph` and `trace`."""
    return observe(CaptureObserver())
