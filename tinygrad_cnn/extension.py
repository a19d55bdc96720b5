"""Adding PyTorch's remaining methods to a class of the core."""

from collections.abc import Callable

CLASS_METADATA = {"__module__", "__qualname__", "__dict__", "__weakref__", "__firstlineno__", "__static_attributes__"}


def extend[Extension: type](target: type) -> Callable[[Extension], Extension]:
    """Return a class decorator that copies the members of a class onto `target`, and evaluates to `target`.

    Type checkers see the decorated class. Its methods cannot use `super()`: to wrap a method of `target`, keep a
    reference to it before the class statement.
    """

    def copy_members(extension: Extension) -> Extension:
        for name, member in vars(extension).items():
            if name not in CLASS_METADATA and (name != "__doc__" or member):
                setattr(target, name, member)
        return target  # type: ignore[return-value]

    return copy_members
