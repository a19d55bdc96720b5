"""Batch normalization, of each channel of an input of shape (batch, channels, ...)."""

from .arguments import check_floating_point
from .dispatch import Array, decomposition, primitive, update_in_place
from .grad_mode import state
from .graph import Gradients, record
from .reduction import compute_sum
from .tensor import Tensor


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """y = x_hat * weight + bias, where x_hat = (x - mean) / √(variance + eps).

    In training, mean and variance are the batch's own, and the running statistics move towards them by `momentum`.
    In evaluation, they are the running statistics. `batch_norm_backward` derives the gradient, which is
    dx = (dy - mean(dy) - x_hat * mean(dy * x_hat)) * weight / √(variance + eps), with means over each channel.
    """
    x, dims = input, get_reduced_dims(input.array)
    check_batch_norm(x, [running_mean, running_var, weight, bias])
    if training:
        mean, variance = compute_batch_statistics(x.array)
        if running_mean is not None and running_var is not None and (count := x.array.size // len(mean)) > 1:
            statistics = [running_mean.array, running_var.array, mean, variance]
            update_in_place(update_running_stats, statistics, float(momentum), count / (count - 1))
    elif running_mean is None or running_var is None:
        raise RuntimeError("batch_norm needs both running_mean and running_var, except in training")
    else:
        mean, variance = running_mean.array.copy(), running_var.array

    def backward(grad: Tensor, x: Tensor, weight: Tensor | None, mean: Tensor, inverse_std: Tensor) -> Gradients:
        """dx = (dy - mean(dy) - x_hat · mean(dy · x_hat)) · weight / std. In evaluation, the two means drop out."""
        if training and state.grad_enabled:  # a second derivative must see the statistics depend on x
            mean = x.mean(dims)
            inverse_std = (((x - reshape_per_channel(mean, x)) ** 2).mean(dims) + eps) ** -0.5
        return batch_norm_backward(grad, x, weight, mean, inverse_std, training)

    affine = [None if each is None else each.array for each in (weight, bias)]
    result, inverse_std = normalize_channels(x.array, mean, variance, float(eps), *affine)
    saved = (x, weight, Tensor.wrap(mean), Tensor.wrap(inverse_std))
    return record("batch_norm", result, (x, weight, bias), backward, saved)


@decomposition
def batch_norm_backward(
    grad: Tensor, x: Tensor, weight: Tensor | None, mean: Tensor, inverse_std: Tensor, training: bool
) -> Gradients:
    """Return (dx, dweight, dbias). Over the n values of a channel, dweight = Σ dy * x_hat and dbias = Σ dy.

    In training, d x_hat[j] / d x[i] is the sum of three terms, one for each path from x[i] to x_hat[j]:

        directly                                                          inverse_std if i = j, else 0
        through the mean,     d mean / d x[i] = 1 / n                     -inverse_std / n
        through the variance, d variance / d x[i] = 2 (x[i] - mean) / n   -inverse_std * x_hat[i] * x_hat[j] / n

    Summing dy[j] * weight times these over j gives dx = (dy - Σ dy / n - x_hat * Σ (dy * x_hat) / n) * weight *
    inverse_std. In evaluation the statistics are constants, and only the direct path remains.
    """
    dims, count = get_reduced_dims(x.array), x.array.size // x.array.shape[1]
    x_hat = (x - reshape_per_channel(mean, x)) * reshape_per_channel(inverse_std, x)
    grad_weight, grad_bias = (grad * x_hat).sum(dims), grad.sum(dims)
    if training:
        grad = grad - reshape_per_channel(grad_bias / count, x) - x_hat * reshape_per_channel(grad_weight / count, x)
    scale = inverse_std if weight is None else inverse_std * weight
    return grad * reshape_per_channel(scale, x), grad_weight, grad_bias


@primitive
def compute_batch_statistics(x: Array) -> tuple[Array, Array]:
    """Return each channel's mean and variance."""
    dims, count = get_reduced_dims(x), max(x.size // x.shape[1], 1)
    mean = compute_sum(x, dims, count)
    return mean.ravel(), compute_sum((x - mean) ** 2, dims, count).ravel()


@primitive
def normalize_channels(x: Array, mean: Array, variance: Array, eps: float, weight: Array, bias: Array) -> Array:
    """Return y, and the inverse standard deviation for the gradient. `weight` and `bias` may be None."""
    inverse_std = (variance + eps) ** -0.5
    scale = inverse_std if weight is None else inverse_std * weight
    output = (x - reshape_per_channel(mean, x)) * reshape_per_channel(scale, x)
    return output if bias is None else output + reshape_per_channel(bias, x), inverse_std


def update_running_stats(running_mean: Array, running_var: Array, mean: Array, var: Array, *scalars: float) -> None:
    momentum, bessel_correction = scalars  # n / (n - 1), which makes the running variance an unbiased estimate
    running_mean += momentum * (mean - running_mean)
    running_var += momentum * (var * bessel_correction - running_var)


def get_reduced_dims(x: Array) -> tuple[int, ...]:
    """Return every dimension but the channels'."""
    return 0, *range(2, x.ndim)


def reshape_per_channel(values: Array, x: Array) -> Array:
    """Reshape a tensor or an array with one value for each channel, so that it broadcasts against `x`."""
    return values.reshape((-1,) + (1,) * (x.ndim - 2))


def check_batch_norm(x: Tensor, per_channel: list[Tensor | None]) -> None:
    check_floating_point("batch_norm", x, *per_channel)
    shape = x.array.shape
    if len(shape) < 2 or shape[1] == 0:
        raise RuntimeError(f"batch_norm expects an input of shape (batch, channels, ...), but got {shape}")
    for values in per_channel:
        if values is not None and values.array.shape != shape[1:2]:
            raise RuntimeError(
                f"batch_norm: the input {shape} has {shape[1]} channels and this layer expects {values.array.size}"
            )
