"""Remove the printed lines of ruled and grid paper."""

import numpy as np

from tinygrad_cnn.preprocessing.morphology import dilate, erode

COLUMN_STRIDE = 3  # a line may rise one row per stride, which is 18 degrees
MIN_LINE_LENGTH = 60  # pixels; noise forms shorter paths by chance


def remove_lines(ink: np.ndarray, threshold: float) -> tuple[np.ndarray, bool]:
    """Return `ink` without long thin lines, and whether it had any. Strokes that cross a line are preserved."""
    result, horizontal_count = _remove_horizontal_lines(ink, threshold)
    result, vertical_count = _remove_horizontal_lines(np.ascontiguousarray(result.T), threshold)
    # In an image cropped to the digit, up to three of the digit's own strokes span the image.
    is_cropped = (ink.max(axis=1) > ink.max() / 2).mean() > 0.93
    if horizontal_count + vertical_count <= (3 if is_cropped else 0):
        return ink, False
    return np.ascontiguousarray(result.T), True


def _remove_horizontal_lines(ink: np.ndarray, threshold: float) -> tuple[np.ndarray, int]:
    """Return `ink` without its horizontal lines, and their count."""
    height, width = ink.shape
    if min(height, width) < 8 * COLUMN_STRIDE or max(height, width) < 40:
        return ink, 0
    mask = dilate(ink > threshold, 0, 1)[:, ::COLUMN_STRIDE]
    spans = _compute_spans(mask)
    # A line spans the image, or is one of at least four long paths, which no digit has.
    lines = spans > 0.95
    is_long = spans > max(0.25, MIN_LINE_LENGTH / width)
    if _count_lines(is_long) >= 4:
        lines = spans > min(0.95, 0.8 * np.median(spans[is_long]))
    line_count = _count_lines(lines)
    if line_count == 0:
        return ink, 0
    if line_count >= 3:  # rotated lines also end at the top and bottom borders
        lines |= _compute_spans(np.pad(mask, ((1, 1), (0, 0)), constant_values=True))[1:-1] > 0.95
    thickness = lines.sum() / _count_runs_per_column(lines).sum()
    if thickness > 0.07 * max(height, width):
        return ink, 0
    lines = dilate(np.repeat(lines, COLUMN_STRIDE, axis=1)[:, :width], 1, 1)
    line_contrast = np.percentile(dilate(ink, 2, 0)[lines], 65)
    radius = int(thickness / 2 + 1)
    opened = dilate(erode(ink, radius, 0), radius, 0)  # a vertical opening preserves strokes taller than a line
    return np.where(lines & (ink < 1.5 * line_contrast), opened, ink), line_count


def _compute_spans(mask: np.ndarray) -> np.ndarray:
    """Return the length of the longest path through each pixel, as a fraction of the width."""
    return (_compute_path_lengths(mask) + _compute_path_lengths(mask[:, ::-1])[:, ::-1] - 1) / mask.shape[1]


def _compute_path_lengths(mask: np.ndarray) -> np.ndarray:
    """Return the length of the longest left-to-right, 8-connected path in `mask` that ends at each pixel."""
    lengths = np.zeros((mask.shape[1] + 1, len(mask) + 2), np.int16)
    for previous, current, column in zip(lengths, lengths[1:], mask.T):
        current[1:-1] = (np.maximum(np.maximum(previous[:-2], previous[2:]), previous[1:-1]) + 1) * column
    return lengths[1:, 1:-1].T


def _count_runs_per_column(lines: np.ndarray) -> np.ndarray:
    return (lines[1:] & ~lines[:-1]).sum(axis=0) + lines[0]


def _count_lines(lines: np.ndarray) -> int:
    counts = _count_runs_per_column(lines)
    return int(np.median(counts[counts > 0])) if counts.any() else 0
