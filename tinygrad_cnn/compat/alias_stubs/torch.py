"""Installs the alias in a multiprocessing worker that imports `torch`."""

import sys

from tinygrad_cnn.compat.alias import import_aliased_module, serve_as_torch

sys.modules[__name__] = import_aliased_module("torch")
serve_as_torch()
