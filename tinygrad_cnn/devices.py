"""Devices: "cpu" holds NumPy arrays, and "cuda" holds CuPy arrays."""

import numpy as np

from tinygrad_cnn.backends import Array, cuda
from tinygrad_cnn.backends.arrays import to_host


class device:
    """A device, in any of PyTorch's forms: `device("cpu")`, `device("cuda:0")`, `device("cuda", 0)`."""

    def __init__(self, type: DeviceLike, index: int | None = None) -> None:
        self.type, _, suffix = (f"cuda:{type}" if isinstance(type, int) else str(type)).partition(":")
        if self.type not in ("cpu", "cuda") or (suffix and not suffix.isdecimal()):
            raise RuntimeError(f"unknown device {type!r}: the devices are 'cpu' and 'cuda'")
        self.index = int(suffix) if suffix else index

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type={self.type!r}{'' if self.index is None else f', index={self.index}'})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))


type DeviceLike = device | str | int
CPU, GPU = device("cpu"), device("cuda", 0)


def get_device(array: Array) -> device:
    return CPU if isinstance(array, np.ndarray) else GPU


def move(array: Array, target: DeviceLike | None) -> Array:
    """Return the array on `target`: itself, if it is already there or `target` is None."""
    if target is None:
        return array
    target = target if isinstance(target, device) else device(target)
    if target.type == "cpu":
        return to_host(array)
    if target.index:
        raise RuntimeError(f"{target}: a process uses one GPU, cuda:0. Choose it with CUDA_VISIBLE_DEVICES")
    return cuda.get_cupy().asarray(array)
