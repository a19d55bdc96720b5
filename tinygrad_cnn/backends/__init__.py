"""Kernels for the core's primitives, and what array code needs in order to run on any device."""

from tinygrad_cnn.backends.arrays import get_address, ignore_fp_errors, namespace
from tinygrad_cnn.backends.cpu.registry import register_cpu_kernels
from tinygrad_cnn.backends.selection import has_cpu_kernels, register_kernel, use
from tinygrad_cnn.core.dispatch import Array, decomposition, elementwise, primitive

__all__ = [
    "Array",
    "decomposition",
    "elementwise",
    "get_address",
    "has_cpu_kernels",
    "ignore_fp_errors",
    "namespace",
    "primitive",
    "register_kernel",
    "use",
]

register_cpu_kernels()
