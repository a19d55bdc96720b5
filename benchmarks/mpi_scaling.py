"""CNN9's training throughput with one process and with two, each on one thread at batch 64.

Usage: mpiexec -n 2 python benchmarks/mpi_scaling.py
Short turns alternate, so that a change in the machine's speed touches every case alike.
"""

import statistics
import time

import tinygrad_cnn as torch
from tinygrad_cnn import distributed, models, nn

BATCH, STEPS, ROUNDS = 64, 30, 30


def seconds_per_step(model: nn.Module, adamw: torch.optim.Optimizer) -> float:
    images, labels = torch.randn(BATCH, 1, 28, 28), torch.randint(10, (BATCH,))
    start = time.perf_counter()
    for _ in range(STEPS):
        adamw.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        adamw.step()
    return (time.perf_counter() - start) / STEPS


def slowest(seconds: float) -> float:
    value = torch.tensor(seconds)
    distributed.all_reduce(value, distributed.ReduceOp.MAX)
    return value.item()


def main() -> None:
    distributed.init_process_group()
    torch.set_num_threads(1)
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    lone, shared = (
        (model, torch.optim.AdamW(model.parameters()))
        for model in (models.CNN9(), nn.parallel.DistributedDataParallel(models.CNN9()))
    )
    rates: dict[str, list[float]] = {"one process": [], "all, sharing nothing": [], "all, on one model": []}
    for turn in range(ROUNDS):
        apart = slowest(seconds_per_step(*lone))
        together = slowest(seconds_per_step(*shared))
        # Waiting inside MPI keeps a core busy, so the others sleep while one works alone.
        alone = slowest(seconds_per_step(*lone) if rank == turn % ranks else time.sleep(apart * STEPS) or 0.0)
        for rate, found in zip(rates.values(), (1 / alone, ranks / apart, ranks / together)):
            rate.append(BATCH * found)
    if rank == 0:
        for name, rate in rates.items():
            ratio = statistics.median(many / one for many, one in zip(rate, rates["one process"]))
            print(f"{name}: {statistics.median(rate):,.0f} images/s, {ratio:.2f}x")


if __name__ == "__main__":
    main()
