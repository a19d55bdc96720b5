"""Helpers that generate corrupt files, and limit the resources that a reader spends on them."""

import time
import tracemalloc

import numpy as np
from hypothesis import strategies as st

BOUNDARY_VALUES = [b"\0", b"\xff", b"\x7f\xff\xff\xff", b"\xff\xff\xff\x7f", b"\xff" * 8, b"\0\0\0\x40"]


def encode_idx(array, type_code=0x08):
    return bytes([0, 0, type_code, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


@st.composite
def corrupted_bytes(draw, original):
    """`original` with up to four byte ranges overwritten, inserted, deleted or copied from another offset."""
    data = bytearray(original)
    for _ in range(draw(st.integers(1, 4))):
        start, source = draw(st.integers(0, len(data))), draw(st.integers(0, len(data)))
        patch = draw(st.binary(max_size=4) | st.sampled_from([*BOUNDARY_VALUES, data[source : source + 12]]))
        data[start : start + draw(st.sampled_from([len(patch), len(patch), 0, 3, len(data)]))] = patch
    return bytes(data)


def call_with_limits(read, error_type, max_bytes=2**27, max_seconds=5):
    """Return the result of `read()`, or the `error_type` that it raises. Assert its peak memory and CPU time."""
    start_time = time.thread_time()
    tracemalloc.start()
    try:
        result = read()
    except error_type as error:
        result = error
    finally:
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak_bytes < max_bytes
    assert time.thread_time() - start_time < max_seconds
    return result
