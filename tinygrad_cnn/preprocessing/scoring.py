"""Heuristic scores that distinguish handwriting from shadows, page edges and background texture."""

import numpy as np
lazy from scipy import ndimage

from tinygrad_cnn.preprocessing.morphology import dilate, erode, estimate_perimeter, estimate_stroke_width, find_bounds


def score_digit(mask: np.ndarray, gray: np.ndarray, ink: np.ndarray, contrast: float) -> float:
    """Return a score in [0, 1]. The arrays are cropped to `mask` plus a margin, clipped at the image border."""
    height, width = mask[find_bounds(mask)].shape
    extent, stroke_width = max(height, width), estimate_stroke_width(mask)
    stroke_length = mask.sum() / stroke_width

    # A stroke has lighter background on every side, unlike a page corner, a shadow or a gap between strokes.
    gap = max(1, round(min(stroke_width / 3, extent / 25)))
    dilated = dilate(mask, gap + 1, gap + 1)
    ring = dilated & ~dilate(mask, gap, gap)
    is_lighter = gray > dilate(np.where(mask, gray, 0), gap + 1, gap + 1) + contrast / 5
    lighter_fraction = is_lighter[ring].sum() / max(1, ring.sum())
    border_fraction = (mask[[0, -1]].sum() + mask[:, [0, -1]].sum()) / estimate_perimeter(mask)
    neighborhood = find_bounds(dilate(mask, extent // 8 + 3, extent // 8 + 3))
    isolation = mask.sum() / (mask.sum() + (~dilated & (ink > contrast / 2))[neighborhood].sum())

    score = (
        np.interp(lighter_fraction, (0.55, 0.75, 0.95), (0, 0.3, 1))
        * np.interp(border_fraction, (0.1, 0.3, 0.42), (1, 0.4, 0))
        * np.interp(isolation, (0.2, 0.8), (0.02, 1))
        * np.interp(stroke_width / extent, (0.004, 0.015, 0.3, 0.5), (0.3, 1, 1, 0))  # rejects lines and dots
        * np.interp(width / height, (1.4, 2.5, 5), (1, 0.2, 0))
        * np.interp(stroke_length / extent, (2.5, 4.5, 8), (1, 0.85, 0.02))  # rejects strokes longer than an 8's
    )
    if score == 0:
        return 0.0
    score *= np.interp(_measure_inscribed_square(mask) / extent, (0.22, 0.33, 0.5), (1, 0.2, 0.03))
    return float(score * (0.22 if _is_rectangle(mask) else 1))  # a page outline, or a box around the digit


def score_completeness(mask: np.ndarray, gray: np.ndarray, threshold: float) -> float:
    """Return 1 if `mask` has every pixel `<= threshold` in its bounding box. A small window omits wide strokes."""
    bounds = find_bounds(mask)
    omitted_fraction = np.count_nonzero((gray[bounds] <= threshold) & ~mask[bounds]) / mask.sum()
    return float(np.interp(omitted_fraction, (0, 0.05, 0.3), (1, 0.4, 0.15)))


def _measure_inscribed_square(mask: np.ndarray) -> int:
    """Return the side of the largest square inside `mask`, rounded down by at most 5% of the mask's extent."""
    mask = np.pad(mask[find_bounds(mask)], 1)
    step = max(1, max(mask.shape) // 40)
    radius = int(ndimage.distance_transform_cdt(mask, "chessboard").max()) - 1
    return 2 * step * (radius // step)


def _is_rectangle(mask: np.ndarray) -> bool:
    """Return whether `mask` outlines a rectangle, at any rotation, that is too wide to be a 1."""
    mask = mask[find_bounds(mask)]
    filled = np.maximum.accumulate(mask, axis=1) & np.maximum.accumulate(mask[:, ::-1], axis=1)[:, ::-1]
    rows, columns = np.nonzero(filled & ~erode(np.pad(filled, 1), 1, 1)[1:-1, 1:-1])
    rotated = np.outer(np.exp(1j * np.radians(np.arange(-44, 46, 2))), columns + 1j * rows)
    low, high = np.percentile([rotated.real, rotated.imag], (2, 98), axis=2)  # ignores tick marks on the outline
    sizes = (high - low + 1).T
    size = sizes[sizes.prod(axis=1).argmin()]  # of the minimum-area bounding rectangle
    return bool(size.min() > max(30, size.max() / 2) and filled.sum() > 0.97 * size.prod())
