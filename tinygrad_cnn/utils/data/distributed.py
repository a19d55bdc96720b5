"""Partitions a dataset among processes."""

import math
from collections.abc import Iterator, Sized

import numpy as np

from tinygrad_cnn import distributed
from tinygrad_cnn.random import Generator
from tinygrad_cnn.utils.data.sampler import Sampler, sample_permutation


class DistributedSampler(Sampler[int]):
    """Yields `indices[rank::num_replicas]` of a permutation that all processes share.

    The partitions have equal length: the first indices are repeated or, with `drop_last`, the last are dropped.
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        self.num_replicas = distributed.get_world_size() if num_replicas is None else num_replicas
        self.rank = distributed.get_rank() if rank is None else rank
        if not 0 <= self.rank < self.num_replicas:
            raise ValueError(f"Invalid rank {self.rank}: it must be in [0, {self.num_replicas - 1}]")
        self.dataset, self.shuffle, self.seed, self.drop_last = dataset, shuffle, seed, drop_last
        self.num_samples = (math.floor if drop_last else math.ceil)(len(dataset) / self.num_replicas)
        self.total_size, self.epoch = self.num_samples * self.num_replicas, 0

    def set_epoch(self, epoch: int) -> None:
        """Select the permutation. Call it before each epoch, with the same `epoch` in every process."""
        self.epoch = epoch

    def __len__(self) -> int:
        return self.num_samples

    def __iter__(self) -> Iterator[int]:
        count, generator = len(self.dataset), Generator().manual_seed(self.seed + self.epoch)
        indices = sample_permutation(count, generator) if self.shuffle else range(count)
        return iter(np.resize(indices, self.total_size)[self.rank :: self.num_replicas].tolist())
