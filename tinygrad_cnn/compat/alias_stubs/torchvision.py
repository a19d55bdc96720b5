"""Installs the alias in a multiprocessing worker that imports `torchvision`."""

import sys

from tinygrad_cnn.compat.alias import import_aliased_module, serve_as_torch

sys.modules[__name__] = import_aliased_module("torchvision")
serve_as_torch()
