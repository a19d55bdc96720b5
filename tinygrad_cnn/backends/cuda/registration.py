"""What the CUDA back end registers. Other primitives run their NumPy code, which CuPy's arrays dispatch to CuPy."""

import functools
import importlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinygrad_cnn.backends import primitives
from tinygrad_cnn.backends.arrays import check_broadcast, copy_to_host, namespace
from tinygrad_cnn.backends.cuda.division import UFUNC_REPLACEMENTS
from tinygrad_cnn.backends.cuda.index_errors import queue_index_check, queue_key_check, read_checked
from tinygrad_cnn.backends.selection import record_callbacks, register_kernel, selection
from tinygrad_cnn.core.convolution import multiply_columns
from tinygrad_cnn.core.dispatch import Array, elementwise, kernels
from tinygrad_cnn.core.graph import Gradients, Node
from tinygrad_cnn.core.tensor import Tensor


def route_host_gradients(node: Node, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor]) -> None:
    """A 0-d tensor on the host may be an operand on the GPU. Make the node move its gradient back to the host."""
    on_host = [edge and input is not None and not input.is_cuda for edge, input in zip(node.next_edges, inputs)]
    if outputs[0].is_cuda and any(on_host) and (backward := node.backward):

        @functools.wraps(backward)
        def move_gradients(*args: Any) -> Gradients:
            grads = zip(on_host, backward(*args))
            return [grad.cpu() if is_host and grad is not None else grad for is_host, grad in grads]

        node.backward = move_gradients


def is_check_deferred(indices: Array, low: int, high: int, is_label: bool) -> bool:
    """`use("reference")` checks each index immediately, which locates an invalid one."""
    return indices.size > 0 and low < high and selection.threshold < math.inf


def run_formula(formula: Callable, *arrays: Array) -> Array:
    operands = [array[()] if isinstance(array, np.ndarray) and array.ndim == 0 else array for array in arrays]
    namespace(*[operand for operand in operands if not isinstance(operand, np.generic)])
    check_broadcast(arrays)
    return UFUNC_REPLACEMENTS.get(formula, formula)(*operands)


@functools.cache
def register_backend(array_type: Any) -> None:
    def check_devices(*args: Any) -> bool:
        """A predicate that accepts nothing, but raises for arrays on several devices. A 0-d array may be on any."""
        values = [value for arg in args for value in (arg if type(arg) is list else [arg])]
        namespace(*[value for value in values if isinstance(value, (np.ndarray, array_type)) and value.ndim])
        return False

    def register(primitive: Callable, kernel: Callable, predicate: Callable[..., Any] = lambda *_: True) -> None:
        register_kernel(primitive, array_type, predicate, kernel)

    register(copy_to_host, read_checked)
    register(multiply_columns, lambda matrix, columns: matrix @ columns)  # CuPy has no matvec
    register(primitives.compute_erf, lambda x: importlib.import_module("cupyx.scipy.special").erf(x))
    register(primitives.check_key, queue_key_check)
    register(primitives.find_invalid_index, queue_index_check, is_check_deferred)
    register(primitives.is_known_in_range, lambda *_: False)  # True would need a synchronization
    register_kernel(elementwise, object, lambda _, *arrays: array_type in map(type, arrays), run_formula)
    for primitive in kernels:
        register_kernel(primitive, object, check_devices, primitive)
    record_callbacks.append(route_host_gradients)
