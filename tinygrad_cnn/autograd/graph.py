"""The names for writing an op, as docs/adding-an-op.md shows."""

from tinygrad_cnn.core.graph import OUTPUT, Gradients, Node, record, record_outputs, record_view

__all__ = ["OUTPUT", "Gradients", "Node", "record", "record_outputs", "record_view"]
