"""Elementwise unary functions."""

import functools
import math
from collections.abc import Callable

import numpy as np

from tinygrad_cnn.backends import Array, elementwise
from tinygrad_cnn.backends.primitives import compute_erf
from tinygrad_cnn.compat.keywords import accept_keyword_aliases
from tinygrad_cnn.core.graph import OUTPUT, Gradients, record
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.ops.arguments import as_float, is_tensor, reject_bool
from tinygrad_cnn.ops.elementwise import apply_fused
from tinygrad_cnn.ops.formula import record_elementwise, where


@accept_keyword_aliases
def abs(input: Tensor) -> Tensor:
    """|x|"""
    reject_bool("abs", input)

    def backward(grad: Tensor, x: Tensor) -> Gradients:
        """The derivative is sign(x), defined as 0 at x = 0."""
        return (apply_fused(lambda grad, x: where(x > 0, grad, where(x < 0, -grad, grad * 0)), grad, x),)

    return record_elementwise("abs", np.abs, input, backward)


def record_zero_gradient(op: str, result: Array, *inputs: Tensor) -> Tensor:
    """Record an op whose gradient is 0 for each of `inputs`, such as rounding."""
    input_count = len(inputs)

    def backward(grad: Tensor) -> Gradients:
        """The op is piecewise constant in its inputs, so its derivative is 0 almost everywhere."""
        return [grad.new_zeros(grad.shape) for _ in range(input_count)]

    return record(op, result, inputs, backward)


def _compute_sign(x: Array) -> Array:
    return x.copy() if x.dtype == bool else (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


@accept_keyword_aliases
def sign(input: Tensor) -> Tensor:
    """-1 where x < 0, 1 where x > 0, and 0 where x is 0 or NaN."""
    return record_zero_gradient("sign", elementwise(_compute_sign, input.array), input)


def _apply_rounding(op: str, function: Callable, x: Tensor) -> Tensor:
    reject_bool(op, x)
    return record_zero_gradient(op, elementwise(function, x.array), x) if x.array.dtype.kind == "f" else x.clone()


@accept_keyword_aliases
def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Round to `decimals` decimal digits, with ties to even."""
    if decimals and not input.dtype.is_floating_point:
        raise RuntimeError(f"round with decimals needs floating point values, but got {input.dtype}")
    if decimals and input.dtype.itemsize < 4:  # scaling by a power of ten would overflow
        return round(input.float(), decimals=decimals).half()
    return _apply_rounding("round", lambda x: np.round(x, decimals), input)


@accept_keyword_aliases
def floor(input: Tensor) -> Tensor:
    """⌊x⌋"""
    return _apply_rounding("floor", np.floor, input)


@accept_keyword_aliases
def ceil(input: Tensor) -> Tensor:
    """⌈x⌉"""
    return _apply_rounding("ceil", np.ceil, input)


@accept_keyword_aliases
def trunc(input: Tensor) -> Tensor:
    """Round towards zero."""
    return _apply_rounding("trunc", np.trunc, input)


@accept_keyword_aliases
def square(input: Tensor) -> Tensor:
    """x²"""

    def backward(grad: Tensor, x: Tensor) -> Gradients:
        """The derivative is 2x."""
        return (apply_fused(lambda grad, x: 2 * x * grad, grad, x),)

    return record_elementwise("pow", np.square, input, backward) if input.dtype.is_floating_point else input**2


@accept_keyword_aliases
def reciprocal(input: Tensor) -> Tensor:
    """1 / x"""
    return 1 / input


@accept_keyword_aliases
def rsqrt(input: Tensor) -> Tensor:
    """1 / √x"""

    def backward(grad: Tensor, out: Tensor) -> Gradients:
        """The derivative is -x^(-3/2) / 2, which is -out³ / 2."""
        return (grad * (-0.5 * out * out * out),)

    return record_elementwise("rsqrt", lambda x: 1 / np.sqrt(x), as_float(input), backward, OUTPUT)


@accept_keyword_aliases
def expm1(input: Tensor) -> Tensor:
    """eˣ - 1, without cancellation near 0."""

    def backward(grad: Tensor, out: Tensor) -> Gradients:
        """The derivative is eˣ, which is out + 1."""
        return (grad * (out + 1),)

    return record_elementwise("expm1", np.expm1, as_float(input), backward, OUTPUT)


@accept_keyword_aliases
def log1p(input: Tensor) -> Tensor:
    """log(1 + x), without cancellation near 0."""

    def backward(grad: Tensor, x: Tensor) -> Gradients:
        """The derivative is 1 / (1 + x)."""
        return (grad / (x + 1),)

    return record_elementwise("log1p", np.log1p, as_float(input), backward)


def _compute_logarithm(function: Callable, base: int, input: Tensor) -> Tensor:
    def backward(grad: Tensor, x: Tensor) -> Gradients:
        """The derivative is 1 / (x·log base)."""
        return (grad / (x * math.log(base)),)

    return record_elementwise(f"log{base}", function, as_float(input), backward)


@accept_keyword_aliases
def log2(input: Tensor) -> Tensor:
    """log x / log 2"""
    return _compute_logarithm(np.log2, 2, input)


@accept_keyword_aliases
def log10(input: Tensor) -> Tensor:
    """log x / log 10"""
    return _compute_logarithm(np.log10, 10, input)


@accept_keyword_aliases
def sin(input: Tensor) -> Tensor:
    """sin x, for x in radians."""

    def backward(grad: Tensor, x: Tensor) -> Gradients:
        """The derivative is cos x."""
        return (grad * x.cos(),)

    return record_elementwise("sin", np.sin, as_float(input), backward)


@accept_keyword_aliases
def cos(input: Tensor) -> Tensor:
    """cos x, for x in radians."""

    def backward(grad: Tensor, x: Tensor) -> Gradients:
        """The derivative is -sin x."""
        return (grad * -x.sin(),)

    return record_elementwise("cos", np.cos, as_float(input), backward)


@accept_keyword_aliases
def tan(input: Tensor) -> Tensor:
    """tan x, for x in radians."""

    def backward(grad: Tensor, out: Tensor) -> Gradients:
        """The derivative is 1 + tan² x."""
        return (grad * (1 + out * out),)

    return record_elementwise("tan", np.tan, as_float(input), backward, OUTPUT)


@accept_keyword_aliases
def asin(input: Tensor) -> Tensor:
    """The inverse sine, in [-π/2, π/2]."""

    def backward(grad: Tensor, x: Tensor) -> Gradients:
        """The derivative is 1 / √(1 - x²)."""
        return (grad * (1 - x * x).rsqrt(),)

    return record_elementwise("asin", np.arcsin, as_float(input), backward)


@accept_keyword_aliases
def acos(input: Tensor) -> Tensor:
    """The inverse cosine, in [0, π]."""

    def backward(grad: Tensor, x: Tensor) -> Gradients:
        """The derivative is -1 / √(1 - x²)."""
        return (grad * -(1 - x * x).rsqrt(),)

    return record_elementwise("acos", np.arccos, as_float(input), backward)


@accept_keyword_aliases
def atan(input: Tensor) -> Tensor:
    """The inverse tangent, in [-π/2, π/2]."""

    def backward(grad: Tensor, x: Tensor) -> Gradients:
        """The derivative is 1 / (1 + x²)."""
        return (grad / (1 + x * x),)

    return record_elementwise("atan", np.arctan, as_float(input), backward)


@accept_keyword_aliases
def sinh(input: Tensor) -> Tensor:
    """(eˣ - e⁻ˣ) / 2"""

    def backward(grad: Tensor, x: Tensor) -> Gradients:
        """The derivative is cosh x."""
        return (grad * x.cosh(),)

    return record_elementwise("sinh", np.sinh, as_float(input), backward)


@accept_keyword_aliases
def cosh(input: Tensor) -> Tensor:
    """(eˣ + e⁻ˣ) / 2"""

    def backward(grad: Tensor, x: Tensor) -> Gradients:
        """The derivative is sinh x."""
        return (grad * x.sinh(),)

    return record_elementwise("cosh", np.cosh, as_float(input), backward)


@accept_keyword_aliases
def atanh(input: Tensor) -> Tensor:
    """log((1 + x) / (1 - x)) / 2"""

    def backward(grad: Tensor, x: Tensor) -> Gradients:
        """The derivative is 1 / (1 - x²)."""
        return (grad / (1 - x * x),)

    return record_elementwise("atanh", np.arctanh, as_float(input), backward)


# A minimax fit of erf x = tanh(x · polynomial(x²)) on |x| <= 4, to float32 precision. Beyond that, tanh saturates.
_ERF_COEFFICIENTS = (1.4189693e-7, -5.6690778e-6, 8.7640128e-5, -6.1979012e-4, -1.9182647e-4, 0.10276906, 1.1283793)


def _approximate_atanh_of_erf(x: Array, input_scale: float = 1.0, output_scale: float = 1.0) -> Array:
    """output_scale · atanh(erf(input_scale · x))"""
    terms = (output_scale * term * input_scale ** (13 - 2 * index) for index, term in enumerate(_ERF_COEFFICIENTS))
    squared = x * x
    return x * functools.reduce(lambda total, term: total * squared + term, terms)


def _compute_erf(x: Array) -> Array:
    """Return erf of an array, which NumPy does not provide."""
    if x.dtype == np.float32:
        return np.tanh(_approximate_atanh_of_erf(x))
    return compute_erf(x)


def compute_normal_cdf(x: Array) -> Array:
    """Φ(x) = (1 + erf(x / √2)) / 2, for an array or a tensor."""
    if not is_tensor(x) and x.dtype == np.float32:
        return 1 / (1 + np.exp(_approximate_atanh_of_erf(x, math.sqrt(0.5), -2)))
    x = x * math.sqrt(0.5)
    return 0.5 + 0.5 * (x.erf() if is_tensor(x) else _compute_erf(x))


@accept_keyword_aliases
def erf(input: Tensor) -> Tensor:
    """The error function: the integral of 2·exp(-t²) / √π from 0 to x."""

    def backward(grad: Tensor, x: Tensor) -> Gradients:
        """The derivative is 2·exp(-x²) / √π."""
        return (grad * (-x * x).exp() * (2 / math.sqrt(math.pi)),)

    return record_elementwise("erf", _compute_erf, as_float(input), backward)
