"""The training loop: batching, augmentation, and the optimizer and its schedule."""

import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from tqdm import tqdm

from tinygrad_cnn import backends, nn, optim
from tinygrad_cnn.autograd.modes import no_grad
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.models import Recipe
from tinygrad_cnn.nn.parallel import average_gradients, broadcast_state
from tinygrad_cnn.optim import lr_scheduler
from tinygrad_cnn.random import manual_seed
from tinygrad_cnn.training.data import Split
from tinygrad_cnn.training.metrics import compute_loss
from tinygrad_cnn.training.model_file import Description
from tinygrad_cnn.training.networks import compute_logits
from tinygrad_cnn.training.process_group import all_gather, get_rank, get_world_size
from tinygrad_cnn.vision.warp import compute_inverse_affine, warp_images

LOSS_CHECK_INTERVAL = 50  # steps; reading the loss synchronizes with the GPU
MAX_DEGREES, MAX_SCALE_CHANGE, MAX_TRANSLATION = 11, 0.1, 2 / 28  # of augmentation


class Trainer:
    """Trains `network` on `split`. `recipe.batch_size` is per rank."""

    def __init__(self, network: nn.Module, description: Description, recipe: Recipe, split: Split, seed: int) -> None:
        self.network, self.description, self.recipe, self.split, self.seed = network, description, recipe, split, seed
        # Batch norm needs two samples per rank, so a smaller remainder is merged into the previous batch.
        min_samples = min(2, recipe.batch_size) * get_world_size()
        self.batch_starts = range(0, max(1, len(split) - min_samples + 1), recipe.batch_size * get_world_size())
        if get_world_size() > 1:
            broadcast_state(network)
        self.optimizer = create_optimizer(network, recipe)
        self.schedule = create_schedule(self.optimizer, recipe, len(self.batch_starts))

    def train_epoch(self, epoch: int, show_progress: bool = False) -> tuple[float, float]:
        """Train on every sample once. Return the mean loss and accuracy over the steps."""
        # The seed is derived from the epoch, so resuming needs no saved generator state.
        manual_seed(int(np.random.SeedSequence([self.seed, epoch, get_rank()]).generate_state(1)[0]))
        self.network.train()
        step_count = len(self.batch_starts)
        totals = backends.namespace(self.split.images).zeros(2)  # the loss, and the count of correct predictions
        disable = not (show_progress and sys.stderr.isatty())
        # The delay lets the first step print its compilation notice before the bar appears.
        with tqdm(desc=f"Epoch {epoch}", total=step_count, unit="step", leave=False, delay=0.1, disable=disable) as bar:
            for step, (images, labels) in enumerate(self._iterate_batches(epoch), 1):
                logits = compute_logits(self.network, images)
                loss = compute_loss(logits, Tensor.wrap(labels), self.recipe)
                self.optimizer.zero_grad()
                loss.backward()
                if get_world_size() > 1:  # The last batch's shards may differ in size.
                    average_gradients(self.network, len(labels), share_buffers=False)
                self.optimizer.step()
                self.schedule.step()

                totals[0] += loss.array * len(labels)
                totals[1] += (logits.array.argmax(axis=1) == labels).sum()
                bar.update()
                if step % LOSS_CHECK_INTERVAL == 0 or step == step_count:
                    self.check_finite(float(totals[0]), f"by step {step} of epoch {epoch}")
        if step_count < LOSS_CHECK_INTERVAL:
            self._recompute_batch_norm_stats(epoch)
        if get_world_size() > 1:
            broadcast_state(self.network)  # the ranks' running statistics have diverged
        mean_loss, accuracy = np.sum(all_gather(totals.tolist()), axis=0) / len(self.split)
        return float(mean_loss), float(accuracy)

    def _iterate_batches(self, epoch: int) -> Iterator[tuple[Tensor, backends.Array]]:
        """Yield this rank's normalized images and labels for each step, on the device of the split."""
        xp = backends.namespace(self.split.images)
        order = np.random.default_rng([self.seed, epoch]).permutation(self.split.indices)  # equal on every rank
        rng = np.random.default_rng([self.seed, epoch, get_rank() + 1])
        indices, labels = xp.asarray(order), xp.asarray(self.split.labels[order])
        for start, end in zip(self.batch_starts, [*self.batch_starts[1:], len(order)]):
            shard = slice(start + get_rank(), end, get_world_size())
            pixels = self.split.images[indices[shard]]
            if self.recipe.augment:
                pixels = augment_images(pixels, rng)
            if self.recipe.invert:
                pixels = xp.where(xp.asarray(rng.random((len(pixels), 1, 1, 1)) < 0.5), 255 - pixels, pixels)
            yield self.description.normalize_pixels(pixels), labels[shard].copy()

    def check_finite(self, loss: float, context: str) -> None:
        if not math.isfinite(loss):
            raise FloatingPointError(f"the loss became NaN or infinite {context}; use an --lr below {self.recipe.lr:g}")

    def _recompute_batch_norm_stats(self, epoch: int) -> None:
        """Average the batch statistics under the final weights. After a short epoch, the running averages lag."""
        momenta = {
            layer: layer.momentum
            for layer in self.network.modules()
            if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d) and layer.track_running_stats
        }
        if not momenta:
            return
        with no_grad():
            for batch_count, (images, _) in enumerate(self._iterate_batches(epoch), 1):
                for layer in momenta:
                    layer.momentum = 1 / batch_count  # a cumulative average
                self.network(images)
        for layer, momentum in momenta.items():
            layer.momentum = momentum

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name).state_dict() for name in ("network", "optimizer", "schedule")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in ("network", "optimizer", "schedule"):
            getattr(self, name).load_state_dict(state[name])


def augment_images(pixels: backends.Array, rng: np.random.Generator) -> backends.Array:
    """Apply an independent random rotation, scale and translation to each image."""
    rotation, scale, x, y = rng.uniform(-1, 1, (4, len(pixels)))
    height, width = pixels.shape[2:]
    translation = MAX_TRANSLATION * np.stack([x * width, y * height], axis=1)
    matrices = compute_inverse_affine(MAX_DEGREES * rotation, translation, 1 + MAX_SCALE_CHANGE * scale)
    return warp_images(pixels, matrices, fill=pixels[:, :, :1, :1])  # the corner pixel estimates the background


def create_optimizer(network: nn.Module, recipe: Recipe) -> optim.Optimizer:
    if recipe.optimizer == "sgd":
        return optim.SGD(network.parameters(), recipe.lr, momentum=0.9, weight_decay=recipe.weight_decay)
    optimizer_class = {"adam": optim.Adam, "adamw": optim.AdamW}[recipe.optimizer]
    return optimizer_class(network.parameters(), recipe.lr, weight_decay=recipe.weight_decay)


def create_schedule(optimizer: optim.Optimizer, recipe: Recipe, steps_per_epoch: int) -> lr_scheduler.LRScheduler:
    """Return a scheduler that is stepped after every batch."""
    if recipe.schedule == "one-cycle":
        total_steps = max(10, steps_per_epoch * recipe.epochs)  # the warm-up phase needs at least two steps
        return lr_scheduler.OneCycleLR(optimizer, recipe.lr, total_steps=total_steps, pct_start=0.2)
    step_size = 5 * max(steps_per_epoch, 100)  # five epochs of a small dataset are too few steps before a decay
    return lr_scheduler.StepLR(optimizer, step_size, gamma={"step": 0.1, "constant": 1.0}[recipe.schedule])
