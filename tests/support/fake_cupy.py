"""A fake CuPy, for testing device handling with no GPU. Its rules follow the source of CuPy 14.2.

Its arrays compute with NumPy. Like CuPy's, they do not mix with NumPy's arrays or convert implicitly, wrap an invalid
index around, and have no read-only flag. `waits` lists each synchronization that a real device would have needed.
"""

import math
import types

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

ATTRIBUTES = {"shape", "ndim", "size", "dtype", "itemsize", "strides", "nbytes"}
METHODS = """all any argmax argmin argpartition argsort astype clip copy cumprod cumsum diagonal fill flatten max
mean min nonzero prod ravel repeat reshape round sort squeeze std sum swapaxes transpose var view"""
MISSING_FUNCTIONS = "block errstate frompyfunc geomspace insert matvec nanpercentile nanquantile unstack vecdot vecmat"
SYNCHRONIZING = {"bincount", "flatnonzero", "nonzero", "unique"}  # the result's shape depends on the values
UNSUPPORTED_KEYWORDS = {"initial", "where", "stable", "descending", "subok"}
ADD_AT_TYPES = {np.dtype(name) for name in ("i4", "i8", "u4", "u8", "f2", "f4", "f8")}

waits = []
captured_work = None  # while a stream is capturing: the functions that a replay calls


def synchronize(cause):
    if captured_work is not None:
        raise RuntimeError(f"the current stream is capturing, so {cause} is disallowed")
    waits.append(cause)


def enqueue(work):
    """Run `work`, which writes to device memory; or, during a capture, only record it."""
    if captured_work is None:
        return work()
    captured_work.append(work)


def unwrap(value, strict=True):
    if isinstance(value, ndarray):
        return value._host
    if strict and isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if type(value) in (list, tuple):
        return type(value)(unwrap(item, strict) for item in value)
    return value


def wrap(value):
    if isinstance(value, np.ndarray | np.generic):
        array = object.__new__(ndarray)
        array._host = np.asarray(value)
        return array
    return type(value)(map(wrap, value)) if type(value) in (list, tuple) else value


def call_on_device(function, *args, **kwargs):
    name = getattr(function, "__name__", "")
    if unsupported := UNSUPPORTED_KEYWORDS & kwargs.keys():
        raise TypeError(f"CuPy's {name} has no argument {unsupported}")
    if name in SYNCHRONIZING:
        synchronize(name)
    if isinstance(function, np.ufunc) and any(isinstance(arg, list | tuple) for arg in args):
        raise TypeError("Unsupported type <class 'list'>")
    host_args, host_kwargs = unwrap(args), {key: unwrap(value) for key, value in kwargs.items()}

    def compute():
        with np.errstate(all="ignore"):
            return function(*host_args, **host_kwargs)

    if (out := kwargs.get("out")) is not None or name in ("fill", "at"):
        enqueue(compute)
        return out[0] if type(out) is tuple else out
    result = compute()
    operands = [arg for arg in args if isinstance(arg, ndarray)]
    if same := [operand for operand in operands if operand._host is result]:
        return same[0]
    if isinstance(function, np.ufunc):
        result = np.asarray(result, order="C")  # NumPy would follow the operands' order
    result = wrap(result)
    if captured_work is not None and isinstance(result, ndarray):
        is_view = any(np.may_share_memory(result._host, operand._host) for operand in operands)
        if not is_view and name != "empty":
            enqueue(lambda: np.copyto(result._host, compute()))
    return result


def put_on_device(function):
    return lambda *args, **kwargs: call_on_device(function, *args, **kwargs)


def wrap_indices(key, shape):
    """Return `key` with each index array taken modulo the size of its axis."""
    parts = key if type(key) is tuple else (key,)
    is_array = [isinstance(part, np.ndarray) for part in parts]
    is_mask = [array and part.dtype == bool for part, array in zip(parts, is_array)]
    ranks = [part.ndim if mask else part is not None and part is not ... for part, mask in zip(parts, is_mask)]
    if not any(is_array) or sum(ranks) > len(shape):
        return key
    if any(is_mask):
        synchronize("mask")
    wrapped, axis = [], 0
    for part, rank, array, mask in zip(parts, ranks, is_array, is_mask):
        wrapped.append(np.asarray(part % shape[axis]) if array and not mask and shape[axis] else part)
        axis += len(shape) - sum(ranks) if part is ... else rank
    return tuple(wrapped)


def upload_key(key):
    """CuPy copies a list or a NumPy array in a key to the device."""
    parts = key if type(key) is tuple else (key,)
    return tuple(asarray(part) if isinstance(part, list | np.ndarray) else part for part in parts)


def add_at(array, key, values):
    if array.dtype not in ADD_AT_TYPES:
        raise TypeError("cupy.add.at only supports int32, int64, float16, float32, float64, uint32, uint64")

    def at(host, key, values):
        np.add.at(host, wrap_indices(key, host.shape), values)

    call_on_device(at, array, upload_key(key), values)


def make_reader(name):
    def read(self, *args):
        synchronize(name)
        return getattr(self._host, name)(*args)

    return read


class ndarray(NDArrayOperatorsMixin):
    __array_priority__ = 100

    def __init__(self, shape, dtype):
        """Allocate memory, filled with a value that exposes an element that no kernel wrote."""
        self._host = np.full(shape, np.nan if np.dtype(dtype).kind == "f" else -7, dtype)

    def __reduce__(self):
        return asarray, (self.get(),)

    def __getattr__(self, name):
        if name in ATTRIBUTES:
            return getattr(self._host, name)
        if name in METHODS.split():
            return types.MethodType(put_on_device(getattr(np.ndarray, name)), self)
        raise AttributeError(f"'cupy.ndarray' object has no attribute {name!r}")

    T = property(lambda self: wrap(self._host.T))
    _c_contiguous = property(lambda self: self._host.flags.c_contiguous)
    flags = property(lambda self: types.SimpleNamespace(c_contiguous=self._c_contiguous))
    get, tobytes = make_reader("copy"), make_reader("tobytes")
    item, tolist = make_reader("item"), make_reader("tolist")
    __bool__, __int__, __float__ = make_reader("__bool__"), make_reader("__int__"), make_reader("__float__")

    @property
    def data(self):
        allocation = self._host.base if isinstance(self._host.base, np.ndarray) else self._host
        return types.SimpleNamespace(ptr=self._host.ctypes.data, mem=types.SimpleNamespace(size=allocation.nbytes))

    def take(self, indices, axis=None):
        return call_on_device(np.take, self, asarray(indices), axis, mode="wrap")

    def __len__(self):
        return len(self._host)

    def __getitem__(self, key):
        def getitem(host, key):
            has_ellipsis = any(part is ... for part in key)  # with one, a single element is a view, as in CuPy
            return host[wrap_indices(key if has_ellipsis else (*key, ...), host.shape)]

        result = call_on_device(getitem, self, upload_key(key))
        return wrap(result._host)

    def __setitem__(self, key, value):
        host, key, value = self._host, unwrap(upload_key(key)), unwrap(value)
        enqueue(lambda: host.__setitem__(wrap_indices(key, host.shape), value))

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        if ufunc is np.matmul and captured_work is not None:
            raise NotImplementedError("calling cuBLAS API during stream capture is currently unsupported")
        if ufunc in (np.floor_divide, np.remainder) and self.dtype.kind == "f":  # CuPy's formulas
            quotient = np.floor(args[0] / args[1])
            return quotient if ufunc is np.floor_divide else args[0] - quotient * args[1]
        if (ufunc, method) == (np.add, "at"):
            return add_at(*args)
        return call_on_device(ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs)

    def __array_function__(self, function, kinds, args, kwargs):
        return call_on_device(function, *args, **kwargs)


def asarray(values, dtype=None):
    if isinstance(values, ndarray):
        return values.astype(dtype or values.dtype, copy=False)
    host = np.array(values, dtype, order="A")
    if host.ndim and captured_work is not None:
        raise RuntimeError("the current stream is capturing, so H2D transfers are disallowed")
    return wrap(host)


def broadcast_to(host, shape):
    return np.lib.stride_tricks.as_strided(host, shape, np.broadcast_to(host, shape).strides)  # writeable


cupy = types.ModuleType("cupy")
for name in set(np.__all__) - set(MISSING_FUNCTIONS.split()):
    if callable(value := vars(np).get(name)):
        setattr(cupy, name, value if isinstance(value, type) else put_on_device(value))
cupy.ndarray, cupy.asarray, cupy.add.at, cupy.__file__, cupy.__version__ = ndarray, asarray, add_at, __file__, "14.2.0"
cupy.broadcast_to = put_on_device(broadcast_to)
cupy.lib = types.SimpleNamespace(
    stride_tricks=types.SimpleNamespace(as_strided=put_on_device(np.lib.stride_tricks.as_strided))
)
cupy.cuda = types.SimpleNamespace(
    runtime=types.SimpleNamespace(
        is_hip=True,
        getDeviceCount=lambda: 1,
        getDevice=lambda: 0,
        getDeviceProperties=lambda index: {"name": b"Fake"},
        deviceSynchronize=lambda: synchronize("synchronize"),
    )
)
special = types.SimpleNamespace(erf=put_on_device(lambda x: np.vectorize(math.erf, otypes=[x.dtype])(x)))
