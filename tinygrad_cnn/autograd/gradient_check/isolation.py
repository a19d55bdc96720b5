"""Isolate one op of a larger computation, so that its gradient can be checked alone.

The computation runs again under an observer, which replaces the op's inputs with copies of new leaves as they
are recorded, and aborts the run once the op is recorded.
"""

import collections
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tinygrad_cnn.autograd.call_site import CallSite, find_call_site, is_package_code
from tinygrad_cnn.autograd.gradient_check.finite_differences import Computation, flatten_tensors
from tinygrad_cnn.autograd.observers import get_backward_code, observe
from tinygrad_cnn.core.engine import require_edge
from tinygrad_cnn.core.graph import Node, Observer, get_edge
from tinygrad_cnn.core.tensor import Tensor

type Inputs = Sequence[Tensor | None]


class TapeEntry(NamedTuple):
    """One recorded op."""

    node: Node
    outputs: list[Tensor]  # copies, without history
    constants: np.ndarray  # the concatenated inputs that do not require grad
    call_site: CallSite


class IsolationError(Exception):
    """The op cannot be checked alone: its inputs cannot be replaced, or that changes the graph or its constants."""


class _TargetReached(BaseException):  # not an Exception, so that the computation cannot catch it by accident
    pass


def run_with_callback(computation: Computation, callback: Callable[[Node, Inputs, Sequence[Tensor]], None]) -> None:
    observer = Observer()
    observer.on_record = callback  # type: ignore[method-assign, assignment]
    with observe(observer):
        computation()


def record_tape(computation: Computation) -> list[TapeEntry]:
    """Run `computation`, and return its ops in order."""
    tape: list[TapeEntry] = []

    def append_entry(node: Node, inputs: Inputs, outputs: Sequence[Tensor]) -> None:
        copies = [Tensor.wrap(output.array.copy()) for output in outputs]
        tape.append(TapeEntry(node, copies, _flatten_constants(node, inputs), find_call_site()))

    run_with_callback(computation, append_entry)
    return tape


def _flatten_constants(node: Node, inputs: Inputs) -> np.ndarray:
    return flatten_tensors(input for input, edge in zip(inputs, node.next_edges) if edge is None)


def sort_by_priority(tape: Sequence[TapeEntry]) -> list[int]:
    """Return the indices of `tape`: each backward function's first use before any second use, and users' ops first."""
    codes = [get_backward_code(entry.node) for entry in tape]
    use_counters: dict[object, Iterator[int]] = collections.defaultdict(itertools.count)
    return sorted(range(len(tape)), key=lambda i: (next(use_counters[codes[i]]), is_package_code(codes[i])))


def isolate_op(
    computation: Computation, leaves: Sequence[Tensor], tape: Sequence[TapeEntry], target_index: int
) -> tuple[Computation, dict[int, Tensor]]:
    """Return `tape[target_index]` as a computation, and a leaf for each of its inputs, by argument position."""
    target, index_of = tape[target_index], {entry.node: index for index, entry in enumerate(tape)}
    leaf_of = {get_edge(leaf): leaf for leaf in leaves}
    substitutes = {}  # by (tape index, output index)
    for node, output_index in set(filter(None, target.node.next_edges)):
        if node in index_of:
            leaf = tape[index_of[node]].outputs[output_index].clone().requires_grad_()
            leaf_of[node, output_index] = substitutes[index_of[node], output_index] = leaf
    edges = target.node.next_edges
    op_leaves = {edges.index(edge): leaf_of[edge] for edge in edges if edge in leaf_of}

    def run_op() -> list[Tensor]:
        indices, copies = itertools.count(), {key: leaf.clone() for key, leaf in substitutes.items()}

        def substitute_outputs(node: Node, inputs: Inputs, outputs: Sequence[Tensor]) -> None:
            index = next(indices)
            if (node.op, node.output_types) != (tape[index].node.op, tape[index].node.output_types):
                raise IsolationError
            for output_index, output in enumerate(outputs):
                if (copy := copies.get((index, output_index))) is not None:
                    if node.op == "put":  # its output is a temporary tensor, on the array that was written to
                        output.array[...] = copy.array
                    output.array, output._edge = copy.array, copy._edge
            if index == target_index:
                actual = [_flatten_constants(node, inputs), flatten_tensors(inputs[i] for i in op_leaves)]
                expected = [target.constants, flatten_tensors(op_leaves.values())]
                if not np.array_equal(np.concatenate(actual), np.concatenate(expected), equal_nan=True):
                    raise IsolationError
                raise _TargetReached(*outputs)

        try:
            run_with_callback(computation, substitute_outputs)
        except _TargetReached as reached:
            for tensor in (*copies.values(), *op_leaves.values()):
                require_edge(tensor)[0].hooks.clear()  # a hook's change to a gradient is not an error in this op
            return list(reached.args)
        raise IsolationError

    return run_op, op_leaves
