"""Module hooks: functions that run before and after a module's forward pass, and in its backward pass."""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any, Self

from tinygrad_cnn.core import graph
from tinygrad_cnn.core.grad_mode import state
from tinygrad_cnn.core.graph import Gradients, record_outputs
from tinygrad_cnn.core.module import Module
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.errors import warn
from tinygrad_cnn.extension import extend

type Hook = Callable[..., Any]


@extend(graph.HookHandle)
class HookHandle(graph.HookHandle):
    """Keeps a hook registered until `remove()` or the end of a `with` block."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()


class KeywordHook(partial):
    """Marks a hook that was registered with `with_kwargs=True`."""


def add_hook(hooks: OrderedDict[object, Hook], hook: Hook, prepend: bool, with_kwargs: bool) -> HookHandle:
    """Add `hook` to one of a module's hook dictionaries."""
    handle = HookHandle(hooks, KeywordHook(hook) if with_kwargs else hook)
    if prepend:
        hooks.move_to_end(handle.key, last=False)
    return handle


def call_with_hooks(module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run `module.forward` between its forward hooks, and record the nodes that will call its backward hooks."""
    for hook in list(module._forward_pre_hooks.values()):
        if isinstance(hook, KeywordHook):
            args, kwargs = hook(module, args, kwargs) or (args, kwargs)
        elif (result := hook(module, args)) is not None:
            args = result if isinstance(result, tuple) else (result,)

    runner = BackwardHookRunner(module, args) if module._backward_hooks and state.grad_enabled else None
    if runner:
        args = intercept_gradients(args, runner.run_hooks)
    output = module.forward(*args, **kwargs)

    for hook in list(module._forward_hooks.values()):
        result = hook(module, args, kwargs, output) if isinstance(hook, KeywordHook) else hook(module, args, output)
        output = output if result is None else result
    if runner is None:
        return output
    if not isinstance(output, Tensor | tuple):
        warn(f"backward hooks run only if the output is a tensor or a tuple of tensors, not {type(output).__name__}")
    if not isinstance(output, tuple):
        return intercept_gradients((output,), runner.store_grad_output)[0]
    values = intercept_gradients(output, runner.store_grad_output)
    return output._make(values) if hasattr(output, "_make") else type(output)(values)


class BackwardHookRunner:
    """Stores `grad_output` for one call of a module, and runs the backward hooks when `grad_input` is computed."""

    def __init__(self, module: Module, args: tuple[Any, ...]) -> None:
        self.module, self.hooks = module, list(module._backward_hooks.values())
        self.input_count, self.has_grad_input = len(args), any(map(requires_grad, args))
        self.grad_output: Gradients | None = None

    def store_grad_output(self, grad_output: Gradients) -> Gradients:
        """Keep `grad_output`. If no input requires grad, no `grad_input` will follow, so run the hooks now."""
        self.grad_output = grad_output
        if not self.has_grad_input:
            self.run_hooks((None,) * self.input_count)
        return grad_output

    def run_hooks(self, grad_input: Gradients) -> Gradients:
        """Pass `grad_input` through the hooks, unless the backward pass bypassed the module's outputs."""
        grad_output, self.grad_output = self.grad_output, None
        for hook in self.hooks if grad_output is not None else ():
            if (result := hook(self.module, grad_input, grad_output)) is not None:
                if len(result) != self.input_count:
                    raise RuntimeError(f"a backward hook returned {len(result)} gradients, expected {self.input_count}")
                grad_input = result
        return grad_input


def requires_grad(value: Any) -> bool:
    """Return whether `value` is a tensor that requires grad."""
    return isinstance(value, Tensor) and value.requires_grad


def intercept_gradients(values: tuple[Any, ...], callback: Callable[[Gradients], Gradients]) -> tuple[Any, ...]:
    """Return `values` with a copy of each tensor that requires grad. `callback` maps the gradients of all values."""
    inputs = {index: value for index, value in enumerate(values) if requires_grad(value)}
    outputs = {index: value.detach().clone() for index, value in inputs.items()}
    indices, value_count = list(inputs), len(values)

    def backward(*grads: Tensor | None) -> Gradients:
        """The gradients pass through the module's backward hooks."""
        grads_by_index = dict(zip(indices, grads))
        result = callback(tuple(grads_by_index.get(index) for index in range(value_count)))
        return [result[index] for index in indices]

    record_outputs("BackwardHook", list(outputs.values()), list(inputs.values()), backward)
    return tuple(outputs.get(index, value) for index, value in enumerate(values))
