"""Data-parallel training: each rank holds a replica of the module and computes on a shard of each batch."""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tinygrad_cnn import distributed
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.nn.module import Module
from tinygrad_cnn.ops.backward_pass import queue_callback


def broadcast_state(module: Module, src: int = 0) -> None:
    """Copy the parameters and buffers of rank `src` to every rank."""
    for tensor in (*module.parameters(), *module.buffers()):
        distributed.broadcast(tensor, src)


@functools.lru_cache(4)
def _get_flat_buffer(shapes: tuple[tuple[int, ...], ...], dtype: np.dtype) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return a flat array and one view of it per shape. Cached, because page faults cost more than the all-reduce."""
    sizes = [math.prod(shape) for shape in shapes]
    flat = np.empty(sum(sizes), dtype)
    return flat, [segment.reshape(shape) for segment, shape in zip(np.split(flat, np.cumsum(sizes)), shapes)]


def average_gradients(
    module: Module, samples: int, share_buffers: bool = True, divisor: int | None = None
) -> list[int]:
    """Replace each gradient by its mean over the ranks, in one all-reduce. Return every rank's `samples`.

    Each rank is weighted by `samples`, the number that its mean loss covered, so the result is the gradient of the
    concatenated batch even if the shards differ in size. A rank with an empty shard passes 0. The weighted sum is
    divided by `divisor`, which defaults to the sum of `samples`.
    """
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    buffers = [buffer for buffer in module.buffers() if share_buffers and buffer.dtype.is_floating_point]
    arrays = [tensor.array for tensor in (*parameters, *buffers)]
    # Message layout: the gradients, the buffers, and one flag per parameter that has a gradient.
    shapes = (*(array.shape for array in arrays), (len(parameters),))
    dtype = np.result_type(np.float32, *{array.dtype for array in arrays})
    message, (*segments, has_gradient_flags) = _get_flat_buffer(shapes, dtype)

    sample_counts = distributed.check_collective("backward", message.nbytes, samples)
    if not any(sample_counts):
        return sample_counts
    for index, (parameter, segment) in enumerate(zip(parameters, segments)):
        has_gradient_flags[index] = samples > 0 and parameter.grad is not None
        if samples and parameter.grad is not None:
            np.multiply(parameter.grad.cpu().array, samples / (divisor or sum(sample_counts)), out=segment)
        else:
            segment[...] = 0
    # Buffers, such as batch norm's running_mean, are taken from the first rank that has samples.
    source_rank = [count > 0 for count in sample_counts].index(True)
    is_buffer_source = distributed.get_rank() == source_rank
    for buffer, segment in zip(buffers, segments[len(parameters) :]):
        segment[...] = buffer.cpu().array if is_buffer_source else 0

    distributed.all_reduce_array(message)

    for parameter, segment, has_gradient in zip(parameters, segments, has_gradient_flags):
        if not has_gradient:
            parameter.grad = None
            continue
        if parameter.grad is None:
            parameter.grad = parameter.detach().clone()
        distributed.write_array(parameter.grad, segment)
    for buffer, segment in zip(buffers, segments[len(parameters) :]):
        if not is_buffer_source:
            distributed.write_array(buffer, segment)
    if share_buffers:
        _broadcast_integer_buffers(module, source_rank)
    return sample_counts


def _broadcast_integer_buffers(module: Module, src: int) -> None:
    """Copy the buffers that a floating point message would round, in one broadcast."""
    if buffers := [buffer for buffer in module.buffers() if not buffer.dtype.is_floating_point]:
        arrays = [buffer.cpu().array for buffer in buffers]
        distributed.broadcast_object_list(arrays, src)
        for buffer, array in zip(buffers, arrays) if distributed.get_rank() != src else ():
            distributed.write_array(buffer, array)


class DistributedDataParallel(Module):
    """Broadcast rank 0's state of `module`, and average its gradients over the ranks in each `backward()`.

    The ranks have equal weights, as in PyTorch. `average_gradients` weights them by their sample counts.
    """

    _divisor: int | None = None  # of the summed gradients, inside `join`

    def __init__(
        self,
        module: Module,
        device_ids: Any = None,
        output_device: Any = None,
        *,
        broadcast_buffers: bool = True,
        find_unused_parameters: bool = False,
    ) -> None:
        super().__init__()
        self.module, self.broadcast_buffers = module, broadcast_buffers
        self._syncing = True
        broadcast_state(module)
        for parameter in module.parameters():
            if parameter.requires_grad:
                parameter.register_hook(self._schedule_averaging)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def _schedule_averaging(self, gradient: Tensor) -> None:
        if self._syncing:
            queue_callback(self._average_gradients)

    def _average_gradients(self) -> None:
        average_gradients(self.module, 1, self.broadcast_buffers, self._divisor)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Accumulate gradients locally. The first `backward()` after the block averages the accumulated gradients."""
        was_syncing, self._syncing = self._syncing, False
        try:
            yield
        finally:
            self._syncing = was_syncing

    @contextlib.contextmanager
    def join(self, optimizer: Any = None, *, divide_by_initial_world_size: bool = True) -> Iterator[None]:
        """Enclose a training loop in which the ranks have different numbers of batches.

        A rank that finishes early keeps stepping `optimizer`, if given, so that its optimizer state stays equal too.
        The summed gradients are divided by the world size, or else by the number of ranks that have not finished.
        """
        if isinstance(optimizer, bool):
            raise TypeError(f"join: pass divide_by_initial_world_size={optimizer} by keyword")
        self._divisor = distributed.get_world_size() if divide_by_initial_world_size else None
        try:
            yield
        finally:
            self._divisor = None
        # Join the other ranks' all-reduces with samples=0, then copy the state of a rank that missed no step.
        missed_step_count = 0
        while any(average_gradients(self.module, 0, self.broadcast_buffers)):
            missed_step_count += 1
            if optimizer is not None:
                optimizer.step()
        broadcast_state(self.module, distributed.check_collective("barrier", value=missed_step_count).index(0))


class DataParallel(Module):
    """Call `module` on its own device. Unlike PyTorch's, this wrapper does not split the batch over GPUs."""

    def __init__(self, module: Module, device_ids: Any = None, output_device: Any = None, dim: int = 0) -> None:
        super().__init__()
        self.module = module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)
