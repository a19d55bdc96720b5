"""The `torch.distributed` API, implemented with MPI.

`mpiexec -n 2 python program.py` starts two processes, with ranks 0 and 1. Every rank must call the same
collectives in the same order.
"""

import atexit
import enum
import importlib.util
import os
import sys
import time
from datetime import timedelta
from typing import Any

import numpy as np

from tinygrad_cnn import devices
from tinygrad_cnn.backends import threads
from tinygrad_cnn.compat.unsupported import create_module_getattr
from tinygrad_cnn.core.tensor import Tensor

_COLLECTIVES = ["all_reduce", "all_gather", "barrier", "broadcast", "backward", "destroy_process_group"]
_communicator: Any = None  # MPI.COMM_WORLD, while the process group is initialized
_timeout: timedelta | None = None
_pending_buffers: list[Any] = []  # of timed-out collectives, which MPI cannot cancel and may still write to


class ReduceOp(enum.Enum):
    """The reductions that `all_reduce` supports."""

    SUM = "SUM"
    AVG = "AVG"
    PRODUCT = "PROD"
    MIN = "MIN"
    MAX = "MAX"


def get_launched_process_count() -> int:
    """Return the number of processes that `mpiexec` started, or 1. This does not require mpi4py."""
    return int(os.environ.get("OMPI_COMM_WORLD_SIZE") or os.environ.get("PMI_SIZE") or 1)


def is_available() -> bool:
    """Return whether mpi4py is installed."""
    return importlib.util.find_spec("mpi4py") is not None


def is_initialized() -> bool:
    """Return whether the process group is initialized."""
    return _communicator is not None


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
) -> None:
    """Join the processes that `mpiexec` started. MPI is the transport for every `backend` and `init_method`.

    A collective raises RuntimeError if another rank has not called it within `timeout`.
    """
    global _communicator, _timeout
    if is_initialized():
        raise ValueError("the process group is already initialized")
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise ImportError(
            "distributed training requires the mpi extra: pip install mpi4py mpich (on Windows, impi-rt for mpich)"
        ) from error
    world = MPI.COMM_WORLD
    if get_launched_process_count() > 1 and world.size == 1:
        raise RuntimeError("mpiexec and mpi4py use different MPI implementations, so every process has world_size=1")
    if world_size == -1 and "RANK" in os.environ:  # set by torchrun, whose processes MPI does not connect
        world_size = int(os.environ.get("WORLD_SIZE", -1))
    if world_size not in (-1, world.size) or rank not in (-1, world.rank):
        raise ValueError(
            f"rank={rank} and world_size={world_size} do not match MPI's rank {world.rank} and size {world.size}; "
            "start the program with mpiexec -n COUNT"
        )
    _communicator, _timeout = world, timeout
    _partition_cores(world.Split_type(MPI.COMM_TYPE_SHARED))
    previous_hook = sys.excepthook

    def report_and_abort(error_type: type[BaseException], error: BaseException, traceback: Any) -> None:
        previous_hook(error_type, error, traceback)
        abort()

    sys.excepthook = report_and_abort
    atexit.register(destroy_process_group)


def _partition_cores(host_communicator: Any) -> None:
    """Divide the thread count among the ranks on this host that have overlapping CPU affinities."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
    rank_count = sum(bool(cores & other_cores) for other_cores in host_communicator.allgather(cores))
    threads.set_num_threads(max(1, min(threads.get_num_threads(), len(cores) // rank_count)))
    host_communicator.Free()


def abort(status: int = 1) -> None:
    """Terminate every rank with exit code `status`, so that none blocks in a collective."""
    if is_initialized() and _communicator.size > 1:
        sys.stdout.flush()
        sys.stderr.flush()
        time.sleep(0.1)  # lets mpiexec forward the output
        _communicator.Abort(status)


def destroy_process_group() -> None:
    """Wait for every rank, then leave the process group. This is also called at exit."""
    global _communicator, _timeout
    if is_initialized():
        _timeout = None  # Rank 0 may continue alone, to evaluate or save the model.
        try:
            check_collective("destroy_process_group")
        except RuntimeError as error:
            print(f"error: {error}", file=sys.stderr)
            abort()
        _communicator = None


def _get_communicator() -> Any:
    if not is_initialized():
        raise ValueError("the process group has not been initialized; call distributed.init_process_group()")
    return _communicator


def get_rank() -> int:
    """Return this process's index, from 0 to `get_world_size() - 1`."""
    return _get_communicator().rank


def get_world_size() -> int:
    """Return the number of processes in the group."""
    return _get_communicator().size


def check_collective(name: str, size: int = 0, value: int = 0) -> list[int]:
    """Return every rank's `value`. Raise, instead of deadlocking, if the ranks differ in `name` or `size` (bytes)."""
    signature, gathered = [_COLLECTIVES.index(name), size], np.empty((get_world_size(), 3), np.int64)
    message, start_time = np.array([*signature, value], np.int64), time.monotonic()
    request = _communicator.Iallgather(message, gathered)
    while _timeout is not None and not request.Test():
        if time.monotonic() - start_time > _timeout.total_seconds():
            _pending_buffers.append((message, gathered))
            raise RuntimeError(f"another rank did not call {name} within timeout={_timeout}")
    request.Wait()
    rows = gathered.tolist()
    if any(row[:2] != signature for row in rows):
        calls = ", ".join(
            f"rank {rank} called {_COLLECTIVES[index]}" + (f" ({byte_count:,} bytes)" if byte_count else "")
            for rank, (index, byte_count, _) in enumerate(rows)
        )
        if _COLLECTIVES.index("backward") in gathered[:, 0]:
            calls += ". If the ranks have different batch counts, train inside `with model.join():`"
        raise RuntimeError(f"mismatched collectives: {calls}")
    return [row[2] for row in rows]


def all_reduce_array(values: np.ndarray, op: ReduceOp = ReduceOp.SUM) -> None:
    """Reduce `values` across the ranks, in place. The caller must call `check_collective` first."""
    from mpi4py import MPI

    _communicator.Allreduce(MPI.IN_PLACE, values, getattr(MPI, op.value))


def _copy_to_host(tensor: Tensor) -> np.ndarray:
    return np.array(tensor.detach().cpu().numpy(), order="C")


def write_array(tensor: Tensor, values: np.ndarray) -> None:
    """Copy the host array `values` into `tensor`, without recording a graph."""
    tensor.array[...] = devices.move(values, tensor.device)
    tensor.bump_version()


def barrier() -> None:
    """Block until every rank has called `barrier`."""
    check_collective("barrier")


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM) -> None:
    """Replace `tensor`, on every rank, with the elementwise reduction `op` of all ranks' tensors."""
    values = _copy_to_host(tensor)
    if values.dtype in (np.float16, np.bool_):  # MPI has no arithmetic reductions for these dtypes
        values = values.astype(np.float32)
    check_collective("all_reduce", values.nbytes)
    all_reduce_array(values, ReduceOp.SUM if op is ReduceOp.AVG else op)
    write_array(tensor, np.asarray(values / get_world_size()) if op is ReduceOp.AVG else values)


def broadcast(tensor: Tensor, src: int = 0) -> None:
    """Copy rank `src`'s `tensor` into every other rank's."""
    values = _copy_to_host(tensor)
    check_collective("broadcast", values.nbytes)
    _communicator.Bcast(values.reshape(-1).view(np.uint8), src)
    write_array(tensor, values)


def broadcast_object_list(object_list: list[Any], src: int = 0) -> None:
    """Copy rank `src`'s `object_list` of picklable objects into every other rank's."""
    check_collective("broadcast")
    object_list[:] = _communicator.bcast(object_list, src)


def all_gather_object(object_list: list[Any], obj: object) -> None:
    """Fill `object_list` with every rank's picklable `obj`, in rank order."""
    check_collective("all_gather")
    object_list[:] = _communicator.allgather(obj)


def all_gather(tensor_list: list[Tensor], tensor: Tensor) -> None:
    """Copy every rank's `tensor` into `tensor_list`, in rank order."""
    gathered: list[np.ndarray] = []
    all_gather_object(gathered, _copy_to_host(tensor))
    for target, values in zip(tensor_list, gathered, strict=True):
        if target.shape != values.shape or target.array.dtype != values.dtype:
            raise ValueError(
                f"all_gather: tensor_list has a {target.dtype} tensor of shape {tuple(target.shape)}, "
                f"but a rank sent {values.dtype} of shape {values.shape}"
            )
        write_array(target, values)


globals()["__getattr__"] = create_module_getattr(__name__)
