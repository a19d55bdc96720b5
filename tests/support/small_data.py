"""Data and helpers for the tests of the commands."""

import contextlib
import functools
import io

import numpy as np

from tinygrad_cnn import bundled
from tinygrad_cnn.cli import main
from tinygrad_cnn.vision import idx

TINY_MODEL_FLAGS = ("--channels", "4,8", "--hidden", "32")


@functools.cache
def load_mnist_test_set():
    """Return the images and the labels."""
    return idx.read_split(*idx.find_split(bundled.path("data/MNIST"), train=False))


def save_digits(path, train_count, test_count=0):
    """Write the first digits of MNIST's test set to an .npz file."""
    images, labels = (array[: train_count + test_count] for array in load_mnist_test_set())
    test_arrays = {"x_test": images[train_count:], "y_test": labels[train_count:]} if test_count else {}
    np.savez(path, x_train=images[:train_count], y_train=labels[:train_count], **test_arrays)


def run_cli(*arguments):
    """Run `tinygrad-cnn` in this process. Return its exit status, stdout and stderr."""
    stdout, stderr = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as error:
            status = error.code
    return status, stdout.getvalue(), stderr.getvalue()
