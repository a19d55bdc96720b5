"""The arithmetic, comparison and bitwise operators, with `exp`, `log`, `sqrt` and `where`."""

from collections.abc import Callable
from typing import Any, overload

import numpy as np

from tinygrad_cnn import core
from tinygrad_cnn.backends import elementwise
from tinygrad_cnn.compat.keywords import accept_keyword_aliases
from tinygrad_cnn.core.arguments import describe_operand, promote_types
from tinygrad_cnn.core.grad_mode import state
from tinygrad_cnn.core.graph import OUTPUT, Gradients, record
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.ops.arguments import (
    HALF,
    Operand,
    as_float,
    check_overflow,
    compute_in_float32,
    promoted,
    reject_bool,
    scale_by_alpha,
)


@accept_keyword_aliases
def add(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    """Return input + alpha * other.

    >>> torch.add(torch.tensor([1.0, 2.0]), 10)
    tensor([11., 12.])
    """
    return core.add(input, other if alpha == 1 else scale_by_alpha(promoted(input, other)[1], alpha))


@accept_keyword_aliases
def sub(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    """Return input - alpha * other."""
    reject_bool("subtraction", input, other)
    return core.sub(input, other if alpha == 1 else scale_by_alpha(promoted(input, other)[1], alpha))


@accept_keyword_aliases
def neg(input: Tensor) -> Tensor:
    """Return -input."""

    def backward(grad: Tensor) -> Gradients:
        """The gradient changes sign too."""
        return (-grad,)

    return record("neg", elementwise(np.negative, input.array), (input,), backward)


@accept_keyword_aliases
def mul(input: Operand, other: Operand) -> Tensor:
    """Return input * other."""
    return compute_in_float32(core.mul, input, other) if is_half(input, other) else core.mul(input, other)


@accept_keyword_aliases
def true_divide(input: Operand, other: Operand) -> Tensor:
    """Return input / other, in a floating point dtype."""
    return compute_in_float32(core.div, input, other) if is_half(input, other) else core.div(input, other)


def is_half(a: Operand, b: Operand) -> bool:
    """Return whether the operands promote to float16."""
    if (isinstance(a, Tensor) and a.array.dtype.char == "e") or (isinstance(b, Tensor) and b.array.dtype.char == "e"):
        return promote_types(describe_operand(a), describe_operand(b)) == HALF
    return False


@accept_keyword_aliases
def pow(input: Operand, exponent: Operand) -> Tensor:
    """Return input ** exponent."""
    a, b = promoted(input, exponent)
    if type(exponent) is int and a.array.dtype.kind != "f":
        if exponent < 0:
            raise RuntimeError("Integers to negative integer powers are not allowed. Convert with .float()")
        check_overflow(a.array.dtype, exponent)
    if not isinstance(exponent, Tensor) and b.array.ndim == 0:
        return a | ~b if a.array.dtype == bool else core.pow(a, b.array.item())

    def backward(grad: Tensor, a: Tensor, b: Tensor, out: Tensor) -> Gradients:
        """The derivatives of aᵇ are b·aᵇ⁻¹ and aᵇ·log a. Each is zero where aᵇ is constant: a⁰ and 0ᵇ."""
        return (
            grad * where(b == 0, 0, b * a ** (b - 1)) if a.requires_grad else None,
            grad * where((a == 0) & (b >= 0), 0, out * a.log()) if b.requires_grad else None,
        )

    return record("pow", elementwise(np.power, a.array, b.array), (a, b), backward, saved=(a, b, OUTPUT))


@accept_keyword_aliases
def exp(input: Tensor) -> Tensor:
    """Return eˣ."""
    return core.exp(as_float(input))


@accept_keyword_aliases
def log(input: Tensor) -> Tensor:
    """Return the natural logarithm."""
    x = as_float(input)

    def backward(grad: Tensor, x: Tensor) -> Gradients:
        """The derivative of log x is 1 / x."""
        return (grad / x,)

    return record("log", elementwise(np.log, x.array), (x,), backward, saved=(x,))


@accept_keyword_aliases
def sqrt(input: Tensor) -> Tensor:
    """Return √x."""
    x = as_float(input)

    def backward(grad: Tensor, out: Tensor) -> Gradients:
        """The derivative of √x is 1 / (2√x)."""
        return (grad / (2 * out),)

    return record("sqrt", elementwise(np.sqrt, x.array), (x,), backward, saved=(OUTPUT,))


@overload
def where(condition: Tensor) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Tensor, input: Operand, other: Operand) -> Tensor: ...
@accept_keyword_aliases
def where(condition: Tensor, input: Operand | None = None, other: Operand | None = None) -> Any:
    """Return `input` where `condition` is true, and `other` elsewhere. With neither, return the true indices."""
    if input is None and other is None:
        return condition.nonzero(as_tuple=True)
    if condition.array.dtype != bool:
        raise RuntimeError(f"where expects a boolean condition, but got {condition.dtype}")
    a, b = promoted(input, other)
    if a.array.dtype.kind != "f":
        check_overflow(a.array.dtype, input, other)
    a_requires_grad, b_requires_grad = a.requires_grad, b.requires_grad

    def backward(grad: Tensor, condition: Tensor) -> Gradients:
        """Each element's gradient goes to the operand that it was selected from."""
        return (
            where(condition, grad, 0) if a_requires_grad else None,
            where(condition, 0, grad) if b_requires_grad else None,
        )

    result = elementwise(np.where, condition.array, a.array, b.array)
    return record("where", result, (a, b), backward, saved=(condition,))


def apply_fused(formula: Callable, *tensors: Tensor) -> Tensor:
    """Return `formula(*tensors)`, for an elementwise formula. If it need not be recorded, it runs as one kernel."""
    if state.grad_enabled and any(tensor.requires_grad for tensor in tensors):
        return formula(*tensors)
    return Tensor.wrap(elementwise(formula, *[tensor.array for tensor in tensors]))


def apply_nondifferentiable(ufunc: Callable, input: Operand, other: Operand) -> Tensor:
    a, b = promoted(input, other)
    return Tensor.wrap(elementwise(ufunc, a.array, b.array))


@accept_keyword_aliases
def eq(input: Operand, other: Operand) -> Tensor:
    """Return input == other, for each element."""
    return apply_nondifferentiable(np.equal, input, other)


@accept_keyword_aliases
def ne(input: Operand, other: Operand) -> Tensor:
    """Return input != other, for each element."""
    return apply_nondifferentiable(np.not_equal, input, other)


@accept_keyword_aliases
def lt(input: Operand, other: Operand) -> Tensor:
    """Return input < other, for each element."""
    return apply_nondifferentiable(np.less, input, other)


@accept_keyword_aliases
def le(input: Operand, other: Operand) -> Tensor:
    """Return input <= other, for each element."""
    return apply_nondifferentiable(np.less_equal, input, other)


@accept_keyword_aliases
def gt(input: Operand, other: Operand) -> Tensor:
    """Return input > other, for each element."""
    return apply_nondifferentiable(np.greater, input, other)


@accept_keyword_aliases
def ge(input: Operand, other: Operand) -> Tensor:
    """Return input >= other, for each element."""
    return apply_nondifferentiable(np.greater_equal, input, other)


@accept_keyword_aliases
def bitwise_and(input: Operand, other: Operand) -> Tensor:
    """Return input & other, for each element."""
    return apply_nondifferentiable(np.bitwise_and, input, other)


@accept_keyword_aliases
def bitwise_or(input: Operand, other: Operand) -> Tensor:
    """Return input | other, for each element."""
    return apply_nondifferentiable(np.bitwise_or, input, other)


@accept_keyword_aliases
def bitwise_xor(input: Operand, other: Operand) -> Tensor:
    """Return input ^ other, for each element."""
    if any(each.array.dtype.kind == "f" for each in promoted(input, other)):
        raise TypeError("^ is exclusive or, which takes integers or bools. For a power, write **")
    return apply_nondifferentiable(np.bitwise_xor, input, other)


@accept_keyword_aliases
def bitwise_not(input: Tensor) -> Tensor:
    """Return ~input, for each element."""
    return Tensor.wrap(elementwise(np.invert, input.array))
