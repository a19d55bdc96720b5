"""Runs the same code under PyTorch and under tinygrad_cnn, and checks that the results agree."""

import re
import warnings
from dataclasses import dataclass

import numpy as np
import pytest

import tinygrad_cnn

torch = pytest.importorskip("torch")
torch.set_num_threads(1)

ARGUMENT_ERRORS = (RuntimeError, ValueError, IndexError, TypeError)
# Errors from PyTorch, such as a missing kernel for a dtype, for which tinygrad_cnn may return a result.
PYTORCH_LIMITATIONS = (
    "not implemented|INTERNAL ASSERT|Scatter.*Backward0 returned|(relu|argm..|topk|`\\+`).*bool|Boolean inputs"
)
PYTORCH_LIMITATIONS += "|grad_(input|weight) must be contiguous"
# Errors from tinygrad_cnn for which PyTorch returns a result. docs/pytorch.md lists them.
DOCUMENTED_LIMITATIONS = "negative integer powers|float16 without overflow|cannot scale values of type torch.bool"
# PyTorch also skips these checks if a tensor is empty.
EMPTY_TENSOR_CHECKS = "|softmax needs floating|out of bounds|out of range|needs one dtype|without overflow"
TOLERANCE = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-9}


@dataclass(repr=False)
class TensorSpec:
    """The values, memory layout and `requires_grad` of a tensor that either library can build."""

    array: np.ndarray
    layout: str = "contiguous"
    requires_grad: bool = True

    @property
    def shape(self):
        return self.array.shape

    def build(self, lib):
        array = self.array.copy()
        if self.layout == "transposed":
            array = array.copy(order="F")
        elif self.layout == "strided" and array.ndim:
            array = array.repeat(2, -1)[..., ::2]
        elif self.layout == "channels last" and array.ndim == 4:
            array = array.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2)
        return lib.from_numpy(array).requires_grad_(self.requires_grad and array.dtype.kind == "f")

    def __repr__(self):
        values = self.array.tolist() if self.array.size < 30 else "..."
        return f"{self.array.dtype}{list(self.shape)} {self.layout} {values}"


def collect_tensors(value, lib):
    if isinstance(value, (list, tuple)):
        return [tensor for item in value for tensor in collect_tensors(item, lib)]
    return [value] if isinstance(value, lib.Tensor) else []


def convert_to_numpy(value, lib):
    """Return `value` with each tensor of `lib` replaced by its array and its `requires_grad`."""
    if isinstance(value, lib.Tensor):
        return {"values": np.array(value.detach().numpy()), "requires_grad": value.requires_grad}
    if isinstance(value, dict):
        return {key: convert_to_numpy(item, lib) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [convert_to_numpy(item, lib) for item in value]
    return value


def compute_gradients(result, leaves, lib):
    """Differentiate a randomly weighted sum of `result`, because the unweighted sum of a softmax is constant."""
    outputs = [tensor for tensor in collect_tensors(result, lib) if tensor.requires_grad]
    leaves = [leaf for leaf in leaves if leaf.requires_grad and leaf.is_leaf]
    if not outputs or not leaves:
        return []
    rng = np.random.default_rng(0)
    weights = [lib.tensor(rng.integers(1, 9, tuple(out.shape)) / 4).to(out.dtype) for out in outputs]
    grads = lib.autograd.grad(outputs, leaves, weights, allow_unused=True)
    return [lib.zeros_like(leaf) if grad is None else grad for leaf, grad in zip(leaves, grads)]


def assert_agree(actual, expected, path="result", tolerance=0.0):
    if isinstance(expected, dict):
        assert list(actual) == list(expected), path
        for key in expected:
            assert_agree(actual[key], expected[key], f"{path}[{key!r}]", tolerance)
    elif isinstance(expected, list):
        assert isinstance(actual, list) and len(actual) == len(expected), f"{path}: {actual} != {expected}"
        for index, pair in enumerate(zip(actual, expected)):
            assert_agree(*pair, f"{path}[{index}]", tolerance)
    elif isinstance(expected, np.ndarray):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), path
        if expected.dtype.kind == "f":
            relative_error = max(tolerance, TOLERANCE[expected.dtype.name])
            scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=4 if relative_error > 1e-3 else 0.5))
            atol = relative_error * scale
            np.testing.assert_allclose(actual.astype(float), expected.astype(float), 0, atol, err_msg=path)
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=path)
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=max(tolerance, 1e-6), abs=1e-15, nan_ok=True), path
    else:
        assert type(actual) is type(expected) and actual == expected, f"{path}: {actual!r} != {expected!r}"


def run_program(program, lib):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", RuntimeWarning)  # PyTorch produces NaN and infinity without a warning
        return convert_to_numpy(program(lib), lib)


def assert_same(program, tolerance=0.0):
    """Assert that `program(lib)` returns the same result under both libraries."""
    assert_agree(run_program(program, tinygrad_cnn), run_program(program, torch), tolerance=tolerance)


def assert_same_or_both_raise(program, tolerance=0.0, has_empty_input=False):
    """Assert that both libraries return the same result or both raise. Return whether results were compared."""
    try:
        expected = run_program(program, torch)
    except (*ARGUMENT_ERRORS, AssertionError, OverflowError, ZeroDivisionError) as error:
        if re.search(PYTORCH_LIMITATIONS, str(error)):
            return False
        try:
            actual = run_program(program, tinygrad_cnn)
        except (*ARGUMENT_ERRORS, type(error)):
            return False
        pytest.fail(f"PyTorch raises ({str(error):.200}), but tinygrad_cnn returns {actual}")
    try:
        actual = run_program(program, tinygrad_cnn)
    except ARGUMENT_ERRORS as error:
        if re.search(DOCUMENTED_LIMITATIONS + EMPTY_TENSOR_CHECKS * has_empty_input, str(error)):
            return False
        raise
    assert_agree(actual, expected, tolerance=tolerance)
    return True
