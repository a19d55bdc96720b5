"""Where older PyTorch programs import `Variable` from."""

from tinygrad_cnn.compat.legacy_types import Variable

__all__ = ["Variable"]
