"""Write MNIST, with digits drawn by a simulated pen added to its training set, as an .npz file.

MNIST's writers were American, and wrote on paper. It has few of the glyphs that are common elsewhere or
that come from a mouse: a 1 with a long upstroke or a foot, a barred 7, a closed 4, a 9 with a hook.

Usage: python models/pen_digits.py FILE.npz
"""

import sys

import numpy as np
from PIL import Image, ImageDraw

from tinygrad_cnn.preprocessing.rendering import render_digit
from tinygrad_cnn.training.data import find_data

SAMPLES_PER_DIGIT = 1200
# A point is two digits, x and y on a 10x10 grid. A stroke is a spline through its points, and "|" separates strokes.
GLYPHS = {
    0: ["50 11 05 18 49 88 95 81 50", "60 21 05 18 49 87 94 71 31", "40 12 06 29 69 96 92 60 40 22"],
    1: [
        *("50 59", "42 50|50 59", "23 50|50 59", "14 42 60|60 69", "05 60|60 69", "14 70|70 59"),
        *("32 50|50 59|29 89", "22 50|50 59|09 99", "13 50|50 59|19 99", "30 50|50 59|29 89"),
    ],
    2: [
        *("12 30 70 83 56 19|19 99", "12 40 71 74 48 19 07 26 68 99", "10 80|80 19|19 99"),
        *("11 40 71 64 09|09 48 99", "10 70 82 74 25 17 19|19 99", "22 40 61 63 36 09|09 99"),
    ],
    3: [
        *("11 40 81 73 44|44 85 88 49 08", "10 80|80 44|44 85 88 49 08"),
        *("10 60 82 64 24|24 75 87 69 09", "21 50 71 53 33|33 74 97 69 29 07"),
    ],
    4: [
        *("20 15|15 95|70 79", "40 06|06 96|63 69", "70 06|06 96|70 79", "60 05|05 95|60 69"),
        *("10 13 34 74|80 79", "10 04|04 84|80 89", "60 04|04 84|60 69", "50 05|05 94|72 69"),
    ],
    5: [
        *("90 20|20 14|14 53 86 78 49 08", "80 40 12 34 75 87 59 18"),
        *("90 10|10 14|14 64 86 78 59 09", "90 31|30 24|24 64 76 59 19 07"),
    ],
    6: [
        *("70 31 15 18 49 88 76 45 17", "60 24 17 39 78 76 45 17"),
        *("81 50 11 05 18 49 88 85 44 06", "50 12 06 29 69 97 75 46 49", "80 30 12 06 19 79 97 85 15"),
    ],
    7: [
        *("00 90|90 39", "00 90|90 39|25 95", "02 00|00 90|90 49", "00 80|80 79", "00 80|80 69|45 95"),
        *("01 20 51 90|90 54 39|25 85", "01 90|90 65 59", "13 10|10 80|80 79"),
    ],
    8: [
        *("71 40 11 23 55 87 69 29 17 45 72 71", "44 12 40 72 44|44 17 49 87 44"),
        *("60 20 12 45 77 49 17 44 81", "54 21 50 81 54|54 16 08 49 98 86 54"),
    ],
    9: [
        *("81 50 11 13 44 82|80 89", "81 50 11 13 44 82|81 75 49", "81 50 11 13 45 83 81|81 85 78 49 18"),
        *("84 45 03 11 50 81 95 78 39", "81 40 01 14 54 83|81 86 79 19"),
    ],
}


def draw_digit(digit: int, rng: np.random.Generator, size: int = 140, stroke_width: int = 4) -> Image.Image:
    """Draw a random glyph of `digit`, white on black, with random jitter, warp and slant."""
    offsets = rng.normal(0, 0.3, (10, 10, 2))  # per grid point, so that connected strokes stay connected
    strokes = []
    for stroke in rng.choice(GLYPHS[digit]).split("|"):
        x, y = np.array([[int(coordinate) for coordinate in point] for point in stroke.split()]).T
        points = np.stack([x, y], axis=1) + offsets[x, y]
        strokes.append(_subdivide_curve(points + rng.normal(0, 0.12, points.shape)) / 9 - 0.5)

    frequencies, phases = rng.normal(0, 4, (2, 2)), rng.uniform(0, 2 * np.pi, 2)
    transform = np.array([[rng.uniform(0.52, 1), rng.normal(0, 0.05)], [rng.normal(-0.06, 0.11), 1]])
    image = Image.new("L", (size, size))
    for points in strokes:
        points = (points + 0.04 * np.sin(points @ frequencies + phases)) @ transform
        ImageDraw.Draw(image).line(((0.5 + 0.7 * points) * size).ravel().tolist(), 255, stroke_width, joint="curve")
    return image


def _subdivide_curve(points: np.ndarray) -> np.ndarray:
    """Interpolate a smooth curve through `points` with the four-point subdivision scheme."""
    for _ in range(3):
        padded = np.concatenate([[2 * points[0] - points[1]], points, [2 * points[-1] - points[-2]]])
        midpoints = (9 * (padded[1:-2] + padded[2:-1]) - padded[:-3] - padded[3:]) / 16
        points = np.insert(points, range(1, len(points)), midpoints, axis=0)
    return points


def main(output_path: str) -> None:
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(10), SAMPLES_PER_DIGIT)
    coverages = (np.asarray(draw_digit(digit, rng)) / 255 for digit in labels)
    synthetic = [np.asarray(render_digit(coverage)[rng.integers(3)]) for coverage in coverages]
    train, test = (read_split(None) for read_split in find_data(None).values())
    x_train, y_train = np.concatenate([train.images[:, 0], synthetic]), np.concatenate([train.labels, labels])
    np.savez(output_path, x_train=x_train, y_train=y_train, x_test=test.images[:, 0], y_test=test.labels)


if __name__ == "__main__":
    main(*sys.argv[1:])
