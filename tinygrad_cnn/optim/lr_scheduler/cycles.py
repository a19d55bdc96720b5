"""Cyclical schedulers."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from tinygrad_cnn.compat.unsupported import reject_arguments
from tinygrad_cnn.core.optim import Group
from tinygrad_cnn.optim.lr_scheduler.base import LRScheduler, expand_per_group
from tinygrad_cnn.optim.lr_scheduler.decay import interpolate_cosine
from tinygrad_cnn.optim.optimizer import Optimizer

Floats = float | Sequence[float]


def _set_momentum_range(optimizer: Optimizer, base_momentum: Floats, max_momentum: Floats) -> None:
    if not {"momentum", "betas"} & optimizer.defaults.keys():
        raise ValueError(f"{type(optimizer).__name__} has no momentum to cycle; pass cycle_momentum=False")
    for name, momentum in (("max_momentum", max_momentum), ("base_momentum", base_momentum)):
        for group, value in zip(optimizer.param_groups, expand_per_group(optimizer, name, momentum)):
            group[name] = value


def _set_momentum(group: Group, momentum: float) -> None:
    if "betas" in group:
        group["betas"] = (momentum, *group["betas"][1:])
    else:
        group["momentum"] = momentum


def _interpolate_linear(start: float, end: float, progress: float) -> float:
    return start + (end - start) * progress


class OneCycleLR(LRScheduler):
    """Raise the learning rate to `max_lr`, then anneal it to `max_lr / div_factor / final_div_factor`.

    Call `step()` after every batch. With `cycle_momentum`, the momentum varies inversely to the learning rate.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: Floats,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: Floats = 0.85,
        max_momentum: Floats = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self._set_optimizer(optimizer)
        if total_steps is None and epochs is not None and steps_per_epoch is not None:
            total_steps = max(epochs, 0) * steps_per_epoch
        if total_steps is None or total_steps <= 0:
            raise ValueError(f"total_steps, or epochs * steps_per_epoch, must be positive, got {total_steps}")
        if not 0 <= pct_start <= 1:
            raise ValueError(f"pct_start must be between 0 and 1, got {pct_start}")
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f"anneal_strategy must be 'cos' or 'linear', got {anneal_strategy!r}")
        self.total_steps, self._anneal_func_type = total_steps, anneal_strategy
        self.cycle_momentum = cycle_momentum

        # Each phase boundary is (step, the group's key for lr, the group's key for momentum).
        peak_step = float(pct_start * total_steps) - 1
        boundaries = [(0.0, "initial_lr", "max_momentum"), (peak_step, "max_lr", "base_momentum")]
        boundaries += [(2 * peak_step, "initial_lr", "max_momentum")] if three_phase else []
        boundaries += [(total_steps - 1, "min_lr", "max_momentum")]
        self._schedule_phases: list[dict[str, Any]] = [
            {"end_step": end_step, "start_lr": start_lr, "end_lr": end_lr, "start_momentum": start, "end_momentum": end}
            for (_, start_lr, start), (end_step, end_lr, end) in pairwise(boundaries)
        ]
        if last_epoch == -1:
            for group, peak_lr in zip(optimizer.param_groups, expand_per_group(optimizer, "max_lr", max_lr)):
                initial_lr = peak_lr / div_factor
                group.update(initial_lr=initial_lr, max_lr=peak_lr, min_lr=initial_lr / final_div_factor)
            if cycle_momentum:
                _set_momentum_range(optimizer, base_momentum, max_momentum)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self.last_epoch > self.total_steps:
            raise ValueError(
                f"Tried to step {self.last_epoch} times. The specified number of total steps is {self.total_steps}"
            )
        start, phase = 0.0, self._schedule_phases[0]
        for next_phase in self._schedule_phases[1:]:
            if self.last_epoch > phase["end_step"]:
                start, phase = phase["end_step"], next_phase
        length = phase["end_step"] - start
        progress = (self.last_epoch - start) / length if length else 1.0
        interpolate = interpolate_cosine if self._anneal_func_type == "cos" else _interpolate_linear

        def compute_value(group: Group, name: str) -> float:
            return interpolate(group[phase[f"start_{name}"]], group[phase[f"end_{name}"]], progress)

        for group in self.optimizer.param_groups if self.cycle_momentum else ():
            _set_momentum(group, compute_value(group, "momentum"))
        return [compute_value(group, "lr") for group in self.optimizer.param_groups]


class CyclicLR(LRScheduler):
    """Cycle the learning rate linearly between `base_lr` and `max_lr`. Call `step()` after every batch."""

    base_momentums: Sequence[float] = ()  # empty in a scheduler that an earlier release pickled
    max_momentums: Sequence[float] = ()

    @reject_arguments(scale_fn=None, scale_mode="cycle")
    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: Floats,
        max_lr: Floats,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        *,
        cycle_momentum: bool = True,
        base_momentum: Floats = 0.8,
        max_momentum: Floats = 0.9,
        last_epoch: int = -1,
    ) -> None:
        self._set_optimizer(optimizer)
        if mode not in ("triangular", "triangular2", "exp_range"):
            raise ValueError(f"mode must be 'triangular', 'triangular2' or 'exp_range', got {mode!r}")
        self.max_lrs = expand_per_group(optimizer, "max_lr", max_lr)
        self.total_size = float(step_size_up + (step_size_up if step_size_down is None else step_size_down))
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma, self.cycle_momentum = mode, gamma, cycle_momentum
        self._scale_fn_custom = None  # PyTorch's load_state_dict requires this key.
        if cycle_momentum:
            _set_momentum_range(optimizer, base_momentum, max_momentum)
            self.base_momentums = [group["base_momentum"] for group in optimizer.param_groups]
            self.max_momentums = [group["max_momentum"] for group in optimizer.param_groups]
        base_lrs = expand_per_group(optimizer, "base_lr", base_lr)
        if last_epoch == -1:
            self._set_group_lrs(base_lrs)
        super().__init__(optimizer, last_epoch)
        self.base_lrs = base_lrs  # The groups' initial_lr may belong to another scheduler of a SequentialLR.
        self._set_group_lrs(self.get_lr())

    def scale_fn(self, x: float) -> float:
        """Return the factor on the amplitude in cycle `x`, counted from 1, or for "exp_range" at iteration `x`."""
        return self.gamma**x if self.mode == "exp_range" else 0.5 ** (x - 1) if self.mode == "triangular2" else 1.0

    def get_lr(self) -> list[float]:
        cycle_index, phase = divmod(self.last_epoch / self.total_size, 1)
        scale = phase / self.step_ratio if phase <= self.step_ratio else (1 - phase) / (1 - self.step_ratio)
        scale *= self.scale_fn(self.last_epoch if self.mode == "exp_range" else int(cycle_index) + 1)
        for index, group in enumerate(self.optimizer.param_groups if self.cycle_momentum else ()):
            maximum = self.max_momentums[index] if self.max_momentums else group["max_momentum"]
            base = self.base_momentums[index] if self.base_momentums else group["base_momentum"]
            _set_momentum(group, _interpolate_linear(maximum, base, scale))
        return [_interpolate_linear(base_lr, max_lr, scale) for base_lr, max_lr in zip(self.base_lrs, self.max_lrs)]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Anneal as `CosineAnnealingLR` does, restarting after `T_0` epochs. Each period is `T_mult` times the last."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        if T_0 <= 0 or T_mult < 1:
            raise ValueError(f"T_0 must be positive and T_mult at least 1, got {T_0} and {T_mult}")
        self.T_0, self.T_i, self.T_mult, self.eta_min = T_0, T_0, T_mult, eta_min
        self.T_cur: float = last_epoch
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [interpolate_cosine(base, self.eta_min, self.T_cur / self.T_i) for base in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        """Advance by one epoch, or to `epoch`, which may be fractional."""
        if epoch is None and self.last_epoch < 0:  # the initial step, which a SequentialLR repeats
            epoch = 0
        if epoch is None:
            self.T_cur, self.last_epoch = self.T_cur + 1, self.last_epoch + 1
        elif epoch < 0:
            raise ValueError(f"Expected non-negative epoch, but got {epoch}")
        else:
            self.T_cur, self.T_i, self.last_epoch = epoch, self.T_0, math.floor(epoch)
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        self._set_group_lrs(self.get_lr())
