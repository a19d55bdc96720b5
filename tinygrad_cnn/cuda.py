"""`torch.cuda`: GPU availability, properties and synchronization."""

import sys

from tinygrad_cnn import amp, devices, random
from tinygrad_cnn.backends import cuda as _backend
from tinygrad_cnn.backends.cuda import device_count
from tinygrad_cnn.compat.legacy_types import tensor_type
from tinygrad_cnn.compat.unsupported import create_module_getattr

__all__ = ["amp", "device_count"]

sys.modules[f"{__name__}.amp"] = amp  # for `from torch.cuda.amp import autocast`
HalfTensor, FloatTensor, DoubleTensor, IntTensor, LongTensor, ByteTensor, BoolTensor = (
    tensor_type(f"torch.cuda.{name}Tensor") for name in ("Half", "Float", "Double", "Int", "Long", "Byte", "Bool")
)
__path__: list[str] = []
globals()["__getattr__"] = create_module_getattr(__name__)


def is_available() -> bool:
    """Return whether CuPy is installed and detects a GPU."""
    return device_count() > 0


def current_device() -> int:
    """Return the index of the current GPU."""
    return _backend.get_cupy().cuda.runtime.getDevice()


def _check_device(device: devices.DeviceLike | None) -> None:
    if device is not None and str(devices.device(device)) not in ("cuda", "cuda:0"):
        raise ValueError(f"expected the process's only GPU, cuda:0, but got device={device!r}")


def get_device_name(device: devices.DeviceLike | None = None) -> str:
    """Return the name of the GPU. A process uses only cuda:0."""
    _check_device(device)
    return _backend.get_cupy().cuda.runtime.getDeviceProperties(0)["name"].decode()


def synchronize(device: devices.DeviceLike | None = None) -> None:
    """Wait for all queued work, and raise IndexError if it had an invalid index or label."""
    _check_device(device)
    _backend.synchronize()


def empty_cache() -> None:
    """Release the unused blocks of CuPy's memory pool."""
    if is_available():
        _backend.get_cupy().get_default_memory_pool().free_all_blocks()


def manual_seed(seed: int) -> None:
    """Seed the generator that both devices share. As in PyTorch, this does nothing without a GPU."""
    if is_available():
        random.manual_seed(seed)


manual_seed_all = manual_seed
