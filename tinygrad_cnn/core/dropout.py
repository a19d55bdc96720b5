"""Dropout: zero random units during training, so that no unit can depend on another being present."""

import numpy as np

from .arguments import check_floating_point
from .dispatch import Array, elementwise, primitive
from .graph import Gradients, record
from .random import generator
from .tensor import Tensor


def dropout(input: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """y = x * mask, where mask is 0 with probability p and otherwise 1 / (1 - p), which keeps the expected value.

    The mask is a constant, so the gradient is dx = dy * mask. In evaluation, y = x.
    """
    if not 0 <= p <= 1:
        raise ValueError(f"dropout probability has to be between 0 and 1, but got {p}")
    if not training or p == 0:
        return input
    check_floating_point("dropout", input)
    mask = Tensor.wrap(sample_dropout_mask(input.array, float(p)))

    def backward(grad: Tensor, mask: Tensor) -> Gradients:
        """A dropped unit gets no gradient, and a kept unit's gradient is scaled as its value was."""
        return (grad * mask,)

    return record("dropout", elementwise(np.multiply, input.array, mask.array), (input,), backward, saved=(mask,))


@primitive
def sample_dropout_mask(x: Array, p: float) -> Array:
    return np.where(generator.random(x.shape) < p, 0, np.divide(1, 1 - p)).astype(x.dtype)
