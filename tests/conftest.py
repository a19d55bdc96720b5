import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from support import fake_cupy
from support.budget import scale_example_count

import tinygrad_cnn as torch
from tinygrad_cnn import backends

ROOT = Path(__file__).resolve().parents[1]
KERNEL_TESTS = ROOT / "tests/backends/cpu"
# pyproject.toml puts the checkout ahead of an installed copy in this process; this does so in subprocesses.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))

settings.register_profile(
    "seeded",
    max_examples=scale_example_count(25),
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    """Run the whole suite on several cores, unless `-n` is given: most of its time is single-threaded."""
    is_default = not config.option.file_or_dir and config.getoption("numprocesses", 0) is None
    if is_default and not hasattr(config, "workerinput"):
        config.option.numprocesses, config.option.maxprocesses, config.option.dist = "logical", 4, "worksteal"


def pytest_make_collect_report(collector):
    """Skip the modules of tests/backends/cpu before their imports fail, if there is no working Numba."""
    is_kernel_module = isinstance(collector, pytest.Module) and collector.path.is_relative_to(
        ROOT / "tests/backends/cpu"
    )
    if is_kernel_module and not backends.has_cpu_kernels():
        return pytest.CollectReport(collector.nodeid, "skipped", (str(collector.path), 1, "needs Numba"), [])


GPU = "cuda" if torch.cuda.is_available() else "fake"


@pytest.fixture
def fake_gpu(monkeypatch):
    """Make "cuda" mean the strict fake of CuPy."""
    monkeypatch.setitem(sys.modules, "cupy", fake_cupy.cupy)
    monkeypatch.setitem(sys.modules, "cupyx.scipy.special", fake_cupy.special)
    torch.cuda.device_count.cache_clear()
    yield fake_cupy
    torch.cuda.device_count.cache_clear()


@pytest.fixture
def cuda(request):
    """The GPU or, if there is none, a fake."""
    if GPU == "fake":
        request.getfixturevalue("fake_gpu")
    return "cuda"


@pytest.fixture(params=["cpu", GPU])
def device(request):
    return "cpu" if request.param == "cpu" else request.getfixturevalue("cuda")


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
