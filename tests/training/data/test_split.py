import numpy as np
import pytest
from PIL import Image
from support.datasets import IMAGES, LABELS

from tinygrad_cnn.preprocessing.image_loading import resize_to_array
from tinygrad_cnn.training.data.split import create_split


@pytest.mark.parametrize("shape", [(3, 24, 20), (1, 40, 33)])
def test_arrays_are_resized_exactly_as_image_files_are(shape):
    color = np.stack([IMAGES[:5], IMAGES[5:10], IMAGES[10:15]], axis=-1)
    resized = create_split("", color, LABELS[:5], None).resize_images(shape).images
    np.testing.assert_array_equal(resized, [resize_to_array(Image.fromarray(image), shape) for image in color])


@pytest.mark.parametrize("axis", [1, 3])
def test_flattened_rgb_is_read_in_planar_or_interleaved_order(axis):
    planes = [IMAGES[:5], IMAGES[5:10], IMAGES[10:15]]
    split = create_split("", np.stack(planes, axis).reshape(5, -1), LABELS[:5], None)
    np.testing.assert_array_equal(split.images, np.stack(planes, 1))
