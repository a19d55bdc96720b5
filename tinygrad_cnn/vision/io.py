"""Decoding of image files to tensors, as `torchvision.io`."""

import enum
import io
import os
import re
import warnings

import numpy as np
lazy from PIL import Image, ImageChops, ImageFile, ImageSequence

from tinygrad_cnn.compat.unsupported import create_module_getattr
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.ops.shape import stack
from tinygrad_cnn.vision.transforms.functional import pil_to_tensor
lazy from tinygrad_cnn.vision import image_files


class ImageReadMode(enum.Enum):
    """The channels to decode. Each value is Pillow's mode."""

    UNCHANGED, GRAY, GRAY_ALPHA, RGB, RGB_ALPHA = None, "L", "LA", "RGB", "RGBA"
    RGBA = RGB_ALPHA


def decode_image(
    input: Tensor | str | os.PathLike,
    mode: ImageReadMode | str = ImageReadMode.UNCHANGED,
    apply_exif_orientation: bool = False,
) -> Tensor:
    """Decode a file, or a tensor of its bytes, to uint8 (C, H, W). An animated GIF gives (N, C, H, W)."""
    pillow_mode = (ImageReadMode[mode.upper()] if isinstance(mode, str) else mode).value
    with open(input, "rb") if isinstance(input, str | os.PathLike) else io.BytesIO(input.numpy().tobytes()) as file:
        image = image_files.open_image(file)
        if image.format == "GIF":
            frames = [pil_to_tensor(frame.convert(pillow_mode or "RGB")) for frame in _decode_gif(image, pillow_mode)]
            return stack(frames) if len(frames) > 1 else frames[0]
        if image_files.is_high_bit_depth(image) or any(re.search(";16[BLN]", str(tile.args)) for tile in image.tile):
            advice = "For exact grayscale values, use PILToTensor()(PIL.Image.open(path))"
            warnings.warn(f"decode_image scales an image of more than 8 bits to uint8. {advice}", stacklevel=2)
        pillow_mode = pillow_mode or _get_stored_mode(image)
        decoded = _convert_to_8_bits(image_files.apply_orientation(image) if apply_exif_orientation else image)
        if pillow_mode == "CMYK" and image.format == "JPEG":  # Pillow inverts the stored values; torchvision does not
            return pil_to_tensor(ImageChops.invert(decoded))
        return pil_to_tensor(decoded.convert(pillow_mode))


def read_image(
    path: str | os.PathLike, mode: ImageReadMode | str = ImageReadMode.UNCHANGED, apply_exif_orientation: bool = False
) -> Tensor:
    """Decode the file at `path` to uint8 (C, H, W). Equivalent to `decode_image`."""
    return decode_image(path, mode, apply_exif_orientation)


def _get_stored_mode(image: ImageFile.ImageFile) -> str:
    """Return the 8-bit mode with the file's channels. A palette image keeps its indices, as in torchvision."""
    if image.mode == "1" or image_files.is_high_bit_depth(image):
        return "L"
    return "LA" if image.format == "PNG" and image.tile[0].args == "LA;16B" else image.mode  # Pillow reports RGBA


def _convert_to_8_bits(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):  # the high byte, as Pillow takes from 16-bit color
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image_files.scale_to_8_bits(image) if image_files.is_high_bit_depth(image) else image


def _decode_gif(image: Image.Image, pillow_mode: str | None) -> list[Image.Image]:
    """Return the frames. Unless `pillow_mode` has alpha, transparent pixels take the background color."""
    pixel = image.crop((0, 0, 1, 1))
    pixel.putpixel((0, 0), image.info.get("background", 0))
    background = pixel.convert("RGBA").resize(image.size, Image.Resampling.NEAREST)
    background.putalpha(255)
    frames = [frame.convert("RGBA") for frame in ImageSequence.Iterator(image)]
    return frames if pillow_mode in ("LA", "RGBA") else [Image.alpha_composite(background, frame) for frame in frames]


globals()["__getattr__"] = create_module_getattr(__name__)
