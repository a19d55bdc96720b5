"""Normalization within each sample."""

import math
from collections.abc import Sequence

from tinygrad_cnn.compat.unsupported import reject_arguments
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.errors import explain_non_tensor_errors
from tinygrad_cnn.ops.arguments import Dims, check_floating_point, clear_view, parse_shape, widen_float16
from tinygrad_cnn.ops.arrange import constant_pad
from tinygrad_cnn.ops.normalization import batch_norm
from tinygrad_cnn.ops.statistics import upcast_half


def _standardize_groups(x: Tensor, group_size: int, eps: float) -> Tensor:
    """Standardize each `group_size` consecutive elements, by treating them as one channel of batch norm."""
    if x.numel() == 0 or group_size == 1:
        return x * 0
    return batch_norm(upcast_half(x).reshape(1, -1, group_size), None, None, training=True, eps=float(eps)).to(x.dtype)


def _apply_affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    """x·weight + bias for each channel: batch norm with mean 0 and variance + eps = 1, whose kernels fuse it."""
    if (weight is None and bias is None) or x.shape[1] == 0:
        return x
    zeros = x.new_zeros(x.shape[1])
    return batch_norm(x, zeros, zeros, weight, bias, eps=1.0)


@explain_non_tensor_errors
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """(x - mean) / √(variance + eps)·weight + bias, with statistics over the trailing `normalized_shape`."""
    check_floating_point("layer_norm", input, weight, bias)
    shape = parse_shape((normalized_shape,))
    affine_shapes = [tuple(tensor.shape) for tensor in (weight, bias) if tensor is not None]
    if not shape or any(other != shape for other in (input.shape[-len(shape) :], *affine_shapes)):
        raise RuntimeError(
            f"layer_norm: the input {tuple(input.shape)} must end in normalized_shape {shape}, "
            "and the weight and bias must have that shape"
        )
    rows = _standardize_groups(input, math.prod(shape), eps)
    weight, bias = (tensor if tensor is None or tensor.ndim == 1 else tensor.flatten() for tensor in (weight, bias))
    out = _apply_affine(rows.reshape(input.shape[: -len(shape)].numel(), math.prod(shape)), weight, bias)
    return clear_view(out if out.shape == input.shape else out.reshape(input.shape))


@explain_non_tensor_errors
def group_norm(
    input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5
) -> Tensor:
    """(x - mean) / √(variance + eps)·weight + bias, with statistics over each sample's groups of channels."""
    check_floating_point("group_norm", input, weight, bias)
    shape = input.array.shape
    if len(shape) < 2 or num_groups < 1 or shape[1] % num_groups:
        raise RuntimeError(f"group_norm cannot split the channels of {shape} into {num_groups} equal groups")
    if any(tensor is not None and tensor.shape != shape[1:2] for tensor in (weight, bias)):
        raise RuntimeError(f"group_norm: the input {shape} needs a weight and a bias for {shape[1]} channels")
    if input.numel() == num_groups:
        raise ValueError(f"Expected more than 1 value per group, but got input size {shape}")
    groups = _standardize_groups(input, math.prod(shape[1:]) // num_groups, eps)
    return clear_view(_apply_affine(groups.reshape(shape), weight, bias))


@explain_non_tensor_errors
@reject_arguments(out=None)
@widen_float16
def normalize(input: Tensor, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12) -> Tensor:
    """x / max(‖x‖ₚ, eps) along `dim`."""
    return input / input.norm(p, dim, True).clamp(min=eps)


@explain_non_tensor_errors
@widen_float16
def local_response_norm(input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """x / (k + alpha·mean(x²))^beta, where the mean is over `size` adjacent channels."""
    if input.ndim < 3:
        raise ValueError(f"local_response_norm expects at least 3 dimensions, but got shape {tuple(input.shape)}")
    squares = constant_pad(input * input, [(0, 0), (size // 2, (size - 1) // 2), *[(0, 0)] * (input.ndim - 2)])
    first_window, *other_windows = (squares.narrow(1, start, input.shape[1]) for start in range(size))
    return input / (k + alpha / size * sum(other_windows, first_window)) ** beta
