"""Creating figures, and drawing images in them."""

import io
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
lazy from matplotlib import pyplot  # saving a training run's curves does not need it

from tinygrad_cnn.viz.colors import FRAME, TEXT
from tinygrad_cnn.viz.formatting import sanitize_name


class Plot(Figure):
    """A figure that `pyplot.show()` displays in a script, and that a notebook displays exactly once."""

    def _repr_mimebundle_(self, **_: Any) -> dict[str, bytes]:
        pyplot.close(self)  # otherwise the inline back end displays it again at the end of the cell
        png = io.BytesIO()
        self.savefig(png, format="png")
        return {"image/png": png.getvalue()}


def create_figure(width: float, height: float, title: str = "") -> Figure:
    layout = ConstrainedLayoutEngine(w_pad=0.08, h_pad=0.06)
    figure = pyplot.figure(figsize=(width, height), layout=layout, facecolor="white", FigureClass=Plot)
    if title:
        figure.suptitle(escape_mathtext(title), fontsize=14, color=TEXT)
    return figure


def escape_mathtext(text: object) -> str:
    return sanitize_name(str(text)).replace("$", r"\$")


def draw_tile(axes: Axes, pixels: np.ndarray, **style: Any) -> None:
    """Draw `pixels` with a thin border and no ticks."""
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_color(FRAME)
    axes.imshow(pixels, interpolation="nearest", **style)


def draw_input(axes: Axes, sample: np.ndarray) -> None:
    """Draw one input `sample`, rescaled to [0, 1] to undo any normalization."""
    image = reshape_to_image(sample)
    pixels = np.nan_to_num(image.transpose(1, 2, 0) if len(image) == 3 else image.mean(0)).astype(np.float64)
    draw_tile(axes, (pixels - pixels.min()) / (np.ptp(pixels) or 1), cmap="gray")


def reshape_to_image(sample: np.ndarray) -> np.ndarray:
    """Return `sample` as (channels, height, width). A flattened square image, such as 784 pixels, is unflattened."""
    if sample.ndim == 1 and (side := round(sample.size**0.5)) ** 2 == sample.size >= 64:
        return sample.reshape(1, side, side)
    return sample.reshape(-1, *np.atleast_2d(sample).shape[-2:])
