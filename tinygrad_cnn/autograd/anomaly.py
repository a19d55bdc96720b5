"""Anomaly detection: when `backward()` encounters a NaN, report the call site of the forward op that produced it."""

from collections.abc import Sequence
from typing import NamedTuple

from tinygrad_cnn.autograd.call_site import CallSite, find_call_site
from tinygrad_cnn.compat.node_names import get_node_name
from tinygrad_cnn.core.dispatch import Array
from tinygrad_cnn.core.grad_mode import state
from tinygrad_cnn.core.graph import Gradients, Node, Observer
from tinygrad_cnn.core.tensor import Tensor


class ForwardRecord(NamedTuple):
    call_site: CallSite
    nan_masks: list[Array | None]  # for each output; None if it has no NaN
    cause: str  # describes the op that produced the first NaN in an input or an output; otherwise empty


class AnomalyDetector(Observer):
    def __init__(self, check_nan: bool) -> None:
        self.check_nan = check_nan

    def on_record(self, node: Node, inputs: Sequence[Tensor | None], outputs: Sequence[Tensor]) -> None:
        call_site, nan_masks, cause = find_call_site(), list(map(_get_nan_mask, outputs)), _get_inherited_cause(node)
        if not cause and any(mask is not None for mask in nan_masks):
            has_nan_input = any(_get_nan_mask(input) is not None for input in inputs)
            event = "received a NaN from the data or a parameter" if has_nan_input else "produced the first NaN"
            cause = f"In the forward pass, {node.op} {event}:\n{call_site}"
        node.metadata[ForwardRecord] = ForwardRecord(call_site, nan_masks, cause)

    def on_backward(self, node: Node, grad_outputs: Gradients, grad_inputs: Gradients) -> None:
        if not self.check_nan:
            return
        record = node.metadata.get(ForwardRecord)
        for index, grad in enumerate(grad_inputs):
            if _get_nan_mask(grad) is not None:
                cause = "Enable anomaly detection before the forward pass to see the call site."
                if record is not None:
                    cause = (
                        record.cause or f"The forward pass had no NaN here. It called {node.op} at:\n{record.call_site}"
                    )
                name = get_node_name(node)
                raise RuntimeError(f"Function '{name}' returned nan values in its {index}th output.\n{cause}")
        # A NaN can have a finite derivative, as log(-1) does. It affects the result unless its gradient is zero.
        for grad, nan_mask in zip(grad_outputs, record.nan_masks if record else ()):
            if grad is not None and nan_mask is not None and ((grad.array != 0) & nan_mask).any():
                raise RuntimeError(f"The output depends on nan values.\n{node.metadata[ForwardRecord].cause}")


def _get_nan_mask(tensor: Tensor | None) -> Array | None:
    mask = None if tensor is None else tensor.array != tensor.array
    return mask if mask is not None and mask.any() else None


def _get_inherited_cause(node: Node) -> str:
    for producer, output_index in filter(None, node.next_edges):
        if (record := producer.metadata.get(ForwardRecord)) and record.nan_masks[output_index] is not None:
            return record.cause
    return ""


def _replace_detectors(detectors: list[AnomalyDetector]) -> list[AnomalyDetector]:
    """Make `detectors` the calling thread's, and return its previous ones."""
    previous = [observer for observer in state.observers if isinstance(observer, AnomalyDetector)]
    state.observers = [observer for observer in state.observers if observer not in previous] + detectors
    return previous


def is_anomaly_enabled() -> bool:
    """Return whether anomaly detection is enabled on the calling thread."""
    return any(isinstance(observer, AnomalyDetector) for observer in state.observers)


class detect_anomaly:
    """Within the block, `backward()` raises at the first NaN. It slows every op, so use it only for debugging."""

    def __init__(self, check_nan: bool = True) -> None:
        self._detectors = [AnomalyDetector(check_nan)]

    def __enter__(self) -> None:
        self._previous = _replace_detectors(self._detectors)

    def __exit__(self, *error: object) -> None:
        _replace_detectors(self._previous)


class set_detect_anomaly(detect_anomaly):
    """Enable or disable anomaly detection immediately. As a context manager, it restores the previous mode on exit."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._detectors = [AnomalyDetector(check_nan)] if mode else []
        self._previous = _replace_detectors(self._detectors)

    def __enter__(self) -> None:
        _replace_detectors(self._detectors)
