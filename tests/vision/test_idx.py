import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.budget import set_example_count
from support.fuzzing import call_with_limits, corrupted_bytes, encode_idx

from tinygrad_cnn.vision.idx import find_split, read_idx, read_split

IMAGES = np.arange(60, dtype=np.uint8).reshape(5, 3, 4)
LABELS = np.arange(5, dtype=np.uint8)
VALID_IDX = encode_idx(IMAGES)
OVERSIZED_HEADER = b"\0\0\x08\x03" + np.array([2**21, 28, 28], ">u4").tobytes()


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("type_code, dtype", [(8, "u1"), (9, "i1"), (11, ">i2"), (12, ">i4"), (13, ">f4"), (14, ">f8")])
def test_every_dtype_is_read_regardless_of_file_suffix(tmp_path, compress, type_code, dtype):
    (tmp_path / "a.gz").write_bytes(compress(encode_idx(IMAGES.astype(dtype), type_code)))
    array = read_idx(tmp_path / "a.gz")
    np.testing.assert_array_equal(array, IMAGES)
    assert array.dtype.isnative and array.flags.writeable


@pytest.mark.parametrize(
    "content, message",
    [
        (b"", "empty"),
        (b"<!DOCTYPE html>", "not an IDX file.*DOCTYPE"),
        (VALID_IDX[:9], "inside the header"),
        (VALID_IDX[:-13], "truncated"),
        (gzip.compress(VALID_IDX[:-13]), "truncated in item 4 of 5"),
        (gzip.compress(VALID_IDX)[:-12], "gzip data is truncated"),
        (VALID_IDX + b"x", "more data follows item 5"),
        (b"\0\0\x08\x03" + b"\xff" * 12, "exceeds MAX_BYTES"),
        (OVERSIZED_HEADER, "contains at most 16"),
        (gzip.compress(OVERSIZED_HEADER + np.random.default_rng(0).bytes(2**21)), "truncated in item 2,675 of"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_error_names_the_path_and_the_cause(tmp_path, content, message):
    (tmp_path / "invalid").write_bytes(content)
    with pytest.raises(ValueError, match=f"invalid: .*{message}"):
        raise call_with_limits(lambda: read_idx(tmp_path / "invalid"), ValueError, max_bytes=2**24)


@pytest.mark.parametrize(
    "pattern", ["train-{}-idx{}-ubyte", "train-{}.idx{}-ubyte", "TRAIN-{}-idx{}-ubyte.GZ", "nested"]
)
def test_find_split_accepts_file_name_variants(tmp_path, pattern):
    if pattern == "nested":
        pattern = "train-{0}-idx{1}-ubyte/train-{0}.idx{1}-ubyte"
    for role, array in (("images", IMAGES), ("labels", LABELS)):
        path = tmp_path / pattern.format(role, array.ndim)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(encode_idx(array))
    images, labels = read_split(*find_split(tmp_path, train=True))
    assert images.shape == (5, 3, 4) and labels.tolist() == [0, 1, 2, 3, 4] and labels.dtype == np.int64
    assert find_split(tmp_path, train=False) is None


def test_mismatched_images_and_labels_raise(tmp_path):
    images, labels = tmp_path / "train-images-idx3-ubyte", tmp_path / "labels"
    images.write_bytes(VALID_IDX)
    labels.write_bytes(encode_idx(LABELS[:4]))
    with pytest.raises(FileNotFoundError, match="no train-labels-idx1-ubyte"):
        find_split(tmp_path, train=True)
    with pytest.raises(ValueError, match="5 images, but .* 4 labels"):
        read_split(images, labels)
    with pytest.raises(ValueError, match="expected images"):
        read_split(labels, images)


@set_example_count(200)
@given(
    corrupted_bytes(VALID_IDX)
    | corrupted_bytes(VALID_IDX).map(gzip.compress)
    | corrupted_bytes(gzip.compress(VALID_IDX, mtime=0))
    | st.binary()
)
def test_arbitrary_bytes_load_or_raise_value_error(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "fuzzed.idx"
    path.write_bytes(content)
    result = call_with_limits(lambda: read_idx(path), ValueError, max_bytes=2**22)
    assert isinstance(result, np.ndarray) or str(result).startswith(str(path))
