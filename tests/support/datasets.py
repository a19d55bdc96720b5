"""Helpers for the tests of the dataset readers."""

import numpy as np
from hypothesis import strategies as st
from support.fuzzing import call_with_limits
from support.small_data import load_mnist_test_set

from tinygrad_cnn.training.data import find_data

IMAGES, LABELS = (array[:30] for array in load_mnist_test_set())
TOKENS = [*',;\t|" \n\r#\0é', "label", "0", "1", "7", "255", "256", "-1", "0.5", "1e99", "nan", "inf", "²", "9" * 5000]
# Each edit is (position in sixtieths of the file, length to replace, replacement).
EDITS = st.lists(
    st.tuples(st.integers(0, 60), st.integers(0, 9), st.sampled_from([t.encode() for t in TOKENS]) | st.binary()),
    max_size=6,
)


def read_train_split(path):
    return find_data(path)["train"](None)


def assert_equals_digits(split, order=slice(None)):
    np.testing.assert_array_equal(split.images, IMAGES[order, None])
    assert [split.classes[label] for label in split.labels] == [str(label) for label in LABELS[order]]


def assert_loads_or_raises(path, content, edits):
    """Assert that the edited file yields a valid split or a ValueError that names `path`, in bounded memory."""
    content = bytearray(content)
    for position, length, replacement in edits:
        offset = position * len(content) // 60
        content[offset : offset + length] = replacement
    path.write_bytes(content)
    split = call_with_limits(lambda: next(iter(find_data(path).values()))(None), ValueError, max_bytes=5_000_000)
    if isinstance(split, ValueError):
        assert str(split).startswith(str(path))
    else:
        assert split.images.dtype == np.uint8 and 0 <= split.labels.min() <= split.labels.max() < len(split.classes)
