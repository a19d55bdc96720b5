"""A subprocess of `compare.py`. For each workload name on stdin, it prints seconds per call and peak memory."""

import json
import os
import statistics
import sys
import time

if os.environ["BENCHMARK_MODE"] == "ours":
    import tinygrad_cnn

    tinygrad_cnn.serve_as_torch()

import workloads
from peak_memory import get_peak_memory

ROUND_DURATION = 0.15  # seconds


def measure_call(call):
    """Return the median duration of `call` over one round, in seconds."""
    times, end = [], time.perf_counter() + ROUND_DURATION
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main():
    group, prepared_name = workloads.get_groups()[sys.argv[1]], None
    print(json.dumps(list(group)), flush=True)
    for name in map(json.loads, sys.stdin):
        if name != prepared_name:
            prepare, *arguments = group[name]
            call, prepared_name = prepare(*arguments), name
            call()
        seconds = measure_call(call)
        peak_memory = get_peak_memory()
        time.sleep(0.02)  # lets spinning threads sleep before the next worker is timed
        print(json.dumps([seconds, peak_memory]), flush=True)


main()
