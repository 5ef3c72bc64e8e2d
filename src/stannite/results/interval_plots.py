"""The pictures of `mcmc_plot`. Importing this imports matplotlib."""

from collections.abc import Callable, Sequence
from typing import Any, Final, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from stannite.results.panels import DARK, LIGHT, density, panels
from stannite.results.plots import MOST_TRACES, Row, plain
from stannite.results.report import decimals_for
from stannite.results.spreads import as_transform
from stannite.support.arrays import Floats
from stannite.support.errors import DataError

_MOST_LINES: Final = 300


class Lines(NamedTuple):
    """`ends` has five quantiles for each row, with the median in the middle. `neutral` is the value of no effect."""

    rows: Sequence[Row]
    ends: Floats
    prob_outer: float
    neutral: float


def _label_lines(axis: Any, lines: Lines) -> None:
    count = len(lines.rows)
    axis.set_yticks(range(count), [plain(row.label) for row in lines.rows])
    axis.set_ylim(count - 0.4, -1)
    axis.tick_params("y", length=0)
    low, high = axis.get_xlim()
    if low < lines.neutral < high:
        axis.axvline(lines.neutral, color="gray", linewidth=0.8, linestyle="--", zorder=0)


def _intervals(axis: Any, lines: Lines) -> None:
    is_overall = np.array([row.is_overall for row in lines.rows])
    places = np.flatnonzero(~is_overall)
    lowest, low, median, high, highest = lines.ends[places].T
    axis.hlines(places, lowest, highest, color=DARK, linewidth=1)
    axis.hlines(places, low, high, color=DARK, linewidth=3.5)
    axis.plot(median, places, "o", color=LIGHT, markeredgecolor=DARK)
    for place in np.flatnonzero(is_overall):
        axis.fill(lines.ends[place, [0, 2, 4, 2]], place + np.array([0, 0.35, 0, -0.35]), color=DARK)
    _label_lines(axis, lines)


def _forest(axis: Any, lines: Lines) -> None:
    _intervals(axis, lines)
    digits = max(decimals_for(ends[2], (ends[4] - ends[0]) / 4) for ends in lines.ends)
    texts = [f"{ends[2]:.{digits}f} [{ends[0]:.{digits}f}, {ends[4]:.{digits}f}]" for ends in lines.ends]
    numbers = axis.secondary_yaxis("right")
    numbers.set_yticks(range(-1, len(texts)), [f"median [{100 * lines.prob_outer:g}%]", *texts])
    numbers.tick_params(length=0)
    numbers.spines["right"].set_visible(False)
    axis.spines["left"].set_visible(False)


def _areas(axis: Any, lines: Lines) -> None:
    for place, (row, (lowest, low, median, high, highest)) in enumerate(
        zip(lines.rows, lines.ends, strict=True)
    ):
        grid, heights = density(row.draws.ravel())
        top = place - 0.8 * heights / heights.max(initial=1e-300)
        shown = (lowest <= grid) & (grid <= highest)
        axis.fill_between(grid[shown], place, top[shown], facecolor="none", edgecolor=DARK, linewidth=1)
        axis.fill_between(grid, place, top, where=(low <= grid) & (grid <= high), color=LIGHT, zorder=0.5)
        axis.vlines(median, place, np.interp(median, grid, top) if len(grid) else place, color=DARK)
    _label_lines(axis, lines)


def _hist(axis: Any, lines: Lines) -> None:
    draws = lines.rows[0].draws
    axis.hist(draws[np.isfinite(draws)], 30, color=LIGHT)
    axis.set_yticks([])


def _dens(axis: Any, lines: Lines) -> None:
    axis.fill_between(*density(lines.rows[0].draws.ravel()), facecolor=LIGHT, edgecolor=DARK)
    axis.set(yticks=[], ylim=(0, None))


def _trace(axis: Any, lines: Lines) -> None:
    draws = lines.rows[0].draws
    axis.plot(np.arange(draws.shape[1]) + 1, draws.T, linewidth=0.5, alpha=0.7)


class Picture(NamedTuple):
    draw: Callable[[Any, Lines], None]
    panel_for_each_row: bool = False

    @property
    def most_rows(self) -> int:
        return MOST_TRACES if self.panel_for_each_row else _MOST_LINES


TYPES: Final = {
    "intervals": Picture(_intervals),
    "areas": Picture(_areas),
    "forest": Picture(_forest),
    "hist": Picture(_hist, panel_for_each_row=True),
    "dens": Picture(_dens, panel_for_each_row=True),
    "trace": Picture(_trace, panel_for_each_row=True),
}


def figure_of(
    picture: Picture, rows: Sequence[Row], probs: tuple[float, float], transform: Any, ax: Any
) -> Figure:
    prob, prob_outer = probs
    if prob > prob_outer:
        raise DataError(f"`prob` is {prob:g}, which is more than `prob_outer`, {prob_outer:g}.")
    transform = as_transform(transform) or np.asarray
    rows = [row._replace(draws=transform(row.draws.astype(np.float64))) for row in rows]
    with np.errstate(all="ignore"):
        shares = 0.5 + np.array([-prob_outer, -prob, 0, prob, prob_outer]) / 2
        ends = np.array([np.quantile(row.draws, shares) for row in rows])
        lines = Lines(rows, ends, prob_outer, float(transform(np.zeros((1, 1))).item()))
    if picture.panel_for_each_row:
        figure, axes = panels(len(rows), height=2, width=3, ax=ax)
        for axis, row in zip(axes, rows, strict=True):
            picture.draw(axis, lines._replace(rows=[row]))
            axis.set_title(plain(row.label), fontsize="medium")
    else:
        figure, (axis,) = panels(
            1, height=0.6 + (0.45 if picture.draw is _areas else 0.28) * len(rows), width=7, ax=ax
        )
        picture.draw(axis, lines)
    return figure
