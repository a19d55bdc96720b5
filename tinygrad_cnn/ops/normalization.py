"""`batch_norm`, which is the core's."""

from tinygrad_cnn import core
from tinygrad_cnn.core.grad_mode import state
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.errors import explain_non_tensor_errors
from tinygrad_cnn.ops.arguments import HALF, check_floating_point


@explain_non_tensor_errors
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
    """Normalize each channel by the batch's statistics in training, and by the running statistics otherwise."""
    if (running_mean is None) != (running_var is None):
        raise RuntimeError("batch_norm needs both running_mean and running_var, or neither")
    if (getattr(running_mean, "_edge", None) or getattr(running_var, "_edge", None)) and state.grad_enabled:
        raise RuntimeError("batch_norm is not differentiable in running_mean or running_var: detach() them")
    shape = input.array.shape
    if training and len(shape) > 1 and 0 < input.array.size == shape[1]:
        raise ValueError(
            f"Expected more than 1 value per channel when training, but got input size {shape}. "
            "Call model.eval() to predict one sample, or give the DataLoader drop_last=True"
        )
    if input.array.dtype == HALF:  # the variance may overflow
        check_floating_point("batch_norm", input, running_mean, running_var, weight, bias)
        mean, variance, *affine = (t if t is None else t.float() for t in (running_mean, running_var, weight, bias))
        output = batch_norm(input.float(), mean, variance, affine[0], affine[1], training, momentum, eps)
        for statistic, updated in ((running_mean, mean), (running_var, variance)):
            if training and statistic is not None and updated is not None:
                statistic.detach().copy_(updated.detach())
        return output.half()
    return core.batch_norm(input, running_mean, running_var, weight, bias, bool(training), float(momentum), float(eps))
