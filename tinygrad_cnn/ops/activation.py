"""The activations that are also functions of the top-level namespace."""

import numpy as np

from tinygrad_cnn import core, dtypes
from tinygrad_cnn.backends import elementwise
from tinygrad_cnn.backends.primitives import compute_softmax
from tinygrad_cnn.compat.keywords import accept_keyword_aliases
from tinygrad_cnn.core.graph import OUTPUT, Gradients, record
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.ops.arguments import as_float, check_floating_point, normalize_dim, widen_float16
from tinygrad_cnn.ops.elementwise import apply_fused


@accept_keyword_aliases
def relu(input: Tensor) -> Tensor:
    """Return max(x, 0)."""
    return core.relu(input)


@accept_keyword_aliases
@widen_float16
def sigmoid(input: Tensor) -> Tensor:
    """Return 1 / (1 + e⁻ˣ)."""
    x = as_float(input)

    def backward(grad: Tensor, out: Tensor) -> Gradients:
        """The derivative is σ(1 - σ). That slope is at most 1/4, which is why deep sigmoid networks learn slowly."""
        return (apply_fused(lambda grad, y: grad * y * (1 - y), grad, out),)

    result = elementwise(lambda x: 1 / (1 + np.exp(-x)), x.array)
    return record("sigmoid", result, (x,), backward, saved=(OUTPUT,))


@accept_keyword_aliases
def tanh(input: Tensor) -> Tensor:
    """Return the hyperbolic tangent."""
    x = as_float(input)

    def backward(grad: Tensor, out: Tensor) -> Gradients:
        """The derivative is 1 - tanh²."""
        return (apply_fused(lambda grad, y: grad * (1 - y * y), grad, out),)

    return record("tanh", elementwise(np.tanh, x.array), (x,), backward, saved=(OUTPUT,))


@accept_keyword_aliases
def softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Tensor:
    """Return eˣ / Σeˣ along `dim`: logits become probabilities."""
    x = input if dtype is None else input.to(dtype)
    check_floating_point("softmax", x)
    axis = normalize_dim(dim, x.array.ndim)
    if x.array.dtype == np.float16:  # a float16 sum stops growing at 2048
        return softmax(x.float(), axis).half()

    def backward(grad: Tensor, out: Tensor) -> Gradients:
        """Raising one logit raises its own probability, and lowers all of them in proportion."""
        expected = (grad * out).sum(axis, keepdim=True)
        return (apply_fused(lambda p, grad, expected: p * (grad - expected), out, grad, expected),)

    result = compute_softmax(x.array, axis) if x.array.size else x.array.copy()
    return record("softmax", result, (x,), backward, saved=(OUTPUT,))


@accept_keyword_aliases
def log_softmax(input: Tensor, dim: int, dtype: dtypes.dtype | None = None) -> Tensor:
    """Return x - log Σeˣ along `dim`, which stays finite where log(softmax(x)) would not."""
    x = input if dtype is None else input.to(dtype)
    if x.array.dtype == np.float16:
        return log_softmax(x.float(), dim).half()
    return core.log_softmax(x, dim) if x.array.size else softmax(x, dim)
