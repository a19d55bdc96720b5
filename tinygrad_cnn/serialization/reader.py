"""Reads PyTorch's checkpoints: the zip format, the legacy format, and safetensors."""

import io
import os
import pickle
import re
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from pickle import UnpicklingError
from typing import IO, Any

import numpy as np

from tinygrad_cnn import backends, cuda, devices, dtypes
from tinygrad_cnn.compat.size import Size
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.files import PathLike
from tinygrad_cnn.nn.parameter import Parameter
from tinygrad_cnn.serialization.attributes import select_user_attributes
from tinygrad_cnn.serialization.migration import resolve_package_global
from tinygrad_cnn.serialization.safe_pickle import Unsupported, check_sizes, check_supported, check_type, read_pickle
from tinygrad_cnn.serialization.storage import LEGACY_MAGIC_NUMBER, STORAGE_TYPES, ElementType, check_element_count
from tinygrad_cnn.serialization.streams import InputStream, open_first_archive
lazy from tinygrad_cnn.serialization.safetensors_reader import decode_safetensors

MAX_PICKLE_BYTES = 2**28  # applies only if the pickle is larger than the file, because it is compressed
_LEGACY_MAGICS = tuple(pickle.dumps(LEGACY_MAGIC_NUMBER, protocol) for protocol in range(1, 6))


class EndOfFileError(UnpicklingError, EOFError):
    """No checkpoint remains in the file."""


def _rebuild_tensor(storage: Any, offset: Any, shape: Any, strides: Any, requires_grad: Any = False, *args: Any) -> Any:
    flat = check_type(storage, Tensor, "a tensor's storage").array
    (offset,), shape = check_sizes([offset], "a tensor's offset"), check_sizes(shape, "a tensor's shape")
    strides = check_sizes(strides, "a tensor's strides")
    if flat.ndim != 1 or not flat.flags.c_contiguous or len(strides) != len(shape):
        raise UnpicklingError(f"a tensor of shape {shape} has strides {strides}, or a storage that is not flat")
    check_element_count(shape, flat.size, UnpicklingError)
    max_index = offset + sum((size - 1) * stride for size, stride in zip(shape, strides))
    if 0 not in shape and max_index >= flat.size:
        layout = f"shape {shape}, strides {strides} and offset {offset}"
        raise UnpicklingError(f"a tensor of {layout} is out of bounds for its storage of size {flat.size}")
    if any(check_type(flags, dict | None, "a tensor's metadata") for flags in args[1:]):
        raise UnpicklingError("a tensor has the negative or conjugate bit set, which is not supported")
    as_strided = backends.namespace(flat).lib.stride_tricks.as_strided
    view = storage.detach()  # so that views of one storage share a version counter
    view.array = as_strided(flat[offset:], shape, [stride * flat.itemsize for stride in strides])
    return _set_requires_grad(requires_grad, view)


def _rebuild_parameter(tensor: Any, requires_grad: Any, hooks: Any = None, attributes: Any = None) -> Tensor:
    parameter = Parameter(check_type(tensor, Tensor, "a parameter's value"), requires_grad=False)
    return _set_attributes(_set_requires_grad(requires_grad, parameter), attributes)


def _rebuild_with_attributes(rebuild: Any, tensor_class: Any, arguments: Any, attributes: Any) -> Tensor:
    if rebuild is not _rebuild_tensor:
        raise UnpicklingError(f"invalid type {type(rebuild).__name__} for a tensor's constructor")
    tensor = _rebuild_tensor(*check_type(arguments, tuple, "a tensor's arguments"))
    if isinstance(tensor_class, type) and issubclass(tensor_class, Tensor):  # only a trusted file can name one
        tensor.__class__ = tensor_class
    return _set_attributes(tensor, attributes)


def _set_attributes(tensor: Tensor, attributes: Any) -> Tensor:
    vars(tensor).update(select_user_attributes(check_type(attributes, dict | None, "a tensor's attributes") or {}))
    return tensor


def _set_requires_grad(requires_grad: Any, tensor: Tensor) -> Tensor:
    if check_type(requires_grad, bool, "requires_grad") and not tensor.dtype.is_floating_point:
        raise UnpicklingError(f"a tensor of {tensor.dtype} has requires_grad=True")
    return tensor.requires_grad_(requires_grad)


def _rebuild_device(name: Any, index: Any = None) -> devices.device:
    """An unsupported device, such as "mps", maps to the CPU."""
    if re.fullmatch("cuda(:[0-9]{1,3})?", check_type(name, str, "a device")):
        return devices.device(name, check_type(index, int | None, "a device's index"))
    return devices.CPU


class _VersionString:
    """Constructs a str. It is a class because pickle's NEWOBJ opcode requires one."""

    def __new__(cls, text: Any) -> Any:
        return check_type(text, str, "a version")


_TORCH_NAMES: dict[str, Any] = {
    "torch._utils._rebuild_tensor": _rebuild_tensor,
    "torch._utils._rebuild_tensor_v2": _rebuild_tensor,
    "torch._utils._rebuild_parameter": _rebuild_parameter,
    "torch._utils._rebuild_parameter_with_state": _rebuild_parameter,
    "torch._tensor._rebuild_from_type_v2": _rebuild_with_attributes,
    "torch._utils._rebuild_tensor_v3": Unsupported("a tensor of dtype uint16, uint32, uint64 or float8"),
    "torch._utils._rebuild_sparse_tensor": Unsupported("a sparse tensor"),
    "torch._utils._rebuild_qtensor": Unsupported("a quantized tensor"),
    "torch._utils._rebuild_meta_tensor_no_storage": Unsupported("a tensor on the meta device"),
    **dict.fromkeys(["torch.ComplexFloatStorage", "torch.ComplexDoubleStorage"], Unsupported("a complex tensor")),
    "torch.Tensor": None,  # only an argument of _rebuild_with_attributes; a file must not call the constructor
    "torch.torch_version.TorchVersion": _VersionString,
    "torch.bfloat16": dtypes.float32,
    "torch.Size": lambda shape: Size(check_type(size, int, "a size") for size in check_type(shape, tuple, "a Size")),
    "torch.device": _rebuild_device,
    **{f"torch.{name}": dtypes.get_dtype(np.dtype(name)) for name in STORAGE_TYPES.values()},
    **{
        f"{module}.{storage}": ElementType(name)
        for module in ("torch", "torch.cuda")
        for storage, name in {**STORAGE_TYPES, "BFloat16Storage": "bfloat16"}.items()
    },
}


def _read_trusted_pickle(file: Any, load_storage: Any, pickle_module: Any, options: dict[str, Any]) -> Any:
    class Unpickler(pickle_module.Unpickler):
        persistent_load = staticmethod(load_storage)

        def find_class(self, module: str, name: str) -> Any:
            if (path := f"{module}.{name}") in _TORCH_NAMES:
                return check_supported(_TORCH_NAMES[path])
            if module.partition(".")[0] in ("torch", "torchvision"):
                raise UnpicklingError(f"the file contains PyTorch's {path}. In PyTorch, save model.state_dict()")
            if module.partition(".")[0] == "tinygrad_cnn":
                return resolve_package_global(module, name, super().find_class)
            return super().find_class(module, name)

    return Unpickler(file, **options).load()


class _CheckpointReader:
    """Reads one file, and limits the total size of its storages."""

    def __init__(self, file: IO[bytes], map_location: Any, load_pickle: Callable[[Any, Any], Any]) -> None:
        self.file, self.map_location, self.load_pickle = InputStream(file), map_location, load_pickle
        self.file_size = self.file.size
        self.storage_budget = 2**26 + 20 * self.file_size  # PyTorch does not compress, but users recompress files

    def read(self) -> Any:
        """Read one checkpoint, and leave the file's offset at its end."""
        magic = self.file.read(32)
        self.file.seek(0)
        if not magic:
            raise EndOfFileError(
                f"no data follows offset {self.file.start}" if self.file.start else "the file is empty"
            )
        if magic.startswith(b"PK\x03\x04"):
            result = self._read_zip()
            self.file.seek(0, os.SEEK_END)
            return result
        if magic.startswith(_LEGACY_MAGICS):
            return self._read_legacy()
        if magic[8:9] == b"{":
            return self._read_safetensors()
        if magic.startswith(b"version https://git-lfs"):
            raise UnpicklingError("the file is a Git LFS pointer; download its content with `git lfs pull`")
        raise UnpicklingError(f"not a checkpoint: the file starts with {magic!r}")

    def _unpickle(self, pickled: Any, read_bytes: Callable[[str, int], Any], byte_order: str = "little") -> Any:
        storages: dict[str, Tensor] = {}

        def load_storage(persistent_id: Any) -> Tensor:
            _, element_type, key, location, count, *view_metadata = check_type(persistent_id, tuple, "a storage")
            if any(value is not None for value in view_metadata):
                raise UnpicklingError("storage views, from PyTorch before 0.4, are not supported")
            if check_type(key, str, "a storage's key") not in storages:
                check_type(element_type, ElementType, "a storage's type")
                size = check_sizes([count], "a storage's size")[0] * element_type.dtype.itemsize
                self.storage_budget -= size
                if self.storage_budget < 0:
                    raise UnpicklingError(f"a storage declares {size:,} bytes, in a file of {self.file_size:,} bytes")
                storage = Tensor.wrap(element_type.decode(read_bytes(key, size), byte_order))
                storages[key] = self._map_storage(storage, check_type(location, str, "a device"))
            return storages[key]

        return self.load_pickle(pickled, load_storage)

    def _map_storage(self, storage: Tensor, location: str) -> Tensor:
        target = self.map_location
        if callable(target):
            if (mapped := target(storage, location)) is not None:
                return mapped
            target = None
        elif isinstance(target, dict):
            target = target.get(location)
        if target is None:
            target = "cuda" if location.startswith("cuda") and cuda.is_available() else "cpu"
        return storage.to(target)

    def _read_safetensors(self) -> dict[str, Tensor]:
        try:
            arrays = decode_safetensors(self.file.read())
        except ValueError as error:
            raise UnpicklingError(str(error)) from None
        return {name: self._map_storage(Tensor.wrap(array), "cpu") for name, array in arrays.items()}

    def _read_zip(self) -> Any:
        def read_record(name: str, size: int) -> memoryview:
            entry = entries.get(name)
            if entry is None:
                raise UnpicklingError(f"the archive has no record {name[:80]!r}")
            if not 0 <= entry.header_offset < self.file.size:
                raise EOFError(f"the offset of {name} is outside the file")
            if entry.file_size != size:
                raise UnpicklingError(f"record {name!r} has {entry.file_size:,} bytes; expected {size:,}")
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or entry.flag_bits & 1:
                raise UnpicklingError(f"record {name!r} is encrypted, or has an unsupported compression method")
            buffer, offset = np.empty(size, np.uint8).data, 0
            with archive.open(entry) as record:
                while count := record.readinto(buffer[offset : offset + 2**16]):  # type: ignore[attr-defined]
                    offset += count
            if offset != size:
                raise EOFError(f"{name} has {offset:,} of {size:,} bytes")
            return buffer

        def read_metadata(name: str) -> memoryview:
            size = entries[name].file_size
            limit = max(self.file_size, min(MAX_PICKLE_BYTES, 2**20 + 20 * self.file_size))
            if size > limit:
                raise UnpicklingError(f"record {name!r} declares {size:,} bytes, which exceeds the limit of {limit:,}")
            return read_record(name, size)

        try:
            with open_first_archive(self.file) as archive:
                entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
                if not any(entry.CRC for entry in entries.values()):  # saved after set_crc32_options(False)
                    for entry in entries.values():
                        del entry.CRC  # zipfile verifies an entry only if it has this attribute
                if "data.pkl" not in entries:
                    raise UnpicklingError("not a checkpoint: the zip archive has no data.pkl")
                if "constants.pkl" in entries:
                    raise UnpicklingError("the file is a TorchScript program. In PyTorch, save model.state_dict()")
                byte_order = "big" if "byteorder" in entries and read_metadata("byteorder") == b"big" else "little"
                pickled = io.BytesIO(read_metadata("data.pkl"))
                return self._unpickle(pickled, lambda key, size: read_record(f"data/{key}", size), byte_order)
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError) as error:
            raise UnpicklingError(f"the archive is truncated or corrupt ({error})") from None

    def _read_legacy(self) -> Any:
        """The format is five pickles, of which the fourth is the object, then each storage's 8-byte count and data."""
        stream = self.file
        for _ in range(3):
            read_pickle(stream)
        start, sizes = stream.tell(), {}

        def record_size(key: str, size: int) -> bytearray:
            sizes[key] = size
            return bytearray(size)

        self._unpickle(stream, record_size)  # only the object's pickle has the storages' element types
        data = {}
        for key in check_type(read_pickle(stream), list, "the list of storages"):
            stream.read(8)
            data[key] = bytearray(stream.read(sizes.get(check_type(key, str, "a storage's key"), 0)))
        if {key: len(values) for key, values in data.items()} != sizes:
            raise UnpicklingError("the file is truncated or corrupt: storage data is missing")
        end = stream.tell()
        stream.seek(start)
        result = self._unpickle(stream, lambda key, size: data[key])
        stream.seek(end)
        return result


def load(
    f: PathLike | IO[bytes],
    map_location: Any = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: Any,
) -> Any:
    """Load an object written by `save`, here or in PyTorch. Tensors go to `map_location`, or to their saved device.

    No code in the file is executed unless `weights_only=False`. An invalid or unsafe file raises
    `pickle.UnpicklingError`. Consecutive calls read the consecutive checkpoints of an open file.

    >>> import io
    >>> file = io.BytesIO()
    >>> torch.save({"weight": torch.ones(2), "epoch": 3}, file)
    >>> torch.load(io.BytesIO(file.getvalue()))
    {'weight': tensor([1., 1.]), 'epoch': 3}
    """
    if isinstance(f, str | os.PathLike):
        with open(f, "rb") as file:
            return load(file, map_location, pickle_module, weights_only=weights_only, **pickle_load_args)
    if not hasattr(f, "seek"):
        raise TypeError(f"load: f must be a path or a seekable binary file, got {type(f).__name__}")
    unknown_names = pickle_load_args.keys() - {"buffers", "encoding", "errors", "fix_imports"}
    if unknown_names and pickle_module in (None, pickle):
        raise TypeError(f"load() got an unexpected keyword argument {min(unknown_names)!r}")
    options = {"encoding": "utf-8", **pickle_load_args}
    decode = partial(bytes.decode, encoding=options["encoding"], errors=options.get("errors", "strict"))
    load_pickle = partial(read_pickle, names=_TORCH_NAMES, decode=bytes if options["encoding"] == "bytes" else decode)
    if weights_only is False:
        load_pickle = partial(_read_trusted_pickle, pickle_module=pickle_module or pickle, options=options)
    elif pickle_module not in (None, pickle):
        raise UnpicklingError("load: pickle_module can execute code in the file, so it requires weights_only=False")
    try:
        return _CheckpointReader(f, map_location, load_pickle).read()
    except UnpicklingError as error:
        raise type(error)(f"cannot load {getattr(f, 'name', 'the checkpoint')}: {error}") from None
