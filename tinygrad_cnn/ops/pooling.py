"""`max_pool2d` with all of PyTorch's arguments."""

import functools
from typing import Any

from tinygrad_cnn.backends.primitives import compute_window_maxima
from tinygrad_cnn.compat.keywords import accept_keyword_aliases
from tinygrad_cnn.core.pooling import max_pool2d_with_indices
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.core.window import HeightWidth, Window, create_window
from tinygrad_cnn.ops.arguments import Pair, clear_view, is_empty, parse_pair


@accept_keyword_aliases
def max_pool2d(
    input: Tensor,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    dilation: Pair = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Return the maximum of each window of images (batch, channels, height, width), and optionally its pixel's index.

    >>> F.max_pool2d(torch.tensor([[[1.0, 5.0], [3.0, 2.0]]]), 2)
    tensor([[[5.]]])
    """
    if input.array.ndim == 3:
        output = max_pool2d(input.unsqueeze(0), kernel_size, stride, padding, dilation, ceil_mode, return_indices)
        return squeeze_results(output, 0)
    window = create_pooling_window(input.array.shape, kernel_size, stride, padding, dilation, ceil_mode)
    if not return_indices and not input.requires_grad:
        return Tensor.wrap(compute_window_maxima(input.array, window))
    output, indices = max_pool2d_with_indices(input, window)
    return (output, indices.long()) if return_indices else output


def squeeze_results(results: Tensor | tuple[Tensor, ...], dim: int) -> Any:
    """Remove `dim`, which was added to an op's input, from its result or from each of its results."""
    if isinstance(results, tuple):
        return tuple(squeeze_results(result, dim) for result in results)
    return clear_view(results.squeeze(dim))


def create_pooling_window(
    shape: tuple[int, ...], kernel_size: Pair, stride: Pair | None, padding: Pair, dilation: Pair, ceil_mode: bool
) -> Window:
    """Check a pooling layer's arguments. The default stride is `kernel_size`."""
    if len(shape) != 4 or 0 in shape[1:]:
        raise RuntimeError(f"pooling expects an input of shape (batch, channels, height, width), but got {shape}")
    kernel, padding = parse_pair(kernel_size, "kernel_size"), parse_pair(padding, "padding")
    if padding[0] > kernel[0] // 2 or padding[1] > kernel[1] // 2:
        raise RuntimeError(f"pooling: padding={padding} should be at most half of kernel_size={kernel}")
    stride = kernel if stride is None or is_empty(stride) else parse_pair(stride, "stride")
    create = create_ceil_window if ceil_mode else create_window
    return create(shape[2:], kernel, stride, padding, parse_pair(dilation, "dilation"))


@functools.lru_cache(maxsize=1024)
def create_ceil_window(
    image: HeightWidth, kernel: HeightWidth, stride: HeightWidth, padding: HeightWidth, dilation: HeightWidth
) -> Window:
    """Round the output size up, provided that the last window starts inside the image."""
    window = create_window(
        tuple(size + step - 1 for size, step in zip(image, stride)), kernel, stride, padding, dilation
    )
    sizes = zip(window.output, stride, image, padding)
    output = tuple(count - ((count - 1) * step >= size + before) for count, step, size, before in sizes)
    return window._replace(image=image, output=output)
