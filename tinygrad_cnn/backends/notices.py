"""Messages on stderr about the back end in use."""

import os
import sys


def print_notice(message: str) -> None:
    """Print `message`, unless this is an MPI rank other than 0, which would repeat it."""
    if (os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ.get("PMI_RANK") or "0") == "0":
        print(f"tinygrad_cnn: {message}", file=sys.stderr)
