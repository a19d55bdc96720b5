"""Draw a network's graph, with the gradients of one batch of digits."""

import argparse
from pathlib import Path

from tinygrad_cnn import backends
from tinygrad_cnn.files import atomic_write
from tinygrad_cnn.nn import functional as F
from tinygrad_cnn.ops.creation import tensor
from tinygrad_cnn.random import manual_seed
lazy from tinygrad_cnn import viz
lazy from tinygrad_cnn.training import data, networks

BATCH_SIZE = 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", default="cnn9", metavar="NAME", help="as for train (default: cnn9)")
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help=".svg, .png, .pdf, .dot or .html")
    parser.add_argument("--depth", type=int, metavar="N", help="module levels to expand (default: down to the layers)")


def run_command(args: argparse.Namespace) -> int:
    file_format = Path(args.output).suffix.lower().removeprefix(".")
    if file_format not in ("svg", "png", "pdf", "dot", "gv", "html"):
        raise ValueError(f"--output must end in .svg, .png, .pdf, .dot or .html, got {args.output}")
    manual_seed(0)
    network_class = networks.load_network_class(args.model)
    size = networks.get_recipe(network_class).image_size or (28, 28)
    mnist = data.find_data(None)["test"](None)
    with backends.use("reference"):  # for one small batch, compiling the kernels takes longer than NumPy
        model = networks.build_network(args.model, network_class, (1, *size), 10, {}).train()
        images = F.interpolate(tensor(mnist.images[:BATCH_SIZE]) / 255, size, mode="bilinear")
        with viz.capture():
            loss = F.cross_entropy(networks.compute_logits(model, images), tensor(mnist.labels[:BATCH_SIZE]))
        names = {"images": images, "loss": loss}
        if file_format == "html":
            content = viz.trace(loss, model, names, args.depth).html().encode()
        else:
            graph = viz.graph(loss, model, names, args.depth)
            content = graph.source.encode() if file_format in ("dot", "gv") else graph.pipe(file_format)
    with atomic_write(args.output) as file:
        file.write(content)
    print(f"Wrote {args.output}")
    return 0
