"""Reading and writing by index along one dimension. Each op reduces to indices into the flattened tensor."""

import math
from typing import Any

import numpy as np

from tinygrad_cnn.backends import Array, namespace
from tinygrad_cnn.backends.primitives import find_invalid_index
from tinygrad_cnn.backends.sparse import SparseMatrix
from tinygrad_cnn.compat.keywords import accept_keyword_aliases
from tinygrad_cnn.core.dispatch import copy_array
from tinygrad_cnn.core.graph import Gradients, record
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.errors import create_tensor_type_error
from tinygrad_cnn.ops.arguments import Operand, cast_value, clear_view, is_tensor, normalize_dim, scale_by_alpha
from tinygrad_cnn.ops.sparse import apply_sparse_matrices


def _take(x: Tensor, flat_index: Tensor) -> Tensor:
    """x.flatten()[flat_index]"""
    shape = x.array.shape

    def backward(grad: Tensor, flat_index: Tensor) -> Gradients:
        """The gradient is scatter-added at the same indices, so duplicate indices accumulate."""
        return (add_at(grad, flat_index, shape),)

    result = x.array.take(flat_index.array.ravel()).reshape(flat_index.array.shape)
    return record("gather", result, (x,), backward, saved=(flat_index,))


def _put(base: Tensor, flat_index: Tensor, values: Tensor, accumulate: bool) -> Tensor:
    """Return a copy of `base` with `values` written or added at `flat_index`, which has the shape of `values`."""
    if accumulate and values.element_size() < 4:  # in float16 2048 + 1 is 2048, and CuPy has no add.at for int8
        widen = Tensor.float if values.dtype.is_floating_point else Tensor.int
        return _put(widen(base), flat_index, widen(values), accumulate).to(base.dtype)

    def backward(grad: Tensor, flat_index: Tensor) -> Gradients:
        """`values` receives the gradient gathered at the indices; an overwritten element of `base` receives 0."""
        base_grad = grad if accumulate else _put(grad, flat_index, grad.new_zeros(flat_index.shape), False)
        return _take(grad, flat_index), base_grad

    xp, result = namespace(base.array, values.array), copy_array(base.array)
    if accumulate:
        xp.add.at(result.ravel(), flat_index.array.ravel(), values.array.ravel())
    else:
        result.ravel()[flat_index.array.ravel()] = values.array.ravel()
    return record("scatter_add" if accumulate else "scatter", result, (values, base), backward, saved=(flat_index,))


def add_at(values: Tensor, flat_index: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Return zeros of `shape`, with `values` added at `flat_index`, which has the shape of `values`."""
    zeros = values.wrap(namespace(values.array).zeros(shape, values.array.dtype))
    return _put(zeros, flat_index, values, accumulate=True)


def _check_index(op: str, x: Tensor, axis: int, index: Tensor, error_type: type[Exception]) -> Array:
    """Return `index` as an int64 array. NumPy would accept a negative index, and CuPy would wrap any index."""
    namespace(x.array, index.array)  # raises if the devices differ
    size = x.shape[axis] if x.ndim else 1
    if index.numel() and index.array.dtype not in (np.int64, np.int32):
        raise RuntimeError(f"{op} expects int64 indices, but got {index.dtype}. Convert with .long()")
    if (invalid := find_invalid_index(index.array, 0, size, False)) is not None:
        raise error_type(f"{op}: index {invalid} is out of bounds for a dimension of size {size}")
    return index.array.astype(np.int64, copy=False)


def _parse_element_index(op: str, x: Tensor, axis: int, index: Tensor) -> Tensor:
    """Check the `index` of gather or scatter, and return it as indices into the flattened `x`."""
    shape, index_shape = x.array.shape or (1,), index.array.shape or (1,)
    if len(index_shape) != len(shape) or any(index_shape[d] > shape[d] for d in range(len(shape)) if d != axis):
        raise RuntimeError(
            f"{op}: index.shape={index_shape} must have as many dimensions as input.shape={shape} (see unsqueeze), "
            f"and may exceed it only in dimension {axis}"
        )
    flat_index = _check_index(op, x, axis, index, RuntimeError).reshape(index_shape) * math.prod(shape[axis + 1 :])
    for dim, length in enumerate(index_shape):
        if dim != axis:
            offsets = namespace(flat_index).arange(length) * math.prod(shape[dim + 1 :])
            flat_index += offsets.reshape(length, *[1] * (len(shape) - dim - 1))
    return x.wrap(flat_index)


@accept_keyword_aliases
def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """With dim=1, out[i, j] = input[i, index[i, j]]."""
    axis = normalize_dim(dim, input.ndim)
    if index.numel() == 0:
        return input.flatten()[:0].reshape(index.shape).clone()
    out = _take(input, _parse_element_index("gather", input, axis, index))
    return out if index.ndim else clear_view(out.reshape(()))


def _scatter(op: str, input: Tensor, dim: int, index: Tensor, src: Any) -> Tensor:
    axis = normalize_dim(dim, input.ndim)
    if is_tensor(src) and src.array.dtype != input.array.dtype:
        raise RuntimeError(f"{op} needs one dtype, but input is {input.dtype} and src is {src.dtype}")
    if index.numel() == 0:
        return input + src.flatten()[:0].sum(dtype=input.dtype) if is_tensor(src) else input.clone()
    flat_index = _parse_element_index(op, input, axis, index)
    values = src if is_tensor(src) else cast_value(src, input).to(input.device).expand(flat_index.shape)
    index_shape, src_shape = flat_index.array.shape, values.array.shape or (1,)
    if len(index_shape) != len(src_shape) or any(length > size for length, size in zip(index_shape, src_shape)):
        raise RuntimeError(f"{op}: src.shape={src_shape} must be at least index.shape={index_shape} in each dimension")
    if values.shape != index_shape:
        values = values.reshape(src_shape)[tuple(map(slice, index_shape))]
    return _put(input, flat_index, values, accumulate=op == "scatter_add")


@accept_keyword_aliases
def scatter(
    input: Tensor, dim: int, index: Tensor, src: Operand | None = None, *, value: float | None = None
) -> Tensor:
    """With dim=1, a copy of `input` in which out[i, index[i, j]] = src[i, j]."""
    if src is not None and value is not None:
        raise TypeError(f"scatter takes either src or value={value}, and not both")
    return _scatter("scatter", input, dim, index, value if src is None else src)


@accept_keyword_aliases
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """With dim=1, a copy of `input` in which out[i, index[i, j]] += src[i, j]."""
    if not is_tensor(src):
        raise create_tensor_type_error("scatter_add's src", src)
    return _scatter("scatter_add", input, dim, index, src)


def _parse_slice_index(op: str, x: Tensor, axis: int, index: Tensor) -> Array:
    if index.ndim > 1:
        raise IndexError(f"{op} expects a vector of indices, but got shape {tuple(index.shape)}")
    return _check_index(op, x, axis, index, IndexError).flatten()


def _expand_slice_index(shape: tuple[int, ...], axis: int, index: Array) -> Tensor:
    """Return the flat index of every element in the slices along `axis` that the vector `index` selects."""
    xp, outer_size, inner_size = namespace(index), math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    starts = (xp.arange(outer_size)[:, None] * shape[axis] + index) * inner_size
    flat_index = starts[..., None] + xp.arange(inner_size)
    return Tensor.wrap(flat_index.reshape(*shape[:axis], len(index), *shape[axis + 1 :]))


@accept_keyword_aliases
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """With dim=0, out[i] = input[index[i]]."""
    shape, axis = input.array.shape, normalize_dim(dim, input.ndim)
    if not shape:
        return clear_view(index_select(input.reshape(1), 0, index).reshape(()))
    indices = _parse_slice_index("index_select", input, axis, index)
    is_large = input.numel() * len(indices) > 2**15 * shape[axis] and math.prod(shape[axis + 1 :]) >= 8
    if is_large and input.requires_grad and not input.is_cuda:  # the transposed matrix is much faster than add.at
        selection = SparseMatrix((len(indices), shape[axis]), np.arange(len(indices)), indices)
        return apply_sparse_matrices("index_select", input, axis, selection)

    def backward(grad: Tensor) -> Gradients:
        """Each slice of the gradient is added to the slice at its index, so duplicate indices accumulate."""
        return (add_at(grad, _expand_slice_index(shape, axis, indices), shape),)

    return record("index_select", input.array.take(indices, axis), (input,), backward)


@accept_keyword_aliases
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    """With dim=0, a copy of `input` in which out[index[i]] += alpha·source[i]."""
    shape, axis = input.array.shape or (1,), normalize_dim(dim, input.ndim)
    flat_index = _expand_slice_index(shape, axis, _parse_slice_index("index_add", input, axis, index))
    if (source.dtype, source.shape or (1,)) != (input.dtype, flat_index.shape):
        raise RuntimeError(
            f"index_add needs a {input.dtype} source of shape {tuple(flat_index.shape)}, "
            f"but got {source.dtype} of shape {tuple(source.shape)}"
        )
    values = source if alpha == 1 else scale_by_alpha(source, alpha)
    return _put(input, flat_index, values.reshape(flat_index.shape), accumulate=True)


@accept_keyword_aliases
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """The vector of the elements where `mask` is True, after broadcasting."""
    if mask.array.dtype != bool:
        raise RuntimeError(f"masked_select expects a boolean mask, but got {mask.dtype}")
    shape = np.broadcast_shapes(input.array.shape, mask.array.shape)
    return input.expand(shape)[mask.expand(shape)]
