"""Elementwise ops of two or three operands: rounded division, extrema, clamping and interpolation."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_cnn.backends import Array, elementwise
from tinygrad_cnn.compat.keywords import accept_keyword_aliases
from tinygrad_cnn.core.graph import Gradients, record
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.ops.arguments import (
    Operand,
    cast_value,
    get_limits,
    is_tensor,
    promoted,
    reject_bool,
    widen_float16,
)
from tinygrad_cnn.ops.elementwise import apply_fused, true_divide
from tinygrad_cnn.ops.formula import record_elementwise, where
from tinygrad_cnn.ops.unary import record_zero_gradient


def _promote_for_division(op: str, input: Operand, other: Operand) -> tuple[Tensor, Tensor]:
    a, b = promoted(input, other)
    reject_bool(op, a)
    if b.array.dtype.kind != "f" and a.numel() and not b.array.all():
        raise RuntimeError(f"ZeroDivisionError: {op} of integers by zero")
    return a, b


@accept_keyword_aliases
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """input / other, rounded down if `rounding_mode` is "floor", or towards zero if it is "trunc"."""
    if rounding_mode is None:
        return true_divide(input, other)
    if rounding_mode not in ("floor", "trunc"):
        raise RuntimeError(f"div expects rounding_mode None, 'trunc' or 'floor', but got {rounding_mode!r}")
    a, b = _promote_for_division("div", input, other)
    function = np.floor_divide if rounding_mode == "floor" else _divide_towards_zero
    return record_zero_gradient("floor_divide", elementwise(function, a.array, b.array), a, b)


def _divide_towards_zero(a: Array, b: Array) -> Array:
    return np.trunc(a / b) if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


@accept_keyword_aliases
def floor_divide(input: Operand, other: Operand) -> Tensor:
    """⌊input / other⌋"""
    return div(input, other, rounding_mode="floor")


def _compute_remainder(op: str, function: Callable, rounding_mode: str, input: Operand, other: Operand) -> Tensor:
    a, b = _promote_for_division(op, input, other)

    def backward(grad: Tensor, a: Tensor, b: Tensor) -> Gradients:
        """The result is a - n·b for a piecewise constant integer n, so the partial derivatives are 1 and -n."""
        return grad, -grad * div(a, b, rounding_mode=rounding_mode) if b.requires_grad else None

    return record(op, elementwise(function, a.array, b.array), (a, b), backward, saved=(a, b))


@accept_keyword_aliases
def remainder(input: Operand, other: Operand) -> Tensor:
    """input - ⌊input / other⌋·other, which has the sign of `other`."""
    return _compute_remainder("remainder", np.remainder, "floor", input, other)


@accept_keyword_aliases
def fmod(input: Operand, other: Operand) -> Tensor:
    """input - trunc(input / other)·other, which has the sign of `input`."""
    return _compute_remainder("fmod", np.fmod, "trunc", input, other)


@accept_keyword_aliases
def atan2(input: Tensor, other: Tensor) -> Tensor:
    """The angle in [-π, π] of the point (x=other, y=input)."""
    y, x = promoted(input, other, floating=True)

    def backward(grad: Tensor, y: Tensor, x: Tensor) -> Gradients:
        """The partial derivatives are x / (x² + y²) and -y / (x² + y²), defined as 0 at the origin."""
        squared_radius = x * x + y * y
        scaled_grad = grad * where(squared_radius == 0, 0, 1 / squared_radius)
        return scaled_grad * x, scaled_grad * -y

    return record("atan2", elementwise(np.arctan2, y.array, x.array), (y, x), backward, saved=(y, x))


def _select_extremum(op: str, function: Callable, is_rejected: Callable, input: Tensor, other: Tensor) -> Tensor:
    if not (is_tensor(input) and is_tensor(other)):
        raise TypeError(f"{op} compares two tensors; to compare with a number, use clamp()")
    a, b = promoted(input, other)

    def backward(grad: Tensor, a: Tensor, b: Tensor) -> Gradients:
        """The selected operand receives the gradient; where a == b, each receives half."""
        grad = where(a == b, grad / 2, grad)
        return where(is_rejected(a, b), 0, grad), where(is_rejected(b, a), 0, grad) if b.requires_grad else None

    return record(op, elementwise(function, a.array, b.array), (a, b), backward, saved=(a, b))


@accept_keyword_aliases
def maximum(input: Tensor, other: Tensor) -> Tensor:
    """max(input, other), elementwise. NaN propagates."""
    return _select_extremum("maximum", np.maximum, operator.lt, input, other)


@accept_keyword_aliases
def minimum(input: Tensor, other: Tensor) -> Tensor:
    """min(input, other), elementwise. NaN propagates."""
    return _select_extremum("minimum", np.minimum, operator.gt, input, other)


@accept_keyword_aliases
def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """minimum(maximum(input, min), max). If min > max, every result is max."""
    return clamp_between(input, min, max, "clamp")


@accept_keyword_aliases
def clamp_min(input: Tensor, min: Operand) -> Tensor:
    """maximum(input, min)"""
    return clamp_between(input, min, None, "clamp_min")


@accept_keyword_aliases
def clamp_max(input: Tensor, max: Operand) -> Tensor:
    """minimum(input, max)"""
    return clamp_between(input, None, max, "clamp_max")


def clamp_between(x: Tensor, low: Any, high: Any, op: str) -> Tensor:
    """Select the scalar or the tensor overload, whose gradients differ where x equals a bound."""
    bounds = [bound for bound in (low, high) if bound is not None]
    if not bounds:
        raise RuntimeError("clamp needs at least one of min and max")
    has_scalar_bounds = not all(map(is_tensor, bounds)) and all(map(_is_scalar_constant, bounds))
    if has_scalar_bounds:
        low, high = (bound.item() if hasattr(bound, "item") else bound for bound in (low, high))
    for bound in (low, high):
        x = x if bound is None else promoted(x, bound)[0]
    if has_scalar_bounds:
        return _clamp_to_scalars(op, x, low, high)
    if high is None:
        return _select_extremum(f"{op}_tensor", np.maximum, operator.lt, x, cast_value(low, x))
    if low is None:
        return _select_extremum(f"{op}_tensor", np.minimum, operator.gt, x, cast_value(high, x))
    return _clamp_to_tensors(x, cast_value(low, x), cast_value(high, x))


def _is_scalar_constant(bound: Any) -> bool:
    return not getattr(bound, "ndim", 0) and not getattr(bound, "requires_grad", False)


def _clamp_to_scalars(op: str, x: Tensor, low: float | None, high: float | None) -> Tensor:
    reject_bool(op, x)
    no_min, no_max = low is None, high is None
    lowest, highest = (-math.inf, math.inf) if x.dtype.is_floating_point else get_limits(x.array.dtype)
    # An integer bound outside the dtype's range either has no effect or has no representable result.
    low, high = lowest if low is None else max(low, lowest), highest if high is None else min(high, highest)
    if low > highest or high < lowest:
        raise RuntimeError(f"{op}: {f'min={low}' if low > highest else f'max={high}'} is out of range for {x.dtype}")
    low, high = cast_value(low, x).item(), cast_value(high, x).item()

    def backward(grad: Tensor, x: Tensor) -> Gradients:
        """The derivative is 1 where x is strictly between the bounds, and 0 elsewhere."""
        return (apply_fused(lambda grad, x: where(((x > low) | no_min) & ((x < high) | no_max), grad, 0), grad, x),)

    return record_elementwise(op, lambda x: x.clip(low, high), x, backward)


def _clamp_to_tensors(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    def backward(grad: Tensor, x: Tensor, low: Tensor, high: Tensor) -> Gradients:
        """The selected operand receives the gradient; where x equals exactly one bound, each receives half."""
        grad = where(((x == low) | (x == high)) & (low < high), grad / 2, grad)
        return (
            where((x < low) | (x > high), 0, grad),
            where((x <= low) & (low <= high) & (x < high), grad, 0) if low.requires_grad else None,
            where((x >= high) & (x > low) | (high < low), grad, 0) if high.requires_grad else None,
        )

    result = elementwise(lambda x, low, high: x.clip(low, high), x.array, low.array, high.array)
    return record("clamp_tensor", result, (x, low, high), backward, saved=(x, low, high))


@accept_keyword_aliases
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """`value` where `mask` is True, and `input` elsewhere."""
    if mask.array.dtype != bool:
        raise RuntimeError(f"masked_fill expects a boolean mask, but got {mask.dtype}. Convert with .bool()")
    if is_tensor(value) and value.ndim == 0 and not input.dtype.is_floating_point:
        value = value.item()  # so that an overflow is rejected
    fill_value = cast_value(value, input)
    if fill_value.ndim:
        raise RuntimeError(f"masked_fill expects a scalar value, but got shape {tuple(fill_value.shape)}; use where()")
    return where(mask, fill_value, input)


@accept_keyword_aliases
def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replace NaN with `nan`, and ±inf with `posinf` and `neginf`, which default to the dtype's finite limits."""

    def backward(grad: Tensor, x: Tensor) -> Gradients:
        """The derivative is 1 where x is finite, and 0 where it was replaced."""
        return (where(x.isfinite(), grad, 0),)

    def replace(x: Array) -> Array:
        return np.nan_to_num(x, nan=nan or 0.0, posinf=posinf, neginf=neginf)

    return record_elementwise("nan_to_num", replace, input, backward)


@accept_keyword_aliases
@widen_float16
def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """input + weight·(end - input)"""
    if not input.dtype.is_floating_point:
        raise RuntimeError(f"lerp needs floating point values, but got {input.dtype}")
    if isinstance(weight, int | float) and abs(weight) >= 0.5:  # so that weight=1 gives exactly `end`
        return end - (end - input) * (1 - weight)
    difference = end - input
    if isinstance(weight, Tensor):
        return where(weight.abs() < 0.5, input + difference * weight, end - difference * (1 - weight))
    return input + difference * weight


@accept_keyword_aliases
@widen_float16
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    """input + value·tensor1·tensor2"""
    return input + value * tensor1 * tensor2


@accept_keyword_aliases
@widen_float16
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    """input + value·tensor1 / tensor2"""
    if not (tensor1.dtype.is_floating_point or tensor2.dtype.is_floating_point):
        raise RuntimeError("addcdiv needs tensor1 or tensor2 to be floating point. Convert with .float()")
    return input + value * tensor1 / tensor2
