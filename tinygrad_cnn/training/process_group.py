"""Collectives for a training run. Without `mpiexec`, the world size is 1 and nothing is communicated."""

from collections.abc import Callable
from typing import Any

from tinygrad_cnn import distributed


def initialize_if_launched() -> None:
    process_count = distributed.get_launched_process_count()
    if process_count > 1 and not distributed.is_initialized():
        try:
            distributed.init_process_group()
        except (ImportError, RuntimeError) as error:
            raise ValueError(f"mpiexec started {process_count} processes, but {error}") from None


def get_world_size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def get_rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def all_gather[T](value: T) -> list[T]:
    values = [value]
    if get_world_size() > 1:
        distributed.all_gather_object(values, value)
    return values


def call_on_rank_zero[T](function: Callable[[], T]) -> T:
    """Call `function` on rank 0 only, and return its result on every rank."""
    results: list[Any] = [function() if get_rank() == 0 else None]
    if get_world_size() > 1:
        distributed.broadcast_object_list(results)
    return results[0]
