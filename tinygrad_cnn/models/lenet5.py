"""LeNet-5 (LeCun, Bottou, Bengio and Haffner, 1998)."""

from collections.abc import Sequence

from tinygrad_cnn import nn
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.models.classifier import Classifier, check_channels
from tinygrad_cnn.models.recipe import Recipe


class LeNet5(Classifier):
    """Three convolutions and two linear layers. `classic=True` uses sigmoid and average pooling."""

    recipe = Recipe(epochs=10, optimizer="sgd", lr=0.01, schedule="step", mean=0.1307, std=0.3081)

    def __init__(
        self,
        input_shape: Sequence[int] = (1, 28, 28),
        num_classes: int = 10,
        channels: Sequence[int] = (6, 16, 120),
        hidden: int = 84,
        classic: bool = False,
        init: str = "xavier",
    ) -> None:
        super().__init__(input_shape, num_classes)
        channels1, channels2, channels3 = check_channels(channels, 3)
        activation, pool = (nn.Sigmoid, nn.AvgPool2d) if classic else (nn.ReLU, nn.MaxPool2d)
        padding = 2 if min(input_shape[1:]) < 16 else 0  # a small image would otherwise shrink to 0x0
        # The third convolution's kernel covers its whole input: 5x5 for MNIST.
        kernel_size = self._compute_feature_size(lambda length: (length // 2 + 2 * padding - 4) // 2)
        self.block1 = nn.Sequential(nn.Conv2d(input_shape[0], channels1, 5, padding=2), activation(), pool(2))
        self.block2 = nn.Sequential(nn.Conv2d(channels1, channels2, 5, padding=padding), activation(), pool(2))
        self.block3 = nn.Sequential(nn.Conv2d(channels2, channels3, kernel_size), activation())
        self.head = nn.Sequential(
            nn.Flatten(), nn.Linear(channels3, hidden), activation(), nn.Linear(hidden, num_classes)
        )
        self._initialize_parameters(init)

    def forward(self, images: Tensor) -> Tensor:
        """Return logits of shape (batch, num_classes)."""
        return self.head(self.block3(self.block2(self.block1(images))))
