"""Transcendental functions of a SIMD vector."""

import math
from typing import Any

from tinygrad_cnn.backends.cpu.jit import jit_inline
from tinygrad_cnn.backends.cpu.simd import copysign, fabs, fma, ldexp, splat, where


@jit_inline
def exp(x: Any) -> Any:
    """eˣ = 2ⁿ·eʳ, where n is the integer that makes r small enough for a short Taylor series."""
    x = where(x > splat(89.0), splat(89.0), where(splat(-104.0) > x, splat(-104.0), x))  # overflow and underflow
    rounding_bias = splat(1.5 * 2**23)  # a float32 of this magnitude has no fractional bits
    n = fma(x, splat(1 / math.log(2)), rounding_bias) - rounding_bias
    r = fma(n, splat(0.693359375 - math.log(2)), fma(n, splat(-0.693359375), x))  # the high part of log 2 is exact
    square = r * r  # the even and odd terms are independent, which halves the latency
    even = fma(fma(splat(1 / 720), square, splat(1 / 24)), square, splat(1 / 2))
    odd = fma(fma(splat(1 / 5040), square, splat(1 / 120)), square, splat(1 / 6))
    return ldexp(fma(fma(odd, r, even), square, r) + splat(1.0), n)


@jit_inline
def tanh(x: Any) -> Any:
    """1 - 2 / (e²ˣ + 1). Near 0, where that cancels, it is the minimax polynomial of Cephes's `tanhf`."""
    magnitude, square, series = fabs(x), x * x, splat(-5.70498872745e-3)
    for coefficient in (2.06390887954e-2, -5.37397155531e-2, 1.33314422036e-1, -3.33332819422e-1):
        series = fma(series, square, splat(coefficient))
    far_from_zero = splat(1.0) - splat(2.0) / (exp(magnitude + magnitude) + splat(1.0))
    return copysign(where(magnitude > splat(0.625), far_from_zero, fma(series * square, magnitude, magnitude)), x)
