"""Products that reduce to `matmul`: its fixed-rank variants, pairwise distances and `einsum`."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import Any

from tinygrad_cnn.compat.keywords import accept_keyword_aliases
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.ops.arguments import is_tensor, widen_float16

type LabeledTensor = tuple[Tensor, list[str]]


def _check_ranks(op: str, a: Tensor, b: Tensor, ranks: tuple[int, int]) -> None:
    if (a.ndim, b.ndim) != ranks:
        raise RuntimeError(
            f"{op} expects tensors of {ranks[0]} and {ranks[1]} dimensions, but got shapes "
            f"{tuple(a.shape)} and {tuple(b.shape)}; matmul accepts any rank"
        )


@accept_keyword_aliases
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """Σᵢ input[i]·tensor[i], for two vectors."""
    _check_ranks("dot", input, tensor, (1, 1))
    return input @ tensor


@accept_keyword_aliases
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """The matrix-vector product input @ vec."""
    _check_ranks("mv", input, vec, (2, 1))
    return input @ vec


@accept_keyword_aliases
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The matrix product input @ mat2, without broadcasting."""
    _check_ranks("mm", input, mat2, (2, 2))
    return input @ mat2


@accept_keyword_aliases
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """out[b] = input[b] @ mat2[b], for two batches of matrices."""
    _check_ranks("bmm", input, mat2, (3, 3))
    if len(input) != len(mat2):
        raise RuntimeError(f"bmm needs equal batch sizes, but got {len(input)} and {len(mat2)}; matmul broadcasts")
    return input @ mat2


@accept_keyword_aliases
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """out[i, j] = input[i]·vec2[j]"""
    _check_ranks("outer", input, vec2, (1, 1))
    return input.unsqueeze(1) * vec2


@accept_keyword_aliases
@widen_float16
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """beta·input + alpha·(mat1 @ mat2)"""
    product = mm(mat1, mat2) * alpha
    return product.add(input.expand(product.shape), alpha=beta) if beta else product


@accept_keyword_aliases
@widen_float16
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0) -> Tensor:
    """out[..., i, j] is the p-norm of x1[..., i, :] - x2[..., j, :]."""
    if min(x1.ndim, x2.ndim) < 2 or x1.shape[-1] != x2.shape[-1]:
        raise RuntimeError(f"cdist needs matrices of equal width, but got {tuple(x1.shape)} and {tuple(x2.shape)}")
    if p != 2 or max(x1.shape[-2], x2.shape[-2]) <= 25:
        return (x1.unsqueeze(-2) - x2.unsqueeze(-3)).norm(p, -1)
    # |a - b|² = |a|² + |b|² - 2a·b loses some precision, but does not materialize the differences.
    squared_distances = (x1 * x1).sum(-1, True) + (x2 * x2).sum(-1).unsqueeze(-2) - 2 * (x1 @ x2.mT)
    return squared_distances.clamp(min=1e-30).sqrt()


@accept_keyword_aliases
def einsum(equation: str, *operands: Tensor | Sequence[Tensor]) -> Tensor:
    """Multiply the operands, and sum over each subscript absent from the output: "ij,jk->ik" is `mm`."""
    tensors: Any = operands if is_tensor(operands[0]) else operands[0]
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    if len(inputs.split(",")) != len(tensors):
        raise RuntimeError(f"einsum: {equation!r} must have one term for each of {len(tensors)} operands")
    input_labels = [_parse_subscripts(term, tensor.ndim) for term, tensor in zip(inputs.split(","), tensors)]
    all_labels = [label for labels in input_labels for label in labels]
    ellipsis_ndim = len({label for label in all_labels if label.isdigit()})
    if not arrow:
        unrepeated = [label for label in all_labels if label.isalpha() and all_labels.count(label) == 1]
        output = "..." + "".join(sorted(unrepeated))
    output_labels = _parse_subscripts(output, len(output) - 3 + ellipsis_ndim if "..." in output else len(output))
    if len(set(output_labels)) < len(output_labels) or not set(output_labels) <= set(all_labels):
        raise RuntimeError(f"einsum: the output subscripts of {equation!r} must be distinct, and occur in an input")

    product, *remaining = map(_take_diagonals, tensors, input_labels)
    while remaining:
        factor, *remaining = remaining
        product = _contract(product, factor, {*output_labels, *(label for _, labels in remaining for label in labels)})
    total, labels = _sum_unused_labels(product, set(output_labels))
    return total.permute([labels.index(label) for label in output_labels])


def _parse_subscripts(term: str, ndim: int) -> list[str]:
    """Return a label for each dimension. Those of "..." are numbered from the right, since they broadcast."""
    before, ellipsis, after = term.partition("...")
    ellipsis_ndim = ndim - len(before + after)
    if not re.fullmatch("[A-Za-z]*", before + after) or ellipsis_ndim < 0 or (ellipsis_ndim and not ellipsis):
        raise RuntimeError(f"einsum: the subscripts {term!r} are invalid for a tensor of {ndim} dimensions")
    return [*before, *map(str, range(ellipsis_ndim, 0, -1)), *after]


def _take_diagonals(x: Tensor, labels: list[str]) -> LabeledTensor:
    for first, label in enumerate(labels):
        if label in labels[first + 1 :]:
            second = labels.index(label, first + 1)
            if x.shape[first] != x.shape[second]:
                raise RuntimeError(f"einsum: subscript {label} is repeated for unequal sizes in {tuple(x.shape)}")
            others = [other for axis, other in enumerate(labels) if axis not in (first, second)]
            return _take_diagonals(x.diagonal(0, first, second), [*others, label])
    return x, labels


def _sum_unused_labels(operand: LabeledTensor, required: set[str]) -> LabeledTensor:
    x, labels = operand
    axes = [axis for axis, label in enumerate(labels) if label not in required]
    return x.sum(axes) if axes else x, [label for label in labels if label in required]


def _contract(left: LabeledTensor, right: LabeledTensor, required: set[str]) -> LabeledTensor:
    """Multiply two operands and sum over the labels not in `required`, as one batched matrix product."""
    a, a_labels = _sum_unused_labels(left, required | {*right[1]})
    b, b_labels = _sum_unused_labels(right, required | {*left[1]})
    sizes = dict(zip(a_labels, a.shape))
    sizes |= {label: size for label, size in zip(b_labels, b.shape) if sizes.get(label, 1) == 1}
    batch = [label for label in a_labels if label in b_labels and label in required]
    inner = [label for label in a_labels if label in b_labels and label not in required]
    rows = [label for label in a_labels if label not in b_labels]
    columns = [label for label in b_labels if label not in a_labels]

    def reshape_to_matrices(x: Tensor, labels: list[str], *groups: Sequence[str]) -> Tensor:
        order = list(itertools.chain(*groups))
        x = x.permute([labels.index(label) for label in order]).expand([sizes[label] for label in order])
        return x.reshape([math.prod(sizes[label] for label in group) for group in groups])

    a, b = reshape_to_matrices(a, a_labels, batch, rows, inner), reshape_to_matrices(b, b_labels, batch, inner, columns)
    labels = batch + rows + columns
    return (a @ b).reshape([sizes[label] for label in labels]), labels
