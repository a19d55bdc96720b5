"""Reads the tensors of a safetensors file."""

import numpy as np
import safetensors

from tinygrad_cnn.serialization.storage import ElementType

_DTYPE_NAMES = {
    "BOOL": "bool",
    "U8": "uint8",
    "I8": "int8",
    "I16": "int16",
    "I32": "int32",
    "I64": "int64",
    "F16": "float16",
    "BF16": "bfloat16",
    "F32": "float32",
    "F64": "float64",
}


def decode_safetensors(content: bytes) -> dict[str, np.ndarray]:
    """Return the arrays sorted by name, with bfloat16 as float32. Raise ValueError if `content` is invalid."""
    try:
        entries = dict(safetensors.deserialize(content))  # safetensors.numpy has no bfloat16
    except safetensors.SafetensorError as error:
        raise ValueError(f"the safetensors data is truncated or corrupt ({error})") from None
    arrays = {}
    for name, entry in sorted(entries.items()):
        if entry["dtype"] not in _DTYPE_NAMES:
            raise ValueError(f"tensor {name!r} has dtype {entry['dtype']}, which tinygrad_cnn does not support")
        arrays[name] = ElementType(_DTYPE_NAMES[entry["dtype"]]).decode(entry["data"], "little").reshape(entry["shape"])
    return arrays
