"""Functions for the formulas given to `apply_fused`, which accept both tensors and arrays.

On arrays the back end can fuse a formula into one kernel. On tensors each op is recorded, so that a gradient
can itself be differentiated.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_cnn.backends import Array, elementwise
from tinygrad_cnn.core.graph import record
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.ops import elementwise as ops
from tinygrad_cnn.ops.arguments import is_tensor


def record_elementwise(op: str, function: Callable, x: Tensor, backward: Callable, saved: Any = None) -> Tensor:
    """Apply the array function `function` to `x` and record it. `backward` receives `saved`, by default `x`."""
    return record(op, elementwise(function, x.array), (x,), backward, saved=(x if saved is None else saved,))


def exp(x: Array) -> Array:
    return x.exp() if is_tensor(x) else np.exp(x)


def where(condition: Array, a: Array, b: Array) -> Array:
    return ops.where(condition, a, b) if is_tensor(condition) else np.where(condition, a, b)


def sigmoid(x: Array) -> Array:
    return x.sigmoid() if is_tensor(x) else 1 / (1 + np.exp(-x))
