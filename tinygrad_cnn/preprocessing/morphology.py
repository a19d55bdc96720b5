"""Morphological operations and shape measurements on two-dimensional arrays."""

import numpy as np
lazy from scipy import ndimage


def dilate(image: np.ndarray, row_radius: int, column_radius: int) -> np.ndarray:
    return ndimage.maximum_filter(image, (2 * row_radius + 1, 2 * column_radius + 1))


def erode(image: np.ndarray, row_radius: int, column_radius: int) -> np.ndarray:
    return ndimage.minimum_filter(image, (2 * row_radius + 1, 2 * column_radius + 1))


def estimate_perimeter(mask: np.ndarray) -> float:
    padded = np.pad(mask, 1)
    edge_count = np.count_nonzero(padded[1:] != padded[:-1]) + np.count_nonzero(padded[:, 1:] != padded[:, :-1])
    return float(edge_count * np.pi / 4)  # pixel edges overestimate a curve's length by 4 / pi on average


def estimate_stroke_width(mask: np.ndarray) -> float:
    """Solve area = width * perimeter / 2 for the width."""
    return 2 * int(mask.sum()) / estimate_perimeter(mask)


def find_bounds(mask: np.ndarray) -> tuple[slice, ...]:
    """Return the row and column slices of the bounding box of a non-empty boolean `mask`."""
    return ndimage.find_objects(mask.view(np.uint8))[0]
