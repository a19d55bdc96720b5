"""Training hyperparameters."""

from dataclasses import dataclass

CHOICES = {
    "optimizer": ("adamw", "adam", "sgd"),
    "schedule": ("one-cycle", "step", "constant"),
    "loss": ("cross-entropy", "mse"),
}


@dataclass(frozen=True)
class Recipe:
    """The hyperparameters that `tinygrad-cnn train` uses for a network, unless a flag overrides them."""

    epochs: int = 5
    batch_size: int = 64
    optimizer: str = "adam"  # or "adamw", or "sgd" (with momentum 0.9)
    lr: float = 0.001
    weight_decay: float = 0.0
    schedule: str = "constant"  # or "one-cycle" (warm up to lr, then anneal), or "step" (lr *= 0.1 every 5 epochs)
    loss: str = "cross-entropy"  # or "mse", against one-hot targets
    label_smoothing: float = 0.0
    augment: bool | None = False  # random rotation, scale and translation; None: for digits, if epochs > 3
    invert: bool = False  # invert each digit image with probability 0.5
    image_size: tuple[int, int] | None = None  # resize every image to this height and width
    mean: float = 0.0  # the network's input is (pixel / 255 - mean) / std
    std: float = 1.0

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {choices}, got {getattr(self, name)!r}")
        if min(self.epochs, self.batch_size) < 1 or not self.std > 0:
            raise ValueError(f"epochs={self.epochs}, batch_size={self.batch_size} and std={self.std} must be positive")
