"""A window that slides over images of shape (batch, channels, height, width), as in convolution and pooling."""

import functools
from typing import NamedTuple

import numpy as np

from .dispatch import Array

type HeightWidth = tuple[int, ...]


class Window(NamedTuple):
    image: HeightWidth
    kernel: HeightWidth
    stride: HeightWidth
    dilation: HeightWidth  # the distance between neighbouring kernel elements
    padding: HeightWidth  # at the top and the left; the other two sides get what `output` needs
    output: HeightWidth

    @property
    def padded(self) -> HeightWidth:
        """The size of the padded image."""
        return tuple(
            max(padding + image, (output - 1) * stride + (kernel - 1) * dilation + 1)
            for image, kernel, stride, dilation, padding, output in zip(*self)
        )

    @property
    def interior(self) -> tuple[slice, ...]:
        """The rows and columns of the padded image that hold the image."""
        return tuple(slice(padding, padding + image) for padding, image in zip(self.padding, self.image))

    @property
    def taps(self) -> list[tuple[slice, slice]]:
        """For each tap (kernel element), the padded rows and columns that it visits as the window slides."""
        rows, columns = (
            [slice(start, start + (output - 1) * stride + 1, stride) for start in range(0, kernel * dilation, dilation)]
            for _, kernel, stride, dilation, _, output in zip(*self)
        )
        return [(row, column) for row in rows for column in columns]


@functools.lru_cache(maxsize=1024)
def create_window(
    image: HeightWidth, kernel: HeightWidth, stride: HeightWidth, padding: HeightWidth, dilation: HeightWidth = (1, 1)
) -> Window:
    """Along each axis, output = (image + 2 * padding - span) // stride + 1, where the kernel covers `span` pixels."""
    if min(*kernel, *stride, *dilation) < 1 or min(padding) < 0:
        raise RuntimeError(
            f"kernel_size={kernel}, stride={stride} and dilation={dilation} must be positive, "
            f"and padding={padding} must not be negative"
        )
    span = [(size - 1) * distance + 1 for size, distance in zip(kernel, dilation)]
    output = tuple((image[axis] + 2 * padding[axis] - span[axis]) // stride[axis] + 1 for axis in (0, 1))
    if min(*output, *image) < 1:
        raise RuntimeError(
            f"a {span[0]}x{span[1]} kernel is larger than a {image[0]}x{image[1]} input with padding {padding}. "
            "Earlier layers have reduced the image too far: add padding, or pool less"
        )
    return Window(image, kernel, stride, dilation, padding, output)


def unfold(images: Array, window: Window) -> Array:
    """Copy out every patch (im2col). The result has shape (batch, channels, kernel elements, *window.output)."""
    padded = np.zeros_like(images, shape=images.shape[:2] + window.padded, order="C")
    padded[..., *window.interior] = images
    return np.stack([padded[..., *tap] for tap in window.taps], axis=2)


def fold(patches: Array, window: Window) -> Array:
    """The gradient of `unfold` (col2im): add each value onto the pixel that it was copied from."""
    padded = np.zeros_like(patches, shape=patches.shape[:2] + window.padded, order="C")
    for index, tap in enumerate(window.taps):
        padded[..., *tap] += patches[:, :, index]
    return padded[..., *window.interior]
