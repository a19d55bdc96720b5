"""The two-convolution network that many tutorials start with."""

from collections.abc import Sequence

from tinygrad_cnn import nn
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.models.classifier import Classifier, check_channels
from tinygrad_cnn.models.recipe import Recipe


class TwoConvNet(Classifier):
    """Two blocks of convolution, ReLU and pooling, then one linear layer."""

    recipe = Recipe(epochs=1, batch_size=50)

    def __init__(
        self,
        input_shape: Sequence[int] = (1, 28, 28),
        num_classes: int = 10,
        channels: Sequence[int] = (16, 32),
        init: str = "default",
    ) -> None:
        super().__init__(input_shape, num_classes)
        channels1, channels2 = check_channels(channels, 2)
        height, width = self._compute_feature_size(lambda length: length // 4)
        self.block1 = nn.Sequential(nn.Conv2d(input_shape[0], channels1, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2))
        self.block2 = nn.Sequential(nn.Conv2d(channels1, channels2, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2))
        self.head = nn.Linear(channels2 * height * width, num_classes)
        self._initialize_parameters(init)

    def forward(self, images: Tensor) -> Tensor:
        """Return logits of shape (batch, num_classes)."""
        return self.head(self.block2(self.block1(images)).flatten(1))
