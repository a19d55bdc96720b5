import sys
from pathlib import Path

import pytest
from support.processes import needs_mpi, run_python

from tinygrad_cnn import distributed, nn, ones
from tinygrad_cnn.utils.data import DistributedSampler


def run_scenario(scenario):
    return run_python(Path(__file__).with_name("two_ranks.py"), scenario, ranks=2, check=False)


@needs_mpi
def test_two_ranks_step_as_one_process_does_on_the_concatenated_batch():
    result = run_scenario("compare")
    assert (result.returncode, result.stdout.count("passed")) == (0, 2), result.stderr


@needs_mpi
@pytest.mark.parametrize(
    "scenario, cause",
    [
        ("raise", "rank 1 failed"),
        ("exit", "rank 1 called destroy_process_group"),
        ("timeout", "did not call barrier within"),
    ],
)
def test_failure_or_exit_of_one_rank_aborts_all(scenario, cause):
    result = run_scenario(scenario)
    assert result.returncode != 0 and cause in result.stderr


@needs_mpi
def test_processes_that_torchrun_started_do_not_train_separately():
    source = "from tinygrad_cnn import distributed; distributed.init_process_group()"
    assert "mpiexec -n" in run_python("-c", source, check=False, RANK=0, WORLD_SIZE=2).stderr


def test_missing_mpi4py_error_names_the_packages(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    monkeypatch.setenv("PMI_SIZE", "2")
    assert distributed.get_launched_process_count() == 2
    with pytest.raises(ImportError, match="pip install mpi4py"):
        distributed.init_process_group()
    with pytest.raises(ValueError, match="init_process_group"):
        distributed.get_rank()


def test_the_sampler_yields_equal_shards_in_a_new_order_each_epoch():
    samplers = [DistributedSampler(range(20), 3, rank) for rank in range(3)]
    shards = [list(sampler) for sampler in samplers]
    assert [len(shard) for shard in shards] == [7, 7, 7]
    assert {index for shard in shards for index in shard} == set(range(20))
    samplers[0].set_epoch(1)
    assert list(samplers[0]) != shards[0]


def test_data_parallel_keeps_pytorchs_key_names():
    model = nn.DataParallel(nn.Linear(2, 3))
    assert list(model.state_dict()) == ["module.weight", "module.bias"]
    assert model(ones(4, 2)).shape == (4, 3)
