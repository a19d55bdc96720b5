"""PyTorch's alternative keywords for an op: NumPy's names, sizes by keyword, `out=`, and options with no effect."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, cast

from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.errors import raise_if_non_tensor

NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}
LAYOUT_OPTIONS = ("memory_format", "pin_memory")  # they choose where values are stored, and change none
ALIASES = {*NUMPY_NAMES, *LAYOUT_OPTIONS, "shape", "size", "dims", "repeats", "out"}
VARIADIC = inspect.Parameter.VAR_POSITIONAL


def accept_keyword_aliases[Op: Callable](op: Op) -> Op:
    """Wrap `op` to accept the aliases, and to explain an error that a non-tensor argument caused."""

    @functools.wraps(op)
    def call_op(*args: Any, **kwargs: Any) -> Any:
        try:
            if kwargs and not ALIASES.isdisjoint(kwargs):
                return call_with_aliases(op, args, kwargs)
            return op(*args, **kwargs)
        except (AttributeError, TypeError) as error:
            raise_if_non_tensor(op, error, (*args, *kwargs.values()))
            raise

    return cast(Op, call_op)


def require_upper_bound[Op: Callable](op: Op) -> Op:
    """A single bound is the upper one, as in `arange(3)`, so reject one that is passed as `start` or `low`."""

    @functools.wraps(op)
    def call_op(*args: Any, **kwargs: Any) -> Any:
        for lower, upper in (("start", "end"), ("low", "high")):
            if lower in kwargs and upper not in kwargs:
                raise TypeError(f"{op.__name__} got {lower}={kwargs[lower]}, but {upper}= is missing")
        return op(*args, **kwargs)

    return cast(Op, call_op)


@functools.cache
def get_parameter_kinds(op: Callable) -> dict[str, Any]:
    return {name: parameter.kind for name, parameter in inspect.signature(op).parameters.items()}


def call_with_aliases(op: Callable, args: tuple, kwargs: dict[str, Any]) -> Any:
    kinds, out = get_parameter_kinds(op), kwargs.pop("out", None)
    for name in ALIASES.intersection(kwargs):
        if name in NUMPY_NAMES and name not in kinds:
            if NUMPY_NAMES[name] in kwargs:
                raise TypeError(f"{op.__name__} got both {NUMPY_NAMES[name]} and its alias {name}")
            kwargs[NUMPY_NAMES[name]] = kwargs.pop(name)
        elif name in LAYOUT_OPTIONS and name not in kinds:
            del kwargs[name]
        elif VARIADIC in kinds.values() and kinds.get(name, VARIADIC) is VARIADIC:  # as in x.view(size=(2, 3))
            args = (*(args or [kwargs.pop("input")]), kwargs.pop(name))
    result = op(*args, **kwargs)
    return result if out is None else write_result(out, result)


def write_result(out: Any, result: Any) -> Any:
    if not isinstance(out, Tensor):
        return tuple(write_result(*pair) for pair in zip(out, result, strict=True))
    if result.requires_grad:
        raise RuntimeError("functions with out=... don't support automatic differentiation")
    kind, out_kind = result.array.dtype.kind, out.array.dtype.kind
    if kind != out_kind and (kind == "f" or out_kind == "b"):
        raise RuntimeError(f"result type {result.dtype} can't be cast to the desired output type {out.dtype}")
    if out.shape != result.shape:
        out.data = out.new_empty(result.shape)
    return out.copy_(result)
