"""Random programs run here and in PyTorch: views, in-place ops, hooks, Function, copies and repeated backward passes.

A program ends at its first error. The two libraries may disagree on an error only as the two lists below say.
"""

import copy
import re
import types
import warnings

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from support.budget import scale_example_count

import tinygrad_cnn
from tinygrad_cnn import backends

pytorch = pytest.importorskip("torch")

# Programs that PyTorch runs, and that raise one of these errors here.
ERRORS_ONLY_HERE = "|".join(["expanded or read-only", "view size is not compatible"])
# Programs that raise one of these errors in PyTorch, and that run here.
ERRORS_ONLY_IN_PYTORCH = "|".join(
    [
        "is a view and (is|its base or another view of its base has been) .*modified inplace",
        "created in no_grad mode",
        "modified by an inplace operation",  # a closure here may save less, or save a copy
        "backward through the graph a second time",  # likewise
        "refers? to a single memory location",
        "view size is not compatible",
        "graph leaves.*deepcopy",
        "Can't detach views in-place",
    ]
)


def define_functions(torch):
    class ScaleAndSquare(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, factor):
            scaled_x = x * factor
            ctx.save_for_backward(x, factor, scaled_x)
            return scaled_x, x * x

        @staticmethod
        def backward(ctx, grad_scaled, grad_square):
            x, factor, scaled_x = ctx.saved_tensors
            return grad_scaled * factor + 2 * x * grad_square + 0 * scaled_x, (grad_scaled * x).sum()

    class ReverseGradient(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 1)
        backward = staticmethod(lambda ctx, grad: -grad)

    class DoubleInPlace(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            return x.mul_(2)

        backward = staticmethod(lambda ctx, grad: grad * 2)

    return types.SimpleNamespace(scale=ScaleAndSquare.apply, reverse=ReverseGradient.apply, double=DoubleInPlace.apply)


FUNCTIONS = {library: define_functions(library) for library in (tinygrad_cnn, pytorch)}

# One expression on each line. It sees the tensors x and y, and `like`: a tensor of the shape of x, computed from y.
VIEWS = """
x.view(-1)
x.reshape(1, -1)
x.transpose(0, -1)
x.unsqueeze(0)
x.squeeze()
x[...]
x.detach()
x.expand(1, *x.shape)
x.view(-1)[1:]
x.view(-1)[::2]
x.unsqueeze(0)[0]
x[None][:, ..., None]
x.permute(list(range(x.ndim))[::-1])
x[0] if x.ndim and len(x) else x
x[..., :1] if x.ndim else x
x.diagonal() if x.ndim > 1 else x
x.flatten()
x.unbind(0) if x.ndim else x
x.chunk(2, -1) if x.ndim else x
x.expand(2, *x.shape)[1]
x.contiguous()
"""
COMPUTATIONS = """
x * 2
x + like
x * like
x * x
x.tanh()
x.relu()
x.clone()
x.sum()
x - y.sum()
-x
x.sigmoid()
torch.stack([x, like])
torch.cat([x.flatten(), y.flatten()])
x.softmax(-1)
x.flatten()[[0, 0]] if x.numel() else x
x.double()
x.float()
torch.where(x > 0.1, x, like)
x.clone().reshape(-1, 1) @ y.clone().flatten()[None, :3].to(x.dtype)
functions.scale(x, factor=y.sum())
functions.reverse(x)
copy.deepcopy(x.detach())
torch.zeros_like(x)
F.max_pool2d(F.conv2d(x, weight.to(x.dtype), padding=1), 1) if x.shape[1:] == (3, 2, 2) else x
F.batch_norm(x, x.new_zeros(x.shape[1]), x.new_ones(x.shape[1])) if x.ndim > 1 and x.numel() else x
"""
WRITES = """
x.add_(like)
x.mul_(like)
x.mul_(0.5)
x.relu_()
x.tanh_()
x.zero_()
x.copy_(like)
x.fill_(0.25)
x.sub_(1)
x.add_(x)
x.__setitem__(..., like)
x.__setitem__(x > 0.1, 0.5)
x.__setitem__(0, like[0]) if x.ndim and len(x) else x
x.__setitem__([0], like[[0]]) if x.ndim and len(x) else x
x.clamp_(-0.3, 0.4)
functions.double(x) if torch.is_grad_enabled() else x
x.unsqueeze_(0) if not x.requires_grad or torch.is_grad_enabled() and not (x.is_leaf or x.retains_grad) else x
x.transpose_(0, -1) if not x.requires_grad else x
"""
AUTOGRAD = """
x.retain_grad() if x.requires_grad else None
x.register_hook(halve) if x.requires_grad else None
loss(x).backward()
loss(x).backward(retain_graph=True)
(loss(x) + loss(y)).backward(retain_graph=True)
torch.autograd.grad(loss(x), y, retain_graph=True, allow_unused=True) if y.requires_grad else None
torch.autograd.grad(loss(x * x), y, create_graph=True, allow_unused=True) if y.requires_grad else None
x.detach().clone().requires_grad_()
"""


def split_expressions(text):
    return text.strip().splitlines()


def sample_expressions(text):
    return st.sampled_from(split_expressions(text))


def evaluate(torch, expression, x, y, weight, grad_enabled):
    def loss(tensor):
        return (tensor * torch.linspace(1, 2, tensor.numel()).view(tensor.shape)).sum() + 0 * weight.sum()

    names = {"torch": torch, "F": torch.nn.functional, "functions": FUNCTIONS[torch], "copy": copy, "loss": loss}
    names["halve"] = lambda grad: None if grad is None else grad * 0.5  # PyTorch passes None for an unused output
    with torch.set_grad_enabled(grad_enabled):
        if "like" in expression:
            names["like"] = y * 1 if y.shape == x.shape else y.sum() * torch.full(x.shape, 0.25)
            names["like"] = names["like"].to(x.dtype)
        result = eval(expression, names | {"x": x, "y": y, "weight": weight})
    results = result if isinstance(result, tuple) else (result,)
    return [each if isinstance(each, torch.Tensor) else None for each in results]


def assert_same_values(actual, expected):
    assert actual.shape == tuple(expected.shape) and str(actual.dtype) == str(expected.dtype)
    scale = max(1, float(expected.detach().abs().max())) if expected.numel() else 1
    np.testing.assert_allclose(actual.array, expected.detach().numpy(), rtol=0, atol=1e-4 * scale)


class Program(RuleBasedStateMachine):
    index = st.integers(0, 5)
    grad_mode = st.sampled_from([True] * 7 + [False])

    @initialize(backend=st.sampled_from(["auto", "auto", "kernels"]), seed=st.integers(0, 3))
    def create_tensors(self, backend, seed):
        generator = np.random.default_rng(seed)
        self.backend = backend if backends.has_cpu_kernels() else "auto"
        self.has_ended = self.has_hooked_view = self.has_written = self.has_written_view = False
        self.has_created_graph = False

        def create_pair(*shape, requires_grad=True):
            values = generator.uniform(-1, 1, shape).astype(np.float32)
            return tuple(torch.tensor(values, requires_grad=requires_grad) for torch in (tinygrad_cnn, pytorch))

        self.weights = create_pair(3, 3, 3, 3)
        self.pairs = [self.weights, create_pair(2, 3, 2, 2), create_pair(2, 3), create_pair(2, 3, requires_grad=False)]
        self.pairs += [tuple(tensor * 1 for tensor in self.pairs[index]) for index in (1, 2)]

    def execute(self, expression, first, second, grad_enabled=True):
        if self.has_ended or (self.has_hooked_view and expression in split_expressions(WRITES)):
            return  # a view's hooks may or may not outlast a write to its memory
        x_pair, y_pair = self.pairs[-1 - first % len(self.pairs)], self.pairs[-1 - 2 * second % len(self.pairs)]
        is_view = x_pair[0]._view is not None or x_pair[1]._base is not None
        base = x_pair[1] if x_pair[1]._base is None else x_pair[1]._base
        if base.retains_grad and base.output_nr and expression in split_expressions(WRITES):
            return  # PyTorch 2.16 fails an internal assertion, or crashes
        if "register_hook" in expression and is_view:
            self.has_hooked_view = True
            if self.has_written:
                return
        self.has_written |= expression in split_expressions(WRITES)
        self.has_written_view |= is_view and expression in split_expressions(WRITES)
        self.has_created_graph |= "create_graph" in expression
        operands = zip(x_pair, y_pair)
        results, errors = [], []
        for torch, (x, y), weight in zip((tinygrad_cnn, pytorch), operands, self.weights):
            try:
                with backends.use(self.backend), warnings.catch_warnings(action="ignore"):
                    results.append(evaluate(torch, expression, x, y, weight, grad_enabled))
                errors.append(None)
            except RuntimeError as error:
                errors.append(error)
        if any(errors):
            self.has_ended = True
            if base is not x_pair[1] and not (base.is_leaf and base.requires_grad) and "leaf Var" in str(errors[1]):
                return  # PyTorch treats a view that was created under no_grad as a leaf once its base has a history
            for error, allowed in zip(errors, (ERRORS_ONLY_HERE, ERRORS_ONLY_IN_PYTORCH)):
                if error and not all(errors) and not re.search(allowed, str(error), re.DOTALL):
                    raise error
            return
        for actual, expected in zip(*results, strict=True):
            if self.is_listed_difference(expression, actual, expected, x_pair, y_pair):
                self.has_ended = True
                return
            assert (actual is None) == (expected is None)
            if actual is not None and not any(expected is known for _, known in self.pairs):
                # In PyTorch, a view created under no_grad claims to require grad, and passes no gradient on.
                is_inconsistent = not grad_enabled and expected.requires_grad
                self.pairs.append((actual.detach(), expected.detach()) if is_inconsistent else (actual, expected))

    def is_listed_difference(self, expression, actual, expected, x_pair, y_pair):
        """The differences that docs/pytorch.md lists."""
        if actual is None or expected is None:
            if "autograd.grad" in expression and y_pair[0]._view is not None and y_pair[1]._base is None:
                return True  # y was reshaped in place, so it is a view here
            # After a write, PyTorch can lose the gradient of a computed tensor that it gives here.
            return self.has_written and actual is not None and "autograd.grad" in expression
        # Whether these copy depends on the layout of a computed tensor, which may differ.
        shares_memory = actual._storage is x_pair[0]._storage, expected.is_set_to(x_pair[1]) or expected._is_view()
        return re.match(r"x\.(reshape|flatten|contiguous)\([^@]*$", expression) and shares_memory[0] != shares_memory[1]

    @rule(expression=sample_expressions(VIEWS), x=index, grad_enabled=grad_mode)
    def create_view(self, expression, x, grad_enabled):
        self.execute(expression, x, 0, grad_enabled)

    @rule(
        expression=sample_expressions(COMPUTATIONS),
        x=index,
        y=index,
        grad_enabled=grad_mode,
    )
    def compute(self, expression, x, y, grad_enabled):
        self.execute(expression, x, y, grad_enabled)

    @rule(expression=sample_expressions(WRITES), x=index, y=index, grad_enabled=grad_mode)
    def write_in_place(self, expression, x, y, grad_enabled):
        self.execute(expression, x, y, grad_enabled)

    @rule(expression=sample_expressions(AUTOGRAD), x=index, y=index)
    def differentiate(self, expression, x, y):
        self.execute(expression, x, y)

    @invariant()
    def compare_tensors(self):
        if self.has_ended:
            return
        with warnings.catch_warnings(action="ignore"):
            for actual, expected in self.pairs:
                assert_same_values(actual, expected)
                is_view = expected._base is not None or actual._view is not None
                if self.has_written and (is_view or actual.retains_grad and expected.grad is None):
                    continue  # what a view retains after a write depends on when its node is rebuilt
                if self.has_written_view and self.has_created_graph and actual.retains_grad:
                    continue  # the output that an in-place op saved is a separate value here
                assert (actual.grad is None) == (expected.grad is None)
                if expected.grad is not None:
                    assert_same_values(actual.grad, expected.grad)

    def teardown(self):
        for index in range(min(len(getattr(self, "pairs", ())), 6)):
            self.execute("loss(x).backward(retain_graph=True)", index, 0)
            self.compare_tensors()


TestProgram = Program.TestCase
TestProgram.settings = settings(max_examples=scale_example_count(300), stateful_step_count=16)
