"""The sizes of a convolution layer, and its three passes."""

import math
from typing import NamedTuple

from tinygrad_cnn.core.window import Window

FORWARD, WEIGHT_GRAD, INPUT_GRAD = range(3)  # the `role` of a pass


class Layer(NamedTuple):
    batch_size: int
    in_channels: int
    out_channels: int
    groups: int
    window: Window

    @property
    def is_depthwise(self) -> bool:
        """Whether there is one filter to a channel. Then the channels, not a group's outputs, fill the vectors."""
        return self.in_channels == self.out_channels == self.groups > 1

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return (self.out_channels, self.in_channels // self.groups, *self.window.kernel)

    @property
    def weight_size(self) -> int:
        return math.prod(self.weight_shape)

    @property
    def output_pixel_count(self) -> int:
        """The number of pixels in one output image."""
        return math.prod(self.window.output)
