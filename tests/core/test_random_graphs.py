"""Random graphs, in which any value may be used many times."""

import numpy as np
from hypothesis import given, reject
from hypothesis import strategies as st
from support.budget import set_example_count

import tinygrad_cnn as torch
from tinygrad_cnn import testing

# Each takes two 3x3 tensors and returns one of bounded magnitude.
PURE_OPS = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b / 2,
    "div": lambda a, b: a / (1 + b * b),
    "matmul": lambda a, b: a @ b / 4,
    "tanh": lambda a, b: a.tanh(),
    "softmax": lambda a, b: a.softmax(0),
    "broadcast": lambda a, b: a + b.mean(0),
    "repeat rows": lambda a, b: a[[2, 2, 0]],
    "cat": lambda a, b: torch.cat([a[:1], b[1:]]),
    "transpose": lambda a, b: a.mT,
    "view": lambda a, b: a.unsqueeze(0)[0],
}
# Each modifies `a`, or a view of it.
IN_PLACE_OPS = {
    "+=": lambda a, b: a.add_(b),
    "*=": lambda a, b: a.mul_(b),
    "scale a row": lambda a, b: a[1].mul_(0.5),
    "add to a column": lambda a, b: a[:, 0].add_(b[2]),
    "set a block": lambda a, b: a.__setitem__((slice(1, None), slice(2)), b[:2, 1:] * 2),
    "set by index": lambda a, b: a.__setitem__(([0, 2], [1, 1]), b.sum()),
    "through a transpose": lambda a, b: a.mT[0].sub_(b.mean(1)),
    "zero a row": lambda a, b: a[2].zero_(),
    "copy": lambda a, b: a.copy_(b.sigmoid()),
}
LEAVES = st.lists(testing.tensors((3, 3), -1, 1, distinct=True), min_size=1, max_size=2)


def programs(steps):
    recent = st.integers(0, 3)  # counted back from the newest value, so that graphs are deep as well as wide
    return st.lists(st.tuples(st.sampled_from(sorted(steps)), recent, recent), min_size=4, max_size=12)


def run_program(program, *leaves):
    """Return the final value of every tensor that the program creates. One starts with no history."""
    values = [torch.ones_like(leaves[0]), *(leaf * 1 for leaf in leaves)]
    for name, first, second in program:
        a, b = values[~(first % len(values))], values[~(second % len(values))]
        if name in IN_PLACE_OPS:
            IN_PLACE_OPS[name](a, b)
        else:
            values.append(PURE_OPS[name](a, b))
    return torch.stack(values)


@set_example_count(40)
@given(programs(PURE_OPS), LEAVES)
def test_graphs_with_shared_nodes(program, leaves):
    testing.check_gradients(run_program, program, *leaves)


@set_example_count(120)
@given(programs(PURE_OPS | IN_PLACE_OPS), LEAVES)
def test_an_in_place_op_gives_the_right_gradient_or_a_clear_error(program, leaves):
    with torch.no_grad():
        untracked = run_program(program, *leaves)
    try:
        testing.assert_close(run_program(program, *leaves).detach(), untracked)
        testing.check_gradients(run_program, program, *leaves)
    except RuntimeError as error:
        assert "modified by an inplace operation" in str(error)
        reject()  # so that rejected programs do not count as examples


@given(programs(PURE_OPS), LEAVES)
def test_backward_fills_in_what_grad_returns_and_adds_on_a_second_pass(program, leaves):
    out = run_program(program, *leaves)
    upstream = torch.randn_like(out)
    expected = torch.autograd.grad(out, leaves, upstream, retain_graph=True)
    assert all(leaf.grad is None for leaf in leaves)
    for passes in (1, 2):
        out.backward(upstream, retain_graph=True)
        for leaf, gradient in zip(leaves, expected):
            np.testing.assert_allclose(leaf.grad.array, passes * gradient.array, 1e-12, 1e-12)
