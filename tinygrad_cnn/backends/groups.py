"""Grouped convolution. The core passes a window through unread, so the window carries the group count."""

import functools

import numpy as np

from tinygrad_cnn.backends.selection import register_kernel
from tinygrad_cnn.core.convolution import compute_conv2d, compute_conv2d_input_grad, compute_conv2d_weight_grad
from tinygrad_cnn.core.dispatch import Array
from tinygrad_cnn.core.window import Window


class GroupedWindow(Window):
    groups: int


def add_groups(window: Window, groups: int) -> Window:
    if groups == 1:
        return window
    grouped = GroupedWindow(*window)
    grouped.groups = groups
    return grouped


def get_groups(window: Window) -> int:
    return getattr(window, "groups", 1)


def convolve_groups(x: Array, weight: Array, bias: Array | None, window: GroupedWindow) -> Array:
    biases = [None] * window.groups if bias is None else np.split(bias, window.groups)
    parts = zip(np.split(x, window.groups, 1), np.split(weight, window.groups), biases)
    return np.concatenate([compute_conv2d(*part, Window(*window)) for part in parts], 1)


def compute_grouped_input_grad(grad: Array, weight: Array, window: GroupedWindow) -> Array:
    parts = zip(np.split(grad, window.groups, 1), np.split(weight, window.groups))
    return np.concatenate([compute_conv2d_input_grad(*part, Window(*window)) for part in parts], 1)


def compute_grouped_weight_grad(x: Array, grad: Array, window: GroupedWindow) -> Array:
    parts = zip(np.split(x, window.groups, 1), np.split(grad, window.groups, 1))
    return np.concatenate([compute_conv2d_weight_grad(*part, Window(*window)) for part in parts])


register = functools.partial(register_kernel, array_type=object, predicate=lambda *args: get_groups(args[-1]) > 1)
register(compute_conv2d, kernel=convolve_groups)
register(compute_conv2d_input_grad, kernel=compute_grouped_input_grad)
register(compute_conv2d_weight_grad, kernel=compute_grouped_weight_grad)
