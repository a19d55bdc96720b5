"""MNIST, from the files that `compare.py` unpacks into its working directory."""

import numpy as np
import torch


def load_digits(split):
    """Return the uint8 images and the labels of "train" or "t10k"."""
    pixels = np.fromfile(f"data/MNIST/raw/{split}-images-idx3-ubyte", np.uint8, offset=16)
    labels = np.fromfile(f"data/MNIST/raw/{split}-labels-idx1-ubyte", np.uint8, offset=8)
    return torch.from_numpy(pixels).view(-1, 1, 28, 28), torch.from_numpy(labels).long()
