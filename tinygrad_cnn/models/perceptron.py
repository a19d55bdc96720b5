"""The perceptron: one unit that learns a linear decision boundary from misclassified samples, without gradients."""

from dataclasses import dataclass, field
from typing import NamedTuple

from numpy.typing import ArrayLike

from tinygrad_cnn import dtypes, nn
from tinygrad_cnn.backends import Array
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.ops.creation import as_tensor, zeros


class Update(NamedTuple):
    """The index of a misclassified sample, and the parameters after the update that it caused."""

    sample: int
    weight: tuple[float, ...]
    bias: float


@dataclass(frozen=True)
class FitResult:
    """Why `Perceptron.fit` stopped, and every update that it made."""

    converged: bool
    passes: int
    message: str
    updates: list[Update] = field(repr=False)


class Perceptron(nn.Module):
    """A binary linear classifier with learning rate `rate`. The weight and bias are initialized to zero."""

    weight: Tensor
    bias: Tensor

    def __init__(self, in_features: int = 2, rate: float = 1.0) -> None:
        super().__init__()
        if not rate > 0:
            raise ValueError(f"rate must be positive, got {rate}")
        self.rate = rate
        self.register_buffer("weight", zeros(in_features))
        self.register_buffer("bias", zeros(()))

    def forward(self, inputs: Tensor | ArrayLike) -> Tensor:
        """Return 1 where `inputs @ weight + bias > 0`, and 0 elsewhere."""
        return (nn.functional.linear(as_tensor(inputs).to(self.weight), self.weight) + self.bias > 0).float()

    def learn(self, x: Tensor | ArrayLike, target: float) -> float:
        """Apply `weight += rate * error * x` and `bias += rate * error`. Return `error = target - output`."""
        return self._apply_rule(as_tensor(x).to(self.weight).array, float(target))

    def _apply_rule(self, x: Array, target: float) -> float:
        weight, bias = self.weight.array, self.bias.array  # no gradient is needed, and arrays have less overhead
        error = target - bool(weight @ x + bias > 0)
        if error:
            weight += self.rate * error * x
            bias += self.rate * error
        return error

    def fit(
        self, inputs: Tensor | ArrayLike, targets: Tensor | ArrayLike, max_passes: int = 1000, verbose: bool = True
    ) -> FitResult:
        """Learn from the samples in order, until a pass has no error, the parameters repeat, or `max_passes`.

        >>> torch.models.Perceptron().fit([[1, 1], [-1, -1]], [1, 0], verbose=False).updates
        [Update(sample=0, weight=(1.0, 1.0), bias=1.0)]
        """
        result = self._run_passes(self._prepare_samples(inputs, targets), max_passes)
        if verbose:
            print(result.message)
        return result

    def _run_passes(self, samples: list[tuple[Array, float]], max_passes: int) -> FitResult:
        updates: list[Update] = []
        visited = {self._get_state()}
        for passes in range(1, max_passes + 1):
            update_count = len(updates)
            for index, (x, target) in enumerate(samples):
                if self._apply_rule(x, target):
                    updates.append(Update(index, *self._get_state()))
            if len(updates) == update_count:
                return FitResult(True, passes, f"Pass {passes} had no errors: a line separates the classes.", updates)
            if self._get_state() in visited:  # on separable data the rule converges, so it cannot cycle
                message = f"No line separates these classes: after pass {passes} the weights repeat in a cycle."
                return FitResult(False, passes, message, updates)
            visited.add(self._get_state())
        message = (
            f"Stopped after {max_passes} passes without converging. Either no line separates these classes, "
            "or the margin between them is so small that it needs a higher max_passes."
        )
        return FitResult(False, max_passes, message, updates)

    def _get_state(self) -> tuple[tuple[float, ...], float]:
        return tuple(self.weight.tolist()), self.bias.item()

    def _prepare_samples(self, inputs: Tensor | ArrayLike, targets: Tensor | ArrayLike) -> list[tuple[Array, float]]:
        rows, labels = as_tensor(inputs).detach().to(self.weight), as_tensor(targets, dtypes.float32).flatten().tolist()
        if rows.shape != (expected := (len(labels), len(self.weight))):
            raise ValueError(f"inputs must have shape {expected} for {len(labels)} targets, got {tuple(rows.shape)}")
        if not set(labels) <= {0, 1}:
            raise ValueError(f"targets must be 0 or 1, got {sorted(set(labels))}")
        if not rows.isfinite().all():
            raise ValueError("inputs contains NaN or infinity")
        return list(zip(rows.array, labels))
