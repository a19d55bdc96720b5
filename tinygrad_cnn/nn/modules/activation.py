"""Activation functions as modules."""

from typing import Any

from tinygrad_cnn import core
from tinygrad_cnn.compat.unsupported import reject_arguments
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.nn import functional as F
from tinygrad_cnn.nn.init import constant_
from tinygrad_cnn.nn.module import Module
from tinygrad_cnn.nn.parameter import create_parameter


class _InPlaceActivation(Module):
    """An activation that overwrites its input if `inplace` is True."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def extra_repr(self) -> str:
        return self._format_attributes(*self._repr_attributes, *(["inplace"] if self.inplace else []))


class ReLU(_InPlaceActivation, core.ReLU):
    """Compute `max(x, 0)` elementwise.

    >>> nn.ReLU()(torch.tensor([-1.0, 2.0]))
    tensor([0., 2.])
    """

    def forward(self, input: Tensor) -> Tensor:
        if self.inplace or not isinstance(input, Tensor):
            return F.relu(input, self.inplace)
        return super().forward(input)


class ReLU6(_InPlaceActivation):
    """Compute `min(max(x, 0), 6)` elementwise."""

    def forward(self, input: Tensor) -> Tensor:
        return F.relu6(input, self.inplace)


class SELU(_InPlaceActivation):
    """Compute `1.0507 * elu(x, alpha=1.6733)` elementwise."""

    def forward(self, input: Tensor) -> Tensor:
        return F.selu(input, self.inplace)


class SiLU(_InPlaceActivation):
    """Compute `x * sigmoid(x)` elementwise."""

    def forward(self, input: Tensor) -> Tensor:
        return F.silu(input, self.inplace)


class Mish(_InPlaceActivation):
    """Compute `x * tanh(softplus(x))` elementwise."""

    def forward(self, input: Tensor) -> Tensor:
        return F.mish(input, self.inplace)


class Hardsigmoid(_InPlaceActivation):
    """Compute `clamp(x / 6 + 1 / 2, 0, 1)` elementwise."""

    def forward(self, input: Tensor) -> Tensor:
        return F.hardsigmoid(input, self.inplace)


class Hardswish(_InPlaceActivation):
    """Compute `x * hardsigmoid(x)` elementwise."""

    def forward(self, input: Tensor) -> Tensor:
        return F.hardswish(input, self.inplace)


class LeakyReLU(_InPlaceActivation):
    """Compute `x` where `x > 0`, and `negative_slope * x` elsewhere."""

    _repr_attributes = ("negative_slope",)

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.negative_slope = negative_slope

    def forward(self, input: Tensor) -> Tensor:
        return F.leaky_relu(input, self.negative_slope, self.inplace)


class ELU(_InPlaceActivation):
    """Compute `x` where `x > 0`, and `alpha * (exp(x) - 1)` elsewhere."""

    _repr_attributes = ("alpha",)

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.alpha = alpha

    def forward(self, input: Tensor) -> Tensor:
        return F.elu(input, self.alpha, self.inplace)


class Hardtanh(_InPlaceActivation):
    """Compute `clamp(x, min_val, max_val)` elementwise."""

    _repr_attributes = ("min_val", "max_val")

    @reject_arguments(min_value=None, max_value=None)
    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.min_val, self.max_val = min_val, max_val

    def forward(self, input: Tensor) -> Tensor:
        return F.hardtanh(input, self.min_val, self.max_val, self.inplace)


class PReLU(Module):
    """Compute `x` where `x > 0`, and `weight * x` elsewhere. `num_parameters` is 1 or the channel count."""

    _repr_attributes = ("num_parameters",)

    def __init__(self, num_parameters: int = 1, init: float = 0.25, device: Any = None, dtype: Any = None) -> None:
        super().__init__()
        self.num_parameters, self.init = num_parameters, init
        self.weight = create_parameter((num_parameters,), device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Fill `weight` with `init`."""
        constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)


class GELU(Module):
    """Compute `x * cdf(x)`, where `cdf` is the standard normal distribution function."""

    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        self.approximate = approximate

    def forward(self, input: Tensor) -> Tensor:
        return F.gelu(input, self.approximate)

    def extra_repr(self) -> str:
        return f"approximate={self.approximate!r}"


class Softplus(Module):
    """Compute `log(1 + exp(beta * x)) / beta`, or `x` where `beta * x > threshold`."""

    _repr_attributes = ("beta", "threshold")

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__()
        self.beta, self.threshold = beta, threshold

    def forward(self, input: Tensor) -> Tensor:
        return F.softplus(input, self.beta, self.threshold)


class Sigmoid(Module):
    """Compute `1 / (1 + exp(-x))` elementwise."""

    def forward(self, input: Tensor) -> Tensor:
        return input.sigmoid()


class LogSigmoid(Module):
    """Compute `log(sigmoid(x))` elementwise, without overflow."""

    def forward(self, input: Tensor) -> Tensor:
        return F.logsigmoid(input)


class Tanh(Module):
    """Compute `tanh(x)` elementwise."""

    def forward(self, input: Tensor) -> Tensor:
        return input.tanh()


class Softsign(Module):
    """Compute `x / (1 + abs(x))` elementwise."""

    def forward(self, input: Tensor) -> Tensor:
        return F.softsign(input)


class _SoftmaxBase(Module):
    _repr_attributes = ("dim",)

    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = dim


class Softmax(_SoftmaxBase):
    """Compute `exp(x) / exp(x).sum(dim)`. Omit it before `CrossEntropyLoss`, which takes logits."""

    def forward(self, input: Tensor) -> Tensor:
        return F.softmax(input, self.dim)


class LogSoftmax(_SoftmaxBase):
    """Compute `x - logsumexp(x, dim)`, the log probabilities that `NLLLoss` takes."""

    def forward(self, input: Tensor) -> Tensor:
        return F.log_softmax(input, self.dim)
