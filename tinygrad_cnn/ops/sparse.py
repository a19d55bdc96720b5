"""Multiplication by a sparse matrix along a dimension of a tensor."""

from tinygrad_cnn.backends import primitives
from tinygrad_cnn.backends.sparse import SparseMatrix
from tinygrad_cnn.core.graph import Gradients, record
from tinygrad_cnn.core.tensor import Tensor


def apply_sparse_matrices(op: str, x: Tensor, axis: int, *matrices: SparseMatrix) -> Tensor:
    """Multiply `x` by `matrices[k]` along dimension `axis + k`, for each k."""

    def backward(grad: Tensor) -> Gradients:
        """The op is linear, so the gradient is multiplied by the transposed matrices."""
        return (apply_sparse_matrices(op, grad, axis, *(matrix.transposed for matrix in matrices)),)

    return record(op, primitives.apply_sparse_matrices(x.array, axis, matrices), (x,), backward)
