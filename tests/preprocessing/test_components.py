import numpy as np
import pytest
from PIL import Image
from support.scenes import KINDS, render_scene
from support.small_data import load_mnist_test_set

from tinygrad_cnn.preprocessing.components import _Components
from tinygrad_cnn.training import predict

IMAGES, LABELS = load_mnist_test_set()


@pytest.mark.parametrize("kind_index, kind", list(enumerate(KINDS)))
def test_digit_is_segmented_in_each_kind_of_scene(kind_index, kind):
    for index in (kind_index, kind_index + 20):
        assert predict(render_scene(kind, IMAGES[index], np.random.default_rng(index))).label == str(LABELS[index])


def test_segmentation_preserves_mnist_digits():
    assert [predict(Image.fromarray(image)).label for image in IMAGES[:40]] == [str(n) for n in LABELS[:40]]


def test_blank_images_have_no_label():
    rng = np.random.default_rng(0)
    images = [render_scene(kind, None, rng) for kind in ("drawing", "photo", "shadow", "chalk", "ruled")]
    images += [Image.new("RGBA", (50, 50)), Image.new("L", (1, 1)), Image.new("L", (3000, 1), 255)]
    dot = Image.new("L", (400, 400), 255)
    dot.paste(0, (100, 100, 103, 103))
    assert [predict(image).label for image in [*images, dot]] == [None] * 9


def test_components_are_8_connected_and_sorted_by_mass():
    ink = np.array([[9, 0, 0, 0, 0, 0], [0, 0, 5, 0, 0, 0], [0, 0, 0, 7, 0, 1], [0, 0, 0, 0, 0, 1]], np.uint8)
    components = _Components(ink > 0, ink)
    assert components.masses.tolist() == [12, 9, 2] and components.contrasts.tolist() == [6, 9, 1]
    assert components.boxes.tolist() == [[1, 2, 3, 4], [0, 0, 1, 1], [2, 5, 4, 6]]
    assert components.touches_border.tolist() == [False, True, True]


def test_empty_mask_has_no_groups():
    ink = np.zeros((4, 4), np.uint8)
    assert list(_Components(ink > 0, ink).find_groups()) == []
