"""Accuracy of `predict` on synthetic photos, which tests/support/scenes.py generates from MNIST's test digits.

Usage: python benchmarks/photo_accuracy.py [COUNT_PER_KIND]
"""

import sys
from pathlib import Path

import numpy as np

from tinygrad_cnn.training import predict
from tinygrad_cnn.training.data import find_data

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.scenes import KINDS, render_scene


def main(count_per_kind: int) -> None:
    digits, rng = find_data(None)["test"](None), np.random.default_rng(0)
    indices = iter(range(len(digits.labels) - 1, 0, -1))
    is_correct, probabilities = [], []
    for kind in KINDS:
        for _, index in zip(range(count_per_kind), indices):
            prediction = predict(render_scene(kind, digits.images[index, 0], rng))
            is_correct.append(prediction.label == str(digits.labels[index]))
            probabilities.append(prediction.probability or 0)
        print(f"{kind:12} {sum(is_correct[-count_per_kind:])} of {count_per_kind}", flush=True)
    print(f"Accuracy {np.mean(is_correct):.1%}, mean probability {np.mean(probabilities):.1%}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 40)
