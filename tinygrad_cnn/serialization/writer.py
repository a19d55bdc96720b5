"""Writes PyTorch's format: a zip archive of one pickle, and the bytes of each storage that it references."""

import io
import os
import pickle
import struct
import sys
import zipfile
from collections import OrderedDict
from contextlib import nullcontext
from dataclasses import dataclass
from types import MethodType
from typing import IO, Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from tinygrad_cnn import devices, dtypes
from tinygrad_cnn.compat.size import Size
from tinygrad_cnn.compat.torch_version import TorchVersion
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.files import PathLike, atomic_write
from tinygrad_cnn.nn.parameter import Parameter
from tinygrad_cnn.serialization.attributes import select_user_attributes
from tinygrad_cnn.serialization.storage import LEGACY_MAGIC_NUMBER, STORAGE_TYPES, check_element_count
from tinygrad_cnn.serialization.streams import OutputStream

_STORAGE_NAMES = {numpy_name: name for name, numpy_name in STORAGE_TYPES.items()}
_RECORD_ALIGNMENT = 64


@dataclass
class _TorchGlobal:
    """Pickles as a reference to a global of PyTorch, which need not be installed."""

    module: str
    name: str

    def __call__(self) -> None:
        """`pickle` requires the first item of a reduce value to be callable."""


@dataclass
class _Storage:
    values: np.ndarray
    location: str


def _find_tensors(obj: Any, pickler_class: Any) -> list[Tensor]:
    tensors = []

    class TensorFinder(pickler_class):
        def reducer_override(self, value: Any) -> Any:
            if not isinstance(value, Tensor):
                return NotImplemented
            tensors.append(value)
            return tuple, ([select_user_attributes(vars(value))],)

    TensorFinder(io.BytesIO()).dump(obj)
    return tensors


def _find_shared_storages(tensors: list[Tensor]) -> dict[Tensor, _Storage]:
    """Map the tensors that overlap in memory, such as tied weights, to their common storage."""
    tensors = [t for t in tensors if not t.is_cuda and t.numel() and t.array.flags.aligned]
    tensors = [t for t in tensors if min((0, *t.array.strides)) == 0]
    groups: list[list[Tensor]] = []
    end_addresses: list[int] = []
    for tensor in sorted(tensors, key=lambda t: (t.dtype.name, byte_bounds(t.array))):
        start, end = byte_bounds(tensor.array)
        if groups and groups[-1][0].dtype == tensor.dtype and start < end_addresses[-1]:
            groups[-1].append(tensor)
            end_addresses[-1] = max(end_addresses[-1], end)
        else:
            groups.append([tensor])
            end_addresses.append(end)
    storages: dict[Tensor, _Storage] = {}
    for group, end in zip(groups, end_addresses):
        if len(group) > 1:
            first = group[0].array
            span = as_strided(first, [(end - byte_bounds(first)[0]) // first.itemsize], [first.itemsize])
            storages |= dict.fromkeys(group, _Storage(span, "cpu"))
    return storages


class _Pickler(pickle._Pickler):
    """Extends the Python pickler, because the C pickler rejects a global that it cannot import."""

    write: Any

    def __init__(self, file: IO[bytes], shared_storages: dict[Tensor, _Storage], protocol: int, is_zip: bool) -> None:
        super().__init__(file, protocol=protocol)
        self.shared_storages, self.is_zip = shared_storages, is_zip
        self.storages: dict[int, tuple[str, _Storage]] = {}

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        if isinstance(obj, dtypes.dtype):
            obj = _TorchGlobal("torch", obj.name)
        if isinstance(obj, _TorchGlobal):
            self.write(pickle.GLOBAL + f"{obj.module}\n{obj.name}\n".encode())
            return
        if isinstance(obj, np.generic) and obj.dtype.kind in "biufcSU":  # PyTorch's safe loader rejects NumPy scalars
            obj = obj.item()
        elif isinstance(obj, TorchVersion):
            obj = str(obj)
        super().save(obj, save_persistent_id)  # type: ignore[misc]

    def persistent_id(self, obj: Any) -> Any:
        if not isinstance(obj, _Storage):
            return None
        key, _ = self.storages.setdefault(id(obj), (str(len(self.storages)), obj))
        storage_type = _TorchGlobal("torch", _STORAGE_NAMES[obj.values.dtype.name])
        persistent_id = "storage", storage_type, key, obj.location, obj.values.size
        return persistent_id if self.is_zip else (*persistent_id, None)

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Tensor):
            return self._reduce_with_attributes(obj)
        if isinstance(obj, Size):
            return _TorchGlobal("torch", "Size"), (tuple(obj),)
        if isinstance(obj, devices.device):
            return _TorchGlobal("torch", "device"), (str(obj),)
        return NotImplemented

    def _reduce_with_attributes(self, tensor: Tensor) -> tuple[Any, ...]:
        attributes = select_user_attributes(vars(tensor))
        if isinstance(tensor, Parameter):
            data = Tensor.wrap(tensor.array)
            if tensor in self.shared_storages:
                self.shared_storages[data] = self.shared_storages[tensor]
            arguments: tuple[Any, ...] = data, tensor.requires_grad, OrderedDict()
            if attributes:
                return _TorchGlobal("torch._utils", "_rebuild_parameter_with_state"), (*arguments, attributes)
            return _TorchGlobal("torch._utils", "_rebuild_parameter"), arguments
        rebuild, arguments = self._reduce_tensor(tensor)
        is_user_class = type(tensor).__module__.partition(".")[0] != "tinygrad_cnn"
        if attributes or is_user_class:
            tensor_class = type(tensor) if is_user_class else _TorchGlobal("torch", "Tensor")
            arguments = rebuild, tensor_class, arguments, attributes
            return _TorchGlobal("torch._tensor", "_rebuild_from_type_v2"), arguments
        return rebuild, arguments

    def _reduce_tensor(self, tensor: Tensor) -> tuple[Any, ...]:
        array, storage = tensor.array, self.shared_storages.get(tensor)
        if storage is None:
            array = np.asarray(tensor.detach().cpu().numpy(), order="C")
            storage = _Storage(array.reshape(-1), str(tensor.device))
        check_element_count(array.shape, storage.values.size, ValueError)
        offset = (array.ctypes.data - storage.values.ctypes.data) // array.itemsize if array.size else 0
        strides = tuple(max(stride, 0) // array.itemsize for stride in array.strides)
        arguments: tuple[Any, ...] = storage, offset, array.shape, strides, tensor.requires_grad, OrderedDict()
        return _TorchGlobal("torch._utils", "_rebuild_tensor_v2"), arguments


def _write_record(archive: zipfile.ZipFile, name: str, data: Any) -> None:
    """Pad the header so that `data` is aligned: PyTorch's load(mmap=True) maps it at its file offset."""
    entry = zipfile.ZipInfo(f"archive/{name}")  # no timestamp, so that the output is deterministic
    entry.file_size, entry.CRC = len(data), 0
    zip64 = len(data) > zipfile.ZIP64_LIMIT // 2
    padding = -(archive.start_dir + len(entry.FileHeader(zip64)) + 4) % _RECORD_ALIGNMENT
    entry.extra = struct.pack("<2sH", b"FB", padding) + bytes(padding)  # PyTorch's extra field for padding
    with archive.open(entry, "w", force_zip64=zip64) as record:
        record.write(data)


def _write_zip(stream: Any, pickled: memoryview, storages: dict[str, np.ndarray], has_byte_order: bool) -> None:
    with zipfile.ZipFile(stream, "w") as archive:
        _write_record(archive, "data.pkl", pickled)
        if has_byte_order:
            _write_record(archive, "byteorder", sys.byteorder.encode())
        for key, values in storages.items():
            _write_record(archive, f"data/{key}", values.view(np.uint8).data)
        _write_record(archive, "version", b"3\n")


def _write_legacy(stream: OutputStream, pickled: memoryview, storages: dict[str, np.ndarray]) -> None:
    """Write the format of PyTorch before 1.6: three header pickles, the object, the storages' keys and their data."""
    system = {"protocol_version": 1001, "little_endian": True, "type_sizes": {"short": 2, "int": 4, "long": 4}}
    stream.write(b"".join(pickle.dumps(value, 2) for value in (LEGACY_MAGIC_NUMBER, 1001, system)))
    stream.write(pickled)
    stream.write(pickle.dumps(list(storages), 2))
    for values in storages.values():
        stream.write(struct.pack("<q", values.size))
        stream.write(values.astype(values.dtype.newbyteorder("<"), copy=False).view(np.uint8).data)
    stream.flush()


def save(
    obj: Any,
    f: PathLike | IO[bytes],
    pickle_module: Any = pickle,
    pickle_protocol: int = 2,
    _use_new_zipfile_serialization: bool = True,
    _disable_byteorder_record: bool = False,
) -> None:
    """Save tensors, state dicts and containers of them, for `load` here or in PyTorch.

    PyTorch's safe loader supports only the default `pickle_protocol`. A failed save leaves an existing file unchanged.
    """
    if isinstance(obj, MethodType):
        raise TypeError(f"save: obj is the method {obj.__name__}; call it: save(model.{obj.__name__}(), path)")
    if not isinstance(f, str | os.PathLike) and not hasattr(f, "write"):
        raise TypeError(f"save: f must be a path or a file, got {type(f).__name__}; call save(obj, f)")
    if pickle_protocol == 0:
        raise ValueError("pickle_protocol=0 cannot reference a tensor's storage; use 1 or higher")
    pickler_class: type = _Pickler
    if pickle_module is not pickle:
        if not issubclass(pickle_module.Pickler, pickle._Pickler):
            raise NotImplementedError(
                f"tinygrad_cnn does not support pickle_module={pickle_module.__name__}: "
                "its Pickler must subclass pickle._Pickler, as dill's does"
            )
        pickler_class = type("Pickler", (_Pickler, pickle_module.Pickler), {})
    pickled = io.BytesIO()
    shared_storages = _find_shared_storages(_find_tensors(obj, pickle_module.Pickler))
    pickler = pickler_class(pickled, shared_storages, pickle_protocol, _use_new_zipfile_serialization)
    pickler.dump(obj)
    storages = {key: storage.values for key, storage in pickler.storages.values()}
    with atomic_write(f) if isinstance(f, str | os.PathLike) else nullcontext(f) as file:
        if _use_new_zipfile_serialization:
            _write_zip(OutputStream(file), pickled.getbuffer(), storages, not _disable_byteorder_record)
        else:
            _write_legacy(OutputStream(file), pickled.getbuffer(), storages)
