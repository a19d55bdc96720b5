"""Element types of storages: the flat buffers of which a saved tensor is a view (offset, shape, strides)."""

import math
from typing import Any

import numpy as np

# PyTorch's storage class name, and the corresponding NumPy dtype name.
STORAGE_TYPES = {
    "BoolStorage": "bool",
    "ByteStorage": "uint8",
    "CharStorage": "int8",
    "ShortStorage": "int16",
    "IntStorage": "int32",
    "LongStorage": "int64",
    "HalfStorage": "float16",
    "FloatStorage": "float32",
    "DoubleStorage": "float64",
}
MAX_ELEMENTS = 2**34
LEGACY_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C


def check_element_count(shape: tuple[int, ...], storage_size: int, error_type: type[Exception]) -> None:
    """Limit expanded and empty tensors, whose shape the size of the file does not bound."""
    if math.prod(size for size in shape if size) > max(MAX_ELEMENTS, storage_size):
        raise error_type(f"a tensor of shape {shape} exceeds MAX_ELEMENTS={MAX_ELEMENTS} and the size of its storage")


class ElementType:
    """The element type of a stored buffer, such as that of torch.FloatStorage."""

    def __init__(self, name: str) -> None:
        self.is_bfloat16 = name == "bfloat16"
        self.dtype = np.dtype("uint16" if self.is_bfloat16 else name)

    def decode(self, data: bytearray | memoryview, byte_order: Any) -> np.ndarray:
        values = np.frombuffer(data, self.dtype.newbyteorder(byte_order)).astype(self.dtype, copy=False)
        if self.is_bfloat16:  # the upper half of a float32
            return (values.astype(np.uint32) << 16).view(np.float32)
        return values.view(np.uint8) != 0 if self.dtype == np.bool_ else values.view(self.dtype)
