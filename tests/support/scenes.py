"""Synthetic photos and paint-program drawings, generated from MNIST digits."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageOps
from support.small_data import load_mnist_test_set

PAPER_COLORS = [(250, 250, 248), (235, 228, 205), (245, 235, 130), (170, 200, 235), (240, 190, 200), (185, 185, 185)]
INK_COLORS = [(20, 20, 25), (25, 40, 150), (170, 25, 35), (20, 90, 50)]


def render_strokes(digit, length, thinning=0.0):
    """Return a digit's mask, about `length` pixels long. `thinning` ranges from 0 (marker) to 1 (ballpoint)."""
    upscaled = Image.fromarray(digit).resize((168, 168), Image.Resampling.BICUBIC).filter(ImageFilter.GaussianBlur(3))
    ink = np.asarray(upscaled) > 100
    if thinning:
        ink = _thin_mask(ink, round(8 * thinning))
    mask = Image.fromarray(ink * np.uint8(255))
    mask = mask.crop(mask.getbbox())
    scale = length / max(mask.size)
    return mask.resize(
        (max(2, round(mask.width * scale)), max(2, round(mask.height * scale))), Image.Resampling.BILINEAR
    )


def _thin_mask(ink, iterations):
    """Apply Zhang-Suen thinning, which preserves connectivity, then dilate by one pixel."""
    ink = np.pad(ink, 1).astype(np.int8)
    for step in range(2 * iterations):
        neighbors = [
            np.roll(ink, shift, (0, 1))
            for shift in [(1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1)]
        ]
        count = sum(neighbors)
        transitions = sum(first < second for first, second in zip(neighbors, neighbors[1:] + neighbors[:1]))
        north, east, south, west = neighbors[::2]
        is_interior = north * west * (east + south) if step % 2 else east * south * (north + west)
        ink[(count >= 3) & (count <= 6) & (transitions == 1) & (is_interior == 0)] = 0
    return np.asarray(Image.fromarray(ink.astype(np.uint8)).filter(ImageFilter.MaxFilter(3))) > 0


def choose_item(rng, choices):
    return choices[rng.integers(len(choices))]


def paste_strokes(image, mask, color, rng, margin=0.05):
    """Paste `mask` in `color` at a random position in `image`."""
    if mask is None:
        return image
    free_space = np.subtract(image.size, mask.size)
    left, top = (free_space * rng.uniform(margin, 1 - margin, 2)).astype(int)
    image.paste(color, (left, top, left + mask.width, top + mask.height), mask)
    return image


def draw_lines(image, rng, spacing, grid=False, dark=False):
    draw, width = ImageDraw.Draw(image), max(1, round(spacing / 45))
    color = (60, 60, 70) if dark else choose_item(rng, [(120, 150, 210), (150, 150, 155), (165, 195, 225)])
    tilt = rng.uniform(-0.1, 0.1)
    for offset in np.arange(rng.uniform(0, spacing) - 4 * spacing, max(image.size) + 4 * spacing, spacing):
        slope = tilt + 0.03 * offset / image.height  # perspective
        draw.line([0, offset, image.width, offset + slope * image.width], color, width)
        if grid:
            draw.line([offset, 0, offset - tilt * image.height, image.height], color, width)
    if not grid and rng.random() < 0.5:
        left = 0.12 * image.width
        draw.line([left, 0, left - tilt * image.height, image.height], (215, 110, 120), width)
    return image


def simulate_camera(image, rng, shadow=False, noise_std=4):
    """Add uneven illumination, an optional shadow, blur, sensor noise and JPEG artifacts."""
    rows, columns = np.meshgrid(*(np.linspace(-1, 1, n, dtype=np.float32) for n in image.size[::-1]), indexing="ij")
    angle = rng.uniform(0, 2 * np.pi)
    projection = np.cos(angle) * rows + np.sin(angle) * columns
    illumination = rng.uniform(0.65, 0.9) * (1 + rng.uniform(0, 0.15) * projection - 0.08 * (rows**2 + columns**2))
    if shadow:
        center = rng.uniform(-1, 1, 2)
        edge = choose_item(
            rng, [projection - center[0] / 2, np.hypot(rows - center[0], columns - np.sign(center[1])) - 0.9]
        )
        illumination *= 1 - rng.uniform(0.3, 0.55) * (0.5 - 0.5 * np.tanh(edge / choose_item(rng, [0.01, 0.04, 0.15])))
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(0.7))) * illumination[..., None]
    pixels += noise_std * rng.standard_normal(rows.shape, np.float32)[..., None]
    buffer = io.BytesIO()
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(buffer, "JPEG", quality=80)
    return Image.open(buffer).convert("RGB")


def paste_on_table(page, rng):
    size = (round(page.width * rng.uniform(1.1, 1.7)), round(page.height * rng.uniform(0.95, 1.3)))
    texture = Image.fromarray(rng.integers(0, 255, (90, 6), np.uint8)).resize(size, Image.Resampling.BICUBIC)
    table_color = choose_item(rng, [(110, 70, 40), (35, 35, 40), (170, 130, 90)])
    table = Image.composite(
        Image.new("RGB", size, table_color), Image.new("RGB", size, tuple(3 * c // 4 for c in table_color)), texture
    )
    page = page.convert("RGBA").rotate(rng.uniform(-8, 8), Image.Resampling.BILINEAR, expand=True)
    table.paste(page, ((size[0] - page.width) // 2, (size[1] - page.height) // 2), page)
    return table


def render_scene(kind, digit, rng):
    """Return an image of one of KINDS. It is blank if `digit` is None."""

    def render_mask(min_size, max_size, thinning=None):
        thinning = rng.uniform(0.3, 1) if thinning is None else thinning
        return None if digit is None else render_strokes(digit, rng.uniform(min_size, max_size), thinning)

    paper, ink_color = Image.new("RGB", (800, 600), choose_item(rng, PAPER_COLORS)), choose_item(rng, INK_COLORS)
    white = Image.new("RGB", (800, 600), "white")
    if kind == "drawing":
        return paste_strokes(
            white, render_mask(150, 550, rng.uniform(0, 1)), choose_item(rng, [*INK_COLORS, (255, 240, 0)]), rng
        )
    if kind == "chalk":
        return simulate_camera(
            paste_strokes(Image.new("RGB", (800, 600), (35, 60, 50)), render_mask(150, 500), (235, 235, 225), rng), rng
        )
    if kind == "corner":
        return paste_strokes(white, render_mask(25, 70), ink_color, rng, margin=0)
    if kind == "cropped":
        mask = render_mask(40, 300, rng.uniform(0, 0.6))
        return paste_strokes(paper.resize(mask.size), mask, ink_color, rng) if mask else paper
    if kind == "framed":
        image = paste_strokes(white.resize((400, 400)), render_mask(120, 300), ink_color, rng, margin=0.2)
        ImageDraw.Draw(image).rectangle([8, 8, 391, 391], outline="black", width=int(rng.integers(1, 9)))
        return image
    if kind == "screenshot":  # a canvas with part of its window frame
        background, foreground = choose_item(rng, [("white", "black"), ("black", "white")])
        image = paste_strokes(
            Image.new("RGB", (300, 300), background), render_mask(100, 250), foreground, rng, margin=0.2
        )
        border = tuple(int(choose_item(rng, [0, 1, 3, 12, 60])) for _ in range(4))
        return ImageOps.expand(image, border, choose_item(rng, [(200, 210, 225), (90, 90, 90), foreground]))
    if kind == "neighbours":  # cropped from a row of digits
        image, mask = paper.resize((220, 240)), render_mask(130, 170)
        if mask:
            image.paste(ink_color, (110 - mask.width // 2, 40), mask)
        neighbor = Image.new("L", (120, 160))
        ImageDraw.Draw(neighbor).ellipse([0, 0, 119, 159], outline=255, width=10)
        image.paste(ink_color, (choose_item(rng, [-108, -100, 202, 210]), 40), neighbor)
        return simulate_camera(image, rng)
    if kind == "specks":
        image = paste_strokes(paper, render_mask(150, 450), ink_color, rng)
        for left, top, size in rng.uniform(0, (800, 600, 6), (40, 3)):
            ImageDraw.Draw(image).ellipse([left, top, left + size, top + size], ink_color)
        return simulate_camera(image, rng)
    if kind == "thumbnail":
        image = simulate_camera(paste_strokes(paper.resize((280, 280)), render_mask(150, 260), ink_color, rng), rng)
        return simulate_camera(image.resize((int(choose_item(rng, [20, 28, 28, 45])),) * 2), rng, noise_std=2)
    if kind == "pencil":
        return simulate_camera(
            paste_strokes(paper, render_mask(100, 400, 1), tuple(int(0.7 * c) for c in paper.getpixel((0, 0))), rng),
            rng,
        )
    if kind in ("photo", "shadow"):
        return simulate_camera(
            paste_strokes(paper, render_mask(80, 500), ink_color, rng), rng, kind == "shadow", rng.uniform(2, 10)
        )
    if kind in ("ruled", "squared", "dark lines"):
        draw_lines(paper, rng, rng.uniform(35, 130), grid=kind == "squared", dark=kind == "dark lines")
        return simulate_camera(
            paste_strokes(paper, render_mask(90, 400), ink_color, rng), rng, shadow=rng.random() < 0.3
        )
    page = paper.resize((700, 950))
    if kind == "ruled page":
        draw_lines(page, rng, rng.uniform(28, 45))
    return simulate_camera(
        paste_on_table(paste_strokes(page, render_mask(60, 350), ink_color, rng, 0.15), rng),
        rng,
        shadow=rng.random() < 0.4,
    )


KINDS = [
    *("drawing", "corner", "cropped", "framed", "photo", "pencil", "chalk", "shadow"),
    *("ruled", "squared", "dark lines", "page", "ruled page"),
    *("screenshot", "neighbours", "specks", "thumbnail"),
]


def render_seven():
    """Return a black 7 on white, which is misclassified if it is rotated or mirrored."""
    image = Image.new("L", (160, 120), 255)
    mask = render_strokes(load_mnist_test_set()[0][0], 80, thinning=0.6)
    image.paste(0, (20, 20, 20 + mask.width, 20 + mask.height), mask)
    return image
