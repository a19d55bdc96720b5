"""Segment the digit in a photo or a drawing.

The polarity and the stroke width are unknown. Each combination yields groups of connected components, and the
group with the highest score is selected. A box is an array of (top, left, bottom, right).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageFilter
lazy from scipy import ndimage

from tinygrad_cnn.preprocessing.line_removal import remove_lines
from tinygrad_cnn.preprocessing.morphology import dilate, find_bounds
from tinygrad_cnn.preprocessing.scoring import score_completeness, score_digit

SEARCH_SIZE, CROP_SIZE = 480, 288  # pixels, of the first and the second pass
MAX_STROKE_WIDTHS = (0.4, 0.16, 0.05)  # as fractions of the image's longer side
MIN_THRESHOLD = 7  # gray levels
MAX_COMPONENTS, MAX_GROUPS = 200, 6


@dataclass
class Candidate:
    coverage: np.ndarray  # from 0 for background to 1 for ink, cropped to the strokes
    box: np.ndarray  # in the image that was searched
    is_inverted: bool  # whether the ink is lighter than the background
    score: float


def find_digit(image: Image.Image) -> np.ndarray | None:
    """Return the digit's ink coverage, in [0, 1], or None if `image` is blank."""
    downscaled = _downscale(image, SEARCH_SIZE)
    best = _find_best_candidate(downscaled, polarities=(False, True))
    if best is None:
        return None
    box = best.box * (image.width / downscaled.width)
    margin = 0.8 * _get_extent(box)
    if _get_extent(box) < 0.3 * max(image.size):  # segment a small digit again, at a higher resolution
        top, left, bottom, right = (box + margin * np.array([-1, -1, 1, 1])).clip(min=0)
        crop = image.crop((left, top, min(right, image.width), min(bottom, image.height)))
        best = _find_best_candidate(_downscale(crop, CROP_SIZE), polarities=(best.is_inverted,)) or best
    return best.coverage


def _downscale(image: Image.Image, max_size: int) -> Image.Image:
    scale = min(1, max_size / max(image.size))
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    return image.resize(size, Image.Resampling.HAMMING, reducing_gap=2)


def _get_extent(box: np.ndarray) -> float:
    return float(max(box[2:] - box[:2]))


def _find_best_candidate(image: Image.Image, polarities: Sequence[bool]) -> Candidate | None:
    gray = _convert_to_gray(image)
    candidates: list[Candidate] = []
    for is_inverted in polarities:
        for max_stroke_width in MAX_STROKE_WIDTHS:
            candidates += _find_candidates(255 - gray if is_inverted else gray, max_stroke_width, is_inverted)
    return max(candidates, key=lambda candidate: candidate.score, default=None)


def _convert_to_gray(image: Image.Image) -> np.ndarray:
    """Return the luminance, or a channel with a much larger range, such as blue for yellow on white."""
    differences = np.abs(np.diff(np.asarray(image.convert("L"), np.int16)))
    if min(image.size) > 64 and np.median(differences) >= 2:  # sensor noise
        image = image.filter(ImageFilter.GaussianBlur(0.8))
    gray, channel = np.asarray(image.convert("L")), max(map(np.asarray, image.split()), key=np.ptp)
    return channel if np.ptp(channel) > 2.2 * np.ptp(gray) else gray


def _subtract_background(gray: np.ndarray, max_stroke_width: float) -> tuple[np.ndarray, float]:
    """Return the black top-hat transform of `gray`, and the threshold that separates ink from noise.

    The morphological closing removes dark features narrower than `max_stroke_width`, and preserves shadows.
    """
    radius = max(2, round(max_stroke_width * max(gray.shape) / 2))
    # Padding extends the features that touch the border. The widest setting is for a digit that fills the image.
    padding = 0 if max_stroke_width == MAX_STROKE_WIDTHS[0] else radius
    padded = ndimage.black_tophat(np.pad(gray, padding, mode="edge"), 2 * radius + 1)
    ink = padded[padding:, padding:][: gray.shape[0], : gray.shape[1]]
    low, baseline = np.percentile(ink[::2, ::2], (5, 25))  # both are background, so their difference measures noise
    return np.maximum(ink, int(baseline)) - np.uint8(baseline), max(MIN_THRESHOLD, 3.5 * (baseline - low))


def _find_candidates(gray: np.ndarray, max_stroke_width: float, is_inverted: bool) -> Iterator[Candidate]:
    """Yield the groups of dark strokes, at most `max_stroke_width` wide, that could be a digit."""
    ink, threshold = _subtract_background(gray, max_stroke_width)
    if ink.max() <= threshold:
        return
    ink, has_lines = remove_lines(ink, 0.7 * threshold)
    min_contrast = max(1.5 * threshold, 0.09 * np.ptp(gray))
    # Thresholding at half the local maximum also disconnects a stroke from adjacent low-contrast features.
    radius = max(2, max(gray.shape) // 60)
    local_max = dilate(ink, radius, radius)
    components = _Components((ink > threshold) & (ink > local_max // 2), ink)
    for group in components.find_groups():
        box = components.get_box(group)
        extent, (height, width) = _get_extent(box), box[2:] - box[:2]
        margin = int(0.3 * extent) + 3
        top, left = np.maximum(box[:2] - margin, 0)
        region = np.s_[top : box[2] + margin, left : box[3] + margin]
        mask = np.isin(components.label_map[region], components.labels[group], kind="table")
        contrast = float(np.percentile(ink[region][mask], 75))
        if contrast < min_contrast or extent < max(5, 0.012 * max(gray.shape)):
            continue
        score = score_digit(mask, gray[region], ink[region], contrast)
        # The dominant group of an image without lines needs a lower score, unless it is clipped like a shadow.
        touches_border = components.touches_border[group].any()
        is_clipped = touches_border and height < 0.8 * len(gray)
        is_dominant = not has_lines and not is_clipped and mask.sum() > 0.55 * np.count_nonzero(ink > contrast / 2)
        is_line_residue = touches_border and (width > 1.2 * height or (has_lines and mask.sum() < 0.04 * extent**2))
        is_noise = group.sum() > 6 and contrast < 4 * threshold
        if not is_dominant and (is_line_residue or is_noise):
            score /= 4
        if score > (0.02 if is_dominant else 0.2):
            dilated = dilate(mask, 1, 1)
            score *= score_completeness(dilated, gray[region], np.median(gray[region][mask]) + contrast / 6)
            coverage = dilated * (ink[region] / np.maximum(local_max[region], 0.6 * contrast))
            yield Candidate(coverage[find_bounds(dilated)], box, is_inverted, score * contrast**0.5 * extent**0.4)


class _Components:
    """The 8-connected components of `mask`, by descending mass (sum of `ink`). A group is a boolean index of them."""

    def __init__(self, mask: np.ndarray, ink: np.ndarray) -> None:
        self.label_map, count = ndimage.label(mask, np.ones((3, 3)))
        masses = np.bincount(self.label_map[mask], ink[mask])
        self.labels = np.argsort(-masses, kind="stable")[: min(count, MAX_COMPONENTS)]
        self.masses = masses[self.labels]
        self.contrasts = self.masses / np.bincount(self.label_map[mask])[self.labels]
        bounds = ndimage.find_objects(self.label_map)
        boxes = [(rows.start, columns.start, rows.stop, columns.stop) for rows, columns in bounds]
        self.boxes = np.reshape(boxes, (count, 4))[self.labels - 1]
        self.touches_border = (self.boxes == (0, 0, *mask.shape)).any(axis=1)

    def get_box(self, group: np.ndarray) -> np.ndarray:
        return np.concatenate([self.boxes[group, :2].min(axis=0), self.boxes[group, 2:].max(axis=0)])

    def find_groups(self) -> Iterator[np.ndarray]:
        """Grow a group from each unassigned component, adding detached strokes such as the top bar of a 5."""
        assigned = np.zeros(len(self.labels), bool)
        for _ in range(MAX_GROUPS):
            if assigned.all():
                return
            seed = int(np.argmin(assigned))
            group = np.arange(len(assigned)) == seed
            while (additions := self._find_mergeable(seed, group) & ~group & ~assigned).any():
                group |= additions
            assigned |= group
            yield group

    def _find_mergeable(self, seed: int, group: np.ndarray) -> np.ndarray:
        box, small_extent = self.get_box(group), 0.08 * max(self.label_map.shape)
        extent, seed_extent = _get_extent(box), _get_extent(self.boxes[seed])
        sizes = self.boxes[:, 2:] - self.boxes[:, :2]
        gaps = np.maximum(self.boxes[:, :2] - box[2:], box[:2] - self.boxes[:, 2:]).max(axis=1)
        merged_sizes = np.maximum(self.boxes[:, 2:], box[2:]) - np.minimum(self.boxes[:, :2], box[:2])
        has_similar_contrast = np.abs(np.log(self.contrasts / self.contrasts[seed])) < np.log(2.5)
        is_dot = (self.masses > 0.3 * self.masses[seed]) & (sizes.max(axis=1) < 1.5 * sizes.min(axis=1))
        is_near = gaps <= np.where(self.masses < 0.04 * self.masses[seed], 0.03, 0.25) * extent + 1
        is_near |= is_dot & (gaps <= sizes.max(axis=1)) & (seed_extent < small_extent)
        has_digit_aspect = merged_sizes[:, 1] <= np.maximum(1.5 * merged_sizes[:, 0], 1.1 * (box[3] - box[1]))
        has_digit_aspect |= is_dot & (extent < small_extent)
        # A component on the border is an adjacent digit or a page edge, unless the seed is on the border too.
        is_interior = ~self.touches_border | (self.touches_border[seed] & (gaps <= 2)) | (gaps < -0.1 * extent)
        # Nested boxes are separate objects: a frame and its contents, or a digit and noise inside it.
        insets = (self.boxes - self.boxes[seed]) * (1, 1, -1, -1)
        is_nested = (insets.min(axis=1) > 0.05 * seed_extent) | (insets.max(axis=1) < -2)
        return has_similar_contrast & is_near & has_digit_aspect & is_interior & ~is_nested
