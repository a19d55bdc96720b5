"""Every entry point that opens an image file, on malformed EXIF data and unusual pixel formats."""

import contextlib
import struct
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageOps

import tinygrad_cnn as torch
from tinygrad_cnn.preprocessing.image_loading import canonicalize_image, load_image
from tinygrad_cnn.vision import image_files, transforms
from tinygrad_cnn.vision.datasets.folder import default_loader
from tinygrad_cnn.vision.io import decode_image, read_image

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
PIXELS = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)
ASCII, SHORT, RATIONAL = 2, 3, 5


def encode_exif(*entries):
    """Encode big-endian (tag, type, count, value) entries."""
    table = b"".join(struct.pack(">HHI4s", *entry) for entry in entries)
    return b"Exif\0\0MM\0*" + struct.pack(">IH", 8, len(entries)) + table + bytes(4)


ROTATED = (0x0112, SHORT, 1, b"\0\x08")
MALFORMED_EXIF = {
    "text resolution": (encode_exif(ROTATED, (0x011A, ASCII, 4, b"300\0")), (6, 4)),
    "short resolution": (encode_exif(ROTATED, (0x011A, RATIONAL, 0, b"")), (6, 4)),
    "offset past the end": (encode_exif(ROTATED, (0x011A, RATIONAL, 1, b"\0\1\0\0")), (6, 4)),
    "empty orientation": (encode_exif((0x0112, SHORT, 0, b"")), (4, 6)),
    "truncated header": (b"Exif\0\0MM\0*\0", (4, 6)),
    "no header": (b"Exif\0\0garbage!", (4, 6)),
}


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize("case", MALFORMED_EXIF)
def test_malformed_exif_does_not_prevent_reading(tmp_path, case, suffix):
    exif, oriented_shape = MALFORMED_EXIF[case]
    path = tmp_path / f"image.{suffix}"
    Image.fromarray(PIXELS).save(path, exif=exif)
    assert load_image(path).size == oriented_shape[::-1]
    assert read_image(path, apply_exif_orientation=True).shape[1:] == oriented_shape
    assert decode_image(path).shape[1:] == default_loader(path).size[::-1] == PIXELS.shape


@pytest.mark.parametrize("suffix", ["png", "tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_exactly_once(tmp_path, orientation, suffix):
    image = Image.fromarray(PIXELS)
    image.getexif()[0x0112] = orientation
    path = tmp_path / f"image.{suffix}"
    image.save(path, exif=image.getexif())
    expected = np.asarray(ImageOps.exif_transpose(image))
    np.testing.assert_array_equal(decode_image(path, apply_exif_orientation=True)[0], expected)
    with Image.open(path) as opened:
        np.testing.assert_array_equal(canonicalize_image(canonicalize_image(opened)), expected)


@pytest.mark.parametrize("mode, channel_count", [("UNCHANGED", 1), ("GRAY", 1), ("RGB", 3)])
@pytest.mark.parametrize("name", ["deep.png", "deep.tiff", "deep.pgm", "binary.png"])
def test_decode_image_scales_other_bit_depths_to_uint8(tmp_path, name, mode, channel_count):
    is_binary = name.startswith("binary")
    Image.fromarray(PIXELS > 100 if is_binary else PIXELS.astype(np.uint16) * 257).save(tmp_path / name)
    expected = (PIXELS > 100) * np.uint8(255) if is_binary else PIXELS
    with contextlib.nullcontext() if is_binary else pytest.warns(UserWarning, match="more than 8 bits"):
        actual = decode_image(tmp_path / name, mode).numpy()
    np.testing.assert_array_equal(actual, np.stack([expected] * channel_count), strict=True)


def test_decode_image_returns_the_rgb_frames_of_a_gif(tmp_path):
    colors = [(250, 0, 20), (3, 99, 7)]
    first, second = (Image.new("RGB", (1, 1), color) for color in colors)
    first.save(tmp_path / "still.gif")
    first.save(tmp_path / "animated.gif", save_all=True, append_images=[second])
    assert decode_image(tmp_path / "still.gif").tolist() == [[[250]], [[0]], [[20]]]
    assert decode_image(tmp_path / "animated.gif").flatten(1).tolist() == [list(color) for color in colors]


@pytest.mark.parametrize("read", [decode_image, default_loader, load_image])
def test_postscript_is_not_opened(tmp_path, read):
    Image.fromarray(PIXELS).save(tmp_path / "image.png", "EPS")
    with pytest.raises((OSError, ValueError), match="cannot identify|unsupported image format"):
        read(tmp_path / "image.png")


@pytest.mark.parametrize("transform", [transforms.ToTensor(), transforms.PILToTensor()], ids=repr)
def test_16_bit_pixels_become_int32(transform):
    pixels = np.array([[1, 60000]], np.uint16)
    for image in (pixels, Image.fromarray(pixels)):
        assert (transform(image).dtype, transform(image).tolist()) == (torch.int32, [[[1, 60000]]])


def test_default_loader_raises_instead_of_clipping_16_bit_pixels(tmp_path):
    Image.fromarray(np.uint16([[7, 255]])).save(tmp_path / "low.png")
    Image.fromarray(np.uint16([[7, 256]])).save(tmp_path / "high.png")
    assert np.asarray(default_loader(tmp_path / "low.png"))[..., 0].tolist() == [[7, 255]]
    with pytest.raises(ValueError, match="high.png.*loader=decode_image"):
        default_loader(tmp_path / "high.png")


@pytest.mark.parametrize(
    "transform",
    [transforms.ConvertImageDtype(torch.float32), transforms.RandomInvert(1), transforms.ColorJitter(0.5)],
    ids=lambda transform: type(transform).__name__,
)
def test_16_bit_pixels_are_not_interpreted_in_the_range_of_int32(transform):
    with pytest.raises(TypeError, match="/ 65535"):
        transform(transforms.PILToTensor()(Image.fromarray(np.uint16([[1, 60000]]))))


def test_ignore_decoder_warnings_affects_only_its_own_thread_and_block():
    with warnings.catch_warnings(record=True, action="always") as records:
        with ThreadPoolExecutor(1) as executor:
            executor.submit(int).result()  # starts the thread outside the block, whose context it could inherit
            with image_files.ignore_decoder_warnings():
                warnings.warn("inside", stacklevel=1)
                executor.submit(warnings.warn, "other thread").result()
        warnings.warn("after", stacklevel=1)
    assert [str(record.message) for record in records] == ["other thread", "after"]
