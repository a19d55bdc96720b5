"""Tensor: an array, its gradient, and an edge to the graph node that computed it."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from .dispatch import Array, copy_array
from .operators import TensorOperators
lazy from .graph import Edge, HookHandle, Node, View, create_leaf_edge, get_edge


class Storage:
    """The state that all tensors on the same memory share."""

    version = 0  # counts in-place writes, so that backward() can detect a saved value that has changed
    array: Array = None  # the whole memory, once it is aliased


class Tensor(TensorOperators):
    """An array that records the ops applied to it, if it requires grad."""

    array: Array
    grad: Tensor | None = None  # d(loss)/d(self), summed over all calls of backward()
    _storage: Storage
    _edge: Edge | None = None  # where the gradient goes; None unless the tensor requires grad
    _leaf_edge: Edge | None = None  # outlives requires_grad = False, and with it the hooks
    _view: View | None = None
    _is_aliased = False

    @staticmethod
    def wrap(array: Array, storage: Storage | None = None) -> Tensor:
        """Return a tensor with no history. It owns `array`, unless that belongs to an existing `storage`."""
        self = object.__new__(Tensor)
        self.array, self._storage, self._is_aliased = array, storage or Storage(), storage is not None
        return self

    @property
    def requires_grad(self) -> bool:
        """Whether ops on this tensor are recorded."""
        return get_edge(self) is not None

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        if self.grad_fn is not None:
            if not requires_grad:
                raise RuntimeError("only a leaf can stop requiring gradients; use detach() on a computed tensor")
        elif requires_grad:
            if self.array.dtype.kind != "f":
                raise RuntimeError(f"only floating point tensors can require grad, not {self.dtype}: write 2.0 for 2")
            self._edge = self._leaf_edge = self._leaf_edge or create_leaf_edge(self)
            self._view = None
        else:
            self._edge = None

    @property
    def grad_fn(self) -> Node | None:
        """The node of the op that computed this tensor, or None for a leaf."""
        edge = get_edge(self)
        return edge[0] if edge and edge[0].next_edges else None

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> HookHandle:
        """Call `hook(grad)` during backward(). If it returns a tensor, that replaces the gradient."""
        if (edge := get_edge(self)) is None:
            raise RuntimeError("register_hook() needs a tensor that requires grad")
        node, output_index = edge
        return HookHandle(node.hooks.setdefault(output_index, {}), hook)

    def detach(self) -> Tensor:
        """Return a tensor on the same memory, with no history."""
        return Tensor.wrap(self.mark_aliased().array, self._storage)

    def mark_aliased(self) -> Self:
        """Prepare for a second reference to the memory, which makes its layout visible.

        An op may order its result's axes in memory as it likes, but a view expects row-major order.
        """
        if not self._is_aliased:
            self.array = self._storage.array = self.array if self.array.flags.c_contiguous else copy_array(self.array)
            self._is_aliased = True
        return self

    def bump_version(self) -> None:
        """Record an in-place write to `array`."""
        self._storage.version += 1

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle keeps the values and `requires_grad`, but not the graph."""
        graph_state = {"_edge": None, "_leaf_edge": None, "_view": None, "_storage": None}
        return vars(self.mark_aliased()) | graph_state | {"requires_grad": self.requires_grad}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _storage=Storage())
        self.requires_grad = vars(self).pop("requires_grad")


def tensor(data: Any, requires_grad: bool = False) -> Tensor:
    """Return a copy of an array, a number or nested lists. Python floats become float32."""
    array = np.array(data)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"data must hold numbers, not {array.dtype} values; for a Tensor, pass its `array`")
    is_python_float = array.dtype == np.float64 and not isinstance(data, np.ndarray)
    result = Tensor.wrap(array.astype(np.float32) if is_python_float else array)
    result.requires_grad = requires_grad
    return result
