"""Render a digit in MNIST's format: white on black, 20 pixels long, with its center of mass centered in 28x28."""

import math

import numpy as np
from PIL import Image

from tinygrad_cnn.preprocessing.morphology import dilate, estimate_stroke_width, find_bounds

IMAGE_SIZE, DIGIT_SIZE = 28, 20
STROKE_WIDTHS = (0.125, 0.095, 0.155)  # as fractions of the digit's extent; the first is typical of MNIST
MIN_WORKING_SIZE = 120  # pixels; smaller digits are upscaled before their stroke width is changed


def render_digit(coverage: np.ndarray) -> list[Image.Image]:
    """Return one image for each of STROKE_WIDTHS, for test-time augmentation."""
    ink = Image.fromarray(np.pad(coverage, 1).astype(np.float32))
    scale = math.ceil(MIN_WORKING_SIZE / max(ink.size))
    # Antialiasing lowers the coverage of a stroke that is about one pixel wide.
    threshold = np.interp(estimate_stroke_width(coverage > 0.5), (1.5, 3), (0.3, 0.47))
    mask = np.asarray(ink.resize((ink.width * scale, ink.height * scale), Image.Resampling.BICUBIC)) > threshold
    return [_center_digit(_set_stroke_width(mask[find_bounds(mask)], width)) for width in STROKE_WIDTHS]


def _set_stroke_width(mask: np.ndarray, relative_width: float) -> np.ndarray:
    extent, width = max(mask.shape), estimate_stroke_width(mask)
    radius = round((relative_width * extent - width) / (2 * (1 - relative_width)))  # dilation also increases extent
    if radius >= 0:
        mask = _dilate_octagon(np.pad(mask, radius + 1), radius)
    else:  # erode by less than -radius, which would disconnect the narrow parts of a stroke
        mask = ~_dilate_octagon(~np.pad(mask, 1), round(min(-radius / 2, width / 5)))
    return mask[find_bounds(mask)]


def _dilate_octagon(mask: np.ndarray, radius: int) -> np.ndarray:
    for step in range(radius):  # alternate a cross and a square
        mask = dilate(mask, 1, 1) if step % 2 else dilate(mask, 1, 0) | dilate(mask, 0, 1)
    return mask


def _center_digit(mask: np.ndarray) -> Image.Image:
    size = round(max(mask.shape) * IMAGE_SIZE / DIGIT_SIZE)
    center = size * (IMAGE_SIZE + 1) / (2 * IMAGE_SIZE)  # MNIST's center is that of pixel 14
    top, left = np.rint(center - np.argwhere(mask).mean(axis=0)).clip(0, np.subtract(size, mask.shape))
    canvas = Image.new("L", (size, size))
    canvas.paste(Image.fromarray(mask * np.uint8(255)), (int(left), int(top)))
    return canvas.resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.HAMMING)
