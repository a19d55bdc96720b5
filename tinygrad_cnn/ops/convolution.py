"""`conv2d` with all of PyTorch's arguments: unbatched images, rectangular windows, dilation, groups, named padding."""

import functools
import operator

from tinygrad_cnn.backends.groups import add_groups
from tinygrad_cnn.compat.keywords import accept_keyword_aliases
from tinygrad_cnn.core.convolution import check_conv2d, convolve
from tinygrad_cnn.core.tensor import Tensor
from tinygrad_cnn.core.window import HeightWidth, Window, create_window
from tinygrad_cnn.ops.arguments import Pair, clear_view, parse_pair, widen_float16


@accept_keyword_aliases
@widen_float16
def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair | str = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Tensor:
    """Slide filters (out_channels, in_channels / groups, height, width) over images (batch, channels, height, width).

    >>> F.conv2d(torch.ones(1, 1, 3, 3), torch.ones(1, 1, 2, 2))
    tensor([[[[4., 4.],
              [4., 4.]]]])
    """
    shape, filter_shape, groups = input.array.shape, weight.array.shape, operator.index(groups)
    if len(filter_shape) != 4 or 0 in filter_shape or groups < 1 or filter_shape[0] % groups:
        raise RuntimeError(f"conv2d: {filter_shape} is not (out, in, height, width) filters in {groups} equal groups")
    in_channels = filter_shape[1] * groups
    if len(shape) == 3:
        if shape[0] != in_channels:
            raise RuntimeError(
                f"conv2d: the input {shape} has {shape[0]} channels and this layer expects {in_channels}. "
                "For a batch of grayscale images, add the channel with unsqueeze(1)"
            )
        return clear_view(conv2d(input.unsqueeze(0), weight, bias, stride, padding, dilation, groups).squeeze(0))
    check_conv2d(input, weight, bias, in_channels)
    sizes = shape[2:], filter_shape[2:], parse_pair(stride, "stride")
    if isinstance(padding, str):
        window = create_named_window(*sizes, padding, parse_pair(dilation, "dilation"))
    else:
        window = create_window(*sizes, parse_pair(padding, "padding"), parse_pair(dilation, "dilation"))
    return convolve(input, weight, bias, add_groups(window, groups))


@functools.lru_cache(maxsize=1024)
def create_named_window(
    image: HeightWidth, kernel: HeightWidth, stride: HeightWidth, padding: str, dilation: HeightWidth
) -> Window:
    if padding == "valid":
        return create_window(image, kernel, stride, (0, 0), dilation)
    if padding != "same":
        raise RuntimeError(f"padding must be 'same', 'valid' or sizes of zero or more, but got {padding!r}")
    if max(stride) > 1:
        raise RuntimeError("padding='same' is not supported for strided convolutions")
    totals = tuple((size - 1) * distance for size, distance in zip(kernel, dilation))
    window = create_window(image, kernel, stride, totals, dilation)
    return window._replace(padding=tuple(total // 2 for total in totals), output=image)
