"""The classic backpropagation network: a multilayer perceptron with sigmoid units, trained on squared error."""

import itertools
import math
from collections.abc import Sequence

from numpy.typing import ArrayLike

from tinygrad_cnn import nn, optim
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.ops.arguments import parse_shape
from tinygrad_cnn.ops.creation import as_tensor


class BPNetwork(nn.Module):
    """`BPNetwork(2, 4, 1)` has 2 inputs, 4 hidden units and 1 output.

    The output is a sigmoid, in (0, 1), which suits classification. For regression, pass `linear_output=True`.
    """

    def __init__(self, *sizes: int | Sequence[int], linear_output: bool = False) -> None:
        super().__init__()
        self.sizes, self.linear_output = parse_shape(sizes or (2, 4, 1)), linear_output
        if len(self.sizes) < 2 or min(self.sizes) < 1:
            raise ValueError(f"sizes must be the positive input, hidden and output sizes, got {self.sizes}")
        self.layers = nn.ModuleList(nn.Linear(*features) for features in itertools.pairwise(self.sizes))
        for layer in self.layers:  # a sigmoid's derivative is at most 1/4, so Linear's default weights are too small
            nn.init.xavier_uniform_(layer.weight)

    def forward(self, inputs: Tensor | ArrayLike) -> Tensor:
        """Apply `x = sigmoid(x @ weight.T + bias)` for each layer. `linear_output` omits the last sigmoid."""
        x = as_tensor(inputs).to(self.layers[0].weight)
        for layer in self.layers[:-1]:
            x = layer(x).sigmoid()
        x = self.layers[-1](x)
        return x if self.linear_output else x.sigmoid()

    def fit(
        self,
        inputs: Tensor | ArrayLike,
        targets: Tensor | ArrayLike,
        epochs: int = 2000,
        rate: float | None = None,
        momentum: float = 0.9,
    ) -> list[float]:
        """Run full-batch gradient descent. Return the mean squared error before each step."""
        inputs = self._to_matrix(inputs, self.sizes[0], "inputs")
        targets = self._to_matrix(targets, self.sizes[-1], "targets")
        if len(inputs) != len(targets):
            raise ValueError(f"there are {len(inputs)} inputs but {len(targets)} targets")
        if not self.linear_output and (targets.min() < 0 or targets.max() > 1):
            raise ValueError("targets must be in [0, 1] for a sigmoid output; scale them, or pass linear_output=True")
        if rate is None:  # a step changes a linear output in proportion to the last layer's fan-in
            rate = 1 / (self.sizes[-2] + 4) if self.linear_output else 2.0
        optimizer = optim.SGD(self.parameters(), rate, momentum)
        losses = []
        for epoch in range(1, epochs + 1):
            loss = nn.functional.mse_loss(self(inputs), targets)
            losses.append(loss.item())
            if not math.isfinite(losses[-1]):
                raise FloatingPointError(f"the loss diverged in epoch {epoch}; use a rate below {rate:g}")
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return losses

    def _to_matrix(self, values: Tensor | ArrayLike, column_count: int, name: str) -> Tensor:
        matrix = as_tensor(values).detach().to(self.layers[0].weight)
        matrix = matrix[:, None] if matrix.ndim == 1 and column_count == 1 else matrix
        if matrix.shape[1:] != (column_count,) or not len(matrix):
            raise ValueError(f"{name} must have shape (samples, {column_count}), got {tuple(matrix.shape)}")
        if not matrix.isfinite().all():
            raise ValueError(f"{name} contains NaN or infinity")
        return matrix
