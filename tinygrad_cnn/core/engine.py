"""The backward half of autograd: visit the graph from outputs to inputs, and apply the chain rule at each node."""

import operator
import threading
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from .dispatch import decomposition, update_in_place
from .grad_mode import set_grad_enabled, state
from .graph import Edge, Gradients, Node, get_edge
from .shape import clone
from .tensor import Tensor

type PendingGradients = dict[Node, list[Tensor | None]]  # for each output of a node, the gradient collected so far

grad_lock = threading.RLock()  # backward passes on several threads may reach the same leaf


def backward(roots: list[Tensor], grads: Gradients, retain_graph: Any = None, create_graph: bool = False) -> None:
    """Add the gradient of `roots` to the `.grad` of each leaf that they were computed from.

    With `create_graph`, the backward pass is itself recorded, so that a gradient can be differentiated again.
    """
    with set_grad_enabled(create_graph):
        pending = seed_gradients(roots, grads)
        retain_graph = create_graph if retain_graph is None else retain_graph
        for node, grad_outputs in run_backward(pending, sort_topologically(pending), retain_graph):
            for index, owner in node.grad_owners.items():
                accumulate_grad(owner(), grad_outputs[index])


def run_backward(
    pending: PendingGradients, nodes: list[Node], retain_graph: bool, stop_at: Container[Node] = ()
) -> Iterator[tuple[Node, Gradients]]:
    """Yield each node with its outputs' gradients, then propagate those to its inputs, unless it is in `stop_at`.

    In reverse topological order, every consumer of a node has added its contribution before the node is reached.
    """
    for node in reversed(nodes):
        if (grad_outputs := pending.pop(node, None)) is None:
            continue
        if node.hooks:
            run_hooks(node, grad_outputs)
        yield node, grad_outputs
        if node in stop_at:
            continue
        for edge, grad in zip(node.next_edges, evaluate_node(node, grad_outputs)):
            if edge is not None and grad is not None:
                add_gradient(pending, edge, grad)
        if node.saved and not retain_graph:
            node.backward, node.saved = None, ()


def add_gradient(pending: PendingGradients, edge: Edge, grad: Tensor) -> None:
    """A value that was used twice affects the loss along two paths, whose gradients add."""
    node, index = edge
    if node not in pending:
        pending[node] = [None] * len(node.output_types)
    total = pending[node][index]
    pending[node][index] = grad if total is None else total + grad


def sort_topologically(roots: Iterable[Node]) -> list[Node]:
    """Return the nodes that `roots` depend on, each after its inputs. The order in which ops ran is such an order."""
    nodes = list(roots)
    seen, position = set(nodes), dict[Node, float]()
    for node in nodes:  # the list grows as the search proceeds, so a deep graph needs no recursion
        for edge in node.next_edges:
            if edge and edge[0] not in seen:
                seen.add(edge[0])
                nodes.append(edge[0])
            if edge and not edge[0].next_edges:  # a leaf goes just before its first consumer, to fill `.grad` early
                position[edge[0]] = min(node.sequence_nr - 0.5, position.get(edge[0], np.inf))
    return sorted(nodes, key=lambda node: position.get(node, node.sequence_nr))


def evaluate_node(node: Node, grad_outputs: Gradients) -> Gradients:
    """Run a node's closure, and return a gradient with the shape and dtype of each input that requires one."""
    grad_inputs: list[Tensor | None] = []
    if node.next_edges:
        if node.backward is None:
            raise RuntimeError(
                f"Trying to backward through the graph a second time: the values that {node.op} saved were "
                "freed by the first backward(). Run the forward pass again, detach() any tensor carried over "
                "from the last step, or pass retain_graph=True the first time."
            )
        saved = [None if each is None else each.unpack(node) for each in node.saved]
        for edge, grad in zip(node.next_edges, node.backward(*grad_outputs, *saved)):
            if edge is None or grad is None:
                grad_inputs.append(None)
            else:  # undo the input's broadcasting and type promotion here, so that no closure has to
                grad_inputs.append(grad._reduce_to(*edge[0].output_types[edge[1]]))
    for observer in state.observers:
        observer.on_backward(node, grad_outputs, grad_inputs)
    return grad_inputs


def seed_gradients(outputs: Sequence[Tensor], grad_outputs: Gradients) -> PendingGradients:
    """Return the gradients that a backward pass starts from. The default is d(output)/d(output) = 1."""
    pending: PendingGradients = {}
    for output, grad in zip(outputs, grad_outputs, strict=True):
        edge, shape = require_edge(output), output.array.shape
        if grad is None and output.array.size != 1:
            raise RuntimeError(
                f"grad can be implicitly created only for scalar outputs, and this one has shape {shape}. "
                "Reduce it first, with .sum() or .mean(), or pass a gradient of that shape."
            )
        if grad is None:
            grad = Tensor.wrap(np.ones_like(output.array))
        if grad.array.shape != shape:
            raise RuntimeError(f"the gradient has shape {grad.array.shape}, but its output has shape {shape}")
        add_gradient(pending, edge, grad._reduce_to(shape, output.array.dtype))
    return pending


def require_edge(tensor: Tensor) -> Edge:
    if (edge := get_edge(tensor)) is None:
        raise RuntimeError(
            "this tensor does not require grad and does not have a grad_fn: nothing it came from has "
            "requires_grad=True, or it was detached by no_grad(), detach(), .data, .item() or argmax()"
        )
    return edge


def run_hooks(node: Node, grad_outputs: list[Any]) -> None:
    for index, hooks in list(node.hooks.items()):
        shape, dtype = node.output_types[index]
        for hook in list(hooks.values()):
            if grad_outputs[index] is not None and (grad := hook(grad_outputs[index])) is not None:
                if grad.array.shape != shape:
                    raise RuntimeError(f"a hook changed a gradient's shape from {shape} to {grad.array.shape}")
                grad_outputs[index] = grad._reduce_to(shape, dtype)


def accumulate_grad(tensor: Tensor | None, grad: Tensor | None) -> None:
    """Add `grad` to the `.grad` of `tensor`, unless the tensor has been freed or frozen since the forward pass."""
    if grad is None or tensor is None or tensor._edge is None:
        return
    with grad_lock:
        if tensor.grad is None:
            tensor.grad = copy_gradient(grad)
        elif state.grad_enabled or tensor.grad.requires_grad:
            tensor.grad = tensor.grad + grad
        else:
            update_in_place(operator.iadd, [tensor.grad.array, grad.array])
            tensor.grad.bump_version()


@decomposition
def copy_gradient(grad: Tensor) -> Tensor:
    """A closure may return one tensor for several inputs, so each `.grad` needs memory of its own."""
    return clone(grad)
