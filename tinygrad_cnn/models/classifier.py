"""The base class of the image classifiers."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from tinygrad_cnn import nn
from tinygrad_cnn.models.recipe import Recipe


class Classifier(nn.Module):
    """Maps a batch of images, each of `input_shape` (channels, height, width), to `num_classes` logits."""

    recipe: ClassVar[Recipe] = Recipe()

    def __init__(self, input_shape: Sequence[int], num_classes: int) -> None:
        super().__init__()
        if len(input_shape) != 3 or min(input_shape) < 1:
            raise ValueError(f"input_shape must be (channels, height, width), got {tuple(input_shape)}")
        self.input_shape = tuple(input_shape)
        self.num_classes = num_classes

    def _initialize_parameters(self, init: str) -> None:
        """Resample the weights by "he" or "xavier" and zero the biases. "default" keeps PyTorch's initialization."""
        if init == "default":
            return
        if init not in ("he", "xavier"):
            raise ValueError(f"init must be 'default', 'he' or 'xavier', got {init!r}")
        initialize_weight = nn.init.kaiming_normal_ if init == "he" else nn.init.xavier_uniform_
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                initialize_weight(layer.weight)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)

    def _compute_feature_size(self, compute_length: Callable[[int], int]) -> tuple[int, int]:
        """Return the last feature map's height and width. `compute_length` maps an input length to an output length."""
        _, height, width = self.input_shape
        if compute_length(min(height, width)) < 1:
            raise ValueError(f"{height}x{width} images are too small for {type(self).__name__}'s pooling layers")
        return compute_length(height), compute_length(width)


def check_channels(channels: Sequence[int], convolution_count: int) -> Sequence[int]:
    if len(channels) != convolution_count:
        raise ValueError(f"channels must have {convolution_count} values, one per convolution, got {len(channels)}")
    return channels
