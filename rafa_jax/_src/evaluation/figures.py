"""Figures that several reports share."""

import textwrap
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rafa_jax._src.evaluation.metrics import Curve

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#7f7f7f", "#e69f00", "#56b4e9", "#000000")
_MARKERS = "osD^vP*X"
_SIGNS = "●■◆▲▼✚★✖"
SMALL = 3.3, 2.6  # Inches, in which a plot fits a phone at its full size.


def literal(text: object) -> str:
    """A user's text, safe from Matplotlib's reading of dollar signs as mathematics."""
    return str(text).replace("$", r"\$")


def panels(columns: int, rows: int = 1, size: tuple[float, float] = (4.4, 3.5)) -> tuple[Figure, list[Axes]]:
    """A Matplotlib figure and its axes, row by row, each of `size` inches."""
    drawing = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    axes = list(drawing.subplots(rows, columns, squeeze=False).ravel())
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
    return drawing, axes


def draw_curves(axis: Axes, curves: Mapping[str, Curve], key: str, x: str = "budget") -> None:
    """One line for each policy that has `key`, with error bars where it has the interval too. The first lies on top."""
    measure, _, subset = key.partition("/")
    for i, (name, curve) in enumerate(curves.items()):
        if key in curve:
            interval = curve.get(f"{measure}_interval" + (f"/{subset}" if subset else ""))
            bars = None if interval is None else np.abs(np.transpose(interval) - curve[key])
            colour, marker = COLOURS[i % len(COLOURS)], _MARKERS[i % len(_MARKERS)]
            width, layer = (2.2, 4) if i == 0 else (1.2, 2)
            style: dict = {"color": colour, "marker": marker, "ms": 3 + width, "lw": width, "zorder": layer}
            axis.errorbar(curve[x], curve[key], bars, label=literal(name), elinewidth=0.8, **style)
    axis.grid(alpha=0.25)


def small_plots(curves: Mapping[str, Curve], measures: Mapping[str, str], x_label: str, x: str) -> list[Figure]:
    """A drawing for each of `measures`, which maps a curve's key to its title. `key_of` gives their legend."""
    drawings = []
    for key, title in measures.items():
        drawing, (axis,) = panels(1, size=SMALL)
        draw_curves(axis, curves, key, x)
        axis.set_title(literal(textwrap.fill(title, 30, max_lines=2, placeholder="…")), fontsize=11, loc="left")
        axis.set(xlabel=x_label)
        drawings.append(drawing)
    return drawings


def key_of(curves: Mapping[str, Curve]) -> list[tuple[str, str, str]]:
    """Each policy's name, sign and colour."""
    return [(name, _SIGNS[i % len(_SIGNS)], COLOURS[i % len(COLOURS)]) for i, name in enumerate(curves)]


def curve_figure(curves: Mapping[str, Curve], measures: Mapping[str, str], x_label: str, x: str = "budget") -> Figure:
    """One panel for each of `measures`, which maps a curve's key to its label."""
    drawing, axes = panels(len(measures))
    for axis, (key, label) in zip(axes, measures.items(), strict=True):
        draw_curves(axis, curves, key, x)
        axis.set(xlabel=x_label, ylabel=label)
    # Left to find its own handles, a legend omits names that start with an underscore.
    handles: list = axes[0].containers
    labels = [str(handle.get_label()) for handle in handles]
    columns = max(1, 40 * len(axes) // (6 + max(map(len, labels), default=0)))
    drawing.legend(handles, labels, loc="outside upper center", ncols=columns, frameon=False)
    return drawing
