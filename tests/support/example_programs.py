"""Run every example in one process, with whichever `torch` that process imports."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = sorted((ROOT / "examples").glob("*.py"))
STEPS = "20"


def assert_examples_learn(command, directory, environment=None):
    result = subprocess.run([*command, __file__], cwd=directory, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    losses = re.findall(r": (\S+) -> (\S+)", result.stdout)
    assert len(losses) == len(EXAMPLES) >= 8
    for example, (initial_loss, final_loss) in zip(EXAMPLES, losses):
        assert float(final_loss) < 0.9 * float(initial_loss), example.name


if __name__ == "__main__":
    for example in EXAMPLES:
        sys.argv = [str(example), STEPS]
        runpy.run_path(str(example), run_name="__main__")
