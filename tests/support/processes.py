"""Running Python in subprocesses, alone or as MPI ranks."""

import os
import shutil
import subprocess
import sys

import pytest

from tinygrad_cnn import distributed

TIMEOUT = 600  # seconds
MPIEXEC = shutil.which("mpiexec", path=os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()]))


def needs_mpi(test):
    skip = pytest.mark.skipif(not (MPIEXEC and distributed.is_available()), reason="needs the mpi extra")
    return pytest.mark.mpi(skip(test))


def run_python(*arguments, ranks=1, check=True, **environment):
    """Return the `CompletedProcess` of `python *arguments`, with `environment` added to this process's."""
    launcher = [MPIEXEC, "-n", str(ranks)] if ranks > 1 else []
    environment = os.environ | {"PYTHONIOENCODING": "utf-8"} | {name: str(value) for name, value in environment.items()}
    result = subprocess.run(
        [*launcher, sys.executable, *arguments],
        env=environment,
        capture_output=True,
        encoding=environment["PYTHONIOENCODING"],
        timeout=TIMEOUT,
    )
    assert result.returncode == 0 or not check, result.stderr
    return result
