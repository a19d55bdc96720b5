"""Optimizers that divide each element's step by the magnitude of its past gradients."""

from typing import Any

import numpy as np

from tinygrad_cnn import core
from tinygrad_cnn.core.dispatch import Array
from tinygrad_cnn.core.optim import Group, apply_momentum, apply_sgd
from tinygrad_cnn.optim.optimizer import Optimizer, Params, check_non_negative


class Adagrad(Optimizer):
    """Compute `sum += grad**2` and `weight -= lr / (1 + (t - 1) * lr_decay) * grad / (sqrt(sum) + eps)` at step t."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        defaults: dict[str, Any] = {"lr": lr, "lr_decay": lr_decay, "eps": eps, "weight_decay": weight_decay}
        defaults.update(initial_accumulator_value=initial_accumulator_value)
        check_non_negative(**defaults)
        defaults.update(foreach=foreach, maximize=maximize, differentiable=differentiable, fused=fused)
        super().__init__(params, defaults)

    def update_parameter(self, param: core.Tensor, group: Group) -> None:
        step = self.count_step(param)
        if "sum" not in self.state[param]:
            self.state[param]["sum"] = core.Tensor.wrap(np.full_like(param.array, group["initial_accumulator_value"]))
        lr = float(group["lr"] / (1 + (step - 1) * group["lr_decay"]))
        self.apply_formula(_apply_adagrad, param, group, ["sum"], lr, float(group["eps"]))


def _apply_adagrad(weight: Array, grad: Array, square_sum: Array, lr: float, eps: float) -> None:
    square_sum += grad * grad
    weight -= lr * grad / (np.sqrt(square_sum) + eps)


class RMSprop(Optimizer):
    """Compute `weight -= lr * grad / (sqrt(square_avg) + eps)`, where `square_avg` averages `grad**2` with `alpha`."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        check_non_negative(lr=lr, alpha=alpha, eps=eps, weight_decay=weight_decay, momentum=momentum)
        defaults: dict[str, Any] = {"lr": lr, "momentum": momentum, "alpha": alpha, "eps": eps, "centered": centered}
        defaults.update(weight_decay=weight_decay, capturable=capturable, foreach=foreach, maximize=maximize)
        super().__init__(params, dict(defaults, differentiable=differentiable))

    def update_parameter(self, param: core.Tensor, group: Group) -> None:
        self.count_step(param)
        alpha, lr, eps, momentum = (float(group[name]) for name in ("alpha", "lr", "eps", "momentum"))
        centered = bool(group["centered"])
        names = ["square_avg"] + ["momentum_buffer"] * (momentum > 0) + ["grad_avg"] * centered
        self.apply_formula(_apply_rmsprop, param, group, names, alpha, 1 - alpha, lr, eps, momentum, centered)


def _apply_rmsprop(weight: Array, grad: Array, square_avg: Array, *arguments: Any) -> None:
    *buffers, alpha, one_minus_alpha, lr, eps, momentum, centered = arguments
    square_avg *= alpha
    square_avg += one_minus_alpha * grad * grad
    if centered:  # Divide by the gradient's standard deviation instead of its root mean square.
        grad_avg = buffers[-1]
        grad_avg += one_minus_alpha * (grad - grad_avg)
        square_avg = np.maximum(square_avg - grad_avg * grad_avg, 0)  # Rounding could make it negative.
    direction = grad / (np.sqrt(square_avg) + eps)
    if momentum:
        apply_momentum(weight, direction, buffers[0], lr, momentum)
    else:
        apply_sgd(weight, direction, lr)


class Adadelta(Optimizer):
    """Compute `weight -= lr * delta`, where `delta = grad * sqrt((acc_delta + eps) / (square_avg + eps))`.

    `square_avg` and `acc_delta` are moving averages of `grad**2` and `delta**2`, with decay `rho`.
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults: dict[str, Any] = {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay}
        check_non_negative(**defaults)
        if rho > 1:
            raise ValueError(f"Invalid rho: {rho}; it must be between 0 and 1")
        defaults.update(maximize=maximize, capturable=capturable, foreach=foreach)
        super().__init__(params, dict(defaults, differentiable=differentiable))

    def update_parameter(self, param: core.Tensor, group: Group) -> None:
        self.count_step(param)
        rho, lr, eps = (float(group[name]) for name in ("rho", "lr", "eps"))
        self.apply_formula(_apply_adadelta, param, group, ["square_avg", "acc_delta"], rho, 1 - rho, lr, eps)


def _apply_adadelta(weight: Array, grad: Array, square_avg: Array, acc_delta: Array, *scalars: float) -> None:
    rho, one_minus_rho, lr, eps = scalars
    square_avg *= rho
    square_avg += one_minus_rho * grad * grad
    delta = grad * np.sqrt((acc_delta + eps) / (square_avg + eps))
    acc_delta += one_minus_rho * (delta * delta - acc_delta)
    weight -= lr * delta
