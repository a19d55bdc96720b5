"""Sampling images at arbitrary coordinates, as in a spatial transformer network."""

from collections.abc import Sequence

import numpy as np

from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.errors import explain_non_tensor_errors
from tinygrad_cnn.nn.functional.activations import hardtanh
from tinygrad_cnn.ops.arguments import check_floating_point, clear_view, widen_float16


@explain_non_tensor_errors
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """theta @ (x, y, 1) for each pixel of images of shape `size`, with x and y normalized to [-1, 1]."""
    check_floating_point("affine_grid", theta)
    if len(size) != 4 or theta.shape != (size[0], 2, 3):
        raise ValueError(f"affine_grid expects a 2x3 matrix for each image of {size}, got {tuple(theta.shape)}")
    limits = [1 if align_corners and length > 1 else 1 - 1 / length for length in size[2:]]
    y, x = np.meshgrid(*(np.linspace(-limit, limit, length) for limit, length in zip(limits, size[2:])), indexing="ij")
    points = theta.new_tensor(np.stack([x, y, np.ones_like(x)], -1).reshape(-1, 3))
    return clear_view((points @ theta.mT).reshape(size[0], *size[2:], 2))


@explain_non_tensor_errors
@widen_float16
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Interpolate `input` bilinearly at the (x, y) coordinates in `grid`, which are normalized to [-1, 1]."""
    check_floating_point("grid_sample", input, grid)
    if mode != "bilinear" or padding_mode not in ("zeros", "border"):
        raise NotImplementedError("tinygrad_cnn supports only bilinear grid_sample, with zeros or border padding")
    if input.ndim != 4 or grid.ndim != 4 or (grid.shape[0], grid.shape[3]) != (len(input), 2):
        raise RuntimeError(f"grid_sample needs shapes (N, C, H, W) and (N, h, w, 2), got {input.shape}, {grid.shape}")
    batch, channels, height, width = input.shape
    points, pixels = grid.flatten(1, 2).unsqueeze(1), input.flatten(2)

    def find_neighbors(coordinate: Tensor, size: int) -> list[tuple[Tensor, Tensor]]:
        """Return the index and the weight of the two nearest pixels along one axis."""
        position = coordinate * ((size - 1 if align_corners else size) / 2) + (size - 1) / 2
        if padding_mode == "border":
            position = hardtanh(position, 0, size - 1)
        low = position.detach().floor()
        return [
            (pixel.nan_to_num().clamp(0, size - 1).long(), weight * ((pixel >= 0) & (pixel < size)))
            for pixel, weight in ((low, low + 1 - position), (low + 1, position - low))
        ]

    rows, columns = find_neighbors(points[..., 1], height), find_neighbors(points[..., 0], width)
    first_term, *other_terms = (
        pixels.gather(2, (row * width + column).expand(-1, channels, -1)) * (row_weight * column_weight)
        for row, row_weight in rows
        for column, column_weight in columns
    )
    return clear_view(sum(other_terms, first_term).reshape(batch, channels, *grid.shape[1:3]))
