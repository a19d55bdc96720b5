import gzip

import pytest
from support.datasets import IMAGES, LABELS, assert_equals_digits, read_train_split
from support.fuzzing import encode_idx

from tinygrad_cnn.training.data import find_data


@pytest.mark.parametrize("subdirectory", ["", "raw", "FashionMNIST/raw", "unzipped"])
@pytest.mark.parametrize("separator, suffix", [("-", ""), (".", ".gz")])
def test_idx_layouts(tmp_path, subdirectory, separator, suffix):
    (tmp_path / subdirectory).mkdir(parents=True, exist_ok=True)
    compress = gzip.compress if suffix else bytes
    for prefix in ("train", "t10k"):
        (tmp_path / subdirectory / f"{prefix}-images{separator}idx3-ubyte{suffix}").write_bytes(
            compress(encode_idx(IMAGES))
        )
        (tmp_path / subdirectory / f"{prefix}-labels{separator}idx1-ubyte{suffix}").write_bytes(
            compress(encode_idx(LABELS.astype("u1")))
        )
    assert set(find_data(tmp_path)) == {"train", "test"}
    assert_equals_digits(read_train_split(tmp_path))
    assert_equals_digits(read_train_split(tmp_path / subdirectory / f"t10k-images{separator}idx3-ubyte{suffix}"))
