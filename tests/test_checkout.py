"""The tests import this checkout, even where another copy of the package is installed."""

from pathlib import Path

from support.processes import run_python

import tinygrad_cnn

EXPECTED = Path(__file__).resolve().parents[1] / "tinygrad_cnn" / "__init__.py"


def test_this_process_imports_the_checkout():
    assert EXPECTED.samefile(tinygrad_cnn.__file__)


def test_subprocesses_import_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert EXPECTED.samefile(run_python("-c", "import tinygrad_cnn; print(tinygrad_cnn.__file__)").stdout.strip())
