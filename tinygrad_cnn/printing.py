"""Formats a tensor as PyTorch's `repr` does."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tinygrad_cnn import dtypes
from tinygrad_cnn.backends.arrays import to_host
from tinygrad_cnn.compat.node_names import get_node_name
from tinygrad_cnn.core.tensor import Tensor

PREFIX = "tensor("


@dataclass(frozen=True)
class PrintOptions:
    precision: int = 4
    threshold: float = 1000
    edgeitems: int = 3
    linewidth: int = 80
    sci_mode: bool | None = None


PROFILES = {"default": PrintOptions(), "short": PrintOptions(2, edgeitems=2), "full": PrintOptions(threshold=math.inf)}
options = PROFILES["default"]


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Set how tensors print. One with more than `threshold` elements shows `edgeitems` at each end of a dimension."""
    global options
    arguments = {"precision": precision, "threshold": threshold, "edgeitems": edgeitems, "linewidth": linewidth}
    overrides: dict[str, Any] = {name: value for name, value in arguments.items() if value is not None}
    options = replace(PROFILES[profile] if profile else options, sci_mode=sci_mode, **overrides)


def format_tensor(tensor: Tensor) -> str:
    text = PREFIX + (_format_values(tensor) if tensor.numel() else "[]")
    column = len(text) - text.rfind("\n") + 1
    for suffix in _format_suffixes(tensor):
        if column + len(suffix) + 2 > options.linewidth:
            text, column = f"{text},\n{' ' * len(PREFIX)}{suffix}", len(PREFIX) + len(suffix)
        else:
            text, column = f"{text}, {suffix}", column + len(suffix) + 2
    return text + ")"


def _format_suffixes(tensor: Tensor) -> list[str]:
    """Return the device, size, dtype and autograd suffixes that differ from the defaults."""
    suffixes, default_dtypes = [], [dtypes.float32]
    if tensor.device.type != "cpu":
        suffixes.append(f"device='{tensor.device}'")
    if tensor.numel():
        default_dtypes += [dtypes.int64, dtypes.bool]
    elif tensor.ndim != 1:
        suffixes.append(f"size={tuple(tensor.shape)}")
    if tensor.dtype not in default_dtypes:
        suffixes.append(f"dtype={tensor.dtype}")
    if tensor.grad_fn is not None:
        suffixes.append(f"grad_fn=<{get_node_name(tensor.grad_fn)}>")
    elif tensor.requires_grad:
        suffixes.append("requires_grad=True")
    return suffixes


def _format_values(tensor: Tensor) -> str:
    edge_count = options.edgeitems
    is_summarized = [tensor.numel() > options.threshold and size > 2 * edge_count for size in tensor.shape]
    visible = tensor.array
    for axis in np.flatnonzero(is_summarized).tolist():
        visible = visible[(slice(None),) * axis + ([*range(edge_count), *range(-edge_count, 0)],)]
    visible = to_host(visible)
    format_value, width = _choose_notation(visible)

    def format_block(values: np.ndarray, depth: int) -> str:
        indent = len(PREFIX) + depth
        if values.ndim == 1:
            items = [format_value(value).rjust(width) for value in values.tolist()]
        else:
            items = [format_block(row, depth + 1) for row in values]
        if is_summarized[depth]:
            items.insert(edge_count, " ..." if values.ndim == 1 else "...")
        if values.ndim == 1:
            items_per_line = max(1, (options.linewidth - indent) // (width + 2))
            items = [", ".join(line) for line in itertools.batched(items, items_per_line, strict=False)]
        return "[" + ("," + "\n" * max(1, values.ndim - 1) + " " * (indent + 1)).join(items) + "]"

    return format_block(visible, 0) if visible.ndim else format_value(visible.item()).rjust(width)


def _choose_notation(values: np.ndarray) -> tuple[Callable[[Any], str], int]:
    """Return one formatting function for all of `values`, and the column width."""
    if values.dtype.kind != "f":
        return str, max((len(str(value)) for value in values.ravel().tolist()), default=1)

    nonzero_finite = values[np.isfinite(values) & (values != 0)].astype(np.float64)
    is_integral = bool((nonzero_finite == np.ceil(nonzero_finite)).all())
    scientific = options.sci_mode
    if scientific is None and nonzero_finite.size:
        low, high = float(abs(nonzero_finite).min()), float(abs(nonzero_finite).max())
        scientific = high / low > 1000 or high > 1e8 or low < 1e-4

    def format_value(value: float) -> str:
        if scientific:
            return f"{value:.{options.precision}e}"
        if is_integral:
            return f"{value:.0f}." if math.isfinite(value) else str(value)
        return f"{value:.{options.precision}f}"

    return format_value, max((len(format_value(value)) for value in nonzero_finite.tolist()), default=1)
