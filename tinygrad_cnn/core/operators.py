"""Tensor's operators and methods. Each calls an op; the imports are lazy, because each op imports Tensor."""

# ruff: noqa: E731
from .grad_mode import state
lazy from .elementwise import add, div, exp, mul, pow, sub
lazy from .engine import backward
lazy from .linear import matmul
lazy from .reduction import mean, reduce_to, sum
lazy from .shape import reshape, transpose


class TensorOperators:
    __array_priority__ = 1000  # so that `array * tensor` calls `__rmul__`
    shape = property(lambda self: self.array.shape)
    ndim = property(lambda self: self.array.ndim)
    dtype = property(lambda self: self.array.dtype)
    mT = property(lambda self: transpose(self, -2, -1))

    __add__ = __radd__ = lambda self, other: add(self, other)
    __mul__ = __rmul__ = lambda self, other: mul(self, other)
    __sub__ = lambda self, other: sub(self, other)
    __rsub__ = lambda self, other: sub(other, self)
    __truediv__ = lambda self, other: div(self, other)
    __rtruediv__ = lambda self, other: div(other, self)
    __pow__ = lambda self, exponent: pow(self, exponent)
    __matmul__ = lambda self, other: matmul(self, other)
    __neg__ = lambda self: mul(self, -1)
    __bool__ = lambda self: bool(self.array)
    __iadd__ = lambda self, other: self._update(add(self, other))
    __isub__ = lambda self, other: self._update(sub(self, other))
    __repr__ = lambda self: f"tensor({self.array})"

    item = lambda self: self.array.item()
    exp = lambda self: exp(self)
    sum = lambda self, dim=None, keepdim=False: sum(self, dim, keepdim)
    mean = lambda self, dim=None, keepdim=False: mean(self, dim, keepdim)
    reshape = lambda self, shape: reshape(self, shape)
    backward = lambda self, gradient=None, **options: backward([self], [gradient], **options)
    _reduce_to = lambda self, shape, dtype: reduce_to(self, shape, dtype)

    def _update(self, result):
        """Under no_grad, `weight -= lr * weight.grad` writes in place. Otherwise it only rebinds the name."""
        if state.grad_enabled:
            return result
        self.array[...] = result.array
        self.bump_version()
        return self
