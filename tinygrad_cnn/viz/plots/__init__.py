"""Matplotlib figures of weights, activations, predictions and training history."""
