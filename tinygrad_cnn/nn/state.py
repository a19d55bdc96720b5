"""Loading a state dict into a module. Everything is validated first, so one error lists every mismatch."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from tinygrad_cnn.autograd.modes import no_grad
from tinygrad_cnn.core.module import Module
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.nn.parameter import Parameter

type Write = Callable[[], object]


class IncompatibleKeys(NamedTuple):
    """The keys that only the module has, and those that only the state dict has."""

    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return f"_IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


def is_overridden(module: Module, method_name: str) -> bool:
    """Return whether the class of `module` overrides a method of Module."""
    return getattr(type(module), method_name) is not getattr(Module, method_name)


def collect_local_state(module: Module) -> dict[str, Tensor]:
    """Return the parameters and persistent buffers of `module`, without those of its children."""
    buffers = {name: value for name, value in module._buffers.items() if name not in module._non_persistent_buffers_set}
    return {name: tensor for name, tensor in (module._parameters | buffers).items() if tensor is not None}


def load_tree(root: Module, state_dict: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    """Load `state_dict` into `root` and its descendants, as `Module.load_state_dict` describes."""
    if not isinstance(state_dict, Mapping):
        raise TypeError(
            f"Expected state_dict to be dict-like, got {type(state_dict).__name__}: "
            "pass torch.load(path), or another model's state_dict()"
        )
    keys, metadata_by_path = IncompatibleKeys([], []), getattr(state_dict, "_metadata", {})
    errors: list[str] = []
    writes: list[Write] = []

    def visit(module: Module, entries: dict[str, Any], prefix: str) -> None:
        metadata = {**metadata_by_path.get(prefix[:-1], {}), "assign_to_params_buffers": assign}
        if is_overridden(module, "_load_from_state_dict"):
            module._load_from_state_dict(entries, prefix, metadata, True, *keys, errors)
        else:
            writes.extend(plan_local_load(module, entries, prefix, metadata, keys, errors))
        for name, child in module._modules.items():
            if child is not None:
                path = f"{prefix}{name}."
                visit(child, {key: value for key, value in entries.items() if str(key).startswith(path)}, path)

    visit(root, dict(state_dict), "")
    if messages := (describe_key_errors(keys, state_dict) if strict else []) + errors:
        raise RuntimeError("\n\t".join([f"Error(s) in loading state_dict for {root._get_name()}:", *messages]))
    for write in writes:
        write()
    return keys


def plan_local_load(
    module: Module, entries: dict[str, Any], prefix: str, metadata: dict, keys: IncompatibleKeys, errors: list[str]
) -> list[Write]:
    """Return the writes that load `module` without its children. Append mismatches to `keys` and `errors`."""
    targets: dict[str, Any] = collect_local_state(module)
    if is_overridden(module, "set_extra_state"):
        targets["_extra_state"] = None
    writes: list[Write] = []
    for name, target in targets.items():
        value = entries.get(key := prefix + name)
        if key not in entries:
            if name != "num_batches_tracked":  # Older checkpoints lack it, and PyTorch accepts them.
                keys.missing_keys.append(key)
        elif target is None:
            writes.append(partial(module.set_extra_state, value))
        elif not isinstance(value, Tensor):
            errors.append(f'"{key}" should be a tensor, but it is a {type(value).__name__}.')
        elif value.shape != target.shape and (value.shape, target.shape) != ((1,), ()):
            shapes = f"the checkpoint has shape {tuple(value.shape)} and the model has {tuple(target.shape)}"
            errors.append(f"size mismatch for {key}: {shapes}.")
        elif metadata.get("assign_to_params_buffers"):
            adopted = Parameter(value, target.requires_grad) if isinstance(target, Parameter) else value
            writes.append(partial(setattr, module, name, adopted))
        else:
            writes.append(partial(copy_value, target, value))
    for key in entries:
        name, dot, _ = str(key).removeprefix(prefix).partition(".")
        is_expected = module._modules.get(name) is not None if dot else name in targets
        if str(key).startswith(prefix) and not is_expected:
            keys.unexpected_keys.append(key)
    return writes


@no_grad()
def copy_value(target: Tensor, value: Tensor) -> None:
    """Copy `value` into `target`. Older checkpoints store a 0-d tensor with shape (1,)."""
    target.copy_(value.reshape(target.shape))


def describe_key_errors(keys: IncompatibleKeys, state_dict: Mapping[str, Any]) -> list[str]:
    """Return messages that list the mismatched keys, with the fix for two common causes."""
    messages = [
        f"{kind} key(s) in state_dict: " + ", ".join(f'"{name}"' for name in names) + "."
        for kind, names in zip(("Missing", "Unexpected"), keys)
        if names
    ]
    if any(f"module.{key}" in state_dict for key in keys.missing_keys):
        messages.append('It was saved from a parallel wrapper: remove "module." from the start of each key.')
    for key in keys.unexpected_keys:
        if isinstance(state_dict.get(key), Mapping) and any(name in state_dict[key] for name in keys.missing_keys):
            messages.append(f'The weights appear to be nested: pass checkpoint["{key}"].')
    return messages
