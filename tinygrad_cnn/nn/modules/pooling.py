"""Pooling layers."""

from collections.abc import Sequence
from typing import Any

from tinygrad_cnn import core
from tinygrad_cnn.compat.unsupported import reject_arguments
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.nn import functional as F
from tinygrad_cnn.nn.module import Module
from tinygrad_cnn.nn.modules.utils import Ints, expand_to_tuple


class _MaxPoolNd(Module):
    kernel_size: Any
    _repr_attributes = ("kernel_size", "stride", "padding", "dilation", "ceil_mode")

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        Module.__init__(self)
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.dilation = padding, dilation
        self.return_indices, self.ceil_mode = return_indices, ceil_mode


class MaxPool1d(_MaxPoolNd):
    """Take the maximum of each window of an (N, C, L) input. `stride` defaults to `kernel_size`."""

    def forward(self, input: Tensor) -> Any:
        geometry = (self.kernel_size, self.stride, self.padding, self.dilation)
        return F.max_pool1d(input, *geometry, self.ceil_mode, self.return_indices)


class MaxPool2d(_MaxPoolNd, core.MaxPool2d):
    """Take the maximum of each window of an (N, C, H, W) input. `stride` defaults to `kernel_size`.

    >>> nn.MaxPool2d(2)(torch.arange(8.0).reshape(1, 1, 2, 4))
    tensor([[[[5., 7.]]]])
    """

    def forward(self, input: Tensor) -> Any:
        return F.max_pool2d(
            input, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode, self.return_indices
        )


class MaxUnpool2d(Module):
    """Scatter `input` into zeros at the `indices` that `MaxPool2d(..., return_indices=True)` returned."""

    _repr_attributes = ("kernel_size", "stride", "padding")

    def __init__(self, kernel_size: Ints, stride: Ints | None = None, padding: Ints = 0) -> None:
        super().__init__()
        self.kernel_size, self.padding = expand_to_tuple(kernel_size, 2), expand_to_tuple(padding, 2)
        self.stride = expand_to_tuple(kernel_size if stride is None else stride, 2)

    def forward(self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        return F.max_unpool2d(input, indices, self.kernel_size, self.stride, self.padding, output_size)


class AvgPool2d(Module):
    """Take the mean of each window of an (N, C, H, W) input. `stride` defaults to `kernel_size`."""

    _repr_attributes = ("kernel_size", "stride", "padding")

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.ceil_mode = padding, ceil_mode
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override

    def forward(self, input: Tensor) -> Tensor:
        geometry = (self.kernel_size, self.stride, self.padding)
        return F.avg_pool2d(input, *geometry, self.ceil_mode, self.count_include_pad, self.divisor_override)


class AvgPool1d(Module):
    """Take the mean of each window of an (N, C, L) input. `stride` defaults to `kernel_size`."""

    _repr_attributes = ("kernel_size", "stride", "padding")

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__()
        self.kernel_size, self.padding = expand_to_tuple(kernel_size, 1), expand_to_tuple(padding, 1)
        self.stride = expand_to_tuple(kernel_size if stride is None else stride, 1)
        self.ceil_mode, self.count_include_pad = ceil_mode, count_include_pad

    def forward(self, input: Tensor) -> Tensor:
        return F.avg_pool1d(input, self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad)


class _AdaptivePoolNd(Module):
    """Derives its windows from the input's size and `output_size`."""

    _repr_attributes = ("output_size",)

    @reject_arguments(return_indices=False)
    def __init__(self, output_size: Any) -> None:
        super().__init__()
        self.output_size = output_size


class AdaptiveAvgPool1d(_AdaptivePoolNd):
    """Average-pool an (N, C, L) input to length `output_size`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.adaptive_avg_pool1d(input, self.output_size)


class AdaptiveAvgPool2d(_AdaptivePoolNd):
    """Average-pool an (N, C, H, W) input to the height and width `output_size`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.adaptive_avg_pool2d(input, self.output_size)


class AdaptiveMaxPool1d(_AdaptivePoolNd):
    """Max-pool an (N, C, L) input to length `output_size`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.adaptive_max_pool1d(input, self.output_size)


class AdaptiveMaxPool2d(_AdaptivePoolNd):
    """Max-pool an (N, C, H, W) input to the height and width `output_size`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.adaptive_max_pool2d(input, self.output_size)
