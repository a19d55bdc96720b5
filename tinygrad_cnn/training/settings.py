"""The settings of a training run, and the rules that derive its recipe from them."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from tinygrad_cnn.models import Recipe

MIN_STEPS, MAX_DEFAULT_EPOCHS = 300, 40


@dataclass(frozen=True)
class Settings:
    """Every input that determines a run's result. The fields correspond to the flags of `tinygrad-cnn train`."""

    model: str = "cnn9"  # a key of `models.MODELS`, or "file.py:Class"
    data: str | None = None  # None is MNIST
    test_data: str | None = None
    seed: int = 0
    validation: float = 0.2
    patience: int | None = None
    recipe: dict[str, Any] = field(default_factory=dict)  # fields of the network's Recipe to override
    options: dict[str, Any] = field(default_factory=dict)  # arguments for the network's constructor

    def __post_init__(self) -> None:
        if not 0 <= self.validation < 1:
            raise ValueError(f"validation must be a fraction in [0, 1), got {self.validation}")


def override_recipe(recipe: Recipe, overrides: dict[str, Any]) -> Recipe:
    """Apply `overrides`, and reset the fields that were tuned for the overridden optimizer or loss."""
    optimizer = overrides.get("optimizer", recipe.optimizer)
    if optimizer != recipe.optimizer:
        lr = recipe.lr
        if "sgd" in (optimizer, recipe.optimizer):  # SGD needs about ten times Adam's learning rate
            lr = lr * 10 if optimizer == "sgd" else lr / 10
        recipe = replace(recipe, lr=lr, weight_decay=0.01 if optimizer == "adamw" else 0.0)
    if overrides.get("loss") == "mse":
        recipe = replace(recipe, label_smoothing=0.0)
    return replace(recipe, **overrides)


def adapt_recipe(recipe: Recipe, overrides: dict[str, Any], sample_count: int, is_digits: bool) -> Recipe:
    """Resolve the fields that depend on the dataset."""
    epochs = recipe.epochs
    if "epochs" not in overrides:  # a small dataset needs more epochs to reach MIN_STEPS
        min_epochs = math.ceil(MIN_STEPS / math.ceil(sample_count / recipe.batch_size))
        epochs = max(epochs, min(min_epochs, MAX_DEFAULT_EPOCHS))
    augment = (is_digits and epochs > 3) if recipe.augment is None else recipe.augment
    invert = recipe.invert and (is_digits or "invert" in overrides)
    return replace(recipe, epochs=epochs, augment=augment, invert=invert)
