import gzip
import os
import sys

import pytest
from support.example_programs import assert_examples_learn

from tinygrad_cnn import bundled

pytest.importorskip("torchvision")


def test_the_examples_are_real_pytorch_programs(tmp_path):
    raw = tmp_path / "data/MNIST/raw"  # with the files in place, torchvision downloads nothing
    raw.mkdir(parents=True)
    for packed in bundled.path("data/MNIST").glob("*.gz"):
        (raw / packed.stem).write_bytes(gzip.decompress(packed.read_bytes()))
    assert_examples_learn([sys.executable], tmp_path, {**os.environ, "OMP_NUM_THREADS": "1"})
