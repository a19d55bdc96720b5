"""Time tinygrad_cnn and PyTorch alternately, in separate processes with equal threads, and print Markdown tables.

    python benchmarks/compare.py [GROUP ...] [--only TEXT]

Needs torch and torchvision; the group `compilers` also needs jax and a C++ compiler. The peer is
whichever PyTorch setting is fastest for a workload. Peak memory is cumulative within a group.
"""

import argparse
import contextlib
import gzip
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from peak_memory import wait_for_exit

from tinygrad_cnn import bundled, get_num_threads

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
PEERS = ("eager", "tuned")
GROUPS = {
    **dict.fromkeys(["steps", "batches", "networks", "inference"], PEERS),
    **dict.fromkeys(["scalars", "loader", "checkpoints"], ("eager",)),
    "compilers": ("tuned", "compiled", "jax"),
}
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+sse4.2,+avx,+avx2,+fma",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
}


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(title, *columns):
    print()
    print_row(title, *columns, "Ratio", "Our MB", "Peer's MB")
    print_row("---", *["---:"] * (len(columns) + 3))


def compare_group(group, options):
    modes = ("ours", *GROUPS[group])
    settings = {"BENCHMARK_SEED": str(options.seed)}
    workers = [
        subprocess.Popen(
            [sys.executable, BENCHMARK_DIRECTORY / "worker.py", group],
            env=os.environ | settings | {"BENCHMARK_MODE": mode},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for mode in modes
    ]

    def request_timing(worker, name):
        print(json.dumps(name), file=worker.stdin, flush=True)
        return json.loads(worker.stdout.readline())

    names = [json.loads(worker.stdout.readline()) for worker in workers][0]
    print_heading(f"{group}, ms", *modes)
    for name in (name for name in names if options.only in name):
        rounds = [[request_timing(worker, name) for worker in workers] for _ in range(options.rounds + 1)][1:]
        times = [statistics.median(results[index][0] for results in rounds) for index in range(len(modes))]
        peer = times.index(min(times[1:]), 1)
        peaks = (f"{rounds[-1][index][1]:.0f}" for index in (0, peer))
        print_row(
            name,
            *(f"{1000 * seconds:.3g}" if seconds < 1 else f"{1000 * seconds:.0f}" for seconds in times),
            f"{times[peer] / times[0]:.2f}",
            *peaks,
        )
    for worker in workers:
        worker.communicate()


def time_processes(*commands):
    """Run `commands` concurrently. Return the elapsed seconds, and the last process's peak memory in MB."""
    start = time.perf_counter()
    for process in [subprocess.Popen([sys.executable, *command], stdout=subprocess.DEVNULL) for command in commands]:
        status, peak = wait_for_exit(process)
        if status:
            sys.exit(f"{process.args} failed")
    return time.perf_counter() - start, peak


def compare_programs(options):
    """Time whole processes, from start to exit."""
    our_runner, to_99 = ["-m", "tinygrad_cnn", "run"], [BENCHMARK_DIRECTORY / "to_99_percent.py"]
    programs = {"import": (["-c", "import tinygrad_cnn"], ["-c", "import torch"])}
    programs["CNN9 to 99% on MNIST"] = ([*our_runner, *to_99], to_99, [*to_99, "--tuned"])
    for program in options.program:
        programs[Path(program[0]).name] = ([*our_runner, *program], program)
    print_heading("programs, s", "ours", "PyTorch")
    for name, commands in programs.items():
        if options.only in name:
            time_processes(commands[0])  # fills the kernel cache
            rounds = [[time_processes(command) for command in commands] for _ in range(min(options.rounds, 3))]
            ours, *peers = (statistics.median_low(results) for results in zip(*rounds))
            peer = min(peers)
            print_row(
                name, f"{ours[0]:.3g}", f"{peer[0]:.3g}", f"{peer[0] / ours[0]:.2f}", f"{ours[1]:.0f}", f"{peer[1]:.0f}"
            )


def compare_crowding(options):
    training = ["-m", "tinygrad_cnn", "run", BENCHMARK_DIRECTORY / "to_99_percent.py"]
    time_processes(training)
    rounds = [
        (time_processes(training)[0], time_processes(training, training)[0]) for _ in range(min(options.rounds, 3))
    ]
    single_time, concurrent_time = map(statistics.median, zip(*rounds))
    ratio = concurrent_time / single_time
    print(f"\nOne training takes {single_time:.1f} s, and two at once {concurrent_time:.1f} s: {ratio:.2f}x as long.")


def main():
    process_benchmarks = {"programs": compare_programs, "crowding": compare_crowding}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "groups", nargs="*", metavar="GROUP", help=f"{', '.join(GROUPS | process_benchmarks)} (default: all)"
    )
    parser.add_argument("--only", default="", help="run only the workloads whose name contains this text")
    parser.add_argument("--rounds", type=int, default=5, help="timing rounds for each library")
    parser.add_argument("--seed", type=int, default=0, help="first seed of the random networks")
    parser.add_argument("--avx2", action="store_true", help="limit both libraries to AVX2")
    parser.add_argument(
        "--program", nargs="+", action="append", default=[], help="also time this program and its arguments"
    )
    options = parser.parse_args()
    for program in options.program:
        program[0] = os.path.abspath(program[0])
    os.environ.update(AVX2 if options.avx2 else {}, OMP_NUM_THREADS=str(get_num_threads()), MPLBACKEND="Agg")
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        os.makedirs("data/MNIST/raw")
        for archive in bundled.path("data/MNIST").glob("*.gz"):  # where torchvision looks, so that it never downloads
            with gzip.open(archive) as source, open(f"data/MNIST/raw/{archive.stem}", "wb") as target:
                shutil.copyfileobj(source, target)  # streamed, since subprocesses inherit this peak memory
        for group in options.groups or GROUPS | process_benchmarks:
            process_benchmarks[group](options) if group in process_benchmarks else compare_group(group, options)


main()
