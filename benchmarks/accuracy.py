"""Test accuracy of each recipe in models/README.md, over seeds 0, 1 and 2.

Usage: python benchmarks/accuracy.py [NAME ...] [--seeds 0 1 2] [--fashion PATH]
"""

import argparse
import statistics
import tempfile

from tinygrad_cnn.training import Settings, train

RUNS = {
    "one-epoch": {"recipe": {"epochs": 1}},
    "default": {},
    "long": {"recipe": {"epochs": 15}},
    "fashion": {"recipe": {"epochs": 15}},
    "lenet5": {"model": "lenet5"},
    "lenet5-classic": {"model": "lenet5", "options": {"classic": True}, "recipe": {"loss": "mse", "optimizer": "adam"}},
    "strided": {"model": "strided"},
    "two-conv": {"model": "two-conv"},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(RUNS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--fashion", default="/usr/share/datasets/fashion-mnist", help="Fashion-MNIST's IDX files")
    args = parser.parse_args()
    for name in args.names or RUNS:
        accuracies = []
        for seed in args.seeds:
            settings = Settings(**RUNS[name], seed=seed, data=args.fashion if name == "fashion" else None)
            with tempfile.TemporaryDirectory() as out:
                accuracies.append(train(settings, out, quiet=True).accuracy)
        each = ", ".join(f"{accuracy:.2%}" for accuracy in accuracies)
        print(f"{name:15} {each}  mean {statistics.mean(accuracies):.2%}", flush=True)


if __name__ == "__main__":
    main()
