"""Convolution layers."""

import math
from collections.abc import Sequence
from typing import Any

from tinygrad_cnn import core
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.nn import functional as F
from tinygrad_cnn.nn.init import _fill_default_uniform
from tinygrad_cnn.nn.module import Module
from tinygrad_cnn.nn.modules.utils import Ints, expand_to_tuple
from tinygrad_cnn.nn.parameter import create_parameter
from tinygrad_cnn.ops.convolution import conv2d

PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _ConvNd(Module):
    _spatial_ndim: int
    stride: Any
    padding: Any
    bias: Any  # a Parameter, or None if bias=False
    transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints | str = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        Module.__init__(self)  # The core's constructor takes no groups, device or dtype.
        ndim = self._spatial_ndim
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride = expand_to_tuple(kernel_size, ndim), expand_to_tuple(stride, ndim)
        self.padding = padding if isinstance(padding, str) else expand_to_tuple(padding, ndim)
        self.dilation, self.padding_mode = expand_to_tuple(dilation, ndim), padding_mode
        self.output_padding = (0,) * ndim
        self._check_arguments()
        channels = (in_channels, out_channels // groups) if self.transposed else (out_channels, in_channels // groups)
        self.weight = create_parameter((*channels, *self.kernel_size), device, dtype)
        self.register_parameter("bias", create_parameter((out_channels,), device, dtype) if bias else None)
        self.reset_parameters()

    def _check_arguments(self) -> None:
        if self.groups <= 0 or self.in_channels % self.groups or self.out_channels % self.groups:
            raise ValueError(
                f"groups={self.groups} must be positive and divide both "
                f"in_channels={self.in_channels} and out_channels={self.out_channels}"
            )
        if isinstance(self.padding, str) and self.padding not in ("same", "valid"):
            raise ValueError(f"Invalid padding string {self.padding!r}, should be 'same' or 'valid'")
        if self.padding == "same" and set(self.stride) != {1}:
            raise ValueError("padding='same' is not supported for strided convolutions")
        modes = PADDING_MODES[:1] if self.transposed else PADDING_MODES
        if self.padding_mode not in modes:
            raise ValueError(f"padding_mode must be one of {modes}, but got {self.padding_mode!r}")

    def reset_parameters(self) -> None:
        """Draw `weight` and `bias` uniformly from `[-k, k]`, where `k = 1 / sqrt(weight[0].numel())`."""
        _fill_default_uniform((self.weight, self.bias), math.prod(self.weight.shape[1:]))

    def _compute_extents(self) -> list[int]:
        """Return the distance from the first kernel element to the last, in each spatial dimension."""
        return [dilation * (size - 1) for dilation, size in zip(self.dilation, self.kernel_size)]

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        op = F.conv1d if self._spatial_ndim == 1 else conv2d
        if self.padding_mode == "zeros" or self.padding == "valid":
            return op(input, weight, bias, self.stride, self.padding, self.dilation, self.groups)
        totals = self._compute_extents() if self.padding == "same" else [2 * width for width in self.padding]
        widths = [width for total in reversed(totals) for width in (total // 2, total - total // 2)]
        padded = F.pad(input, widths, self.padding_mode)
        return op(padded, weight, bias, self.stride, 0, self.dilation, self.groups)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * self._spatial_ndim, (1,) * self._spatial_ndim
        text = f"{self.in_channels}, {self.out_channels}, {self._format_attributes('kernel_size', 'stride')}"
        text += self._format_non_defaults({"padding": zeros, "dilation": ones, "output_padding": zeros, "groups": 1})
        return text + ", bias=False" * (self.bias is None) + self._format_non_defaults({"padding_mode": "zeros"})


class Conv1d(_ConvNd):
    """Cross-correlate an (N, in_channels, L) input with `out_channels` filters, and add `bias`."""

    _spatial_ndim = 1


class Conv2d(_ConvNd, core.Conv2d):  # type: ignore[misc]
    """Cross-correlate an (N, in_channels, H, W) input with `out_channels` filters, and add `bias`.

    Each output size is `(size + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`.

    >>> nn.Conv2d(1, 16, kernel_size=3)(torch.ones(8, 1, 28, 28)).shape
    torch.Size([8, 16, 26, 26])
    """

    _spatial_ndim = 2


class _ConvTransposeNd(_ConvNd):
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Ints = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        geometry = (kernel_size, stride, expand_to_tuple(padding, self._spatial_ndim), dilation)
        super().__init__(in_channels, out_channels, *geometry, groups, bias, padding_mode, device, dtype)
        self.output_padding = expand_to_tuple(output_padding, self._spatial_ndim)

    def _compute_output_padding(self, input: Tensor, output_size: Sequence[int]) -> tuple[int, ...]:
        ndim = self._spatial_ndim
        geometry = zip(input.shape[-ndim:], self.stride, self.padding, self._compute_extents())
        min_sizes = [(size - 1) * stride - 2 * padding + extent + 1 for size, stride, padding, extent in geometry]
        output_padding = tuple(size - min_size for size, min_size in zip(output_size[-ndim:], min_sizes))
        if not all(0 <= amount < stride for amount, stride in zip(output_padding, self.stride)):
            raise ValueError(
                f"output_size {tuple(output_size)} is unreachable from an input of shape {tuple(input.shape)}: "
                f"it must exceed {tuple(min_sizes)} by less than the stride"
            )
        return output_padding

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        output_padding = self.output_padding
        if output_size is not None:
            output_padding = self._compute_output_padding(input, output_size)
        op = F.conv_transpose1d if self._spatial_ndim == 1 else F.conv_transpose2d
        return op(input, self.weight, self.bias, self.stride, self.padding, output_padding, self.groups, self.dilation)


class ConvTranspose1d(_ConvTransposeNd):
    """Apply the transpose of Conv1d, which is its gradient with respect to the input."""

    _spatial_ndim = 1


class ConvTranspose2d(_ConvTransposeNd):
    """Apply the transpose of Conv2d, which is its gradient with respect to the input. `stride > 1` upsamples.

    Each output size is `(size - 1) * stride - 2 * padding + dilation * (kernel_size - 1) + output_padding + 1`.
    """

    _spatial_ndim = 2
