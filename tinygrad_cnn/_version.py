"""The version of the package, which `vision` also exports."""

__version__ = "0.1.0"
