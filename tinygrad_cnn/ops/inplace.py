"""In-place ops. Each runs the ordinary op, then gives the target the result's values and history.

A write through a view becomes part of its base's history, from which the core rebuilds each view when it is next used.
"""

import functools
from collections.abc import Callable
from typing import Any, Concatenate

import numpy as np

from tinygrad_cnn import core, devices
from tinygrad_cnn.backends import Array, ignore_fp_errors, namespace
from tinygrad_cnn.backends.arrays import is_writeable
from tinygrad_cnn.backends.primitives import assign_array, check_key
from tinygrad_cnn.core.arguments import cast
from tinygrad_cnn.core.dispatch import copy_array
from tinygrad_cnn.core.grad_mode import set_grad_enabled, state
from tinygrad_cnn.core.graph import Gradients, get_edge, rebase_history, record
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.ops.arguments import Operand, cast_value
from tinygrad_cnn.ops.indexing import normalize_key, split_integers


def make_in_place[Target: Tensor, **P](
    op: Callable[Concatenate[Tensor, P], Tensor], ufunc: np.ufunc | None = None
) -> Callable[Concatenate[Target, P], Target]:
    """Return the in-place form of `op`, such as `add_` for `add`. A binary `ufunc` avoids the temporary result."""

    @functools.wraps(op)
    def in_place_op(target: Target, /, *args: P.args, **kwargs: P.kwargs) -> Target:
        if ufunc and len(args) == 1 and not kwargs and try_ufunc(ufunc, target, args[0]):
            return target
        return apply_in_place(op, target, *args, **kwargs)

    return in_place_op


def try_ufunc(ufunc: np.ufunc, target: Tensor, other: Any) -> bool:
    """Apply an unrecorded float32 update, such as `weight -= step`, and return whether it was one."""
    array, operand = target.array, other.array if isinstance(other, Tensor) else other
    has_same_shape_and_dtype = (
        type(operand) is type(array) and operand.dtype == array.dtype and operand.shape == array.shape
    )
    if not (has_same_shape_and_dtype or type(operand) in (int, float)) or array.dtype != np.float32:
        return False
    if is_recorded(target, other) or not is_writeable(array):
        return False
    ignore_fp_errors(functools.partial(ufunc, out=array), array, operand)
    target.bump_version()
    return True


def apply_in_place[Target: Tensor](op: Callable[..., Tensor], target: Target, /, *args: Any, **kwargs: Any) -> Target:
    is_tracked = is_recorded(target, *args, *kwargs.values())
    source = create_snapshot(target) if is_tracked else target
    result = op(source, *[source if arg is target else arg for arg in args], **kwargs)
    if result is source:
        return target
    result = cast_result(result, target)
    if not target._is_aliased and not result._is_aliased:  # nothing else refers to either array, so none is copied
        target.bump_version()
        target.array, target._storage = result.array, result._storage
    else:
        if not target._is_aliased:
            target.array = copy_array(target.array)  # the op may have saved the old array
        assign_at_key(target.array, (...,), result.array)
    if is_tracked:
        replace_history(target, result)
    if target._storage is not result._storage:
        target.bump_version()
    return target


def is_recorded(target: Tensor, *operands: Any) -> bool:
    """Return whether a write to `target` must be recorded. Raise if it must but cannot be."""
    if not state.grad_enabled:
        return False
    base = get_base(target)
    if not any(isinstance(each, Tensor) and each.requires_grad for each in (target, base, *operands)):
        return False
    if base.requires_grad and base.grad_fn is None:
        raise RuntimeError(
            "a leaf Variable that requires grad is being used in an in-place operation. "
            "To update a parameter, do it inside `with torch.no_grad():`"
        )
    if base.requires_grad and target._view and not target._view.is_tracked:
        raise RuntimeError(
            "this view was created under no_grad(), and is being modified in place with gradients enabled. "
            "Move the view and the modification both inside the no_grad() block, or both outside it"
        )
    return True


def get_base(tensor: Tensor) -> Tensor:
    base = tensor if tensor._view is None else tensor._view.get_base()
    return base if base._storage is tensor._storage else tensor  # assigning to `.data` replaces the storage


def create_snapshot(tensor: Tensor) -> Tensor:
    """Return the tensor's current values and history, which a write to it does not affect."""
    snapshot = Tensor.wrap(copy_array(tensor.array) if tensor._is_aliased else tensor.array)
    snapshot._edge = get_edge(tensor)
    return snapshot


def cast_result(result: Tensor, target: Tensor) -> Tensor:
    dtype, target_dtype = result.array.dtype, target.array.dtype
    if result.array.shape != target.array.shape:
        raise RuntimeError(f"a result of shape {result.array.shape} cannot replace one of {target.array.shape}")
    if dtype.kind != target_dtype.kind and (dtype.kind == "f" or target_dtype.kind == "b"):
        raise RuntimeError(f"result type {result.dtype} can't be cast to the desired output type {target.dtype}")
    return cast(result, target_dtype)


def replace_history(target: Tensor, result: Tensor) -> None:
    """Record that `target` now holds `result`."""
    base = get_base(target)
    if base is target:
        rebase_history(target, get_edge(result))
    elif base.array.size == target.array.size and base.array.flags.c_contiguous and target.array.flags.c_contiguous:
        rebase_base(target, core.reshape(result, base.array.shape))
    else:
        record_write(target, (...,), result)


def rebase_base(target: Tensor, new_base: Tensor) -> None:
    base = get_base(target)
    rebase_history(base, get_edge(new_base))
    if base is not target and target._view:
        target._view.is_tracked, target._view.version = True, -1


def record_write(target: Tensor, key: tuple, value: Tensor) -> None:
    """Record `target[key] = value` in the history of the base of `target`, in time independent of the base's size."""
    base = get_base(target)
    shape, value_ndim = base.array.shape, value.array.ndim
    view_fns = [] if base is target or not target._view else [view.view_fn for view in target._view.get_chain()]
    is_complete = not view_fns and len(key) == 1 and key[0] is ... and value_ndim <= len(shape)

    def backward(grad: Tensor) -> Gradients:
        """The overwritten elements send their gradient to the new value, and the others to the old tensor."""
        if is_complete:
            return Tensor.wrap(np.zeros_like(grad.array)), grad
        grad_base, region = grad.clone(), key
        if view_fns:
            indices = namespace(grad.array).arange(grad.array.size).reshape(shape)
            region = (functools.reduce(lambda array, view_fn: view_fn(array), view_fns, indices)[key],)
            grad, grad_base = grad.flatten(), grad_base.flatten()
        grad_base[region] = 0
        grad_value = grad[region]
        return grad_base.reshape(shape), grad_value.reshape((1,) * (value_ndim - grad_value.ndim) + grad_value.shape)

    rebase_base(target, record("put", base.array, (base, value), backward))


def setitem(input: Tensor, key: Any, value: Any) -> None:
    """input[key] = value"""
    key, is_view = normalize_key(key, input.array)
    if not is_view and (keys := split_integers(key)):
        return setitem(input[keys[0]], keys[1], value)
    is_tracked, value = is_recorded(input, value), cast_value(value, input)
    assign_at_key(input.array, key, value.array)
    if is_tracked:
        record_write(input, key, value)
    input.bump_version()


def assign_at_key(array: Array, key: tuple, value: Array) -> None:
    if not is_writeable(array):
        raise RuntimeError("this tensor is expanded or read-only, so it cannot be modified: clone() it first")
    is_host_scalar = value.ndim == 0 and isinstance(value, np.ndarray)  # which any device accepts as a number
    value = value[()] if is_host_scalar else devices.move(value, devices.get_device(array))
    check_key(array, key)
    try:
        if array.size > 2**16 and not any(hasattr(part, "shape") for part in key):
            assign_array(array[key], value)
        else:
            array[key] = value
    except ValueError:
        raise RuntimeError(f"cannot write shape {value.shape} into shape {array[key].shape}") from None


def copy_(input: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    """Overwrite every element with `src`, which is broadcast."""
    if getattr(src, "ndim", 0) > input.array.ndim:
        raise RuntimeError(f"copy_: src of shape {tuple(src.shape)} cannot be broadcast to {input.array.shape}")
    setitem(input, ..., src)
    return input


def fill_(input: Tensor, value: Operand) -> Tensor:
    """Overwrite every element with `value`."""
    if getattr(value, "ndim", 0):
        raise RuntimeError("fill_: value must be a number or a 0-d tensor; use copy_ for any other tensor")
    setitem(input, ..., value)
    return input


def zero_(input: Tensor) -> Tensor:
    """Overwrite every element with 0."""
    return fill_(input, 0)


def make_metadata_in_place[**P](
    view_op: Callable[Concatenate[Tensor, P], Tensor],
) -> Callable[Concatenate[Tensor, P], Tensor]:
    """Return the in-place form of a view op, such as `unsqueeze_` for `unsqueeze`: the tensor becomes the view."""

    @functools.wraps(view_op)
    def in_place_op(target: Tensor, /, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        if not is_recorded(target) and target.requires_grad and target.is_leaf:  # under no_grad, a leaf stays a leaf
            target.data = view_op(target, *args, **kwargs)
            return target
        source = target.detach()
        source._edge, source._view = get_edge(target), target._view
        with set_grad_enabled(True):  # even under no_grad, the history must have the new shape
            view = view_op(source, *args, **kwargs)
        target.array, target._view = view.array, view._view
        if target._leaf_edge:  # it is used again if the tensor later requires grad
            target._leaf_edge[0].output_types = [(view.array.shape, view.array.dtype)]
        rebase_history(target, view._edge)
        return target

    return in_place_op
