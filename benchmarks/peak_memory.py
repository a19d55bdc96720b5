"""Peak resident memory of a process, in MB."""

import ctypes
import math
import os
import sys

if sys.platform == "win32":

    class _ProcessMemoryCounters(ctypes.Structure):
        _fields_ = [("header", ctypes.c_uint32 * 2), ("peak_bytes", ctypes.c_size_t), ("others", ctypes.c_size_t * 7)]

    def get_peak_memory():
        counters, current_process = _ProcessMemoryCounters(), ctypes.c_void_p(-1)
        if not ctypes.windll.psapi.GetProcessMemoryInfo(
            current_process, ctypes.byref(counters), ctypes.sizeof(counters)
        ):
            raise ctypes.WinError()
        return counters.peak_bytes / 2**20

    def wait_for_exit(process):
        """Return the exit status, and NaN: in a virtual environment, `process` is only the interpreter's launcher."""
        return process.wait(), math.nan

else:
    import resource

    _UNITS_PER_MB = 2**20 if sys.platform == "darwin" else 2**10

    def get_peak_memory():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / _UNITS_PER_MB

    def wait_for_exit(process):
        """Return the exit status and the peak memory of `process`."""
        _, status, usage = os.wait4(process.pid, 0)
        return status, usage.ru_maxrss / _UNITS_PER_MB
