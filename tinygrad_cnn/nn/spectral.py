"""Spectral normalization, which bounds a layer's Lipschitz constant."""

from typing import Any

from tinygrad_cnn.autograd.modes import no_grad
from tinygrad_cnn.nn.functional import normalize
from tinygrad_cnn.nn.module import Module


class SpectralNorm:
    """A forward pre-hook that sets `weight` to `weight_orig` divided by its largest singular value."""

    def __init__(self, name: str, n_power_iterations: int, dim: int, eps: float) -> None:
        self.name, self.n_power_iterations, self.dim, self.eps = name, n_power_iterations, dim, eps

    def __call__(self, module: Module, inputs: Any) -> None:
        weight, u, v = (getattr(module, f"{self.name}_{suffix}") for suffix in ("orig", "u", "v"))
        matrix = weight.movedim(self.dim, 0).reshape(len(u), len(v))
        with no_grad():  # power iteration: u and v converge to the leading singular vectors
            for _ in range(self.n_power_iterations if module.training else 0):
                v.copy_(normalize(u @ matrix, dim=0, eps=self.eps))
                u.copy_(normalize(matrix @ v, dim=0, eps=self.eps))
        setattr(module, self.name, weight / (u.clone() @ (matrix @ v.clone())))


def spectral_norm[ModuleType: Module](
    module: ModuleType, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> ModuleType:
    """Make `module` divide its parameter `name` by that parameter's largest singular value in each forward pass."""
    if n_power_iterations < 1:
        raise ValueError(f"n_power_iterations must be positive, but got {n_power_iterations}")
    weight: Any = module._parameters[name]
    dim = int(getattr(module, "transposed", False)) if dim is None else dim
    delattr(module, name)
    module.register_parameter(f"{name}_orig", weight)
    setattr(module, name, weight.detach())
    for suffix, size in (("u", weight.shape[dim]), ("v", weight.numel() // weight.shape[dim])):
        module.register_buffer(f"{name}_{suffix}", normalize(weight.new_empty(size).normal_(), dim=0, eps=eps))
    module.register_forward_pre_hook(SpectralNorm(name, n_power_iterations, dim, eps))
    return module
