"""IDX, the format of MNIST: two zero bytes, a type code, the dimension count, the sizes and the values."""

import gzip
import io
import math
import os
import zlib
from pathlib import Path

import numpy as np

from tinygrad_cnn.files import PathLike

MAX_BYTES = 16 * 2**30
MAX_DIMENSIONS = 8
_DTYPE_BY_CODE = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MAX_GZIP_RATIO = 1032
_CHUNK_BYTES = 2**20


def read_idx(path: PathLike) -> np.ndarray:
    """Read an IDX file, gzipped or not. Raise ValueError if it is invalid."""
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        try:
            if file.peek(2)[:2] == b"\x1f\x8b":  # detected by content: browsers decompress without renaming
                return _read_array(gzip.GzipFile(fileobj=file), size * _MAX_GZIP_RATIO)
            return _read_array(file, size)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"{path}: the gzip data is truncated or corrupt ({error})") from None
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None


def _read_array(file: io.BufferedIOBase, most_bytes: int) -> np.ndarray:
    dtype, shape = _read_header(file)
    item_bytes = math.prod(shape[1:]) * dtype.itemsize
    expected_bytes = shape[0] * item_bytes
    header = f"the header declares {' x '.join(map(str, shape))} values ({expected_bytes:,} bytes)"
    if max(expected_bytes, item_bytes) > MAX_BYTES:
        raise ValueError(f"{header}, which exceeds MAX_BYTES={MAX_BYTES}")
    if expected_bytes > most_bytes:
        raise ValueError(f"truncated: {header}, but the file contains at most {most_bytes:,}")

    values = bytearray()  # grows with the bytes read, so a false header cannot cause a large allocation
    while len(values) < expected_bytes and (chunk := file.read(min(_CHUNK_BYTES, expected_bytes - len(values)))):
        values += chunk
    if len(values) < expected_bytes:
        item_number = len(values) // item_bytes + 1
        raise ValueError(f"truncated in item {item_number:,} of {shape[0]:,}: {header}, got {len(values):,}")
    if file.read(1):
        raise ValueError(f"{header}, but more data follows item {shape[0]:,}")
    array = np.frombuffer(values, dtype).reshape(shape)
    return array if dtype.isnative else array.byteswap(inplace=True).view(dtype.newbyteorder())


def _read_header(file: io.BufferedIOBase) -> tuple[np.dtype, tuple[int, ...]]:
    magic = file.read(4)
    if not magic:
        raise ValueError("the file is empty")
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _DTYPE_BY_CODE:
        raise ValueError(f"not an IDX file: it starts with {magic + file.read(12)!r}")
    ndim = magic[3]
    if not 1 <= ndim <= MAX_DIMENSIONS:
        raise ValueError(f"the header declares {ndim} dimensions; expected 1 to {MAX_DIMENSIONS}")
    sizes = file.read(4 * ndim)
    if len(sizes) < 4 * ndim:
        raise ValueError(f"truncated inside the header, at byte {4 + len(sizes)}")
    return np.dtype(_DTYPE_BY_CODE[magic[2]]), tuple(np.frombuffer(sizes, ">u4").tolist())


def find_idx(directory: PathLike, name: str) -> Path | None:
    """Find a `name` such as "train-images-idx3-ubyte", ignoring case, a ".gz" suffix and "." in place of "-"."""
    if not os.path.isdir(directory):
        return None
    for entry in sorted(Path(directory).iterdir(), key=lambda entry: (len(entry.name), entry.name)):
        if entry.name.lower().removesuffix(".gz").replace(".", "-") == name:
            # Some archive tools extract each file into a directory of the same name.
            path = find_idx(entry, name) if entry.is_dir() else entry
            if path:
                return path
    return None


def find_split(directory: PathLike, train: bool) -> tuple[Path, Path] | None:
    """Return the paths of the images and labels of the training or test split, or None if neither exists."""
    prefix = "train" if train else "t10k"
    names = f"{prefix}-images-idx3-ubyte", f"{prefix}-labels-idx1-ubyte"
    images, labels = (find_idx(directory, name) for name in names)
    if images and labels:
        return images, labels
    if images or labels:
        raise FileNotFoundError(f"{images or labels} has no {names[1] if images else names[0]} in its directory")
    return None


def read_split(images_path: PathLike, labels_path: PathLike) -> tuple[np.ndarray, np.ndarray]:
    """Read images as (count, height, width) or (count, height, width, channels), and their int64 labels."""
    images, labels = read_idx(images_path), read_idx(labels_path)
    if images.ndim not in (3, 4):
        raise ValueError(f"{images_path}: expected images (count, height, width), got shape {images.shape}")
    if labels.ndim != 1 or labels.dtype.kind == "f":
        raise ValueError(f"{labels_path}: expected one integer per image, got {labels.dtype} {labels.shape}")
    if len(images) != len(labels):
        raise ValueError(f"{images_path} has {len(images):,} images, but {labels_path} has {len(labels):,} labels")
    return images, labels.astype(np.int64)
