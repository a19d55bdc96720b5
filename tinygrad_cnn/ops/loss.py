"""Cross-entropy with all of PyTorch's arguments, negative log-likelihood, and mean squared error."""

import numpy as np

from tinygrad_cnn import core
from tinygrad_cnn.backends import Array, elementwise, namespace
from tinygrad_cnn.backends.primitives import find_invalid_index, is_known_in_range
from tinygrad_cnn.compat.unsupported import reject_arguments
from tinygrad_cnn.core.grad_mode import state
from tinygrad_cnn.core.graph import Gradients, record
from tinygrad_cnn.core.loss import compute_nll, encode_one_hot
from tinygrad_cnn.core.normalization import reshape_per_channel
from tinygrad_cnn.core.reduction import compute_sum
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.errors import create_tensor_type_error, explain_non_tensor_errors, warn
from tinygrad_cnn.ops.arguments import check_floating_point, clear_view, promoted, widen_float16
from tinygrad_cnn.ops.elementwise import apply_fused


@explain_non_tensor_errors
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Return -Σ target · log softmax(input), for logits (batch, classes, ...) and labels or probabilities.

    >>> F.cross_entropy(torch.zeros(1, 2), torch.tensor([0]))
    tensor(0.6931)
    """
    reduction = resolve_reduction(reduction, size_average, reduce)
    check_classification("cross_entropy", input, target, weight, label_smoothing)
    options = None, ignore_index, None, reduction, label_smoothing
    if input.array.ndim == 1:
        return clear_view(cross_entropy(input.unsqueeze(0), target.unsqueeze(0), weight, *options).reshape(()))
    if input.array.dtype == np.float16:  # a float16 sum stops growing at 2048
        return cross_entropy(input.float(), target, None if weight is None else weight.float(), *options).half()
    probabilities, total_weight = encode_target(input, target, weight, ignore_index, label_smoothing)
    if total_weight is None or reduction != "mean":
        return core.cross_entropy(input, probabilities, reduction)
    # The core divides by the sample count. If every sample is ignored, the mean is NaN and its gradient is zero.
    is_empty = total_weight == 0
    scale = Tensor.wrap(namespace(input.array).asarray(target.numel() / (total_weight + is_empty), input.array.dtype))
    loss = core.cross_entropy(input, probabilities * scale, reduction)
    loss.array += np.where(is_empty, np.nan, 0)
    return loss


@explain_non_tensor_errors
@widen_float16
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return -input[target], for log-probabilities (batch, classes, ...): `cross_entropy` after its log_softmax."""
    reduction = resolve_reduction(reduction, size_average, reduce)
    if isinstance(target, Tensor) and target.array.dtype.kind == "f":
        raise RuntimeError(f"nll_loss expects class indices, but got {target.dtype}. Convert with .long()")
    check_classification("nll_loss", input, target, weight, 0.0)
    if input.array.ndim == 1:
        loss = nll_loss(input.unsqueeze(0), target.unsqueeze(0), weight, None, ignore_index, None, reduction)
        return clear_view(loss.reshape(()))
    probabilities, total_weight = encode_target(input, target, weight, ignore_index, 0.0)
    divisor = 1 if reduction != "mean" else target.numel() if total_weight is None else total_weight
    nonzero_divisor = namespace(input.array).asarray(divisor + (divisor == 0), input.array.dtype)

    def backward(grad: Tensor, target: Tensor) -> Gradients:
        """Only the target class's log-probability counts, and raising it lowers the loss."""
        return (-target * (grad.unsqueeze(1) if reduction == "none" else grad / Tensor.wrap(nonzero_divisor)),)

    losses = compute_nll(input.array, probabilities.array)
    loss = losses.squeeze(1) if reduction == "none" else compute_sum(losses.ravel(), (0,), divisor).squeeze()
    return record("nll_loss", loss, (input,), backward, saved=(probabilities,))


@explain_non_tensor_errors
@reject_arguments(weight=None)
@widen_float16
def mse_loss(
    input: Tensor, target: Tensor, size_average: bool | None = None, reduce: bool | None = None, reduction: str = "mean"
) -> Tensor:
    """Return (input - target)², averaged by default."""
    warn_if_broadcast(input, target)
    a, b = promoted(input, target)
    check_floating_point("mse_loss", a)
    reduction = resolve_reduction(reduction, size_average, reduce)
    squares = elementwise(lambda a, b: np.square(a - b), a.array, b.array)
    divisor = squares.size if reduction == "mean" else 1

    def backward(grad: Tensor, a: Tensor, b: Tensor) -> Gradients:
        """The derivative of a squared error is twice the error."""
        grad_a = apply_fused(lambda a, b, grad: 2 * (a - b) * grad, a, b, grad / divisor)
        return grad_a, -grad_a if b.requires_grad else None

    loss = squares if reduction == "none" else compute_sum(squares, tuple(range(squares.ndim)), divisor).reshape(())
    return record("mse_loss", loss, (a, b), backward, saved=(a, b))


def encode_target(
    logits: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, smoothing: float
) -> tuple[Tensor, Array | None]:
    """Return each class's weighted target probability, and the divisor of a mean unless that is the sample count."""
    class_count, total_weight, mask = logits.array.shape[1], None, None
    if target.array.dtype.kind == "f":
        if ignore_index >= 0:
            raise RuntimeError(f"ignore_index={ignore_index} needs class indices, but the target holds probabilities")
        probabilities = target.to(logits.dtype)
    else:
        if weight is not None and weight.requires_grad and state.grad_enabled:
            raise RuntimeError("with class indices, the loss is not differentiable in weight: pass weight.detach()")
        labels, mask = mask_ignored_labels(logits.array, target.array, ignore_index)
        probabilities = Tensor.wrap(encode_one_hot(logits.array, labels))
        weights = mask if weight is None else weight.array[labels] * (1 if mask is None else mask)
        total_weight = None if weights is None else weights.sum(dtype=np.float64)
    if smoothing:
        probabilities = probabilities * (1 - smoothing) + smoothing / class_count
    if mask is not None:
        probabilities = probabilities * Tensor.wrap(mask[:, None])
    if weight is not None:
        probabilities = probabilities * reshape_per_channel(weight, logits)
    return probabilities, total_weight


def mask_ignored_labels(logits: Array, labels: Array, ignore_index: int) -> tuple[Array, Array | None]:
    """Return the labels with 0 for those to ignore, and a mask of the others unless no label is ignored."""
    class_count, labels = logits.shape[1], labels.astype(np.int64, copy=False)
    if not 0 <= ignore_index < class_count and is_known_in_range(labels, class_count):
        return labels, None
    mask = labels != ignore_index
    labels = labels * mask
    if (label := find_invalid_index(labels, 0, class_count, True)) is not None:
        raise IndexError(
            f"Target {label} is out of bounds: {class_count} classes are 0 to {class_count - 1}. "
            "Number the labels from 0, and give the last layer one output for each class"
        )
    return labels, mask.astype(logits.dtype)


def check_classification(op: str, logits: Tensor, target: Tensor, weight: Tensor | None, smoothing: float) -> None:
    if logits.array.dtype == np.int64:
        raise RuntimeError(f"{op} takes floating point scores, with no argmax(), and then labels. Got int64 first")
    check_floating_point(op, logits, weight)
    if not isinstance(target, Tensor):
        raise create_tensor_type_error(f"as its target, {op}", target)
    shape, target_shape = logits.array.shape, target.array.shape
    axis = min(1, len(shape) - 1)
    if not shape or shape[axis] == 0:
        raise RuntimeError(f"{op} expects scores of shape (batch, classes), but got {shape}")
    if target.array.dtype.kind == "f":
        if target_shape != shape:
            raise RuntimeError(
                f"{op}: a floating point target holds probabilities, and needs the scores' shape {shape}, "
                f"not {target_shape}. If these are class indices, convert them with .long()"
            )
    elif target.array.dtype not in (np.int64, np.uint8):
        raise RuntimeError(f"{op} expects int64 class indices, but got {target.dtype}. Convert with .long()")
    elif target_shape != (label_shape := shape[:axis] + shape[axis + 1 :]):
        fix = {
            (shape[0], 1): "Drop the extra dimension with squeeze(1)",
            shape: "Turn one-hot rows into class indices with argmax(1)",
        }.get(target_shape, "Check that both come from one batch, and that no view() has changed the batch's size")
        raise ValueError(f"{op}: scores of shape {shape} need labels of shape {label_shape}, not {target_shape}. {fix}")
    if weight is not None and weight.array.shape != (shape[axis],):
        raise RuntimeError(f"{op}: {shape[axis]} classes need {shape[axis]} weights, not {weight.array.shape}")
    if not 0 <= smoothing <= 1:
        raise RuntimeError(f"label_smoothing must be between 0 and 1, but got {smoothing}")


def resolve_reduction(reduction: str, size_average: bool | None = None, reduce: bool | None = None) -> str:
    """Return "mean", "sum" or "none". The two flags are PyTorch's deprecated way to select it."""
    if size_average is not None or reduce is not None:
        return "none" if reduce not in (None, True) else "mean" if size_average in (None, True) else "sum"
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"{reduction!r} is not a valid value for reduction: use 'mean', 'sum' or 'none'")
    return reduction


def warn_if_broadcast(input: Tensor, target: Tensor) -> None:
    if input.array.shape != target.array.shape:
        warn(
            f"The target's shape {target.array.shape} differs from the input's {input.array.shape}, so they "
            "will be broadcast, which is rarely intended. Match them with view() or squeeze()."
        )
