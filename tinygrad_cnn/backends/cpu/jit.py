"""Numba decorators for the kernels, and the disk cache of their machine code."""

import contextlib
import functools
import hashlib
import pickle
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import platformdirs
from numba.core import caching, compiler, serialize
from numba.core.runtime import rtsys

from tinygrad_cnn.backends.notices import print_notice
from tinygrad_cnn.files import atomic_write

# Kernels never allocate, so they can do without Numba's reference counting.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_CHECKSUM_SIZE = hashlib.sha256().digest_size


def jit_inline(function: Callable) -> Any:
    """Compile a function that only other compiled functions call."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


def jit_cached(function: Callable) -> Any:
    """Compile a function for Python to call. It releases the GIL, and is cached on disk."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    dispatcher._cache = _KernelCache(function)
    return dispatcher


class _KernelCache(caching.NullCache):
    """One checksummed file for each signature of `function`, named by a hash of its key.

    Numba's own cache raises on a corrupt file. It also numbers its files in an unlocked index, so concurrent
    processes can store one signature's code under another's number.
    """

    def __init__(self, function: Callable) -> None:
        self.function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the cached `CompileResult`, or None if its file is missing, unreadable or corrupt."""
        path = self._get_path(signature, context.codegen())
        with contextlib.suppress(OSError):
            contents = path.read_bytes()
            checksum, payload = contents[:_CHECKSUM_SIZE], contents[_CHECKSUM_SIZE:]
            if checksum == _compute_checksum(path, payload):
                rtsys.initialize(context)  # Numba calls `context.refresh()`, which takes 0.2 s to import its compiler
                return compiler.CompileResult._rebuild(context, *pickle.loads(payload))
        _announce_compilation()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # with NUMBA_OPT=0, the code contains this process's addresses
            return
        path, payload = self._get_path(signature, result.codegen), serialize.dumps(result._reduce())
        with contextlib.suppress(OSError):  # a full or read-only disk only makes the next run compile again
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(path) as file:
                file.write(_compute_checksum(path, payload) + payload)

    def _get_path(self, signature: Any, codegen: Any) -> Path:
        function = self.function
        closure = serialize.dumps([cell.cell_contents for cell in function.__closure__ or ()])
        key = repr((function.__module__, function.__qualname__, closure, signature, codegen.magic_tuple()))
        name = re.sub(r"\W", "", function.__qualname__)  # Windows forbids the brackets of "<locals>" and "<lambda>"
        return _get_cache_directory() / f"{name}-{_hash_key(key)}.nbc"


def _compute_checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


def _hash_key(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:16]


@functools.cache
def _get_cache_directory() -> Path:
    """Return a directory named by all kernel sources and compiler settings, since kernels inline each other."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))]
    versions = sys.version, numba.__version__, llvmlite.__version__
    key = repr((sources, versions, bool(numba.config.BOUNDSCHECK), numba.config.OPT))
    return Path(numba.config.CACHE_DIR or platformdirs.user_cache_dir("tinygrad_cnn"), _hash_key(key)).absolute()


@functools.cache
def _announce_compilation() -> None:
    try:
        _get_cache_directory().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=_get_cache_directory()).close()
        frequency = "once"
    except OSError:
        frequency = "on every run, as there is no writable cache directory (set NUMBA_CACHE_DIR)"
    print_notice(f"compiling kernels for this CPU. This takes some seconds, {frequency}.")
