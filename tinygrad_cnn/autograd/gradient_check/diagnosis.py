"""Describe a wrong Jacobian: its worst element, and the programming error that would explain all of it."""

import math
from collections.abc import Iterator

import numpy as np

from tinygrad_cnn.autograd.gradient_check.finite_differences import Jacobians


def describe_worst_element(jacobians: Jacobians, leaf_name: str, output_name: str = "output") -> str:
    """Return three lines on the entry where the analytic and numeric Jacobians differ most."""
    differences = np.nan_to_num(abs(jacobians.analytic - jacobians.numeric), nan=np.inf)
    errors = np.where(jacobians.mismatch_mask, differences, 0)
    row, column = np.unravel_index(np.argmax(errors[:-1] if errors[:-1].any() else errors), errors.shape)
    element = leaf_name + _format_subscript(column, jacobians.point.shape)
    if row == len(jacobians.rows):
        entry = f"the gradient of {element} for a random upstream gradient"
    else:
        entry = f"d {_format_output_element(jacobians.rows[row], jacobians.output_shapes, output_name)} / d {element}"
    return (
        f"Worst element: {entry}, at {element} = {jacobians.point.flat[column]:.6g}\n"
        f"  backward gives          {jacobians.analytic[row, column]:.6g}\n"
        f"  finite differences give {jacobians.numeric[row, column]:.6g}"
    )


def _format_subscript(flat_index: int | np.integer, shape: tuple[int, ...]) -> str:
    return str([int(index) for index in np.unravel_index(flat_index, shape)]) if shape else ""


def _format_output_element(flat_index: int, shapes: list[tuple[int, ...]], name: str) -> str:
    output_index = 0
    while flat_index >= math.prod(shapes[output_index]):
        flat_index -= math.prod(shapes[output_index])
        output_index += 1
    return (f"{name}{output_index}" if len(shapes) > 1 else name) + _format_subscript(flat_index, shapes[output_index])


def classify_error(jacobians: Jacobians) -> str | None:
    """Return the single error that would turn the numeric Jacobian into the analytic one, if there is one."""
    analytic, numeric, max_error = jacobians.analytic, jacobians.numeric, jacobians.max_error
    if not np.isfinite(analytic[jacobians.mismatch_mask]).all():
        return "a division by zero or an overflow: the gradient is not finite where the derivative is."
    if not analytic.any():
        return "a missing gradient: backward returned None or zeros for this input."
    if (analytic == analytic[0]).all():
        return "the chain rule: the result of backward does not depend on the upstream gradient. Multiply by it."
    if (factor := _find_constant_factor(jacobians)) is not None:
        if math.isclose(factor, -1, rel_tol=1e-3):
            return "a sign: the gradient is the negative of the true one."
        copy_count = np.count_nonzero(abs(numeric[:-1]) > max_error[:-1], axis=0).max()
        is_averaged = copy_count > 1 and math.isclose(factor * copy_count, 1, rel_tol=1e-3)
        hint = " Look for a mean that should be a sum." if is_averaged else ""
        return f"a constant factor: the gradient is {factor:.4g} times the true one.{hint}"
    for index in _generate_transpositions(jacobians):
        if (abs(analytic[:-1] - numeric[index]) <= max_error[index]).all():
            hint = ", or a sum over the wrong dimension" * (jacobians.point.ndim < len(jacobians.output_shapes[0]))
            return (
                f"a transpose: the values are correct, but at transposed indices. Look for a missing or extra .T{hint}."
            )
    if _has_missing_terms(jacobians):
        return (
            "a missing sum: an element that affects several outputs, through a broadcast or a repeated index, "
            "received the gradient of only some of them. Sum all of them."
        )
    return None


def _find_constant_factor(jacobians: Jacobians) -> float | None:
    significant = jacobians.mismatch_mask & (abs(jacobians.numeric) > jacobians.max_error)
    if not significant.any():
        return None
    factor = float(np.median(jacobians.analytic[significant] / jacobians.numeric[significant]))
    matches = abs(jacobians.analytic - factor * jacobians.numeric) <= jacobians.max_error * max(1, abs(factor))
    return factor if factor and matches.all() else None


def _generate_transpositions(jacobians: Jacobians) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the indices into a Jacobian that transpose the input, the output, or the Jacobian itself."""
    rows, columns = np.arange(len(jacobians.rows))[:, None], np.arange(jacobians.point.size)
    input_shape, output_shape = jacobians.point.shape, jacobians.output_shapes[0]
    if len(input_shape) > 1:
        yield rows, columns.reshape(input_shape).mT.ravel()
    if len(output_shape) > 1 and rows.size == math.prod(output_shape):
        yield rows.reshape(output_shape).mT.reshape(-1, 1), columns
    if rows.size == columns.size:
        yield columns, rows


def _has_missing_terms(jacobians: Jacobians) -> bool:
    """Return whether every mismatch is an analytic zero, in a column that has another non-zero entry."""
    analytic, mismatch_mask = jacobians.analytic[:-1], jacobians.mismatch_mask[:-1]
    has_all_rows = len(jacobians.rows) == sum(map(math.prod, jacobians.output_shapes))
    has_terms = (analytic if has_all_rows else jacobians.analytic).any(0)  # the last row covers the unsampled ones
    return bool(mismatch_mask.any() and not analytic[mismatch_mask].any() and has_terms[mismatch_mask.any(0)].all())
