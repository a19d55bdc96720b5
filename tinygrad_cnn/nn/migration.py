"""Unpickling of modules from earlier releases, which stored every member as an ordinary attribute."""

from typing import Any

from tinygrad_cnn.core import Module, Sequential
from tinygrad_cnn.core.graph import HookHandle
from tinygrad_cnn.nn.hooks import add_hook


class LegacyHook:
    """An entry of a pickled module's `_hooks` list, with the attributes `stage`, `function` and `with_kwargs`."""

    handle: HookHandle | None = None


class LegacyHandle(HookHandle):
    """A pickled handle, whose attribute `_hook` is a LegacyHook."""

    _hook: LegacyHook

    def remove(self) -> None:
        if self._hook.handle is not None:
            self._hook.handle.remove()


def migrate_module_state(module: Module, attributes: dict[str, Any]) -> None:
    """Initialize `module`, and distribute `attributes` over its registries and hook dictionaries."""
    Module.__init__(module)
    is_persistent, hooks = attributes.pop("_buffer_is_saved", {}), attributes.pop("_hooks", None)
    for name, persistent in is_persistent.items():
        module._buffers[name] = attributes.pop(name)
        if not persistent:
            module._non_persistent_buffers_set.add(name)
    for name, value in attributes.items():
        if (
            value is None
            and name.isdigit()
            and hasattr(type(module), "_entries")
            and not isinstance(module, Sequential)
        ):
            module._entries[name] = None  # None occupies an index of a list, but Sequential would call it
        else:
            Module.__setattr__(module, name, value)
    stages = {"before": module._forward_pre_hooks, "after": module._forward_hooks, "backward": module._backward_hooks}
    for hook in hooks or ():
        hook.handle = add_hook(stages[hook.stage], hook.function, False, hook.with_kwargs)
