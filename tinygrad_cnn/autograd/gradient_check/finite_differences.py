"""Compare the gradient from `backward` with central finite differences: (f(x + h) - f(x - h)) / 2h."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tinygrad_cnn import devices
from tinygrad_cnn.backends.arrays import to_host
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.ops.backward_pass import grad

type Computation = Callable[[], Sequence[Tensor]]  # evaluates a function at the current values of its leaves

MAX_ROWS, MAX_ENTRIES = 512, 2_000_000  # a larger Jacobian has its rows sampled
ADAPTIVE_STEPS = 10.0 ** np.arange(-2, -9, -1)
FLOAT32_EPSILON = float(np.finfo(np.float32).eps)


class Tolerance(NamedTuple):
    step: float
    atol: float
    rtol: float
    nondet_tol: float
    epsilon: float = 0  # the machine epsilon of the least precise dtype in the computation


class Jacobians(NamedTuple):
    """The analytic and numeric Jacobians for one leaf: a row per output element, and a column per leaf element.

    An extra last row is the product with a random upstream gradient, which exposes errors that one-hot rows do not.
    """

    leaf_index: int
    point: np.ndarray
    output_shapes: list[tuple[int, ...]]
    rows: np.ndarray  # the flat output index of each row
    analytic: np.ndarray
    numeric: np.ndarray
    max_error: np.ndarray  # the permitted difference for each entry

    @property
    def mismatch_mask(self) -> np.ndarray:
        return ~_is_close(self.analytic, self.numeric, self.max_error)


def flatten_tensors(tensors: Iterable[Tensor | None]) -> np.ndarray:
    return np.concatenate([np.zeros(0), *(to_host(tensor.array).ravel() for tensor in tensors if tensor is not None)])


def create_like(values: np.ndarray, like: Tensor) -> Tensor:
    return Tensor.wrap(devices.move(np.array(values, like.array.dtype).reshape(like.shape), like.device))


@contextlib.contextmanager
def substitute_values(leaves: Sequence[Tensor], points: Sequence[np.ndarray]) -> Iterator[None]:
    """Within the block, `leaves` have the values `points`. Their own arrays are not written to."""
    originals = [leaf.array for leaf in leaves]
    try:
        for leaf, point in zip(leaves, points):
            leaf.array = create_like(point, leaf).array
        yield
    finally:
        for leaf, original in zip(leaves, originals):
            leaf.array = original


def perturb_leaves(leaves: Sequence[Tensor], scale: float, seed: int = 1) -> contextlib.AbstractContextManager:
    """Within the block, `leaves` are displaced by about `scale` times their magnitude, away from any zero or tie."""
    rng = np.random.default_rng(seed)
    points = [flatten_tensors([leaf]) for leaf in leaves]
    return substitute_values(leaves, [x + scale * np.where(x, x, 0.1) * _sample_direction(rng, x.size) for x in points])


def _sample_direction(rng: np.random.Generator, size: int) -> np.ndarray:
    """Return random values with magnitudes in [0.5, 1.5], which are exact in float32."""
    return rng.uniform(0.5, 1.5, size).astype(np.float32) * rng.choice([-1.0, 1.0], size)


class Comparison:
    """A computation, differentiated analytically and numerically at the current values of its leaves."""

    def __init__(self, computation: Computation, leaves: Sequence[Tensor], tolerance: Tolerance) -> None:
        self.computation, self.leaves, self.tolerance = computation, leaves, tolerance
        self.points = [to_host(leaf.array).flatten() for leaf in leaves]
        with substitute_values(leaves, self.points):
            self.outputs = computation()
        self.values = flatten_tensors(self.outputs)
        self.rng = np.random.default_rng(0)
        # Not all ones: the sum of a softmax is constant, so both gradients would be zero.
        self.upstream = _sample_direction(self.rng, self.values.size)

    def find_mismatch(self, fast_mode: bool) -> Jacobians | None:
        """Return the Jacobians of the first leaf where they differ. In `fast_mode`, one direction may pass a leaf."""
        with np.errstate(all="ignore"):
            for leaf_index, gradient in enumerate(self._compute_vjps(self.upstream)):
                if gradient.size and not (fast_mode and self._matches_in_random_direction(leaf_index, gradient)):
                    jacobians = self._compute_jacobians(leaf_index, gradient)
                    if jacobians.mismatch_mask.any():
                        return jacobians
        return None

    def compute_gradient(self, create_graph: bool = False) -> np.ndarray:
        """Return the concatenated analytic gradients of the leaves, for the random upstream gradient."""
        return np.concatenate(self._compute_vjps(self.upstream, create_graph))

    def _compute_vjps(self, upstream: np.ndarray, create_graph: bool = False) -> list[np.ndarray]:
        parts = np.split(upstream, np.cumsum([output.numel() for output in self.outputs], dtype=int))
        pairs = [(out, create_like(part, out)) for out, part in zip(self.outputs, parts) if out.requires_grad]
        outputs, seeds = zip(*pairs) if pairs else ((), ())
        grads = grad(outputs, self.leaves, seeds, retain_graph=True, create_graph=create_graph, allow_unused=True)
        return [np.zeros(x.size) if g is None else flatten_tensors([g]) for g, x in zip(grads, self.points)]

    def _compute_delta(self, leaf_index: int, point: np.ndarray) -> np.ndarray:
        """Return the change in each output element when one leaf has the value `point`; NaN outside the domain."""
        try:
            with substitute_values(self.leaves, [point if i == leaf_index else x for i, x in enumerate(self.points)]):
                values = flatten_tensors(self.computation())
        except RuntimeError, ValueError:
            values = np.zeros(0)
        if values.shape != self.values.shape:
            return np.full(self.values.shape, np.nan)
        return np.where(values == self.values, 0, values - self.values)  # an unchanged inf gives 0

    def _matches_in_random_direction(self, leaf_index: int, gradient: np.ndarray) -> bool:
        x, step = self.points[leaf_index], self.tolerance.step
        direction = _sample_direction(self.rng, x.size)
        right, left = (self._compute_delta(leaf_index, x + sign * step * direction) for sign in (1, -1))
        derivative = self.upstream @ (right - left) / (2 * step)
        # Strict, because one wrong element contributes little to the sum. A failure only triggers the full check.
        max_error = min(self.tolerance.atol, 1e-7) + min(self.tolerance.rtol, 1e-7) * abs(derivative)
        return bool(abs(gradient @ direction - derivative) <= max_error < np.inf)

    def _compute_jacobians(self, leaf_index: int, gradient: np.ndarray) -> Jacobians:
        size = self.values.size
        rows = np.sort(self.rng.permutation(size)[: min(MAX_ROWS, MAX_ENTRIES // gradient.size)])
        analytic = np.stack([*(self._compute_vjps(np.arange(size) == row)[leaf_index] for row in rows), gradient])
        numeric, max_error = np.empty_like(analytic), np.empty_like(analytic)

        def select_rows(
            derivatives: np.ndarray, uncertainty: np.ndarray | float = 0.0
        ) -> tuple[np.ndarray, np.ndarray]:
            errors = self.tolerance.rtol * abs(derivatives) + uncertainty
            column = np.append(derivatives[rows], self.upstream @ derivatives)
            return column, self.tolerance.atol + np.append(errors[rows], abs(self.upstream) @ errors)

        for element, analytic_column in enumerate(analytic.T):
            estimate = select_rows(np.mean(self._compute_one_sided(leaf_index, element, self.tolerance.step), 0))
            if not (np.isfinite(estimate[0]).all() and _is_close(analytic_column, *estimate).all()):
                estimate = select_rows(*self._estimate_adaptively(leaf_index, element))
            numeric[:, element], max_error[:, element] = estimate
        point = self.points[leaf_index].reshape(self.leaves[leaf_index].shape)
        return Jacobians(
            leaf_index, point, [out.array.shape for out in self.outputs], rows, analytic, numeric, max_error
        )

    def _compute_one_sided(self, leaf_index: int, element: int, step: float) -> list[np.ndarray]:
        """Return the outputs' left and right difference quotients with respect to one element."""
        x, quotients = self.points[leaf_index], []
        for sign in (-1, 1):
            point = x.copy()
            point[element] += sign * step
            quotients.append(self._compute_delta(leaf_index, point) / (float(point[element]) - float(x[element])))
        return quotients

    def _estimate_adaptively(self, leaf_index: int, element: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each output's derivative from the step with the least uncertainty, and that uncertainty.

        A large step has truncation error, and a small one rounding error. At a non-differentiable point, any value
        between the one-sided derivatives passes. At a discontinuity the quotient diverges, so any value passes.
        """
        steps = ADAPTIVE_STEPS[:, None] * max(1.0, abs(float(self.points[leaf_index][element])))
        left, right = np.stack([self._compute_one_sided(leaf_index, element, step) for step in steps.ravel()], 1)
        derivatives = (left + right) / 2
        values = self.values + right * steps
        # If all values are exact in float32, they were computed in it, possibly inside an op.
        is_float32 = np.allclose(values.astype(np.float32), values, rtol=1e-14, atol=0, equal_nan=True)
        magnitudes = 1 + np.where(np.isfinite(self.values), abs(self.values), 0)
        rounding_error = 4 * max(self.tolerance.epsilon, FLOAT32_EPSILON * is_float32) * magnitudes / steps
        uncertainty = (abs(right - left) / 2 + rounding_error)[:-1] + 2 * abs(np.diff(derivatives, axis=0))
        uncertainty[np.isnan(uncertainty)] = np.inf
        best = uncertainty.argmin(0), np.arange(self.values.size)
        if np.isinf(uncertainty[best]).any():  # a boundary of the domain, as 0 is for sqrt
            return np.zeros_like(magnitudes), np.full_like(magnitudes, np.inf)
        return derivatives[best], uncertainty[best]


def _is_close(analytic: np.ndarray, numeric: np.ndarray, max_error: np.ndarray) -> np.ndarray:
    return (abs(analytic - numeric) <= max_error) | (max_error == np.inf)
