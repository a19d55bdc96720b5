"""`matmul` and `linear` for vectors and batches, reduced to the core's products of matrices."""

import math

import numpy as np

from tinygrad_cnn import core
from tinygrad_cnn.compat.keywords import accept_keyword_aliases
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.errors import explain_non_tensor_errors
from tinygrad_cnn.ops.arguments import check_floating_point, clear_view, promoted


@accept_keyword_aliases
def matmul(input: Tensor, other: Tensor | np.ndarray) -> Tensor:
    """Return input @ other. A vector counts as one row on the left, and as one column on the right.

    >>> torch.matmul(torch.tensor([[1.0, 2.0]]), torch.tensor([[3.0], [4.0]]))
    tensor([[11.]])
    """
    a, b = promoted(input, other) if isinstance(other, np.ndarray) else (input, other)
    left, right = a.array.shape, b.array.shape
    if len(left) == 2 == len(right) or not left or not right:
        return core.matmul(a, b)
    if left[-1] != right[-2:][0]:
        raise RuntimeError(
            f"matmul: shapes {left} and {right} cannot be multiplied: the first has {left[-1]} columns, "
            f"and the second has {right[-2:][0]} rows. Is a transpose (.T) missing, or the order swapped?"
        )
    if len(left) == 1:
        return clear_view(matmul(a.unsqueeze(0), b).squeeze(-1 if len(right) == 1 else -2))
    if len(right) == 1:
        return clear_view(matmul(a, b.unsqueeze(1)).squeeze(-1))
    if len(right) == 2 and b.requires_grad:  # a batched product would allocate a gradient of b for each sample
        return clear_view(core.matmul(a.flatten(0, -2), b).reshape(*left[:-1], right[1]))
    if any(1 not in sizes and sizes[0] != sizes[1] for sizes in zip(left[-3::-1], right[-3::-1])):
        raise RuntimeError(f"matmul: the batch dimensions of {left} and {right} do not broadcast")
    if left[:-2] != right[:-2]:
        batch_size = math.prod(np.broadcast_shapes(left[:-2], right[:-2]))
        limit = 2 * (a.array.size + b.array.size + batch_size * left[-2] * right[-1])
        if b.requires_grad and batch_size * right[-2] * right[-1] > limit:
            return clear_view(multiply_merged_rows(a, b).contiguous())
        if a.requires_grad and batch_size * left[-2] * left[-1] > limit:
            return clear_view(multiply_merged_rows(b.mT, a.mT).mT.contiguous())
    return core.matmul(a, b)


def multiply_merged_rows(a: Tensor, b: Tensor) -> Tensor:
    """a @ b, with the batch dimensions along which b broadcasts merged into the rows of a, so b has one gradient."""
    ndim = max(a.ndim, b.ndim)
    a, b = (x.reshape((1,) * (ndim - x.ndim) + x.shape) for x in (a, b))
    axes = [axis for axis in range(ndim - 2) if b.shape[axis] == 1]
    merged_axes = list(range(ndim - 2 - len(axes), ndim - 2))
    rows = a.movedim(axes, merged_axes)
    product = matmul(rows.flatten(merged_axes[0], -2), b.squeeze(axes))
    return product.unflatten(-2, rows.shape[merged_axes[0] : -1]).movedim(merged_axes, axes)


@explain_non_tensor_errors
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return input @ weight.T + bias, for an input of shape (..., in_features)."""
    shape, weight_shape = input.array.shape, weight.array.shape
    if not shape or len(weight_shape) not in (1, 2):
        raise RuntimeError(f"linear cannot apply a weight of shape {weight_shape} to an input of shape {shape}")
    if len(weight_shape) == 1 or (bias is not None and bias.array.shape != weight_shape[:1]):
        check_floating_point("linear", input, weight, bias)
        output = input @ weight if len(weight_shape) == 1 else linear(input, weight)
        return output if bias is None else output + bias
    if len(shape) == 2 or shape[-1] != weight_shape[1]:
        return core.linear(input, weight, bias)
    rows = core.reshape(input, (math.prod(shape[:-1]), shape[-1]))
    return clear_view(core.reshape(core.linear(rows, weight, bias), (*shape[:-1], weight_shape[0])))
