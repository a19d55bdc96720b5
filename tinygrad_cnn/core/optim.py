"""Optimizers: each step moves every parameter against its gradient."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .dispatch import Array, update_in_place
from .tensor import Tensor

type Group = dict[str, Any]  # "params", and their settings, such as "lr"


class Optimizer:
    """A subclass defines `update_parameter`."""

    def __init__(self, params: Iterable[Tensor], defaults: dict[str, Any]) -> None:
        self.param_groups: list[Group] = [{"params": list(params), **defaults}]
        self.state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)

    def zero_grad(self) -> None:
        """Discard the gradients, which `backward()` would otherwise add to."""
        for group in self.param_groups:
            for param in group["params"]:
                param.grad = None

    def step(self) -> None:
        """Update each parameter that has a gradient."""
        for group in self.param_groups:
            for param in group["params"]:
                if param.grad is not None:
                    self.update_parameter(param, group)

    def update_parameter(self, param: Tensor, group: Group) -> None:
        """Move `param` by one step, with the settings in `group`."""
        raise NotImplementedError(f"{type(self).__name__} must define step() or update_parameter()")

    def apply_formula(self, formula: Callable, param: Any, group: Group, names: Sequence[str], *scalars: float) -> None:
        """Call `formula(weight, grad, *buffers, *scalars)`. The buffers `names` start as zeros, and persist."""
        state, arrays = self.state[param], [param.array, param.grad.array]
        for name in names:
            if state.get(name) is None:
                state[name] = Tensor.wrap(np.zeros_like(param.array))
            arrays.append(state[name].array)
        update_in_place(formula, arrays, *scalars)
        param.bump_version()


class SGD(Optimizer):
    """Stochastic gradient descent. With momentum, it descends along a decaying sum of past gradients."""

    def __init__(self, params: Iterable[Tensor], lr: float = 1e-3, momentum: float = 0) -> None:
        super().__init__(params, {"lr": lr, "momentum": momentum})

    def update_parameter(self, param: Tensor, group: Group) -> None:
        lr, momentum = float(group["lr"]), float(group["momentum"])
        if momentum:
            self.apply_formula(apply_momentum, param, group, ["momentum_buffer"], lr, momentum)
        else:
            self.apply_formula(apply_sgd, param, group, [], lr)


def apply_sgd(weight: Array, grad: Array, lr: float) -> None:
    weight -= lr * grad


def apply_momentum(weight: Array, grad: Array, velocity: Array, lr: float, momentum: float) -> None:
    velocity *= momentum
    velocity += grad
    weight -= lr * velocity


class Adam(Optimizer):
    """Keeps moving averages of the gradient g and its square: m = β₁m + (1 - β₁)g, and v = β₂v + (1 - β₂)g².

    Both start at zero, so step t removes that bias: weight -= lr * (m / (1 - β₁ᵗ)) / (√(v / (1 - β₂ᵗ)) + eps).
    """

    def __init__(
        self, params: Iterable[Tensor], lr: float = 1e-3, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps})

    def count_step(self, param: Tensor) -> int:
        state = self.state[param]
        state["step"] = state.get("step", 0) + 1
        return state["step"]

    def update_parameter(self, param: Tensor, group: Group) -> None:
        step, (beta1, beta2) = self.count_step(param), map(float, group["betas"])
        step_size, std_correction = float(group["lr"]) / (1 - beta1**step), math.sqrt(1 - beta2**step)
        scalars = 1 - beta1, beta2, 1 - beta2, step_size * std_correction, float(group["eps"]) * std_correction
        self.apply_formula(apply_adam, param, group, ["exp_avg", "exp_avg_sq"], *scalars)


def apply_adam(weight: Array, grad: Array, exp_avg: Array, exp_avg_sq: Array, *scalars: float) -> None:
    one_minus_beta1, beta2, one_minus_beta2, step_size, eps = scalars  # the last two include the bias corrections
    exp_avg += one_minus_beta1 * (grad - exp_avg)
    exp_avg_sq *= beta2
    exp_avg_sq += one_minus_beta2 * grad * grad
    weight -= step_size * exp_avg / (np.sqrt(exp_avg_sq) + eps)
