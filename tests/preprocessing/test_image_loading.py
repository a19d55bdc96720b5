import sys

import numpy as np
import pytest
from PIL import Image
from support.scenes import render_seven

from tinygrad_cnn.preprocessing.image_loading import find_images
from tinygrad_cnn.training import predict


def render_on_transparent(color):
    image = Image.new("RGBA", render_seven().size, color)
    image.putalpha(render_seven().point(lambda value: 255 - value))
    return image


def render_with_transparent_margin():
    image = Image.new("RGBA", (300, 300))
    image.paste(render_seven().convert("RGBA"), (60, 60))
    return image


def save_with_exif_rotation(file):
    exif = Image.Exif()
    exif[0x0112] = 6
    render_seven().transpose(Image.Transpose.ROTATE_90).save(file, "JPEG", exif=exif)


SAVE_FUNCTIONS = {
    "negative": lambda file: render_seven().point(lambda value: 255 - value).save(file),
    "black on transparent": lambda file: render_on_transparent("black").save(file),
    "white on transparent": lambda file: render_on_transparent("white").save(file),
    "transparent margin": lambda file: render_with_transparent_margin().save(file),
    "palette": lambda file: render_seven().convert("P").save(file, transparency=255),
    "one bit": lambda file: render_seven().convert("1").save(file),
    "16 bits": lambda file: Image.fromarray(np.asarray(render_seven()).astype(np.uint16) * 200 + 3000).save(file),
    "float tiff": lambda file: Image.fromarray(np.asarray(render_seven(), np.float32) / 255).save(file, "TIFF"),
    "cmyk jpeg": lambda file: render_seven().convert("CMYK").save(file, "JPEG"),
    "webp": lambda file: render_seven().save(file, "WEBP"),
    "exif": save_with_exif_rotation,
}


@pytest.mark.parametrize("kind", SAVE_FUNCTIONS)
def test_each_encoding_yields_the_same_network_input(tmp_path, kind):
    SAVE_FUNCTIONS[kind](tmp_path / "image.png")
    prediction = predict(tmp_path / "image.png")
    assert prediction.label == "7" and prediction.probability > 0.9
    assert np.abs(prediction.network_input.astype(int) - predict(render_seven()).network_input).mean() < 8


@pytest.mark.skipif(sys.platform == "win32", reason="creating a symbolic link requires a privilege")
def test_find_images_follows_links_but_not_cycles(tmp_path):
    for name in ("root/b.PNG", "root/.a.png", "root/notes.txt", "root/__MACOSX/a.png", "external/c.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "root/link").symlink_to(tmp_path / "external")
    (tmp_path / "root/cycle").symlink_to(tmp_path / "root")
    assert find_images(tmp_path / "root") == [tmp_path / "root/b.PNG", tmp_path / "root/link/c.jpg"]
