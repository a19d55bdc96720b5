import numpy as np
from support.small_data import load_mnist_test_set

from tinygrad_cnn.training.data import is_mnist_style, load_data
from tinygrad_cnn.training.data.split import create_split


def test_only_digits_are_mnist_style():
    images, labels = (array[:300] for array in load_mnist_test_set())
    assert is_mnist_style(create_split("", images, labels, None))
    assert is_mnist_style(create_split("", images[labels < 2], labels[labels < 2], None))
    assert not is_mnist_style(create_split("", 255 - images, labels, None))
    assert not is_mnist_style(create_split("", images.swapaxes(1, 2), labels, None))
    assert not is_mnist_style(create_split("", images, (labels + 1) % 10, None))


def test_validation_is_stratified_and_shares_the_image_array(tmp_path):
    np.savez(tmp_path / "uneven.npz", x=np.zeros((101, 4, 4)), y=np.repeat([2, 5, 10], [80, 20, 1]))
    data = load_data(tmp_path / "uneven.npz", None, None, 0.25, 0)
    assert data.classes == ["2", "5", "10"] and data.train.images is data.validation.images
    assert np.bincount(data.validation.labels[data.validation.indices]).tolist() == [20, 5]
    assert sorted([*data.train.indices, *data.validation.indices]) == list(range(101))
