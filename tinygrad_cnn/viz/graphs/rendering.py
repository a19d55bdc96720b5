"""A `graphviz.Digraph` that needs no `dot` program: pygraphviz bundles Graphviz as a library."""

import functools
import os
import sys
import threading
from pathlib import Path
from typing import Any

import graphviz
lazy import pygraphviz  # Windows on Arm has no wheel of it, and a printed trace needs none

from tinygrad_cnn.files import atomic_write
from tinygrad_cnn.viz.console import ConsoleText
from tinygrad_cnn.viz.graphs.columns import lay_out_columns

_graphviz_lock = threading.Lock()  # Graphviz keeps its state in globals


def get_image_format(filename: Any) -> str | None:
    suffix = Path(filename or "").suffix[1:].lower()
    return suffix if suffix in ("png", "svg", "pdf", "jpg", "jpeg") else None


class Drawing(graphviz.Digraph):
    """A `graphviz.Digraph` that renders in this process."""

    @property
    def source(self) -> str:
        return ConsoleText(super().source)

    def __str__(self) -> str:
        return str(self.source)

    def save(self, filename: Any = None, directory: Any = None, **options: Any) -> str:
        """Write an image if `filename` has an image suffix, and otherwise the DOT source."""
        if not (format := get_image_format(filename)):
            return str(super().save(filename, directory=directory, **options))
        target = os.path.join(directory or "", filename)
        with atomic_write(target) as file:
            file.write(self.pipe(format))
        return target

    def render(self, filename: Any = None, *args: Any, **options: Any) -> str:
        """`render("graph.png")` writes that image, where graphviz would write `graph.png.pdf`."""
        if get_image_format(filename) and not options.get("outfile"):
            target = self.save(filename, args[0] if args else options.get("directory"))
            if options.get("view"):
                graphviz.view(target)
            return target
        return str(super().render(filename, *args, **options))

    def pipe(
        self, format: str | None = None, *_: Any, engine: str | None = None, encoding: str | None = None, **__: Any
    ) -> Any:
        """Return the image as bytes, or as text if `encoding` is given."""
        image = _render_source(self.source, engine or self.engine, (format or self.format).lower())
        return image if encoding is None else image.decode(encoding)

    def measure_size(self) -> tuple[float, float]:
        """Return the width and height, in inches."""
        _, _, width, height = self.pipe("plain").split(b"\n", 1)[0].split()
        return float(width), float(height)

    def _render(
        self, engine: str, format: str, source: str, *, outfile: Path | None, raise_if_result_exists: bool, **_: Any
    ) -> str:
        """Replace the method through which `Digraph.render` starts `dot`."""
        target = os.fspath(outfile or f"{source}.{format}")
        if raise_if_result_exists and os.path.exists(target):
            raise graphviz.FileExistsError(f"output file exists: {target!r}")
        with atomic_write(target) as file:
            file.write(self.pipe(format, engine=engine))
        return target


def _render_source(source: str, engine: str, format: str) -> bytes:
    if format not in graphviz.FORMATS:
        raise ValueError(f"format={format!r} is not supported: use 'svg', 'png' or 'pdf'")
    with _graphviz_lock:
        _load_fonts()
        graph = pygraphviz.AGraph(string=source)
        if format in ("png", "jpg", "jpeg") and not graph.graph_attr.get("dpi"):
            graph.graph_attr["dpi"] = 144
        if engine == "dot" and graph.graph_attr.get("rankdir") == "TB" and lay_out_columns(graph):
            engine = "nop2"  # render at the computed positions
        return graph.draw(format=format, prog=engine)


@functools.cache
def _load_fonts() -> None:
    """Initialize the bundled fontconfig with stderr suppressed: it warns of each setting that it cannot parse."""
    if sys.__stderr__ is None:
        return
    stderr = os.dup(2)
    with open(os.devnull, "wb") as devnull:
        os.dup2(devnull.fileno(), 2)
    try:
        pygraphviz.AGraph(string="digraph { a [fontname=Arial] }").draw(format="svg", prog="dot")
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
