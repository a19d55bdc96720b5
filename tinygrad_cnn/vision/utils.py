"""Tiles a batch of images into one, as `torchvision.utils`."""

import io
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
lazy from PIL import Image

from tinygrad_cnn.compat.unsupported import create_module_getattr
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.files import atomic_write
from tinygrad_cnn.ops.creation import from_numpy
from tinygrad_cnn.ops.shape import stack


def make_grid(
    tensor: Tensor | list[Tensor],
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    value_range: tuple[float, float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0.0,
) -> Tensor:
    """Tile images (N, C, H, W) into one (3, height, width), `nrow` per row.

    `normalize` maps `value_range`, by default the minimum and maximum, to [0, 1].
    """
    batch = stack(tensor) if isinstance(tensor, list) else tensor
    if not isinstance(batch, Tensor):
        raise TypeError(f"make_grid: tensor must be a tensor or a list of tensors, got {type(tensor).__name__}")
    if not 2 <= batch.ndim <= 4:
        raise ValueError(f"make_grid: tensor must have shape (N, C, H, W), got {tuple(batch.shape)}")
    images = np.array(batch.detach().cpu().numpy(), ndmin=4)
    if images.shape[1] == 1:
        images = images.repeat(3, axis=1)
    if normalize:
        images = images if images.dtype.kind == "f" else images.astype(np.float32)
        for values in images if scale_each else [images]:
            low, high = map(float, value_range or (values.min(), values.max()))
            values[...] = (values.clip(low, high) - low) / max(high - low, 1e-5)
    count, channels, height, width = images.shape
    if count == 1:
        return from_numpy(images[0]).to(batch.device)

    column_count, cell_height, cell_width = min(nrow, count), height + padding, width + padding
    shape = channels, math.ceil(count / column_count) * cell_height + padding, column_count * cell_width + padding
    grid = np.full(shape, pad_value).astype(images.dtype)
    for index, image in enumerate(images):
        top, left = index // column_count * cell_height + padding, index % column_count * cell_width + padding
        grid[:, top : top + height, left : left + width] = image
    return from_numpy(grid).to(batch.device)


def save_image(tensor: Tensor | list[Tensor], fp: Any, format: str | None = None, **kwargs: Any) -> None:
    """Save images with values in [0, 1] as one grid. `kwargs` are passed to `make_grid`."""
    grid = make_grid(tensor, **kwargs).cpu().numpy()
    pixels = np.nan_to_num(grid * np.float32(255) + 0.5).clip(0, 255).astype(np.uint8)
    image = Image.fromarray(pixels.transpose(1, 2, 0))
    if not isinstance(fp, str | os.PathLike):
        image.save(fp, format)
        return
    encoded = io.BytesIO()
    encoded.name = Path(fp).name  # Pillow infers the format from the name
    image.save(encoded, format)
    with atomic_write(fp) as file:
        file.write(encoded.getbuffer())


globals()["__getattr__"] = create_module_getattr(__name__)
