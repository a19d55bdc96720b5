"""`backward` and `grad` with PyTorch's arguments, which can restrict a pass to the paths that reach certain inputs."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from tinygrad_cnn.core import engine
from tinygrad_cnn.core.grad_mode import set_grad_enabled
from tinygrad_cnn.core.graph import Edge, Node
from tinygrad_cnn.core.tensor import Tensor

type Tensors = Tensor | Iterable[Tensor]
type OptionalGradients = Tensor | Sequence[Tensor | None] | None


class Callbacks(threading.local):
    queued: tuple[Callable[[], None], ...] = ()


callbacks = Callbacks()


def queue_callback(callback: Callable[[], None]) -> None:
    """Call `callback` once, when the running `backward()` has filled every `.grad`."""
    if callback not in callbacks.queued:
        callbacks.queued += (callback,)


def backward(
    tensors: Tensors,
    grad_tensors: OptionalGradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradient of `tensors` to the `.grad` of every leaf, or only of `inputs`."""
    outputs, grad_outputs = pair_gradients(tensors, grad_tensors)
    retain_graph = create_graph if retain_graph is None else retain_graph
    if inputs is None:
        engine.backward(outputs, grad_outputs, retain_graph, create_graph)
    else:
        inputs = to_list(inputs)
        targets = set(map(engine.require_edge, inputs))
        for tensor in inputs:
            tensor.retain_grad()
        with set_grad_enabled(create_graph):
            for edge, gradient in run_until(targets, outputs, grad_outputs, retain_graph):
                fill_grad(edge, gradient)
    queued, callbacks.queued = callbacks.queued, ()
    for callback in queued:
        callback()


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: OptionalGradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
) -> tuple[Tensor, ...]:
    """Return the gradients of `outputs` with respect to `inputs`, without changing any leaf's `.grad`.

    With `create_graph` the pass is itself recorded, so its result can be differentiated again.

    >>> x = torch.tensor(3.0, requires_grad=True)
    >>> torch.autograd.grad(x**2, x)
    (tensor(6.),)
    """
    edges, gradients = list(map(engine.require_edge, to_list(inputs))), {}
    targets, retain_graph = set(edges), create_graph if retain_graph is None else retain_graph
    with set_grad_enabled(create_graph):
        for edge, gradient in run_until(targets, *pair_gradients(outputs, grad_outputs), retain_graph):
            if edge in targets:
                # Without a history it is returned as a base: a view from under no_grad would miss a later write.
                gradients[edge] = gradient if gradient.requires_grad else gradient.detach()
            if edge[0].next_edges:
                fill_grad(edge, gradient)  # for retain_grad()
    if len(gradients) < len(targets) and not allow_unused:
        index = [edge in gradients for edge in edges].index(False)
        raise RuntimeError(f"input {index} was not used to compute the outputs; allow_unused=True gives None")
    return tuple(gradients.get(edge) for edge in edges)  # type: ignore[misc]  # as in PyTorch, the type omits None


def fill_grad(edge: Edge, gradient: Tensor) -> None:
    if owner := edge[0].grad_owners.get(edge[1]):
        engine.accumulate_grad(owner(), gradient)


def run_until(
    targets: set[Edge], outputs: list[Tensor], grad_outputs: list[Tensor | None], retain_graph: bool
) -> Iterator[tuple[Edge, Tensor]]:
    """Run the part of a backward pass that lies between `outputs` and `targets`."""
    if not targets:
        raise RuntimeError("inputs cannot be empty: pass the tensors to differentiate with respect to")
    pending, target_nodes = engine.seed_gradients(outputs, grad_outputs), {node for node, _ in targets}
    is_evaluated: dict[Node, bool] = {}
    for node in engine.sort_topologically(pending):
        has_needed_input = any(edge[0] in is_evaluated for edge in node.next_edges if edge)
        if has_needed_input or node in target_nodes:
            is_evaluated[node] = has_needed_input
    stop_at = {node for node, evaluated in is_evaluated.items() if not evaluated}
    for node, gradients in engine.run_backward(pending, list(is_evaluated), retain_graph, stop_at):
        yield from (((node, index), gradient) for index, gradient in enumerate(gradients) if gradient is not None)


def pair_gradients(outputs: Tensors, gradients: OptionalGradients) -> tuple[list[Tensor], list[Tensor | None]]:
    outputs = to_list(outputs)
    return outputs, [None] * len(outputs) if gradients is None else to_list(gradients)


def to_list(tensors: Any) -> list:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)
