"""Decay and warm-up schedulers.

Most multiply the optimizer's current `lr`, so they compose with each other and with manual changes to `lr`.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType
from typing import Any

from tinygrad_cnn.optim.lr_scheduler.base import LRScheduler, expand_per_group
from tinygrad_cnn.optim.optimizer import Optimizer


class _ScalingLR(LRScheduler):
    def _compute_scale(self, epoch: float) -> float:
        """Return `lr / initial_lr` at `epoch`."""
        raise NotImplementedError

    def _compute_step_factor(self) -> float:
        """Return the ratio of the learning rate at `last_epoch` to the previous one."""
        if not self.last_epoch:
            return self._compute_scale(0)
        previous, current = self._compute_scale(self.last_epoch - 1), self._compute_scale(self.last_epoch)
        if previous == 0 and current != 0:
            raise ValueError(f"{type(self).__name__} cannot undo a factor of 0; use it in a SequentialLR")
        return 1 if previous == current else current / previous

    def get_lr(self) -> list[float]:
        factor = self._compute_step_factor()
        return [lr * factor for lr in self._get_group_lrs()]

    def _get_closed_form_lr(self) -> list[float]:
        return [lr * self._compute_scale(self.last_epoch) for lr in self.base_lrs]


class StepLR(_ScalingLR):
    """Multiply the learning rate by `gamma` every `step_size` epochs."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        if step_size <= 0:
            raise ValueError(f"step_size must be positive, got {step_size}")
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _compute_scale(self, epoch: float) -> float:
        return self.gamma ** (epoch // self.step_size)

    def _compute_step_factor(self) -> float:
        return self.gamma if self.last_epoch and self.last_epoch % self.step_size == 0 else 1


class MultiStepLR(_ScalingLR):
    """Multiply the learning rate by `gamma` at each epoch in `milestones`."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _compute_scale(self, epoch: float) -> float:
        return self.gamma ** sum(count for milestone, count in self.milestones.items() if milestone <= epoch)

    def _compute_step_factor(self) -> float:
        return self.gamma ** self.milestones.get(self.last_epoch, 0)


class ExponentialLR(_ScalingLR):
    """Multiply the learning rate by `gamma` every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _compute_scale(self, epoch: float) -> float:
        return self.gamma**epoch

    def _compute_step_factor(self) -> float:
        return self.gamma if self._step_count > 1 else 1


class ConstantLR(_ScalingLR):
    """Scale the learning rate by `factor` for the first `total_iters` epochs."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        if not 0 <= factor <= 1:
            raise ValueError(f"factor must be between 0 and 1, got {factor}")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _compute_scale(self, epoch: float) -> float:
        return self.factor if epoch < self.total_iters else 1.0


class LinearLR(_ScalingLR):
    """Scale the learning rate by a factor that goes linearly from `start_factor` to `end_factor` in `total_iters`."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ValueError(f"{start_factor=} must be in (0, 1], and {end_factor=} in [0, 1]")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _compute_scale(self, epoch: float) -> float:
        progress = epoch / self.total_iters if epoch < self.total_iters else 1
        return self.start_factor + (self.end_factor - self.start_factor) * progress

    def _compute_step_factor(self) -> float:
        is_resuming = self._step_count == 1 and self.last_epoch > 0  # The optimizer's lr is already scaled.
        return 1 if is_resuming else super()._compute_step_factor()


def interpolate_cosine(start: float, end: float, progress: float) -> float:
    """Interpolate along half a cosine period, from `start` at `progress=0` to `end` at `progress=1`."""
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


class CosineAnnealingLR(LRScheduler):
    """Set `lr = eta_min + (initial_lr - eta_min) * (1 + cos(pi * epoch / T_max)) / 2`."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self._step_count == 1:
            return self._get_group_lrs()
        eta_min, lrs = self.eta_min, self._get_group_lrs()
        previous, current = (interpolate_cosine(1, 0, (self.last_epoch - lag) / self.T_max) for lag in (1, 0))
        if (self.last_epoch - 1) % (2 * self.T_max) == self.T_max:  # At the minimum, `previous` is 0.
            return [lr + (base_lr - eta_min) * current for lr, base_lr in zip(lrs, self.base_lrs)]
        return [eta_min + (lr - eta_min) * current / previous for lr in lrs]

    def _get_closed_form_lr(self) -> list[float]:
        return [interpolate_cosine(base_lr, self.eta_min, self.last_epoch / self.T_max) for base_lr in self.base_lrs]


class LambdaLR(LRScheduler):
    """Set `lr = initial_lr * lr_lambda(epoch)`."""

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self.lr_lambdas = expand_per_group(optimizer, "lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [base_lr * function(self.last_epoch) for base_lr, function in zip(self.base_lrs, self.lr_lambdas)]

    def state_dict(self) -> dict[str, Any]:
        """Return the state, with the attributes of each callable object in `lr_lambdas` and None for each function."""
        states = [None if isinstance(item, FunctionType) else dict(vars(item)) for item in self.lr_lambdas]
        return super().state_dict() | {"lr_lambdas": states}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        functions = self.lr_lambdas
        super().load_state_dict(state_dict)
        self.lr_lambdas = functions
        for function, attributes in zip(functions, state_dict["lr_lambdas"]):
            if attributes is not None:
                vars(function).update(attributes)


class MultiplicativeLR(LambdaLR):
    """Multiply the learning rate by `lr_lambda(epoch)` every epoch."""

    def get_lr(self) -> list[float]:
        if self._step_count == 1:
            return self._get_group_lrs()
        return [lr * function(self.last_epoch) for lr, function in zip(self._get_group_lrs(), self.lr_lambdas)]
