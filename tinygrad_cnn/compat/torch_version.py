"""The type of `torch.__version__` under the import alias."""

import operator
import re
from collections.abc import Callable
from typing import Any


def _parse_release(version: str | tuple[Any, ...]) -> tuple[int, ...] | None:
    """Return (2, 1) for "2.1.0+cpu" or (2, 1, 0), and None if `version` does not start with a release number."""
    text = version if isinstance(version, str) else ".".join(map(str, version))
    match = re.match(r"\d+(\.\d+)*", text)
    return tuple(map(int, re.sub(r"(\.0)+$", "", match[0]).split("."))) if match else None


def _define_comparison(compare: Callable[[Any, Any], bool]) -> Callable[[str, Any], bool]:
    def compare_releases(self: str, other: Any) -> bool:
        release = _parse_release(other) if isinstance(other, str | tuple) else None
        return compare(str(self), other) if release is None else compare(_parse_release(self), release)

    return compare_releases


class TorchVersion(str):
    """A string that is ordered by release number, as PyTorch's is: "2.16.0" > "2.9" and > (2, 9)."""

    __lt__ = _define_comparison(operator.lt)
    __le__ = _define_comparison(operator.le)
    __gt__ = _define_comparison(operator.gt)
    __ge__ = _define_comparison(operator.ge)
