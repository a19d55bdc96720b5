"""The thread pool that kernels run on.

A kernel is a serial function that runs one numbered job. The caller writes its address to the shared `job_queue`,
and assigns each thread a range of jobs. A thread that finishes its range steals jobs from the others, so one that
is asleep or preempted does not delay the launch.
"""

import atexit
import ctypes
import functools
import os
import platform
import sys
import threading
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tinygrad_cnn.backends import threads
from tinygrad_cnn.backends.cpu.allocator import get_scratch
from tinygrad_cnn.backends.cpu.jit import jit_cached, jit_inline

# Indices into `job_queue`. Fields that different threads write are on different cache lines.
CACHE_LINE = 16
THREAD_COUNT, YIELD_FUNCTION, IS_SHUT_DOWN = 0, 1, 2
IS_BUSY = CACHE_LINE
FUNCTION, ARGUMENTS, DONE_COUNT, FAILURE_COUNT = range(2 * CACHE_LINE, 2 * CACHE_LINE + 4)
JOB_RANGES = 3 * CACHE_LINE  # one per thread: its next job in the low 32 bits, and its end in the high 32
LOW_BITS = 2**32 - 1
JOIN_SPINS = 2**19  # polls of DONE_COUNT before the caller starts to yield its core
IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
POLL_SPINS = 256 if IS_X86 else 8192  # polls for jobs between a worker's yields: a few microseconds
MAX_YIELDS = 500  # consecutive idle yields before a worker sleeps
_I64 = ir.IntType(64)
_JOB_TYPE = ir.FunctionType(_I64, [_I64] * 3)  # (address of the arguments, job, thread) -> whether it failed


def _define_atomic(operation: str) -> Any:
    @intrinsic
    def atomic(typing: Any, job_queue: Any, index: Any, value: Any) -> tuple:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pointer = builder.gep(context.make_array(job_queue)(context, builder, values[0]).data, [values[1]])
            if operation == "load":
                return builder.load_atomic(pointer, "acquire", 8)
            return builder.atomic_rmw(operation, pointer, values[2], "acq_rel")

        return types.int64(job_queue, types.intp, types.int64), emit

    return atomic


_atomic_load, _atomic_add, _atomic_swap = map(_define_atomic, ["load", "add", "xchg"])  # each returns the old value


@intrinsic
def _call_job(typing: Any, function: Any, arguments: Any, job: Any, thread: Any) -> tuple:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.call(builder.inttoptr(values[0], _JOB_TYPE.as_pointer()), values[1:])

    return types.int64(*[types.int64] * 4), emit


def _takes_scratch(body: Callable) -> bool:
    return body.__code__.co_varnames[1] == "thread"


@intrinsic
def _create_job_function(typing: Any, body: Any, arguments: Any) -> tuple:
    """Return the addresses of a C function that runs one job of `body`, and of its `arguments`."""
    index_count = 2 if _takes_scratch(body.dispatcher.py_func) else 1
    call = typing.resolve_function_type(body, (*[types.int64] * index_count, *arguments), {})

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments_address = cgutils.alloca_once_value(builder, values[1])
        function = ir.Function(builder.module, _JOB_TYPE, builder.module.get_unique_name("job"))
        function.linkage = "internal"
        job_builder = ir.IRBuilder(function.append_basic_block())
        packed = job_builder.load(job_builder.inttoptr(function.args[0], arguments_address.type))
        result = body.dispatcher.overloads[call.args]
        context.add_linking_libs([result.library])
        call_arguments = [*function.args[1 : 1 + index_count], *cgutils.unpack_tuple(job_builder, packed)]
        status, _ = context.call_internal_no_propagate(job_builder, result.fndesc, call, call_arguments)
        job_builder.ret(job_builder.zext(status.is_error, _I64))
        pair = [builder.ptrtoint(function, _I64), builder.ptrtoint(arguments_address, _I64)]
        return context.make_tuple(builder, signature.return_type, pair)

    return types.UniTuple(types.int64, 2)(body, arguments), emit


@jit_inline
def _drain_queue(job_queue: Any, thread: int) -> int:
    """Run jobs until none is left, starting with the range of `thread`. Return how many it ran."""
    size, done_count = job_queue[THREAD_COUNT], 0
    for offset in range(size):
        index = JOB_RANGES + (thread + offset) % size * CACHE_LINE
        job_range = _atomic_load(job_queue, index, 0)
        while job_range & LOW_BITS < job_range >> 32:
            job_range = _atomic_add(job_queue, index, 1)
            if job_range & LOW_BITS < job_range >> 32:  # unless another thread took the last job
                function, arguments = _atomic_load(job_queue, FUNCTION, 0), _atomic_load(job_queue, ARGUMENTS, 0)
                if _call_job(function, arguments, job_range & LOW_BITS, thread):
                    _atomic_add(job_queue, FAILURE_COUNT, 1)
                done_count += 1
            job_range += 1
    if done_count:
        _atomic_add(job_queue, DONE_COUNT, done_count)
    return done_count


@jit_inline
def _run_jobs(job_queue: Any, job_count: int, function: int, arguments: int) -> int:
    size, failure_count = job_queue[THREAD_COUNT], 0
    if job_count == 1 or size == 1 or _atomic_swap(job_queue, IS_BUSY, 1):  # another Python thread has the pool
        for job in range(job_count):
            failure_count += _call_job(function, arguments, job, 0)
        return failure_count
    job_queue[FUNCTION], job_queue[ARGUMENTS] = function, arguments
    job_queue[DONE_COUNT] = job_queue[FAILURE_COUNT] = 0
    for thread in range(size):
        start, end = job_count * thread // size, job_count * (thread + 1) // size
        _atomic_swap(job_queue, JOB_RANGES + thread * CACHE_LINE, end << 32 | start)
    _drain_queue(job_queue, np.int64(0))
    spin_count = 0
    while _atomic_load(job_queue, DONE_COUNT, 0) < job_count:
        spin_count += 1
        if spin_count > JOIN_SPINS:  # a worker was preempted during a job, and may need this core
            _call_job(job_queue[YIELD_FUNCTION], 0, 0, 0)
    failure_count = job_queue[FAILURE_COUNT]
    _atomic_swap(job_queue, IS_BUSY, 0)
    return failure_count


@intrinsic
def _pause(typing: Any) -> tuple:
    """Emit the spin-wait hint, which frees the core for its other hardware thread."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        if IS_X86:
            function_type = ir.FunctionType(ir.VoidType(), [])
            builder.call(cgutils.get_or_insert_function(builder.module, function_type, "llvm.x86.sse2.pause"), [])

    return types.void(), emit


@jit_inline
def _poll_for_jobs(job_queue: Any, thread: int) -> bool:
    for _ in range(POLL_SPINS):
        job_range = _atomic_load(job_queue, JOB_RANGES + thread * CACHE_LINE, 0)
        if job_range & LOW_BITS < job_range >> 32:
            return True
        _pause()
    return False


@jit_cached
def _run_worker(job_queue: Any, thread: int) -> None:
    """Poll `job_queue` until shutdown, or for MAX_YIELDS idle yields. Waking a thread takes longer than a kernel."""
    yield_count = 0
    while yield_count < MAX_YIELDS and not _atomic_load(job_queue, IS_SHUT_DOWN, 0):
        yield_count = 0 if _drain_queue(job_queue, thread) else yield_count + 1
        if not _poll_for_jobs(job_queue, thread):
            _call_job(job_queue[YIELD_FUNCTION], 0, 0, 0)


if sys.platform == "win32":
    _yield_cpu = ctypes.windll.kernel32.SwitchToThread
else:
    _yield_cpu = ctypes.CDLL(None).sched_yield


class _ThreadPool:
    def __init__(self, size: int) -> None:
        self.size = size
        self.job_queue = np.zeros(JOB_RANGES + size * CACHE_LINE, np.int64)
        self.job_queue[THREAD_COUNT] = size
        self.job_queue[YIELD_FUNCTION] = ctypes.c_int64.from_buffer(_yield_cpu).value
        self.wake_event, self.is_awake = threading.Event(), False
        self.workers = [threading.Thread(target=self._serve_jobs, args=(i,), daemon=True) for i in range(1, size)]
        if self.workers:
            _run_worker.compile((types.int64[::1], types.int64))
        for worker in self.workers:
            worker.start()

    def _serve_jobs(self, thread: int) -> None:
        while not self.job_queue[IS_SHUT_DOWN]:
            self.wake_event.wait()
            _run_worker(self.job_queue, thread)
            self.wake_event.clear()
            self.is_awake = False

    def shutdown(self) -> None:
        self.job_queue[IS_SHUT_DOWN] = 1
        for worker in self.workers:
            while worker.is_alive():
                self.wake_event.set()
                worker.join(0.001)


_pool = _ThreadPool(1)


def _wake_pool() -> np.ndarray:
    """Resize the pool to `threads.count` if necessary, wake its workers, and return its job queue."""
    global _pool
    pool = _pool
    if pool.size != threads.count:
        pool.shutdown()
        pool = _pool = _ThreadPool(threads.count)
    pool.is_awake = True
    pool.wake_event.set()
    return pool.job_queue


def _reset_pool() -> None:
    global _pool
    _pool = _ThreadPool(1)


def _resize_at_next_launch() -> None:
    _pool.is_awake = False


threads.on_change.append(_resize_at_next_launch)
atexit.register(lambda: _pool.shutdown())  # before the workers' machine code is unloaded
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_pool)  # threads do not survive a fork

_body: Any = None  # each kernel's copy of `_launch` has its own value


def _launch(job_queue: Any, job_count: int, *arguments: Any) -> int:
    function, arguments_address = _create_job_function(_body, arguments)
    return _run_jobs(job_queue, job_count, function, arguments_address)


def kernel(body: Any, *variant: object) -> Callable[..., None]:
    """Turn `body(job, *arguments)` into `kernel(job_count, *arguments)`, which runs every job in parallel.

    For a `body(job, thread, scratch, ...)`, the caller passes a size in place of `scratch`. The body gets a row of
    that many floats for each thread. A body that is specialized for some constants passes them as `variant`.
    """
    # Numba caches a function under its name, so `_launch` is copied under the name of the body.
    launch: Any = FunctionType(_launch.__code__, {**globals(), "_body": jit_inline(body)})
    launch.__qualname__ = "_".join(map(str, (body.__name__, *variant)))
    launch, takes_scratch = jit_cached(launch), _takes_scratch(body)

    def run(job_count: int, *arguments: Any) -> None:
        job_queue = _pool.job_queue if _pool.is_awake or job_count == 1 else _wake_pool()
        if takes_scratch:
            arguments = get_scratch(job_queue.item(THREAD_COUNT), arguments[0]), *arguments[1:]
        if launch(job_queue, job_count, *arguments):
            raise IndexError(f"the kernel {body.__name__} went out of bounds")

    return functools.wraps(body)(run)


@threads.cache_per_thread_count
def choose_job_count(work: int, min_work: int = 2**14) -> int:
    """Return the number of jobs for `work`, where `min_work` amortizes the overhead of one.

    A thread gets several jobs only if they are long, because a stolen job has its data in another core's cache.
    """
    max_count = 4 * work // min_work
    if max_count < threads.count:
        return max_count or 1
    return threads.count * min(max_count // (16 * threads.count) or 1, 8)


def choose_part_count(term_count: int, min_term_count: int) -> int:
    """Return the number of partial sums of at least `min_term_count` terms: a power of two, to divide evenly."""
    return 1 << (term_count // min_term_count >> 1).bit_length()


@jit_inline
def get_job_range(job: int, job_count: int, item_count: int) -> tuple[int, int]:
    """Return the start and end of the items that `job` processes."""
    return item_count * job // job_count, item_count * (job + 1) // job_count


@jit_inline
def get_aligned_job_range(job: int, job_count: int, item_count: int) -> tuple[int, int]:
    """Like `get_job_range`, but divide floats only at cache lines."""
    start, end = get_job_range(job, job_count, (item_count + 15) // 16)
    return start * 16, min(end * 16, item_count)
