"""The mixed-precision API. Programs that use it run in float32."""

import contextlib
from typing import Any

from tinygrad_cnn.backends.cuda import device_count
from tinygrad_cnn.core.tensor import Tensor
lazy from tinygrad_cnn.optim import Optimizer


class autocast(contextlib.nullcontext, contextlib.ContextDecorator):
    """A reusable context manager and decorator that leaves every dtype unchanged."""

    def __init__(
        self, device_type: str = "cuda", dtype: object = None, enabled: bool = True, cache_enabled: bool | None = None
    ) -> None:
        super().__init__()


class GradScaler:
    """A gradient scaler whose scale is always 1, since float32 gradients do not need scaling."""

    def __init__(
        self,
        device: str | None = None,
        init_scale: float = 65536.0,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        """As in PyTorch, a scaler for the GPU is disabled if there is none."""
        self._enabled = enabled and (str(device) == "cpu" or device_count() > 0)

    def scale(self, outputs: Tensor) -> Tensor:
        """Return `outputs` unchanged."""
        return outputs

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """Return `optimizer.step(*args, **kwargs)`. If enabled, skip the step when a gradient is infinite or NaN."""
        grads = [parameter.grad for group in optimizer.param_groups for parameter in group["params"]]
        if self._enabled and not all(grad is None or grad.isfinite().all() for grad in grads):
            return None
        return optimizer.step(*args, **kwargs)

    def get_scale(self) -> float:
        """Return 1.0."""
        return 1.0

    def is_enabled(self) -> bool:
        """Return whether `step` checks the gradients."""
        return self._enabled

    def state_dict(self) -> dict[str, Any]:
        """Return an empty dict: the scaler has no state."""
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Do nothing: the scaler has no state."""

    def unscale_(self, optimizer: Optimizer) -> None:
        """Do nothing: the gradients are not scaled."""

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Do nothing: the scale is constant."""
