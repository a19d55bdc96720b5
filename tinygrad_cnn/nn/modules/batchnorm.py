"""Normalization layers."""

from typing import Any

from tinygrad_cnn import core, dtypes
from tinygrad_cnn.compat.unsupported import reject_arguments
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.nn import functional as F
from tinygrad_cnn.nn import init
from tinygrad_cnn.nn.module import Module
from tinygrad_cnn.nn.modules.utils import Ints, expand_to_tuple
from tinygrad_cnn.nn.parameter import create_parameter
from tinygrad_cnn.ops.creation import ones, zeros
from tinygrad_cnn.ops.normalization import batch_norm


class _AffineNorm(Module):
    def _add_parameters(self, shape: tuple[int, ...], affine: bool, bias: bool, device: Any, dtype: Any) -> None:
        self.register_parameter("weight", create_parameter(shape, device, dtype) if affine else None)
        self.register_parameter("bias", create_parameter(shape, device, dtype) if affine and bias else None)

    def reset_parameters(self) -> None:
        """Fill `weight` with ones and `bias` with zeros."""
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)

    def _format_bias(self) -> str:
        return f"bias={self.bias is not None}"


class _BatchNorm(_AffineNorm):
    """Uses the batch's statistics in training, and their running averages in evaluation."""

    _input_ndims: tuple[int, ...]
    _version = 2

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        Module.__init__(self)  # The core's constructor takes only num_features.
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self._add_parameters((num_features,), affine, bias, device, dtype)
        statistics = {
            "running_mean": zeros(num_features, device=device, dtype=dtype),
            "running_var": ones(num_features, device=device, dtype=dtype),
            "num_batches_tracked": zeros((), device=device, dtype=dtypes.int64),
        }
        for name, initial_value in statistics.items():
            self.register_buffer(name, initial_value if track_running_stats else None)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        """Reset `running_mean` to 0, `running_var` to 1 and `num_batches_tracked` to 0."""
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim not in self._input_ndims:
            expected = " or ".join(f"{ndim}D" for ndim in self._input_ndims)
            raise ValueError(f"{self._get_name()} expected {expected} input (got shape {tuple(input.shape)})")

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, var, momentum = self.running_mean, self.running_var, self.momentum
        if self.training and not self.track_running_stats:
            mean = var = None
        elif self.training and (count := self.num_batches_tracked) is not None:
            count.array += 1
            if momentum is None:  # a cumulative average
                momentum = 1 / count.item()
        use_batch_statistics = self.training or mean is None
        return batch_norm(input, mean, var, self.weight, self.bias, use_batch_statistics, momentum or 0.0, self.eps)

    def extra_repr(self) -> str:
        options = self._format_attributes("eps", "momentum", "affine")
        return (
            f"{self.num_features}, {options}, {self._format_bias()}, {self._format_attributes('track_running_stats')}"
        )


class BatchNorm1d(_BatchNorm):
    """Apply BatchNorm2d's formula to each channel of an (N, C) or (N, C, L) input."""

    _input_ndims = (2, 3)


class BatchNorm2d(_BatchNorm, core.BatchNorm2d):
    """Compute `(x - mean) / sqrt(var + eps) * weight + bias` for each channel of an (N, C, H, W) input.

    In training, `mean` and `var` are the batch's, and update `running_mean` and `running_var` by `momentum`.
    Evaluation uses those running averages, so that a prediction does not depend on its batch.

    >>> layer = nn.BatchNorm2d(1)
    >>> layer(torch.tensor([[[[1.0, 9.0]]]])).detach().round()
    tensor([[[[-1.,  1.]]]])
    >>> layer.running_mean
    tensor([0.5000])
    """

    _input_ndims = (4,)


class LayerNorm(_AffineNorm):
    """Compute `(x - mean) / sqrt(var + eps) * weight + bias`, over the last dimensions, `normalized_shape`."""

    def __init__(
        self,
        normalized_shape: Ints,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = expand_to_tuple(normalized_shape, 1)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        self._add_parameters(self.normalized_shape, elementwise_affine, bias, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {self._format_attributes('eps', 'elementwise_affine')}, {self._format_bias()}"


class GroupNorm(_AffineNorm):
    """Compute `(x - mean) / sqrt(var + eps) * weight + bias`, over each of a sample's `num_groups` channel groups."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        if num_channels % num_groups:
            raise ValueError(f"num_channels ({num_channels}) must be divisible by num_groups ({num_groups})")
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine
        self._add_parameters((num_channels,), affine, bias, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        options = self._format_attributes("eps", "affine")
        return f"{self.num_groups}, {self.num_channels}, {options}, {self._format_bias()}"


class InstanceNorm2d(_AffineNorm):
    """Compute `(x - mean) / sqrt(var + eps)` over each channel of each image, with no running statistics."""

    track_running_stats = False

    @reject_arguments(track_running_stats=False)
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        *,
        device: Any = None,
        dtype: Any = None,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features, self.eps, self.momentum, self.affine = num_features, eps, momentum, affine
        self._add_parameters((num_features,), affine, bias, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim == 3:
            return InstanceNorm2d.forward(self, input.unsqueeze(0)).squeeze(0)
        if input.ndim != 4:
            raise ValueError(f"InstanceNorm2d expected 3D or 4D input (got shape {tuple(input.shape)})")
        if input.shape[2:] == (1, 1):
            raise ValueError(f"InstanceNorm2d expected more than 1 spatial element (got shape {tuple(input.shape)})")
        return F.group_norm(input, input.shape[1], self.weight, self.bias, self.eps)

    extra_repr = _BatchNorm.extra_repr


class LocalResponseNorm(Module):
    """Compute `x / (k + alpha * mean(x**2)) ** beta`, where the mean is over `size` adjacent channels."""

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__()
        self.size, self.alpha, self.beta, self.k = size, alpha, beta, k

    def forward(self, input: Tensor) -> Tensor:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)

    def extra_repr(self) -> str:
        return f"{self.size}, {self._format_attributes('alpha', 'beta', 'k')}"
