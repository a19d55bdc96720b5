"""The scheduler base class, and `SequentialLR`."""

import copy
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

from tinygrad_cnn.optim.optimizer import Optimizer


def expand_per_group(optimizer: Optimizer, name: str, value: Any) -> list[Any]:
    """Return one value per parameter group, from a scalar or a list. `name` is for the error message."""
    group_count = len(optimizer.param_groups)
    values = list(value) if isinstance(value, (list, tuple)) else [value] * group_count
    if len(values) != group_count:
        raise ValueError(f"{name} has {len(values)} values, but the optimizer has {group_count} parameter groups")
    return values


class LRScheduler:
    """The base class of schedulers. Call `step()` after each epoch or batch. A subclass defines `get_lr`."""

    _last_lr: list[float]

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._set_optimizer(optimizer)
        for index, group in enumerate(optimizer.param_groups):
            if last_epoch == -1:
                group.setdefault("initial_lr", group["lr"])
            elif "initial_lr" not in group:
                raise KeyError(
                    f"param 'initial_lr' is not specified in param_groups[{index}]; "
                    "call optimizer.load_state_dict() before creating a scheduler with last_epoch >= 0"
                )
        self.base_lrs: list[float] = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch: Any = last_epoch
        self._initial_step()

    def _set_optimizer(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(optimizer).__name__} is not an Optimizer")
        self.optimizer = optimizer

    def _initial_step(self) -> None:
        self._step_count = 0
        self.step()

    def _undo_initial_step(self, restart: bool) -> None:
        self.last_epoch = -1 if restart else self.last_epoch - 1

    def get_lr(self) -> list[float]:
        """Compute each parameter group's learning rate for `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr()")

    def _get_closed_form_lr(self) -> list[float]:
        """Compute the learning rates from `base_lrs` alone, for `step(epoch)`."""
        return self.get_lr()

    def step(self, epoch: Any = None) -> None:
        """Increment `last_epoch`, or set it to `epoch`, and update the optimizer's learning rates."""
        self._step_count += 1
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._set_group_lrs(self.get_lr() if epoch is None else self._get_closed_form_lr())

    def _get_group_lrs(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def _set_group_lrs(self, lrs: Sequence[float]) -> None:
        for group, lr in zip(self.optimizer.param_groups, expand_per_group(self.optimizer, "get_lr()", list(lrs))):
            group["lr"] = lr
        self._last_lr = self._get_group_lrs()

    def get_last_lr(self) -> list[float]:
        """Return each parameter group's learning rate as of the last `step()`."""
        return self._last_lr

    def state_dict(self) -> dict[str, Any]:
        """Return the scheduler's attributes, except `optimizer`."""
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the attributes that `state_dict()` returned."""
        vars(self).update(copy.deepcopy(state_dict))


class SequentialLR(LRScheduler):
    """Switch to the next of `schedulers` at each epoch in `milestones`, for example from a warm-up to a decay."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        if len(milestones) != len(schedulers) - 1:
            raise ValueError(f"len(milestones)={len(milestones)} must be len(schedulers) - 1 = {len(schedulers) - 1}")
        if any(scheduler.optimizer is not optimizer for scheduler in schedulers):
            raise ValueError("all the schedulers of a SequentialLR must belong to its optimizer")
        if not all(hasattr(scheduler, "base_lrs") or isinstance(scheduler, SequentialLR) for scheduler in schedulers):
            raise ValueError("SequentialLR cannot pass a metric to ReduceLROnPlateau; step that scheduler separately")
        self._set_optimizer(optimizer)
        self._schedulers, self._milestones, self.last_epoch = schedulers, milestones, 0
        # Each scheduler's constructor took an initial step. Undo them all, and repeat only the active scheduler's.
        self._set_group_lrs([group["initial_lr"] for group in optimizer.param_groups])
        self._undo_initial_step(restart=last_epoch >= 0)
        self._initial_step()
        for _ in range(last_epoch + 1):  # Most schedulers are recursive, so resuming replays the completed epochs.
            self.step()

    def _undo_initial_step(self, restart: bool) -> None:
        if restart:
            self.last_epoch = 0
        for scheduler in self._schedulers:
            scheduler._undo_initial_step(restart)

    def _initial_step(self) -> None:
        self._schedulers[bisect_right(self._milestones, 0)]._initial_step()
        self._last_lr = self._get_group_lrs()

    def step(self, epoch: int | None = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        index = bisect_right(self._milestones, self.last_epoch)
        local_epoch = self.last_epoch - (self._milestones[index - 1] if index else 0)
        if epoch is None and local_epoch:
            self._schedulers[index].step()
        else:
            self._schedulers[index].step(local_epoch)
        self._last_lr = self._get_group_lrs()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [scheduler.state_dict() for scheduler in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        schedulers = self._schedulers
        super().load_state_dict(state_dict)
        self._schedulers = schedulers
        for scheduler, state in zip(schedulers, state_dict["_schedulers"]):
            scheduler.load_state_dict(state)
