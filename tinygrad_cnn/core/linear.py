"""Matrix products."""

from .arguments import check_floating_point
from .dispatch import Array, decomposition, primitive
from .graph import Gradients, record
from .tensor import Tensor


def matmul(input: Tensor, other: Tensor) -> Tensor:
    """y[i, j] = Σₖ a[i, k] * b[k, j], for each matrix in the last two dimensions.

    a[i, k] affects row i of y, through row k of b: da[i, k] = Σⱼ dy[i, j] * b[k, j], so da = dy @ bᵀ.
    b[k, j] affects column j of y, through column k of a: db[k, j] = Σᵢ a[i, k] * dy[i, j], so db = aᵀ @ dy.
    """
    a, b = input, other
    check_matmul(a, b)

    def backward(grad: Tensor, a: Tensor, b: Tensor) -> Gradients:
        """As for a product of numbers, each operand's gradient uses the other operand, here transposed."""
        return grad @ b.mT if a.requires_grad else None, a.mT @ grad if b.requires_grad else None

    return record("matmul", compute_matmul(a.array, b.array, None), (a, b), backward, saved=(a, b))


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """y = x @ weightᵀ + bias, for x of shape (batch, in_features) and weight of shape (out_features, in_features).

    By matmul's rule, dx = dy @ weight and dweight = dyᵀ @ x. The bias is added to each row, so dbias = Σ rows of dy.
    """
    check_linear(input, weight, bias)
    result = compute_matmul(input.array, weight.array.T, None if bias is None else bias.array)
    return record("linear", result, (input, weight, bias), linear_backward, saved=(input, weight, bias))


@decomposition
def linear_backward(grad: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None) -> Gradients:
    """A weight's gradient is its input times its output's gradient, summed over the batch."""
    return (
        grad @ weight if x.requires_grad else None,
        grad.mT @ x if weight.requires_grad else None,
        grad.sum(0) if bias is not None and bias.requires_grad else None,
    )


@primitive
def compute_matmul(a: Array, b: Array, bias: Array | None) -> Array:
    return a @ b if bias is None else a @ b + bias


def check_matmul(a: Tensor, b: Tensor) -> None:
    left, right = a.array.shape, b.array.shape
    if a.array.dtype != b.array.dtype:
        raise RuntimeError(f"matmul needs one dtype, but got {a.dtype} and {b.dtype}. Convert with .float()")
    if len(left) < 2 or len(right) < 2:
        raise RuntimeError(f"matmul needs matrices, but got shapes {left} and {right}; use * for a single number")
    if left[-1] != right[-2]:
        raise RuntimeError(
            f"matmul: shapes {left} and {right} cannot be multiplied: the first has {left[-1]} columns, "
            f"and the second has {right[-2]} rows. Is a transpose (.T or .mT) missing, or the order swapped?"
        )


def check_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    check_floating_point("linear", x, weight, bias)
    shape, in_features = x.array.shape, weight.array.shape[-1]
    if len(shape) != 2 or shape[-1] != in_features:
        hint = f"Set in_features={shape[-1]}" if len(shape) == 2 else "Reshape it, as with x.flatten(1)"
        raise RuntimeError(
            f"linear: shapes cannot be multiplied: the input has shape {shape}, and this layer expects "
            f"(batch, {in_features}). {hint}, or check the sizes of the layers before it."
        )
