"""The program that test_distributed.py runs on two MPI ranks. The argument selects the scenario."""

import copy
import os
import sys
import time
from datetime import timedelta

import tinygrad_cnn as torch
import tinygrad_cnn.distributed as dist
from tinygrad_cnn import nn
from tinygrad_cnn.nn.parallel import DistributedDataParallel, average_gradients, broadcast_state

dist.init_process_group("gloo", timeout=timedelta(seconds=1) if sys.argv[1] == "timeout" else None)
rank = dist.get_rank()
torch.manual_seed(0)
IMAGES, LABELS = torch.randn(8, 1, 6, 6), torch.randint(3, (8,))
torch.manual_seed(rank + 1)  # so that the ranks build different weights


def create_network(*extra_layers):
    return nn.Sequential(nn.Conv2d(1, 2, 3), *extra_layers, nn.ReLU(), nn.Flatten(), nn.Linear(32, 3))


def run_backward(model, indices):
    nn.functional.cross_entropy(model(IMAGES[indices]), LABELS[indices]).backward()


def run_step(model, sgd, indices):
    sgd.zero_grad()
    run_backward(model, indices)
    sgd.step()


def create_distributed_and_local():
    distributed = DistributedDataParallel(create_network())
    pair = distributed, copy.deepcopy(distributed.module)
    return [(model, torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)) for model in pair]


def assert_close(distributed, local):
    for actual, expected in zip(distributed[0].parameters(), local[0].parameters(), strict=True):
        assert torch.allclose(actual, expected, atol=1e-6)
    assert_equal_across_ranks(distributed[0].state_dict())


def assert_equal_across_ranks(state):
    states = []
    dist.all_gather_object(states, {name: value.tolist() for name, value in state.items()})
    assert states[0] == states[1]


def check_concatenated_batch():
    distributed, local = create_distributed_and_local()
    for _ in range(2):
        run_step(*distributed, slice(4, None) if rank else slice(4))
        run_step(*local, slice(None))
        assert_close(distributed, local)


def check_weighting_by_sample_count():
    broadcast_state(network := create_network())
    local = copy.deepcopy(network)
    run_backward(local, slice(None))
    for boundary in (4, 5, 1, 8):  # equal shards, unequal shards, and an empty shard
        indices = slice(boundary, None) if rank else slice(boundary)
        network.zero_grad()
        run_backward(network, indices)
        average_gradients(network, len(LABELS[indices]))
        for actual, expected in zip(network.parameters(), local.parameters(), strict=True):
            assert torch.allclose(actual.grad, expected.grad, atol=1e-6)


def check_time_major_batches():
    """Both ranks have four sequences, of length 2 on one and 7 on the other."""
    model = DistributedDataParallel(nn.GRU(3, 2))
    local = copy.deepcopy(model.module)
    batches = [IMAGES.flatten()[: length * 12].view(length, 4, 3) for length in (2, 7)]
    model(batches[rank])[1].mean().backward()
    torch.cat([local(batch)[1] for batch in batches], 1).mean().backward()
    assert torch.allclose(model.module.weight_ih_l0.grad, local.weight_ih_l0.grad, atol=1e-6)


def check_uneven_batch_counts():
    distributed, local = create_distributed_and_local()
    for divide_by_initial_world_size in (True, False):
        with distributed[0].join(distributed[1], divide_by_initial_world_size=divide_by_initial_world_size):
            for indices in [slice(3, 6), slice(6, 8)] if rank else [slice(3)]:
                run_step(*distributed, indices)
        run_step(*local, slice(6))
        local[1].zero_grad()
        run_backward(local[0], slice(6, 8))
        for parameter in local[0].parameters():
            parameter.grad /= 2 if divide_by_initial_world_size else 1
        local[1].step()
        assert_close(distributed, local)


def check_accumulation():
    (distributed, _), (local, _) = create_distributed_and_local()
    with distributed.no_sync():
        run_backward(distributed, slice(2 * rank, 2 * rank + 2))
    run_backward(distributed, slice(2 * rank + 4, 2 * rank + 6))
    run_backward(local, slice(None))
    assert torch.allclose(distributed.module[0].weight.grad, 2 * local[0].weight.grad, atol=1e-6)


def check_buffers_and_unused_parameters():
    module = create_network(nn.BatchNorm2d(2))
    module.unused = nn.Parameter(torch.ones(1))
    model = DistributedDataParallel(module)
    module.register_buffer("counter", torch.tensor(2**40 + rank))
    run_step(model, torch.optim.Adam(model.parameters()), slice(rank, None, 2))
    assert module.unused.grad is None and module[1].running_mean.abs().sum() > 0
    assert_equal_across_ranks(model.state_dict())


def check_collectives():
    total, mean, maximum = torch.tensor(rank + 1), torch.tensor([rank + 1.0]), torch.tensor([rank, -rank])
    dist.all_reduce(total)
    dist.all_reduce(mean, dist.ReduceOp.AVG)
    dist.all_reduce(maximum, dist.ReduceOp.MAX)
    assert (total.item(), mean.item(), maximum.tolist()) == (3, 1.5, [1, 0])
    ranks = [torch.zeros(1), torch.zeros(1)]
    dist.all_gather(ranks, torch.tensor([float(rank)]))
    assert [tensor.item() for tensor in ranks] == [0, 1]
    try:
        dist.all_gather([torch.zeros(3), torch.zeros(3)], torch.ones(1))
    except ValueError as error:
        assert "shape (3,)" in str(error)
    else:
        raise AssertionError("all_gather broadcast a tensor to another shape")
    thread_count = torch.tensor(torch.get_num_threads())
    dist.all_reduce(thread_count)
    assert thread_count <= max(2, os.cpu_count())


if sys.argv[1] == "compare":
    for scenario in (
        check_concatenated_batch,
        check_weighting_by_sample_count,
        check_time_major_batches,
        check_uneven_batch_counts,
        check_accumulation,
        check_buffers_and_unused_parameters,
        check_collectives,
    ):
        scenario()
    print(f"rank {rank} passed")
elif sys.argv[1] == "timeout":
    time.sleep(60 * rank)
    dist.barrier()
else:
    distributed, _ = create_distributed_and_local()
    if rank == 1 and sys.argv[1] == "raise":
        raise ValueError("rank 1 failed")
    if rank == 1:
        sys.exit(0)
    run_step(*distributed, slice(None))
