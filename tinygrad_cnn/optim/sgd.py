"""Stochastic gradient descent."""

from tinygrad_cnn import core
from tinygrad_cnn.core.dispatch import Array
from tinygrad_cnn.core.optim import Group, apply_momentum, apply_sgd
from tinygrad_cnn.optim.optimizer import Optimizer, Params, check_non_negative


class SGD(Optimizer, core.SGD):
    """Stochastic gradient descent: `weight -= lr * grad`, or with momentum:

        velocity = momentum * velocity + (1 - dampening) * grad
        weight -= lr * (grad + momentum * velocity if nesterov else velocity)

    >>> weight = torch.tensor(1.0, requires_grad=True)
    >>> optimizer = torch.optim.SGD([weight], lr=0.25)
    >>> (weight**2).backward()
    >>> optimizer.step()
    >>> weight.item()
    0.5
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        check_non_negative(lr=lr, momentum=momentum, weight_decay=weight_decay)
        if nesterov and (momentum <= 0 or dampening != 0):
            raise ValueError(f"nesterov=True requires momentum > 0 and dampening=0, got {momentum=} and {dampening=}")
        defaults = {"lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
        options = {"nesterov": nesterov, "maximize": maximize, "foreach": foreach, "differentiable": differentiable}
        super().__init__(params, dict(defaults, **options, fused=fused))

    def update_parameter(self, param: core.Tensor, group: Group) -> None:
        if not group["momentum"] or not (group["dampening"] or group["nesterov"]):
            return super().update_parameter(param, group)
        lr, momentum = float(group["lr"]), float(group["momentum"])
        is_first_step = self.state[param].get("momentum_buffer") is None
        grad_scale = 1.0 if is_first_step else 1 - float(group["dampening"])
        lrs = (lr * momentum, lr) if group["nesterov"] else (lr, 0.0)
        self.apply_formula(_apply_momentum_variant, param, group, ["momentum_buffer"], momentum, grad_scale, *lrs)


def _apply_momentum_variant(weight: Array, grad: Array, velocity: Array, *scalars: float) -> None:
    """Dampening scales the gradient that enters the velocity. Nesterov momentum adds a plain gradient step."""
    momentum, grad_scale, velocity_lr, grad_lr = scalars
    apply_momentum(weight, grad_scale * grad, velocity, velocity_lr, momentum)
    if grad_lr:
        apply_sgd(weight, grad, grad_lr)
