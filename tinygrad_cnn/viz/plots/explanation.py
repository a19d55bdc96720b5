"""The figure that `predict --explain` writes."""

import os
from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from tinygrad_cnn.viz.plots.figure import escape_mathtext
lazy from tinygrad_cnn.training import Prediction

MAX_BARS = 10


def plot_explanations(predictions: Sequence[tuple[str, Prediction]]) -> Figure:
    """Plot a row for each (file name, prediction): the image, the network's input, and the probabilities."""
    figure = Figure(figsize=(10, 3 * len(predictions)), dpi=100, layout="constrained")
    rows = figure.subplots(len(predictions), 3, squeeze=False, width_ratios=(1.2, 1, 1.4))
    for (image_axes, input_axes, bar_axes), (name, prediction) in zip(rows, predictions):
        image_axes.imshow(prediction.image.convert("RGB"))
        image_axes.set_title(escape_mathtext(os.path.basename(name)[-32:]))
        image_axes.set(xticks=[], yticks=[])
        pixels = prediction.network_input.transpose(1, 2, 0)
        input_axes.imshow(pixels, cmap="gray", vmin=0, vmax=255, interpolation="nearest")
        input_axes.set(title="Network input", xticks=[], yticks=[])
        if prediction.probability is None:
            bar_axes.text(0.5, 0.5, "Blank", ha="center", va="center", fontsize=16)
            bar_axes.axis("off")
            continue
        probs = prediction.probabilities
        top_labels = sorted(probs, key=lambda label: -probs[label])[:MAX_BARS]
        labels = [label for label in probs if label in top_labels]
        colors = ["tab:blue" if label == prediction.label else "silver" for label in labels]
        bars = bar_axes.barh(range(len(labels)), [probs[label] for label in labels], color=colors)
        bar_axes.bar_label(bars, [f"{min(probs[label], 0.999):.1%}" for label in labels], padding=3, fontsize=9)
        bar_axes.set_yticks(range(len(labels)), [escape_mathtext(label[:20]) for label in labels])
        bar_axes.set(xlim=(0, 1.2), xticks=[0, 0.5, 1], ylim=(len(labels) - 0.4, -0.6))
        bar_axes.xaxis.set_major_formatter(PercentFormatter(xmax=1))
        bar_axes.set_title(f"Predicted {escape_mathtext(prediction.label)}")
        bar_axes.spines[["top", "right"]].set_visible(False)
    return figure
