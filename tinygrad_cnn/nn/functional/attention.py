"""Scaled dot-product attention."""

import math
from collections.abc import Sequence

from tinygrad_cnn import dtypes
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.errors import explain_non_tensor_errors
from tinygrad_cnn.ops.arguments import widen_float16
from tinygrad_cnn.ops.dropout import dropout


def convert_to_additive_mask(mask: Tensor, like: Tensor) -> Tensor:
    """Return `mask` as a bias for the scores, in the dtype of `like`. In a boolean mask, True becomes -inf."""
    if mask.dtype.is_floating_point:
        return mask.to(like.dtype)
    return like.new_zeros(mask.shape).masked_fill(mask, -math.inf)


def compute_attention_weights(
    query: Tensor, key: Tensor, masks: Sequence[Tensor], scale: float | None = None
) -> Tensor:
    """softmax(scale·query @ keyᵀ + Σ masks). `scale` defaults to 1 / √features."""
    scores = (query * (query.shape[-1] ** -0.5 if scale is None else scale)) @ key.mT
    if not masks:
        return scores.softmax(-1)
    for mask in masks:
        if mask.ndim > scores.ndim or any(m not in (1, s) for m, s in zip(mask.shape[::-1], scores.shape[::-1])):
            raise RuntimeError(
                f"attn_mask of shape {tuple(mask.shape)} does not broadcast to the attention weights' shape "
                f"{tuple(scores.shape)}, which is (..., query length, key length)"
            )
    scores = sum(masks, scores)
    is_fully_masked = (scores == -math.inf).all(-1, True)  # such a row gets zeros instead of NaN
    return scores.masked_fill(is_fully_masked, 0).softmax(-1).masked_fill(is_fully_masked, 0)


@explain_non_tensor_errors
@widen_float16
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> Tensor:
    """softmax(scale·query @ keyᵀ + mask) @ value. In a boolean `attn_mask`, False excludes a key."""
    masks = [] if attn_mask is None else [~attn_mask if attn_mask.dtype == dtypes.bool else attn_mask]
    if is_causal:
        masks.append(query.new_ones(query.shape[-2], key.shape[-2]).triu(1).bool())
    weights = compute_attention_weights(query, key, [convert_to_additive_mask(mask, query) for mask in masks], scale)
    return dropout(weights, dropout_p) @ value
