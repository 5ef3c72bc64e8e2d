"""Draws a comparison: speed above and error below, with a panel for each operation."""

from collections.abc import Sequence
from itertools import groupby
from typing import Final

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from stannite.blas.comparison import Measurement
from stannite.blas.library import TYPES

# The host's libraries often lie on top of each other.
_MARKERS: Final = dict(zip(TYPES, "os^vDP", strict=True))


def draw(measurements: Sequence[Measurement]) -> Figure:
    panels = list(dict.fromkeys((each.operation, each.library.precision) for each in measurements))
    figure = Figure(figsize=(max(7.0, 3.4 * len(panels)), 7), layout="constrained")
    axes = figure.subplots(2, len(panels), sharex=True, squeeze=False)
    for speed in axes[0, 1:]:
        speed.sharey(axes[0, 0])
    legend = {}
    for (library, operation), run in groupby(measurements, key=lambda each: (each.library, each.operation)):
        series = list(run)
        style = {"color": f"C{TYPES.index(library.type)}", "marker": _MARKERS[library.type]}
        speed, error = axes[:, panels.index((operation, library.precision))]
        sizes, label = [each.size for each in series], f"{library.type} ({library.processor.upper()})"
        (legend[label],) = speed.plot(sizes, [each.resident for each in series], markersize=4, **style)
        speed.plot(sizes, [each.whole for each in series], linestyle=":", color=style["color"])
        error.plot(sizes, [each.error for each in series], markersize=4, **style)
    ticks = sorted({each.size for each in measurements})
    for (operation, precision), speed, error in zip(panels, *axes, strict=True):
        speed.set(title=f"{operation}, {precision}", xscale="log", yscale="log")
        error.set(xlabel="rows and columns", ylim=(0, None))
        error.set_xticks(ticks, map(str, ticks))
        error.set_xticks([], minor=True)
        for each in (speed, error):
            each.grid(alpha=0.3)
    axes[0, 0].set_ylabel("GFLOPS")
    axes[1, 0].set_ylabel("relative error")
    legend["with transfers"] = Line2D([], [], color="gray", linestyle=":")
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=4 if len(panels) < 3 else 7)
    return figure
