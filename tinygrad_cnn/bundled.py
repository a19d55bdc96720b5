"""Locate the data and weights that are distributed with the package."""

from pathlib import Path


def path(name: str) -> Path:
    """Return the path of `name`, such as "data/MNIST": inside the package in a wheel, beside it in a checkout."""
    package_directory = Path(__file__).resolve().parent
    for root in (package_directory / "_bundled", package_directory.parent):
        if (root / name).exists():
            return root / name
    raise FileNotFoundError(f"{name} is missing from this installation of tinygrad_cnn; reinstall the package")
