"""The nine-layer CNN."""

from collections import OrderedDict
from collections.abc import Sequence

from tinygrad_cnn import nn
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.models.classifier import Classifier, check_channels
from tinygrad_cnn.models.recipe import Recipe


class CNN9(Classifier):
    """Input, convolution, pool, convolution, pool, flatten, hidden layer, output layer, softmax.

    `forward` returns logits: the softmax is part of the cross-entropy loss.

    >>> torch.models.CNN9()(torch.zeros(2, 1, 28, 28)).shape
    torch.Size([2, 10])
    """

    recipe = Recipe(
        optimizer="adamw", lr=0.003, weight_decay=0.02, schedule="one-cycle", label_smoothing=0.1, augment=None
    )

    def __init__(
        self,
        input_shape: Sequence[int] = (1, 28, 28),
        num_classes: int = 10,
        channels: Sequence[int] = (32, 64),
        kernel_size: int = 5,
        hidden: int = 512,
        dropout: float = 0.3,
        batch_norm: bool = True,
        init: str = "default",
    ) -> None:
        super().__init__(input_shape, num_classes)
        channels1, channels2 = check_channels(channels, 2)
        # Without padding, the two blocks would reduce a small image to less than 2x2.
        padding = kernel_size // 2 if min(input_shape[1:]) < 3 * kernel_size + 5 else 0

        def create_block(in_channels: int, out_channels: int) -> nn.Sequential:
            layers: OrderedDict[str, nn.Module] = OrderedDict()
            # Batch norm subtracts the mean, which would cancel a bias.
            layers["conv"] = nn.Conv2d(in_channels, out_channels, kernel_size, padding=padding, bias=not batch_norm)
            if batch_norm:
                layers["norm"] = nn.BatchNorm2d(out_channels)
            layers["relu"] = nn.ReLU()
            layers["pool"] = nn.MaxPool2d(2)
            return nn.Sequential(layers)

        def reduce_length(length: int) -> int:
            return (length + 2 * padding - kernel_size + 1) // 2

        height, width = self._compute_feature_size(lambda length: reduce_length(reduce_length(length)))
        self.block1 = create_block(input_shape[0], channels1)
        self.block2 = create_block(channels1, channels2)
        self.head = nn.Sequential(
            OrderedDict(
                flatten=nn.Flatten(),
                hidden=nn.Linear(channels2 * height * width, hidden),
                relu=nn.ReLU(),
                dropout=nn.Dropout(dropout),
                output=nn.Linear(hidden, num_classes),
            )
        )
        self._initialize_parameters(init)

    def forward(self, images: Tensor) -> Tensor:
        """Return logits of shape (batch, num_classes)."""
        return self.head(self.block2(self.block1(images)))
