"""A restricted unpickler, which never executes code that the file names.

A pickle is a program for a stack machine. This interpreter limits its calls to an allowlist of constructors.
`pickle.Unpickler` can be restricted too, but a few bytes can still make it allocate gigabytes or hash for hours.
"""

import itertools
import math
import os
import pickletools
import re
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pickle import UnpicklingError
from typing import Any

import numpy as np

_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT"),
    *("UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"),
    *("BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8", "NONE"),
}
_FACTORIES: dict[str, Callable[[], Any]] = {
    "EMPTY_LIST": list,
    "EMPTY_DICT": dict,
    "EMPTY_SET": set,
    "EMPTY_TUPLE": tuple,
    "NEWTRUE": lambda: True,
    "NEWFALSE": lambda: False,
}
_COPYABLE_TYPES = (str, bytes, bytearray, list, tuple, dict)
_MAX_KEY_ELEMENTS = 64
_TRUST_ADVICE = "If you trust the file, pass weights_only=False"


def check_type(value: Any, expected_type: Any, description: str) -> Any:
    """Return `value` if it is an `expected_type`. The error omits `value`, whose repr may be exponentially long."""
    if not isinstance(value, expected_type):
        raise UnpicklingError(f"invalid type {type(value).__name__} for {description}")
    return value


@dataclass(frozen=True)
class Unsupported:
    """An entry of a name table whose values cannot be represented, even in a trusted file."""

    description: str


def check_supported(entry: Any) -> Any:
    if isinstance(entry, Unsupported):
        raise UnpicklingError(f"the file contains {entry.description}, which tinygrad_cnn does not support")
    return entry


def check_sizes(values: Any, description: str) -> tuple[int, ...]:
    check_type(values, tuple | list, description)
    if len(values) > 64 or not all(type(value) is int and 0 <= value < 2**48 for value in values):
        raise UnpicklingError(f"{description} must be at most 64 integers in [0, 2**48)")
    return tuple(values)


def _check_key(key: Any) -> Any:
    """Return `key` if the cost of hashing it is bounded."""
    elements = [key]
    for element in elements:
        if isinstance(element, tuple | frozenset):
            elements.extend(itertools.islice(element, _MAX_KEY_ELEMENTS))
        if len(elements) > _MAX_KEY_ELEMENTS or (isinstance(element, int) and element.bit_length() > 64):
            raise UnpicklingError(
                f"a dict key exceeds {_MAX_KEY_ELEMENTS} elements, or has an integer over 64 bits. {_TRUST_ADVICE}"
            )
    return key


def _check_members(items: Any = ()) -> Iterable[Any]:
    return map(_check_key, check_type(items, list | tuple, "the members of a set"))


def _build_ordered_dict(items: Any = ()) -> OrderedDict[Any, Any]:
    pairs = (check_type(pair, list | tuple, "an item") for pair in check_type(items, list | tuple, "a list of items"))
    return OrderedDict((_check_key(key), value) for key, value in pairs)


def _build_bytes(text: Any = b"", encoding: str = "latin1") -> bytes:
    return text.encode("latin1") if isinstance(text, str) else bytes(check_type(text, bytes | bytearray, "bytes"))


def _build_dtype(code: Any, *flags: Any) -> np.dtype:
    """Return a copy of the dtype, because a later BUILD opcode sets its byte order."""
    if not re.fullmatch("[biufc][0-9]{1,2}", check_type(code, str, "a NumPy dtype")):
        raise UnpicklingError(f"a NumPy array has a non-numeric dtype. {_TRUST_ADVICE}")
    return np.dtype(code, copy=True)


def _build_array(data: Any, dtype: Any, shape: Any, order: Any = "C", axis_order: Any = None) -> np.ndarray:
    check_type(order, str, "an array's order")
    data, dtype = _build_bytes(data), np.dtype(check_type(dtype, np.dtype, "a NumPy dtype").str)
    if math.prod(check_sizes(shape, "an array's shape")) * dtype.itemsize != len(data):
        raise UnpicklingError(f"an array of shape {shape} has {len(data)} bytes")
    array = np.frombuffer(data, dtype).reshape(shape, order="F" if order == "F" else "C")
    # Protocol 5 stores a permuted array in memory order, with its permutation.
    return (array if axis_order is None else array.transpose(check_sizes(axis_order, "an array's axes"))).copy()


_NUMPY_CONSTRUCTORS = {
    "multiarray._reconstruct": lambda *args: np.empty(0),
    "multiarray.scalar": lambda dtype, data: _build_array(data, dtype, ())[()],
    "numeric._frombuffer": _build_array,
}
_SAFE_CONSTRUCTORS: dict[str, Any] = {
    "builtins.bytearray": lambda *text: bytearray(_build_bytes(*text)),
    "builtins.bytes": _build_bytes,
    "builtins.complex": lambda *elements: complex(*(check_type(element, float, "a number") for element in elements)),
    "builtins.frozenset": lambda *items: frozenset(_check_members(*items)),
    "builtins.set": lambda *items: set(_check_members(*items)),
    "_codecs.encode": _build_bytes,
    "collections.Counter": lambda counts: Counter(check_type(counts, dict, "a Counter's counts")),
    "collections.OrderedDict": _build_ordered_dict,
    "numpy.dtype": _build_dtype,
    "numpy.ndarray": None,
    **{f"numpy.{core}.{name}": build for core in ("core", "_core") for name, build in _NUMPY_CONSTRUCTORS.items()},
}
# A pickle may store one of these classes as a value. A call of it still goes to its entry in _SAFE_CONSTRUCTORS.
_CLASSES = {
    f"{cls.__module__}.{cls.__name__}": cls
    for cls in (bytearray, bytes, complex, frozenset, set, Counter, OrderedDict, np.dtype, np.ndarray)
}
_CONSTRUCTOR_BY_CLASS_ID = {id(cls): _SAFE_CONSTRUCTORS[name] for name, cls in _CLASSES.items()}


def _set_state(target: Any, state: Any) -> None:
    check_type(state, dict if isinstance(target, OrderedDict) else tuple, f"the state of a {type(target).__name__}")
    if isinstance(target, OrderedDict):
        for name, value in state.items():
            if check_type(name, str, "an attribute's name").startswith("__") or hasattr(OrderedDict, name):
                raise UnpicklingError(f"the pickle sets {name[:80]!r} on an OrderedDict. {_TRUST_ADVICE}")
            setattr(target, name, value)
    elif isinstance(target, np.dtype) and check_type(state[1], str, "a byte order") in ("<", ">", "|"):
        target.__setstate__((3, state[1], None, None, None, -1, -1, 0))  # type: ignore[attr-defined]
    elif isinstance(target, np.ndarray) and not target.size:
        _, shape, dtype, is_fortran, data = state
        array: Any = _build_array(data, dtype, shape, "F" if check_type(is_fortran, int, "an order") else "C")
        target.__setstate__(array.__reduce__()[2])
    else:
        raise UnpicklingError(f"the pickle sets attributes on a {type(target).__name__}")


class _Interpreter:
    def __init__(self, names: Mapping[str, Any], persistent_load: Any, size: int) -> None:
        self.names, self.persistent_load = {**_SAFE_CONSTRUCTORS, **names}, persistent_load
        self.stack: list[Any] = []
        self.metastack: list[list[Any]] = []
        self.memo: dict[int, Any] = {}
        self.copy_budget = 8 * size + 2**20

    def pop_to_mark(self) -> list[Any]:
        items, self.stack = self.stack, self.metastack.pop()
        return items

    def pop_items(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{module}.{name}".replace("__builtin__.", "builtins.")
        if full_name not in self.names:
            raise UnpicklingError(
                f"the global {full_name[:200]!r} is not allowed, because loading it could execute arbitrary code. "
                f"{_TRUST_ADVICE}; for a model, prefer saving its state_dict()"
            )
        return _CLASSES.get(full_name) or check_supported(self.names[full_name])

    def charge_copy_budget(self, arguments: Any) -> None:
        """Count what a call may copy, so that a pickle cannot copy one large value repeatedly."""
        for value in arguments:
            self.copy_budget -= 1 + (len(value) if isinstance(value, _COPYABLE_TYPES) else 0)
        if self.copy_budget < 0:
            raise UnpicklingError("the pickle copies more than 8 times its size, plus 1 MiB")

    def execute_opcode(self, opcode: str, argument: Any) -> None:
        match opcode:
            case "PUT" | "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self.memo[len(self.memo) if argument is None else _check_key(argument)] = self.stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                self.stack.append(self.memo[argument])
            case "MARK":
                self.metastack.append(self.stack)
                self.stack = []
            case "POP" if self.stack:
                self.stack.pop()
            case "POP" | "POP_MARK":
                self.pop_to_mark()
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                items = self.pop_to_mark() if opcode == "TUPLE" else self.pop_items(int(opcode[-1]))
                self.stack.append(tuple(items))
            case "APPEND" | "APPENDS":
                items = self.pop_items(1) if opcode == "APPEND" else self.pop_to_mark()
                check_type(self.stack[-1], list, "a list").extend(items)
            case "SETITEM" | "SETITEMS":
                items = self.pop_items(2) if opcode == "SETITEM" else self.pop_to_mark()
                for key, value in zip(items[::2], items[1::2], strict=True):
                    check_type(self.stack[-1], dict, "a dict")[_check_key(key)] = value
            case "FROZENSET":
                items = self.pop_to_mark()
                self.stack.append(frozenset(_check_members(items)))
            case "ADDITEMS":
                items = self.pop_to_mark()
                check_type(self.stack[-1], set, "a set").update(_check_members(items))
            case "GLOBAL" | "STACK_GLOBAL":
                module, name = argument.split(" ", 1) if argument else self.pop_items(2)
                self.stack.append(self.find_class(check_type(module, str, "a name"), check_type(name, str, "a name")))
            case "REDUCE" | "NEWOBJ":
                function, arguments = self.pop_items(2)
                function = _CONSTRUCTOR_BY_CLASS_ID.get(id(function), function)
                if not any(function is allowed for allowed in self.names.values()):
                    raise UnpicklingError(f"the pickle calls a {type(function).__name__} that is not allowed")
                self.charge_copy_budget(check_type(arguments, tuple, "the arguments of a call"))
                self.stack.append(function(*arguments))
            case "BUILD":
                state = self.stack.pop()
                self.charge_copy_budget(state if isinstance(state, tuple) else (state,))
                _set_state(self.stack[-1], state)
            case "BINPERSID" if self.persistent_load:
                self.stack.append(self.persistent_load(self.stack.pop()))
            case "PROTO" | "FRAME" | "STOP" | "READONLY_BUFFER":
                pass
            case _:
                raise UnpicklingError(f"the pickle opcode {opcode} is not allowed")


def read_pickle(
    file: Any,
    persistent_load: Any = None,
    names: Mapping[str, Any] = frozendict(),
    decode: Callable[[bytes], Any] = lambda data: data.decode("latin1"),
) -> Any:
    """Read numbers, strings, containers, NumPy arrays and the globals in `names`, or raise UnpicklingError.

    `persistent_load` resolves persistent IDs, as in `pickle.Unpickler`. `decode` converts Python 2's strings.
    """
    start = file.tell()
    interpreter = _Interpreter(names, persistent_load, file.seek(0, os.SEEK_END) - file.seek(start))
    try:
        for opcode, argument, _ in pickletools.genops(file):
            if opcode.name in _LITERALS:
                interpreter.stack.append(argument)
            elif opcode.name.endswith("STRING"):
                interpreter.stack.append(decode(str(argument).encode("latin1")))
            elif opcode.name in _FACTORIES:
                interpreter.stack.append(_FACTORIES[opcode.name]())
            else:
                interpreter.execute_opcode(opcode.name, argument)
        return interpreter.stack.pop()
    except UnicodeDecodeError as error:
        raise UnpicklingError(f"{error}. If Python 2 wrote the file, pass encoding='latin1'") from None
    except (ValueError, TypeError, LookupError, OverflowError, DeprecationWarning) as error:
        raise UnpicklingError(f"the pickle is corrupt near byte {file.tell()} ({str(error)[:200]})") from None
