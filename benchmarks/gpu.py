"""Time a training step (forward, cross-entropy, backward, Adam) on the GPU, beside PyTorch if it can use the GPU.

Each setting has its own process, and the processes are timed in turn. Batches are already on the device, and a
graphed step includes copying one to its inputs. PyTorch's convolutions use TF32, which is its default.
"""

import argparse
import contextlib
import functools
import importlib
import importlib.util
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

WORKLOADS = [("CNN9", 64), ("CNN9", 512), ("LeNet-5", 64), ("MLP", 128)]
OUR_SETTINGS = ["ours"]
# "tuned" is channels-last with cudnn.benchmark and fused Adam. "graphed" is that as a CUDA graph, in either layout.
PYTORCH_SETTINGS = ["eager", "tuned", "graphed", "graphed NCHW"]
ROUND_SECONDS = 0.1


def capture_pytorch_step(torch, run_step, batch):
    static_inputs, graph = [tensor.clone() for tensor in batch], torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            run_step(*static_inputs)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        run_step(*static_inputs)

    def replay_step(*inputs, keep_alive=run_step):
        for static_input, tensor in zip(static_inputs, inputs):
            static_input.copy_(tensor)
        graph.replay()

    return replay_step


@functools.cache
def import_library(setting):
    if setting in OUR_SETTINGS:
        importlib.import_module("tinygrad_cnn").serve_as_torch()
    return importlib.import_module("torch")


def is_gpu_usable(setting):
    return import_library(setting).cuda.is_available()


@functools.cache
def build_step(setting, name, batch_size):
    """Return the step function, and eight batches."""
    torch, networks = import_library(setting), importlib.import_module("networks")
    torch.manual_seed(0)
    if name == "MLP":
        model = torch.nn.Sequential(*networks.build_dense_layers(784, 300, 100, 10)).cuda()
    else:
        model = (networks.build_cnn9 if name == "CNN9" else networks.build_lenet5)()[0].cuda()
    images, labels = torch.rand(8, batch_size, 1, 28, 28).cuda(), torch.randint(10, (8, batch_size)).cuda()
    batches, options = list(zip(images, labels)), {}
    if setting in PYTORCH_SETTINGS[1:]:
        torch.backends.cudnn.benchmark, options = True, {"fused": True, "capturable": setting != "tuned"}
    if setting in ("tuned", "graphed"):
        model = model.to(memory_format=torch.channels_last)
        batches = [(images.to(memory_format=torch.channels_last), labels) for images, labels in batches]
    optimizer = torch.optim.Adam(model.parameters(), **options)

    def run_step(images, labels):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

    if setting.startswith("graphed"):
        return capture_pytorch_step(torch, run_step, batches[0]), batches
    return run_step, batches


def measure_round(setting, workload):
    """Return milliseconds per step."""
    (run_step, batches), synchronize = build_step(setting, *workload), import_library(setting).cuda.synchronize
    for batch in batches[:4]:
        run_step(*batch)
    synchronize()
    start, step_count = time.perf_counter(), 0
    while time.perf_counter() - start < ROUND_SECONDS:
        for batch in batches:
            run_step(*batch)
        step_count += len(batches)
    synchronize()
    return 1000 * (time.perf_counter() - start) / step_count


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5, help="a figure is the median of this many rounds")
    round_count = parser.parse_args().rounds
    with contextlib.ExitStack() as stack:
        settings = OUR_SETTINGS + (PYTORCH_SETTINGS if importlib.util.find_spec("torch") else [])
        context = multiprocessing.get_context("spawn")
        workers = {setting: stack.enter_context(ProcessPoolExecutor(1, context)) for setting in settings}
        futures = {setting: worker.submit(is_gpu_usable, setting) for setting, worker in workers.items()}
        settings = [setting for setting in settings if futures[setting].result()]
        if "ours" not in settings:
            parser.exit(1, "CUDA is not available; docs/gpu.md says what to install\n")
        ratio_columns = ["Eager ratio"] if "eager" in settings else []
        print_row("ms per step", *settings, *ratio_columns)
        print_row("---", *["---:"] * len(settings + ratio_columns))
        for workload in WORKLOADS:
            rounds = [
                [workers[setting].submit(measure_round, setting, workload).result() for setting in settings]
                for _ in range(round_count)
            ]
            times = list(map(statistics.median, zip(*rounds)))
            ratios = [min(times[1:3]) / times[0]] if ratio_columns else []
            title = "{}, batch {}".format(*workload)
            print_row(title, *(f"{value:.3f}" for value in times), *(f"{ratio:.2f}" for ratio in ratios))


if __name__ == "__main__":
    main()
