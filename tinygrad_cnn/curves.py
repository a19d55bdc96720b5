"""Drawing loss and accuracy curves, for a run's `curves.png` and for `viz.training_curves`."""

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

type Points = list[tuple[float, float]]
type Panels = dict[str, list[tuple[str, Points]]]  # by title, the legend label and the points of each curve


def draw_curves(figure: Figure, panels: Panels, x_label: str) -> None:
    """Draw `panels` side by side. The one titled "Accuracy" is in percent, and one with no label has no legend."""
    for axes, (title, curves) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items()):
        for _, points in curves:
            axes.plot(*zip(*points), marker="o" if len(points) <= 40 else None, markersize=4)
        axes.set(title=title, xlabel=x_label)
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
        if any(labels := [label for label, _ in curves]):
            axes.legend(axes.lines, labels, frameon=False)
        if title == "Accuracy":
            is_fraction = not any(value > 1 for _, points in curves for _, value in points)
            axes.yaxis.set_major_formatter(PercentFormatter(xmax=1 if is_fraction else 100))
