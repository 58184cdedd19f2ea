"""Draws the report's plots as SVG. No text of the user's goes into one."""

import io
from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from raybow.common.messages import Arrays
from raybow.results.curves import Curve


def colour(number: int) -> str:
    return matplotlib.colors.to_hex(matplotlib.colormaps["tab10"](number % 10))


def curve_plot(
    curves: list[Curve],
    x_label: str,
    *,
    from_zero: bool,
    levels: Sequence[float | None] = (),
    beside: Sequence[Curve] = (),
) -> str:
    """Each of the `levels` and of the curves `beside` is dotted, in the colour of its place."""
    axes = _axes(x_label)
    for number, level in enumerate(levels):
        if level is not None:
            axes.axhline(level, linestyle=":", color=colour(number), linewidth=1.4)
    for number, (x, y, *_) in enumerate(beside):
        axes.plot(x, y, ":", color=colour(number), linewidth=1.4)
    for number, (x, y, band, seeds) in enumerate(curves):
        style = ("-", "--", ":")[number // 10 % 3]
        axes.plot(x, y, style, color=colour(number), linewidth=1.4, marker="." if len(x) < 12 else None)
        if band is not None:
            axes.fill_between(x, *band, color=colour(number), alpha=0.18, linewidth=0)
        if seeds is not None:
            axes.plot(x, seeds.T, color=colour(number), alpha=0.4, linewidth=0.7, marker="." * (len(x) < 2))
    axes.set_xlim(left=0)
    if from_zero:
        axes.set_ylim(0, 1.1 * axes.dataLim.y1 if axes.dataLim.y1 > 0 else 1)
    return _svg(axes)


def episode_plot(episode: Arrays) -> str:
    axes = _axes("step of the episode")
    steps, support, chances = episode["steps"], episode["support"], episode["chances"]
    if len(support) > 1:
        stride, gap = steps[1] - steps[0] if len(steps) > 1 else 1, support[1] - support[0]
        extent = -stride / 2, steps[-1] + stride / 2, support[0] - gap / 2, support[-1] + gap / 2
        shades = np.sqrt(chances.T / chances.max())
        axes.imshow(shades, "Blues", origin="lower", aspect="auto", extent=extent, interpolation="none")
    marker = "." if len(steps) < 12 else None
    axes.plot(steps, episode["values"], color="black", linewidth=1.2, marker=marker, label="predicted mean")
    axes.plot(steps, episode["returns"], color=colour(1), linewidth=1.2, marker=marker, label="what followed")
    axes.legend(fontsize=8, framealpha=0.8)
    return _svg(axes)


def _axes(x_label: str) -> Axes:
    axes = Figure(figsize=(4.4, 2.7)).add_axes((0.15, 0.17, 0.81, 0.77))
    axes.set_xlabel(x_label, fontsize=9)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.tick_params(labelsize=8)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _svg(axes: Axes) -> str:
    text = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        axes.figure.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))  # type: ignore[union-attr]
    return text.getvalue()[text.getvalue().index("<svg") :]
