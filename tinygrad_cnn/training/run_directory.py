"""The output directory of a training run."""

import csv
import io
import os
import pickle
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

lazy from matplotlib.figure import Figure

from tinygrad_cnn import serialization
from tinygrad_cnn.files import PathLike, atomic_write
from tinygrad_cnn.training.model_file import MODEL_FILE
lazy from tinygrad_cnn.curves import draw_curves

STATE_FILE, HISTORY_FILE, CURVES_FILE = "state.pth", "history.csv", "curves.png"
RUN_FILES = (STATE_FILE, MODEL_FILE, HISTORY_FILE, CURVES_FILE)
BACKUP_NAME = "overwritten-run"
LOCK_TIMEOUT = 3  # seconds; mpiexec can return before the ranks that it killed have released their locks
FORMAT_VERSION = 1
HISTORY_COLUMNS = ("epoch", "train_loss", "train_accuracy", "val_loss", "val_accuracy")


def check_output_directory(out: PathLike | None, overwrite: bool) -> None:
    """Raise if `out` is not writable, or contains a run and `overwrite` is false."""
    directory = Path("runs" if out is None else out)
    if out is not None and not overwrite and any((directory / name).exists() for name in RUN_FILES):
        raise FileExistsError(f"{out} already contains a run; pass another --out, --overwrite or --resume {out}")
    if (directory / MODEL_FILE).exists() and not os.access(directory / MODEL_FILE, os.W_OK):
        raise PermissionError(f"cannot overwrite {directory / MODEL_FILE}: it is read-only")
    ancestor = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    if not ancestor.is_dir():
        raise NotADirectoryError(f"cannot write to {directory}: {ancestor} is not a directory")
    try:
        tempfile.TemporaryFile(dir=ancestor).close()
    except OSError as error:
        raise OSError(f"cannot write to {directory}: {error.strerror}") from None


def create_run_directory(out: PathLike | None, overwrite: bool, name: str, locks: ExitStack) -> Path:
    """Create `out`, or else a new runs/NAME-N, and lock it until `locks` closes."""
    directory = _create_numbered_directory(Path("runs"), name) if out is None else Path(out)
    directory.mkdir(parents=True, exist_ok=True)
    lock_directory(directory, locks)
    check_output_directory(directory, overwrite)  # another run may have finished there since the first check
    return directory


def _create_numbered_directory(parent: Path, name: str) -> Path:
    """Create the first of NAME-1, NAME-2, ... that does not exist in `parent`."""
    index = 1
    while True:
        with suppress(FileExistsError):
            (directory := parent / f"{name}-{index}").mkdir(parents=True)
            return directory
        index += 1


def lock_directory(directory: Path, locks: ExitStack) -> None:
    """Exclude other runs from `directory` until `locks` closes, or the process exits or is killed."""
    deadline = time.monotonic() + LOCK_TIMEOUT
    while not _try_lock(directory, locks):
        if time.monotonic() > deadline:
            raise FileExistsError(f"{directory} is in use by another run; stop that run, or pass another --out")
        time.sleep(0.1)


def _try_lock(directory: Path, locks: ExitStack) -> bool:
    """Return False if another run holds the lock."""
    try:
        if sys.platform == "win32":  # O_TEMPORARY deletes the file when its descriptor closes
            locks.callback(os.close, os.open(directory / ".lock", os.O_CREAT | os.O_EXCL | os.O_TEMPORARY))
        else:
            import fcntl

            locks.callback(os.close, descriptor := os.open(directory, os.O_RDONLY))
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError, FileExistsError:
        return False
    except OSError:  # Some network file systems have no locks. A missing directory is reported by the next access.
        pass
    return True


def back_up_run(directory: Path) -> Path | None:
    """Move any run in `directory` to a new subdirectory. Its model file also stays, until a new one replaces it."""
    paths = [directory / name for name in RUN_FILES if (directory / name).exists()]
    if not paths:
        return None
    backup_directory = _create_numbered_directory(directory, BACKUP_NAME)
    for path in paths:
        (shutil.copy2 if path.name == MODEL_FILE else shutil.move)(path, backup_directory)
    return backup_directory


def delete_backups(directory: Path) -> None:
    """Delete the files that `back_up_run` stored, and no others."""
    for backup_directory in directory.glob(f"{BACKUP_NAME}-[0-9]*/"):
        with suppress(OSError):
            for name in RUN_FILES:
                (backup_directory / name).unlink(missing_ok=True)
            backup_directory.rmdir()


@contextmanager
def defer_interrupt() -> Iterator[None]:
    """Delay a first Ctrl-C until the block ends. Inside `zipfile`, it can be lost or become a ValueError."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, lambda *_: signal.signal(signal.SIGINT, signal.default_int_handler))
    try:
        yield
    finally:
        was_interrupted = signal.signal(signal.SIGINT, signal.default_int_handler) is signal.default_int_handler
    if was_interrupted:
        raise KeyboardInterrupt


def save_state(directory: Path, state: dict[str, Any]) -> None:
    """Write everything that resuming needs to one file, so that it is replaced atomically."""
    try:
        serialization.save({"format_version": FORMAT_VERSION, **state}, directory / STATE_FILE)
    except (KeyboardInterrupt, OSError, MemoryError) as error:
        error.__notes__ = []  # pickle adds a "when serializing" note for each enclosing object
        raise


def load_state(directory: Path) -> dict[str, Any]:
    path = directory / STATE_FILE
    if not path.is_file():
        raise FileNotFoundError(f"there is no run to resume in {directory}: it has no {STATE_FILE}")
    try:
        state = serialization.load(path, map_location="cpu")
    except (pickle.UnpicklingError, RuntimeError, EOFError) as error:
        raise ValueError(f"cannot resume from {path}: {error}") from None
    if not isinstance(state, dict) or not isinstance(state.get("format_version"), int):
        raise ValueError(f"{path} was not written by `train`")
    if state["format_version"] > FORMAT_VERSION:
        raise ValueError(f"{path} has format version {state['format_version']}; upgrade tinygrad_cnn to read it")
    for name in RUN_FILES:
        for temporary_path in directory.glob(f".{name}.*.part"):  # left by `atomic_write` in a killed process
            temporary_path.unlink()
    return state


def save_history(directory: Path, history: Sequence[Mapping[str, float]]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, HISTORY_COLUMNS, lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: round(value, 6) for key, value in row.items()} for row in history)
    with atomic_write(directory / HISTORY_FILE) as file:
        file.write(text.getvalue().encode())


def save_curves(directory: Path, history: Sequence[Mapping[str, float]]) -> None:
    splits = {"train": "training", "val": "validation"} if "val_loss" in history[0] else {"train": "training"}
    panels = {
        metric.capitalize(): [
            (label, [(row["epoch"], row[f"{split}_{metric}"]) for row in history]) for split, label in splits.items()
        ]
        for metric in ("loss", "accuracy")
    }
    draw_curves(figure := Figure((9, 3.6), dpi=110, layout="constrained"), panels, "Epoch")
    with atomic_write(directory / CURVES_FILE) as file:
        figure.savefig(file, format="png")
