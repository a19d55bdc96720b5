"""`Function`: PyTorch's way to add an op, as a class with a forward and a backward method."""

import inspect
from collections.abc import Sequence
from typing import Any

from tinygrad_cnn.backends import namespace
from tinygrad_cnn.core.grad_mode import no_grad, state
from tinygrad_cnn.core.graph import Gradients, record_outputs
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.ops.inplace import is_recorded, replace_history


class FunctionCtx:
    """What `forward` passes to `backward`: saved tensors, and any attribute that you set."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Tensor | None, ...] = ()
        self._non_differentiable: tuple[Tensor, ...] = ()
        self._dirty: tuple[Tensor, ...] = ()
        self._materialize_grads = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep `tensors` for `backward`, which reads them from `saved_tensors`."""
        if not all(tensor is None or isinstance(tensor, Tensor) for tensor in tensors):
            raise TypeError("save_for_backward takes only tensors; keep anything else as an attribute of ctx")
        self.saved_tensors = tuple(None if tensor is None else tensor.mark_aliased() for tensor in tensors)

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        """Declare outputs that do not require grad."""
        self._non_differentiable = outputs

    def mark_dirty(self, *inputs: Tensor) -> None:
        """Declare inputs that `forward` modified in place. It must return them."""
        self._dirty = inputs

    def set_materialize_grads(self, value: bool) -> None:
        """With False, `backward` receives None instead of zeros for an output that was not used."""
        self._materialize_grads = value

    @property
    def saved_variables(self) -> tuple[Tensor | None, ...]:
        """The deprecated name of `saved_tensors`."""
        return self.saved_tensors


class Function:
    """Subclass it with static `forward(ctx, *args)` and `backward(ctx, *grads)`, and call `apply(*args)`."""

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        """Compute the outputs. Its ops are not recorded."""
        raise NotImplementedError("a Function needs a static forward(ctx, ...) method")

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        """Given a gradient for each output, return one for each argument of `forward`."""
        raise NotImplementedError("a Function needs a static backward(ctx, grad) method to be differentiated")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`, and record the call as one node."""
        setup_context = getattr(cls, "setup_context", None)
        if kwargs or setup_context:
            args, kwargs = bind_arguments(cls, args if setup_context else (None, *args), kwargs, bool(setup_context))
        inputs = (*args, *[value for value in kwargs.values() if isinstance(value, Tensor)])
        ctx = FunctionCtx(tuple(isinstance(input, Tensor) and input.requires_grad for input in inputs))
        with no_grad():
            result = cls.forward(*args, **kwargs) if setup_context else cls.forward(ctx, *args, **kwargs)
            if setup_context:
                setup_context(ctx, args, result)
        for tensor in ctx._dirty:
            tensor.bump_version()  # `forward` may have written through NumPy
        if not (state.grad_enabled and any(ctx.needs_input_grad)):
            return result
        outputs = record_function(cls, ctx, inputs, list(result) if isinstance(result, tuple) else [result])
        return tuple(outputs) if isinstance(result, tuple) else outputs[0]


def bind_arguments(function: type[Function], args: tuple, kwargs: dict, has_setup_context: bool) -> tuple[tuple, dict]:
    """Make the arguments positional where `forward` allows, so that `backward` returns their gradients in order."""
    bound = inspect.signature(function.forward).bind(*args, **kwargs)
    if has_setup_context or any(isinstance(value, Tensor) for value in bound.kwargs.values()):
        bound.apply_defaults()
    return bound.args[0 if has_setup_context else 1 :], bound.kwargs


def record_function(function: type[Function], ctx: FunctionCtx, inputs: tuple, outputs: list) -> list:
    tensor_indices = [index for index, input in enumerate(inputs) if isinstance(input, Tensor)]
    tensors, input_count, dirty = [inputs[index] for index in tensor_indices], len(inputs), ctx._dirty
    if not all(contains_tensor(outputs, tensor) for tensor in dirty):
        raise RuntimeError(f"{function.__name__}.forward must return each tensor that it passes to mark_dirty")
    for tensor in dirty:
        is_recorded(tensor)  # raises for a leaf

    recorded: dict[int, Tensor] = {}
    for index, output in enumerate(outputs):
        if isinstance(output, Tensor) and contains_tensor(ctx._non_differentiable, output):
            outputs[index] = output.detach() if output.requires_grad else output
        elif isinstance(output, Tensor) and output.array.dtype.kind == "f":
            recorded[index] = prepare_output(output, tensors, list(recorded.values()), contains_tensor(dirty, output))
    if not recorded:
        return outputs
    # A saved output has the node's history, but an input that was returned unchanged keeps its own.
    replacements = {
        id(outputs[i]): new
        for i, new in recorded.items()
        if contains_tensor(dirty, outputs[i]) or not contains_tensor(tensors, outputs[i])
    }
    saved = [replacements.get(id(tensor), tensor) for tensor in ctx.saved_tensors]
    ctx.saved_tensors = ctx._non_differentiable = ctx._dirty = ()
    output_indices = list(recorded)
    input_shapes = {index: inputs[index].array.shape for index in tensor_indices if ctx.needs_input_grad[index]}
    output_types = [
        (namespace(o.array), o.array.shape, o.array.dtype) if isinstance(o, Tensor) else None for o in outputs
    ]

    def backward(*arguments: Any) -> Gradients:
        received, ctx.saved_tensors = dict(zip(output_indices, arguments)), arguments[len(output_indices) :]
        grads: list[Tensor | None] = []
        for index, output_type in enumerate(output_types):
            if (grad := received.get(index)) is not None:
                grads.append(grad.clone())  # the function may modify it
            elif output_type and ctx._materialize_grads:
                grads.append(Tensor.wrap(output_type[0].zeros(*output_type[1:])))
            else:
                grads.append(None)
        try:
            grad_inputs = check_gradients(function, function.backward(ctx, *grads), input_count, tensor_indices)
        finally:
            ctx.saved_tensors = ()
        for index, shape in input_shapes.items():
            if grad_inputs[index] is not None:
                check_shape(function, grad_inputs[index].array.shape, shape)
        return [grad_inputs[index] for index in tensor_indices]

    vars(backward)["__wrapped__"] = inspect.unwrap(function.backward)  # for observers
    record_outputs(function.__name__, list(recorded.values()), tensors, backward, saved)
    for index, output in recorded.items():
        if contains_tensor(dirty, outputs[index]):
            replace_history(outputs[index], output)
            vars(outputs[index]).pop("grad", None)  # as in PyTorch, a gradient of the overwritten values is discarded
        else:
            outputs[index] = output
    return outputs


def prepare_output(output: Tensor, inputs: list[Tensor], earlier_outputs: list[Tensor], is_dirty: bool) -> Tensor:
    """Return the tensor to record: `output` itself, unless it has a history or shares memory that has one."""
    if is_dirty:
        return output.detach()
    aliases_input = any(output._storage is input._storage for input in inputs)
    if output.requires_grad or aliases_input or contains_tensor(earlier_outputs, output):
        return output.detach().clone()
    output._view = None
    return output


def check_gradients(function: type[Function], result: Any, input_count: int, tensor_indices: list[int]) -> tuple:
    grads = result if isinstance(result, tuple) else (result,)
    if len(grads) < input_count or any(extra is not None for extra in grads[input_count:]):
        raise RuntimeError(
            f"{function.__name__}.backward returned {len(grads)} gradients, but forward took {input_count} "
            "arguments. Return one for each, with None for those that are not tensors."
        )
    for index, grad in enumerate(grads):
        if grad is not None and index not in tensor_indices:
            raise RuntimeError(f"{function.__name__}.backward must return None for argument {index}, a non-tensor")
        if grad is not None and not isinstance(grad, Tensor):
            raise TypeError(f"{function.__name__}.backward must return tensors or None")
    return grads


def check_shape(function: type[Function], grad_shape: tuple[int, ...], shape: tuple[int, ...]) -> None:
    if len(shape) > len(grad_shape) or any(
        size not in (1, other) for size, other in zip(shape[::-1], grad_shape[::-1])
    ):
        raise RuntimeError(
            f"the backward of {function.__name__} returned a gradient of shape {grad_shape} for an input of shape "
            f"{shape}" + (". Is it transposed?" if sorted(grad_shape) == sorted(shape) else "")
        )


def contains_tensor(values: Sequence[Any], tensor: Tensor) -> bool:
    return any(value is tensor for value in values)
