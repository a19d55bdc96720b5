"""Generates the variables of an expression that is compared with PyTorch.

For `x.sum(dim, keepdim)`, Hypothesis draws `x`, then a `dim` for the shape of `x`, then `keepdim`. Some draws
are deliberately invalid, so that errors are compared too.
"""

import ast

import numpy as np
from hypothesis import given, note
from hypothesis import strategies as st
from support.budget import set_example_count
from support.differential import TOLERANCE, TensorSpec, assert_same_or_both_raise, collect_tensors, compute_gradients

from tinygrad_cnn import backends

FLOATS = ["float32", "float64"]
DTYPES = [*FLOATS, "int64", "bool", "uint8", "int32", "float16"]
LAYOUTS = ["contiguous", "transposed", "strided", "channels last"]
SIZES = [1, 2, 3, 2, 3, 4, 5, 0]


class Variables(dict):
    """Maps a variable's name to its value, which is drawn on first access."""

    def __init__(self, data, generators):
        self.draw, self.generators = data.draw, generators

    def __missing__(self, name):
        self[name] = self.generators[name](self)
        return self[name]

    def choose(self, *choices):
        return self.draw(st.sampled_from(choices))

    def draw_integer(self, low, high):
        return self.draw(st.integers(low, max(low, high)))

    def draw_shape(self, min_ndim=0, max_ndim=4):
        return tuple(self.choose(*SIZES) for _ in range(self.draw_integer(min_ndim, max_ndim)))

    def create_rng(self):
        return np.random.default_rng(self.draw_integer(0, 999))

    def draw_tensor(self, shape, dtype=None, distributions=("normal", "ties"), requires_grad=True):
        """Normal values test the formula, ties test non-differentiable points, and the rest overflow and NaN."""
        dtype, rng, distribution = np.dtype(dtype or self["dtype"]), self.create_rng(), self.choose(*distributions)
        if dtype.kind != "f":
            values = rng.integers(-3 if dtype.kind == "i" else 0, 2 if dtype.kind == "b" else 6, shape)
        elif distribution == "normal":
            values = 2 * rng.standard_normal(shape)
        elif distribution == "ties":
            values = rng.choice([-3, -1, -0.5, 0, 0, 0.5, 1, 1, 2, 2.5, 3, 6], shape)
        else:
            values = rng.choice([np.inf, -np.inf, 0, 1, -1, 200, -200, np.nan if distribution == "nan" else 2], shape)
        layout = self.choose(*LAYOUTS)
        return TensorSpec(np.asarray(values).astype(dtype), layout, requires_grad and distribution != "nan")

    def draw_any_tensor(self, shape, dtype=None):
        return self.draw_tensor(shape, dtype or self.choose(*DTYPES), ("normal", "ties", "infinite", "nan"))

    def draw_normal(self, *shape):
        return self.draw_tensor(shape, distributions=["normal"])

    def draw_integers(self, low, high, shape):
        return TensorSpec(np.asarray(self.create_rng().integers(low, max(high, low + 1), shape)), self.choose(*LAYOUTS))

    def draw_probabilities(self, shape, requires_grad=True):
        return TensorSpec(
            np.asarray(self.create_rng().uniform(0.02, 0.98, shape), self["dtype"]), requires_grad=requires_grad
        )

    def draw_broadcastable_shape(self, shape):
        trailing = shape[self.draw_integer(0, len(shape)) :]
        return tuple(self.choose(size, size, size, 1, 1, 2) for size in trailing)

    def draw_dim(self, rank):
        rank = max(rank, 1)
        return self.choose(*[*range(-rank, rank)] * 4, rank)


def _draw_dims(v):
    rank = max(len(v["x"].shape), 1)
    return v.choose(v.draw_dim(rank), tuple(v.draw_dim(rank) for _ in range(v.draw_integer(1, 2))), None)


def _draw_gather_index(v):
    shape, dim = list(v["x"].shape), v["dim"]
    size = shape[dim] if -len(shape) <= dim < len(shape) else 1
    return v.draw_integers(v.choose(0, 0, 0, 0, -1), size + v.choose(0, 0, 0, 0, 1), [v.choose(n, n, 1) for n in shape])


def _draw_distinct_index(v):
    """Draw an index without duplicates, for which the result of scatter would be unspecified."""
    shape, dim = v["x"].shape, v["dim"]
    if not -len(shape) <= dim < len(shape):
        return v.draw_integers(0, 1, shape)
    order = v.create_rng().random(shape).argsort(dim)
    return TensorSpec(order[tuple(slice(v.choose(n, n, 1)) for n in shape)].copy())


def _draw_key(v, distinct=False):
    parts, shape = [], v["x"].shape
    for size in shape[: v.draw_integer(0, len(shape))]:
        indices = v.create_rng().permutation(size)[:2] if distinct else v.create_rng().integers(-size, max(size, 1), 2)
        bound = (None, None, 0, 1, -1, 7)
        choices = {
            "number": v.draw_integer(-size, size),
            "slice": slice(v.choose(*bound), v.choose(*bound), v.choose(None, 2)),
            "all": slice(None),
            "list": indices.tolist(),
            "tensor": TensorSpec(indices),
            "0-d tensor": TensorSpec(np.array(0)),
            "mask": TensorSpec(v.create_rng().random(size) < 0.6),
        }
        parts.append(choices[v.choose(*choices)])
    for extra in v.choose((), (), (None,), (...,), (None, ...)):
        parts.insert(v.draw_integer(0, len(parts)), extra)
    return tuple(parts)


GENERATORS = {
    "dtype": lambda v: v.choose(*FLOATS),
    "x": lambda v: v.draw_any_tensor(v.draw_shape()),
    "y": lambda v: v.draw_any_tensor(v.draw_broadcastable_shape(v["x"].shape)),
    "z": lambda v: v.draw_any_tensor(v.draw_broadcastable_shape(v["x"].shape), v["x"].array.dtype),
    "finite": lambda v: v.draw_tensor(v["x"].shape, v.choose(*DTYPES[:-1])),
    "like_x": lambda v: v.draw_any_tensor(v["x"].shape, v["x"].array.dtype),
    "mask": lambda v: v.draw_tensor(v.draw_broadcastable_shape(v["x"].shape), "bool"),
    "s": lambda v: v.choose(2, 0.5, 0, 1, -1, 3, -1.5, 2.0, True),
    "large": lambda v: v.choose(300, 1e5, -70000, float("inf")),
    "n": lambda v: v.choose(1, 2, 3, 0, 5, -1),
    "m": lambda v: v.choose(1, 2, 3, 0, -2),
    "keepdim": lambda v: v.choose(False, True),
    "flag": lambda v: v.choose(False, True),
    "dim": lambda v: v.draw_dim(len(v["x"].shape)),
    "dim2": lambda v: v.draw_dim(len(v["x"].shape)),
    "new_dim": lambda v: v.draw_dim(len(v["x"].shape) + 1),
    "dims": _draw_dims,
    "order": lambda v: v.draw(st.permutations(range(len(v["x"].shape)))),
    "shape": lambda v: v.draw_shape(),
    "p": lambda v: v.choose(2, 1, 3, 0.5, 0, float("inf"), float("-inf")),
    "index": _draw_gather_index,
    "distinct_index": _draw_distinct_index,
    "indices": lambda v: v.draw_integers(0, v.choose(1, 2, 3), (v.draw_integer(0, 4),)),
    "key": _draw_key,
    "distinct_key": lambda v: _draw_key(v, distinct=True),
    "dtype_name": lambda v: v.choose(*DTYPES),
    "reduction": lambda v: v.choose("mean", "sum", "none"),
}


def _build_argument(value, lib):
    if isinstance(value, tuple):
        return tuple(_build_argument(item, lib) for item in value)
    return value.build(lib) if isinstance(value, TensorSpec) else value


def check_expression(expression, example_count=25, **generators):
    """Compare the values, dtypes, shapes, gradients and errors of an expression in the two libraries."""
    generators = GENERATORS | generators
    names = [node.id for node in ast.walk(ast.parse(expression)) if isinstance(node, ast.Name)]

    @set_example_count(example_count)
    @given(st.data())
    def compare(data):
        variables = Variables(data, generators)
        arguments = {name: variables[name] for name in names if name in generators}
        note(f"{expression} with {arguments}")
        arrays = [value.array for value in arguments.values() if isinstance(value, TensorSpec)]
        tolerance = max((TOLERANCE.get(array.dtype.name, 0) for array in arrays), default=0)

        def program(lib):
            built = {name: _build_argument(value, lib) for name, value in arguments.items()}
            result = eval(expression, {"T": lib, "F": lib.nn.functional, "np": np, "assign": assign, **built})
            inputs = collect_tensors(list(built.values()), lib)
            return {"result": result, "gradients": compute_gradients(result, inputs, lib), "inputs after": inputs}

        with backends.use(variables.choose("auto", "kernels")):
            assert_same_or_both_raise(program, tolerance, has_empty_input=any(array.size == 0 for array in arrays))

    compare()


def assign(tensor, key, value):
    tensor[key] = value
    return tensor
