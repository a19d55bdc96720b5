"""Encoding indices as vectors, and comparing vectors."""

import operator

import numpy as np

from tinygrad_cnn.autograd.modes import no_grad
from tinygrad_cnn.backends import namespace
from tinygrad_cnn.backends.primitives import find_invalid_index
from tinygrad_cnn.compat.unsupported import reject_arguments
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.errors import explain_non_tensor_errors
from tinygrad_cnn.ops.arguments import clear_view, widen_float16
from tinygrad_cnn.ops.views import broadcast_tensors


@explain_non_tensor_errors
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """out[..., c] is 1 where tensor[...] == c, and 0 elsewhere. `num_classes` defaults to the largest label + 1.

    >>> F.one_hot(torch.tensor([2, 0]), num_classes=4)
    tensor([[0, 0, 1, 0],
            [1, 0, 0, 0]])
    """
    labels = tensor.array
    if labels.dtype != np.int64:
        raise RuntimeError(f"one_hot expects int64 labels, but got {tensor.dtype}. Convert with .long()")
    class_count = int(labels.max()) + 1 if num_classes == -1 and labels.size else operator.index(num_classes)
    if class_count < 1 or find_invalid_index(labels, 0, class_count, True) is not None:
        raise RuntimeError(f"one_hot needs labels from 0 to num_classes - 1, and num_classes is {class_count}")
    return tensor.wrap((labels[..., None] == namespace(labels).arange(class_count)).astype(np.int64))


@explain_non_tensor_errors
@reject_arguments(max_norm=None, norm_type=2.0, scale_grad_by_freq=False, sparse=False)
def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    """weight[input], the row of `weight` for each index. The row `padding_idx` receives no gradient."""
    if weight.ndim != 2:
        raise RuntimeError(f"embedding expects a 2D weight, but got shape {tuple(weight.shape)}")
    try:
        rows = weight.index_select(0, input.flatten())
    except IndexError as error:
        advice = "Set num_embeddings to at least the largest index + 1"
        raise IndexError(f"embedding{str(error).removeprefix('index_select')}. {advice}") from None
    if padding_idx is not None:
        rows = rows.where(input.reshape(-1, 1) != range(len(weight))[padding_idx], rows.detach())
    return clear_view(rows.reshape(*input.shape, weight.shape[1]))


@explain_non_tensor_errors
@widen_float16
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """x1·x2 / (max(‖x1‖, eps)·max(‖x2‖, eps)) along `dim`."""
    a, b = broadcast_tensors(x1, x2)
    norm_a, norm_b = (x.norm(2, dim, True).clone() for x in (a, b))
    with no_grad():  # as in PyTorch, a norm below eps still receives its gradient
        norm_a.clamp_min_(eps)
        norm_b.clamp_min_(eps)
    return (a / norm_a * (b / norm_b)).sum(dim)


@explain_non_tensor_errors
@widen_float16
def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    """The p-norm of x1 - x2 + eps along the last dimension."""
    return (x1 - x2 + eps).norm(p, -1, keepdim)
