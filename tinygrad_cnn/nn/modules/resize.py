"""Upsampling and padding layers."""

from typing import Any

from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.nn import functional as F
from tinygrad_cnn.nn.module import Module
from tinygrad_cnn.nn.modules.utils import Ints, expand_to_tuple


class Upsample(Module):
    """Interpolate the spatial dimensions to `size`, or to `scale_factor` times their size."""

    def __init__(
        self,
        size: Ints | None = None,
        scale_factor: Any = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        if isinstance(scale_factor, (tuple, list)):
            scale_factor = tuple(map(float, scale_factor))
        elif scale_factor is not None:
            scale_factor = float(scale_factor)
        self.size, self.scale_factor, self.mode = size, scale_factor, mode
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def forward(self, input: Tensor) -> Tensor:
        options = (self.mode, self.align_corners, self.recompute_scale_factor)
        return F.interpolate(input, self.size, self.scale_factor, *options)

    def extra_repr(self) -> str:
        return f"{self._format_attributes('size' if self.scale_factor is None else 'scale_factor')}, mode={self.mode!r}"


class UpsamplingNearest2d(Upsample):
    """`Upsample` with `mode="nearest"`."""

    def __init__(self, size: Ints | None = None, scale_factor: Any = None) -> None:
        super().__init__(size, scale_factor, "nearest")


class UpsamplingBilinear2d(Upsample):
    """`Upsample` with `mode="bilinear"` and `align_corners=True`."""

    def __init__(self, size: Ints | None = None, scale_factor: Any = None) -> None:
        super().__init__(size, scale_factor, "bilinear", align_corners=True)


class PixelShuffle(Module):
    """Rearrange (N, C * r * r, H, W) to (N, C, H * r, W * r), where r is `upscale_factor`."""

    _repr_attributes = ("upscale_factor",)

    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        self.upscale_factor = upscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return F.pixel_shuffle(input, self.upscale_factor)


class _Pad2d(Module):
    """Pads the last two dimensions. `padding` is an integer or (left, right, top, bottom)."""

    _mode = "constant"
    value: float | None = None

    def __init__(self, padding: Ints) -> None:
        super().__init__()
        self.padding = expand_to_tuple(padding, 4)

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode, self.value)

    def extra_repr(self) -> str:
        return super().extra_repr() or str(self.padding)


class ZeroPad2d(_Pad2d):
    """Pad with zeros. `padding` is an integer or (left, right, top, bottom)."""


class ReflectionPad2d(_Pad2d):
    """Pad with the input reflected at its edges. `padding` is an integer or (left, right, top, bottom)."""

    _mode = "reflect"


class ReplicationPad2d(_Pad2d):
    """Pad with copies of the edge values. `padding` is an integer or (left, right, top, bottom)."""

    _mode = "replicate"


class ConstantPad2d(_Pad2d):
    """Pad with `value`. `padding` is an integer or (left, right, top, bottom)."""

    _repr_attributes = ("padding", "value")

    def __init__(self, padding: Ints, value: float) -> None:
        super().__init__(padding)
        self.value = value
