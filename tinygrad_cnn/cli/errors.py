"""One-line error reports."""

import sys

PROGRAM = "tinygrad-cnn"
# Raised for invalid input. Any other exception is a bug, and is printed with its traceback.
USER_ERRORS = (OSError, ValueError, FloatingPointError, MemoryError)


def format_error(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        path = error.filename2 or error.filename
        return f"{path}: {error.strerror}" if path else error.strerror
    return " ".join(str(error).split()) or type(error).__name__


def print_error(error: BaseException) -> None:
    message = "; ".join([format_error(error), *getattr(error, "__notes__", [])])
    print(f"{PROGRAM}: error: {message}", file=sys.stderr, flush=True)
