"""A small CNN that downsamples with a strided convolution."""

from collections.abc import Sequence

from tinygrad_cnn import nn
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.models.classifier import Classifier, check_channels
from tinygrad_cnn.models.recipe import Recipe


class StridedNet(Classifier):
    """Three convolutions, the first with stride 2, for 24x24 digits of either polarity."""

    recipe = Recipe(invert=True, image_size=(24, 24))

    def __init__(
        self,
        input_shape: Sequence[int] = (1, 24, 24),
        num_classes: int = 10,
        channels: Sequence[int] = (16, 32, 20),
        hidden: int = 30,
        init: str = "default",
    ) -> None:
        super().__init__(input_shape, num_classes)
        channels1, channels2, channels3 = check_channels(channels, 3)
        height, width = self._compute_feature_size(lambda length: (length + 1) // 2 // 2)
        self.block1 = nn.Sequential(nn.Conv2d(input_shape[0], channels1, 3, stride=2, padding=1), nn.ReLU())
        self.block2 = nn.Sequential(nn.Conv2d(channels1, channels2, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2))
        self.block3 = nn.Sequential(nn.Conv2d(channels2, channels3, 5, padding=2), nn.ReLU())
        self.head = nn.Sequential(
            nn.Flatten(), nn.Linear(channels3 * height * width, hidden), nn.ReLU(), nn.Linear(hidden, num_classes)
        )
        self._initialize_parameters(init)

    def forward(self, images: Tensor) -> Tensor:
        """Return logits of shape (batch, num_classes)."""
        # No softmax: cross-entropy applies one, and with two a class's gradient can vanish.
        return self.head(self.block3(self.block2(self.block1(images))))
