"""Ops that treat each element alone. Every op has the same three parts: a result, a closure, and a call of `record`.

In a closure, `grad` is d(loss)/d(output), and the return value holds d(loss)/d(input) for each input.
Closures use tensor ops, so they can be differentiated too. The engine undoes broadcasting, so they ignore it.
"""

import numpy as np

from .arguments import Operand, promoted
from .dispatch import Array, elementwise, primitive
from .graph import OUTPUT, Gradients, record
from .tensor import Tensor


def add(input: Operand, other: Operand) -> Tensor:
    """y = a + b. The gradients are da = dy and db = dy."""
    a, b = promoted(input, other)

    def backward(grad: Tensor) -> Gradients:
        """A sum passes its gradient to both terms unchanged."""
        return grad, grad

    return record("add", elementwise(np.add, a.array, b.array), (a, b), backward)


def sub(input: Operand, other: Operand) -> Tensor:
    """y = a - b. The gradients are da = dy and db = -dy."""
    a, b = promoted(input, other)

    def backward(grad: Tensor) -> Gradients:
        """The subtrahend gets the negated gradient."""
        return grad, -grad

    return record("sub", elementwise(np.subtract, a.array, b.array), (a, b), backward)


def mul(input: Operand, other: Operand) -> Tensor:
    """y = a * b. The gradients are da = dy * b and db = dy * a."""
    a, b = promoted(input, other)

    def backward(grad: Tensor, a: Tensor, b: Tensor) -> Gradients:
        """Each factor's gradient is scaled by the other factor."""
        return grad * b if a.requires_grad else None, grad * a if b.requires_grad else None

    return record("mul", elementwise(np.multiply, a.array, b.array), (a, b), backward, saved=(a, b))


def div(input: Operand, other: Operand) -> Tensor:
    """y = a / b. The gradients are da = dy / b and db = -dy * a / b²."""
    a, b = promoted(input, other, floating=True)

    def backward(grad: Tensor, a: Tensor, b: Tensor) -> Gradients:
        """The derivatives of a / b are 1 / b and -a / b²."""
        return grad / b if a.requires_grad else None, -grad * (a / b / b) if b.requires_grad else None

    return record("div", elementwise(np.divide, a.array, b.array), (a, b), backward, saved=(a, b))


def pow(input: Tensor, exponent: float) -> Tensor:
    """y = xⁿ, for a constant n. The gradient is dx = dy * n * xⁿ⁻¹."""
    x, n = promoted(input, exponent)

    def backward(grad: Tensor, x: Tensor) -> Gradients:
        """The derivative of xⁿ is n·xⁿ⁻¹, and that of x⁰ is 0 everywhere."""
        return grad * (exponent * x ** (exponent - 1)) if exponent else grad * 0, None

    return record("pow", elementwise(lambda x: x**exponent, x.array), (x, n), backward, saved=(x,))


def exp(input: Tensor) -> Tensor:
    """y = eˣ. The gradient is dx = dy * y."""

    def backward(grad: Tensor, out: Tensor) -> Gradients:
        """eˣ is its own derivative."""
        return (grad * out,)

    return record("exp", elementwise(np.exp, input.array), (input,), backward, saved=(OUTPUT,))


def relu(input: Tensor) -> Tensor:
    """y = max(x, 0). The gradient is dx = dy where y > 0, and 0 elsewhere, which includes x = 0."""

    def backward(grad: Tensor, out: Tensor) -> Gradients:
        """The gradient passes where the unit was active, and is zero where it was not."""
        return (threshold_backward(grad, out),)

    return record("relu", compute_relu(input.array), (input,), backward, saved=(OUTPUT,))


def threshold_backward(input: Tensor, result: Tensor) -> Tensor:
    """y = x where result > 0, and 0 elsewhere. It is linear in x, so its gradient is the same op."""

    def backward(grad: Tensor, result: Tensor) -> Gradients:
        """The gradient passes at the same elements."""
        return (threshold_backward(grad, result),)

    return record("threshold_backward", compute_threshold(input.array, result.array), (input,), backward, (result,))


@primitive
def compute_relu(x: Array) -> Array:
    return np.maximum(x, 0)


@primitive
def compute_threshold(x: Array, result: Array) -> Array:
    return np.where(result <= 0, 0, x)
