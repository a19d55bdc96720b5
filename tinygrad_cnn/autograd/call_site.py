"""The line of the user's program that called an op."""

import linecache
import os
import sys
from pathlib import Path
from types import CodeType, FrameType
from typing import NamedTuple

from tinygrad_cnn.autograd.observers import module_state

PACKAGE_DIRECTORY = f"{Path(__file__).parents[1]}{os.sep}"


class CallSite(NamedTuple):
    filename: str
    lineno: int
    module_class: str | None  # of the innermost running module

    def __str__(self) -> str:
        """Two lines in the format of a traceback, which editors turn into a link."""
        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        cell = shell and shell.compile.format_code_name(self.filename)  # such as ("Cell", "In[3]")
        source = " ".join(cell) if cell else f'File "{self.filename}"'
        location = f"  {source}, line {self.lineno}" + (f", in a {self.module_class}" if self.module_class else "")
        return f"{location}\n    {linecache.getline(self.filename, self.lineno).strip()}".rstrip()


def is_package_code(code: CodeType | None) -> bool:
    return code is not None and code.co_filename.startswith(PACKAGE_DIRECTORY)


def _is_library_frame(frame: FrameType) -> bool:
    return is_package_code(frame.f_code) or frame.f_globals.get("__name__", "").startswith("hypothesis.")


def find_call_site() -> CallSite:
    """Return the innermost running line outside this package and Hypothesis."""
    frame = sys._getframe()
    while frame.f_back is not None and _is_library_frame(frame):
        frame = frame.f_back
    module = module_state.scope[0]() if module_state.scope else None
    return CallSite(frame.f_code.co_filename, frame.f_lineno, None if module is None else type(module).__name__)
