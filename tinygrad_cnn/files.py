"""Atomic file writes: a crash or a full disk never leaves a partial file."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike[str]


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a temporary binary file that replaces `path` if the block exits without an exception.

    A device, a pipe or the path of a file descriptor, such as /dev/stdout, is written directly.
    """
    target = Path(os.path.realpath(path))  # replace a symbolic link's target, not the link
    if target.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a directory")
    exists = os.path.exists(path)
    if exists and (not target.is_file() or Path(path).parent.resolve() in (Path("/dev"), Path("/dev/fd").resolve())):
        with open(path, "wb") as stream:
            yield stream
        return
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the directory {target.parent} does not exist")
    if exists:
        os.close(os.open(path, os.O_WRONLY))  # raises for a read-only file; os.replace ignores its mode
    temporary_path = target.with_name(f".{target.name[:40]}.{os.urandom(4).hex()}.part")
    try:
        with open(temporary_path, "x+b", opener=partial(os.open, mode=0o600 if exists else 0o666)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            _copy_permissions(target, temporary_path)
        os.replace(temporary_path, target)
    finally:
        temporary_path.unlink(missing_ok=True)


def _copy_permissions(source: Path, destination: Path) -> None:
    """Copy the mode, and the group and owner if this process may assign them."""
    if sys.platform != "win32":
        with suppress(OSError):
            os.chown(destination, -1, source.stat().st_gid)
            os.chown(destination, source.stat().st_uid, -1)
    shutil.copymode(source, destination)
