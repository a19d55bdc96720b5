"""The CUDA back end, on CuPy. It registers its kernels when the GPU is first used."""

import contextlib
import functools
import importlib
import sys
import warnings
from types import SimpleNamespace
from typing import Any

lazy from tinygrad_cnn.backends.cuda.index_errors import raise_pending_error
lazy from tinygrad_cnn.backends.cuda.registration import register_backend

matmul = SimpleNamespace(allow_tf32=False)  # PyTorch programs set this. It has no effect: products are always float32.


@functools.cache
def device_count() -> int:
    """Return the number of GPUs that CuPy can use."""
    # A broken CuPy or driver raises many exception types, and each one means that there is no usable GPU.
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        return importlib.import_module("cupy").cuda.runtime.getDeviceCount()
    return 0


def get_cupy() -> Any:
    """Return the `cupy` module. The first call registers the kernels."""
    if not device_count():
        raise RuntimeError(
            "CUDA is not available. It needs an NVIDIA GPU with its driver, and CuPy: in the tinygrad_cnn directory, "
            "run `pip install '.[cuda13]'`, or `pip install '.[cuda12]'` if nvidia-smi reports CUDA 12."
        )
    register_backend(sys.modules["cupy"].ndarray)
    return sys.modules["cupy"]


def synchronize() -> None:
    """Wait for all queued work, and raise IndexError if it met an invalid index or label."""
    get_cupy().cuda.runtime.deviceSynchronize()
    raise_pending_error()
