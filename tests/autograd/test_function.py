"""`autograd.Function`, the way that users add ops."""

import gc
import weakref

import pytest

import tinygrad_cnn as torch
from tinygrad_cnn import testing
from tinygrad_cnn.autograd import Function


def create_function(forward, backward=None, **others):
    methods = {"forward": forward, "backward": backward or Function.backward, **others}
    return type("Custom", (Function,), {name: staticmethod(method) for name, method in methods.items()}).apply


def create_leaf(*values):
    return torch.tensor(values, requires_grad=True)


class Exp(Function):
    @staticmethod
    def forward(ctx, x):
        out = x.exp()
        ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0]


class MixedOutputs(Function):
    """Takes a number among its tensors, and returns both differentiable and non-differentiable outputs."""

    @staticmethod
    def forward(ctx, x, scale, y):
        total, powers, mask = (x * y).sum() * scale, x.exp(), x.sign()
        ctx.scale = scale
        ctx.save_for_backward(x, y, None, powers)
        ctx.mark_non_differentiable(mask)
        return total, x.argmax(), powers, mask

    @staticmethod
    def backward(ctx, grad_total, _, grad_powers, __):
        x, y, _, powers = ctx.saved_tensors
        return grad_total * y * ctx.scale + grad_powers * powers, None, grad_total * x * ctx.scale


def test_a_saved_output_keeps_its_history(device):
    testing.check_op(Exp.apply, examples=8, device=device)


def test_several_inputs_and_outputs(device):
    testing.check_op(MixedOutputs.apply, testing.tensors((2, 3)), 3, testing.tensors((2, 3)), examples=8, device=device)
    assert [out.requires_grad for out in MixedOutputs.apply(create_leaf(1.0), 3, create_leaf(1.0))] == [
        True,
        False,
        True,
        False,
    ]


def test_an_unused_output_gets_zeros():
    x = create_leaf(0.0, 0.0)
    MixedOutputs.apply(x, 3, torch.ones(2))[2].sum().backward()
    assert x.grad.tolist() == [1, 1]


def test_forward_is_not_recorded_and_knows_what_is_needed():
    seen = []
    apply = create_function(
        lambda ctx, *args: seen.append((torch.is_grad_enabled(), ctx.needs_input_grad)) or args[0] * 1
    )
    assert not apply(torch.ones(1), 2).requires_grad
    assert apply(torch.ones(1), 2, create_leaf(1.0)).grad_fn.name() == "CustomBackward"
    assert seen == [(False, (False, False)), (False, (False, False, True))]


def test_setup_context():
    square = create_function(
        lambda x: x * x,
        lambda ctx, grad: 2 * grad * ctx.saved_tensors[0],
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    testing.check_op(square, examples=5)


def test_returning_the_input_itself_leaves_it_a_leaf():
    x = create_leaf(1.0, 2.0)
    create_function(lambda ctx, x: x, lambda ctx, grad: -grad)(x).sum().backward()
    assert x.is_leaf and x.grad.tolist() == [-1, -1]


def test_a_backward_that_modifies_its_gradient_affects_no_other():
    x, y = create_leaf(1.0), create_leaf(1.0)
    direct = y * 1
    ((create_function(lambda ctx, x: x * 5, lambda ctx, grad: grad.mul_(5))(x) + direct) * 2).sum().backward()
    assert (x.grad.item(), y.grad.item()) == (10, 2)


def test_a_returned_tensor_is_not_taken_over_as_the_gradient():
    x, kept = create_leaf(1.0), torch.ones(1)
    for _ in range(2):
        create_function(lambda ctx, x: x + 0, lambda ctx, grad: kept)(x).sum().backward()
    assert (x.grad.item(), kept.item()) == (2, 1)


def test_a_saved_tensor_that_was_modified_is_rejected():
    out = Exp.apply(create_leaf(1.0))
    out += 1
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        out.sum().backward()


@pytest.mark.parametrize(
    ("backward", "error", "pattern"),
    [
        (None, NotImplementedError, "static backward"),
        (lambda ctx, grad: grad, RuntimeError, "Custom.backward returned 1 gradients, but forward took 2"),
        (lambda ctx, grad: (grad.numpy(), None), TypeError, "must return tensors"),
        (lambda ctx, grad: (torch.ones(3), None), RuntimeError, r"Custom returned a gradient of shape \(3,\)"),
    ],
)
def test_an_invalid_backward_is_named(backward, error, pattern):
    with pytest.raises(error, match=pattern):
        create_function(lambda ctx, x, n: x * n, backward)(create_leaf(1.0, 2.0), 3).sum().backward()


def test_attributes_of_ctx_are_freed_with_the_graph_without_the_garbage_collector():
    references = []

    def forward(ctx, x):
        ctx.large = x * 2
        references.append(weakref.ref(ctx.large))
        return x + 0

    gc.disable()
    try:
        loss = create_function(forward, lambda ctx, grad: grad)(create_leaf(1.0)).sum()
        assert references[0]() is not None
        del loss
        assert references[0]() is None
    finally:
        gc.enable()


def test_a_function_that_saves_nothing_can_be_differentiated_twice():
    x = create_leaf(1.0)
    y = create_function(lambda ctx, x: x.view_as(x), lambda ctx, grad: -grad)(x)
    y.sum().backward()
    y.sum().backward()
    assert x.grad.item() == -2


@pytest.mark.parametrize(
    "forward",
    [lambda ctx, x, shift=0, factor=None: x * factor, lambda ctx, x, shift=0, *, factor: x * factor],
    ids=["positional or keyword", "keyword only"],
)
def test_a_tensor_passed_by_keyword_gets_its_gradient(forward):
    x, factor = create_leaf(5.0), create_leaf(3.0)
    create_function(forward, lambda ctx, grad: (grad * 3, None, grad * 5))(x, factor=factor).sum().backward()
    assert (x.grad.item(), factor.grad.item()) == (3, 5)


def test_setup_context_receives_default_arguments():
    received = []
    setup_context = lambda ctx, inputs, output: received.append(inputs[1:])  # noqa: E731
    create_function(lambda x, factor=2.0: x * factor, setup_context=setup_context)(create_leaf(1.0))
    assert received == [(2.0,)]


def test_an_output_stored_on_ctx_has_its_history():
    def forward(ctx, x):
        ctx.output = x.exp()
        return ctx.output

    testing.check_op(create_function(forward, lambda ctx, grad: grad * ctx.output), examples=5)


def test_an_unused_output_can_get_none():
    def forward(ctx, x):
        ctx.set_materialize_grads(False)
        return x * 2, x * 3

    received, x = [], create_leaf(1.0)
    first, second = create_function(forward, lambda ctx, *grads: received.extend(grads) or grads[1] * 3)(x)
    second.sum().backward()
    assert first.grad_fn is second.grad_fn and received[0] is None and x.grad.item() == 3


@pytest.mark.parametrize("select", [lambda hidden: hidden, lambda hidden: hidden[1:]])
def test_mark_dirty_rebases_the_input_and_its_base(select):
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)

    double, x = create_function(forward, lambda ctx, grad: grad * 2), create_leaf(1.0, 1.0)
    hidden = x * 1
    target = select(hidden)
    assert double(target) is target
    hidden.sum().backward()
    assert x.grad.tolist() == hidden.tolist()
    with pytest.raises(RuntimeError, match="leaf"):
        double(x)


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("grad_enabled", [False, True])
def test_mark_dirty_invalidates_a_saved_value(requires_grad, grad_enabled):
    def forward(ctx, x):
        x.numpy()[:] *= 2
        ctx.mark_dirty(x)
        return x

    hidden = torch.ones(2, requires_grad=requires_grad) * 1
    loss = (create_leaf(1.0, 1.0) * hidden).sum()
    with torch.set_grad_enabled(grad_enabled):
        create_function(forward)(hidden)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_mark_dirty_discards_the_retained_gradient_of_the_overwritten_values():
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)

    hidden = create_leaf(1.0) * 1
    hidden.retain_grad()
    hidden.backward(torch.tensor([5.0]), retain_graph=True)
    create_function(forward, lambda ctx, grad: grad * 2)(hidden).sum().backward()
    assert hidden.grad.tolist() == [1.0]


def test_gradient_for_a_non_tensor_argument_raises():
    scale = create_function(lambda ctx, factor, x: x * factor, lambda ctx, grad: (grad * 2, None))
    with pytest.raises(RuntimeError, match="must return None for argument 0"):
        scale(2, create_leaf(1.0)).backward()
