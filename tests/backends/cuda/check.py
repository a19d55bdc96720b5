"""Check a real GPU: the device tests, training to 99.4% on MNIST, and the benchmark.

    python tests/backends/cuda/check.py [PYTEST_ARGUMENT ...]

The exit status is 1 if any of the three fails.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
MIN_ACCURACY = 0.994


def run_python(*arguments):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")]))}
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, env=environment).returncode == 0


def run_tests():
    # `-k` matches the names of directories, files and fixtures' parameters.
    paths = ["tests/backends/cuda", "tests/ops/test_op_table.py", "tests/viz/test_devices.py"]
    training_paths = ["tests/cli/test_train.py", "tests/training/test_trainer.py"]
    selection = "gpu or devices or cuda"
    return run_python("-m", "pytest", "-q", *paths, *training_paths, "-k", selection, *sys.argv[1:])


def check_accuracy(torch):
    with tempfile.TemporaryDirectory() as output_directory:
        return torch.training.train(out=output_directory, device="cuda").accuracy >= MIN_ACCURACY


def main():
    sys.path[0] = str(ROOT)  # check this checkout, not an installed copy
    import tinygrad_cnn as torch

    try:
        print(torch.cuda.get_device_name(), flush=True)
    except RuntimeError as error:
        sys.exit(str(error))
    results = {
        "tests": run_tests(),
        f"accuracy of at least {MIN_ACCURACY:.1%}": check_accuracy(torch),
        "benchmark": run_python("benchmarks/gpu.py"),
    }
    for name, has_passed in results.items():
        print(f"{'passed' if has_passed else 'FAILED'}: {name}")
    sys.exit(not all(results.values()))


if __name__ == "__main__":
    main()
