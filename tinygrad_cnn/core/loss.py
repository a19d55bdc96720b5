"""Softmax and cross-entropy, for logits of shape (batch, classes)."""

import numpy as np

from .arguments import check_floating_point, normalize_dim
from .dispatch import Array, decomposition, primitive
from .grad_mode import state
from .graph import OUTPUT, Gradients, record
from .normalization import reshape_per_channel
from .reduction import compute_sum
from .tensor import Tensor


def log_softmax(input: Tensor, dim: int) -> Tensor:
    """y[i] = log p[i] = x[i] - log Σⱼ exp(x[j]) along `dim`, where p = softmax(x).

    d y[i] / d x[k] = (1 if i = k else 0) - p[k], so the gradient is dx = dy - p * Σ dy.
    """
    check_floating_point("log_softmax", input)
    axis = normalize_dim(dim, input.array.ndim)

    def backward(grad: Tensor, out: Tensor) -> Gradients:
        """Each logit keeps its own gradient, less its probability times the sum of all the gradients."""
        return (grad - out.exp() * grad.sum(axis, keepdim=True),)

    return record("log_softmax", compute_log_softmax(input.array, axis), (input,), backward, saved=(OUTPUT,))


def cross_entropy(logits: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    """loss = -Σ t * log p over the classes, where p = softmax(logits). `reduction` is "mean", "sum" or "none".

    `target` holds integer labels, whose one-hot rows are t, or it holds t itself. Putting dy = -t into the gradient
    of log_softmax gives dlogits = p * Σ t - t, which for a one-hot row is p - t. A mean divides it by the batch size.
    """
    check_floating_point("cross_entropy", logits)
    if target.array.dtype.kind != "f" or target.array.shape != logits.array.shape:
        is_integer, (count, class_count) = target.array.dtype.kind in "iu", logits.shape[:2]
        if not (is_integer and target.shape == (count,) and np.isin(target.array, range(class_count)).all()):
            raise ValueError(f"target must hold {count} integer labels in [0, {class_count}), but is {target}")
        target = Tensor.wrap(encode_one_hot(logits.array, target.array))
    log_probs = compute_log_softmax(logits.array, 1)
    losses = compute_nll(log_probs, target.array)
    shape, divisor = losses.shape, {"mean": losses.size, "sum": 1, "none": 1}[reduction]

    def backward(grad: Tensor, logits: Tensor, target: Tensor, log_probs: Tensor) -> Gradients:
        """The softmax and the logarithm cancel into: predicted probability minus target probability."""
        if state.grad_enabled:  # a second derivative must see the probabilities depend on the logits
            log_probs = log_softmax(logits, 1)
        grad = grad.reshape(shape) if reduction == "none" else grad / divisor
        return cross_entropy_backward(log_probs, target, grad), -log_probs * grad if target.requires_grad else None

    loss = losses.squeeze(1) if reduction == "none" else compute_sum(losses.ravel(), (0,), divisor).squeeze()
    return record("cross_entropy", loss, (logits, target), backward, saved=(logits, target, Tensor.wrap(log_probs)))


@decomposition
def cross_entropy_backward(log_probs: Tensor, target: Tensor, grad: Tensor) -> Tensor:
    return (log_probs.exp() * target.sum(1, keepdim=True) - target) * grad


@primitive
def compute_log_softmax(x: Array, axis: int) -> Array:
    shifted = x - x.max(axis, keepdims=True)  # softmax is unchanged by a shift, and exp(shifted) cannot overflow
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@primitive
def compute_nll(log_probs: Array, target: Array) -> Array:
    """Return each sample's -Σ target * log_probs. A term is 0 where `target` is, even if `log_probs` is -inf."""
    return compute_sum(np.where(target == 0, 0, -log_probs * target), (1,))


@primitive
def encode_one_hot(logits: Array, labels: Array) -> Array:
    """Return zeros like `logits`, with a 1 at each sample's label."""
    classes = np.arange(logits.shape[1], like=logits)
    return (labels[:, None] == reshape_per_channel(classes, logits)).astype(logits.dtype)
