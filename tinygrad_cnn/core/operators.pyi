# For type checkers only: the full package gives Tensor the rest of PyTorch's methods.
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # mypy orders such an import last, after the ops that it refers to
    from tinygrad_cnn.ops.tensor_methods import TensorMethods

TensorOperators = TensorMethods
