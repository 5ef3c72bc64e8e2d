"""The pictures of `pp_check` and of `loo`.

Each check draws one panel from observed values `y` and replicates `(draws, rows)`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Final, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from stannite.results.panels import DARK, LIGHT, add_legend, density, panels
from stannite.results.plots import plain
from stannite.support.arguments import whole_number
from stannite.support.arrays import Floats
from stannite.support.errors import DataError

_BINS: Final = 30
_ROWS_FOR_A_RANGE: Final = 20_000
_MOST_BARS: Final = 1000
_MOST_PANELS: Final = 60
_MOST_QUANTILES: Final = 1000
_MOST_LABELS: Final = 10


@dataclass(frozen=True)
class Check:
    """`x` places the rows, and `outlasts` marks those that are right-censored.

    `statistics` map values to a number, and `labels` name any categories.
    """

    y: Floats
    replicates: Floats
    x: NDArray[Any]
    outlasts: NDArray[np.bool_]
    name: str
    x_name: str
    statistics: Sequence[tuple[str, Callable[[Floats], Any]]]
    labels: Mapping[int, str]
    prob: float | None
    prob_outer: float
    bins: Any

    def of_rows(self, rows: NDArray[np.bool_]) -> "Check":
        return replace(
            self,
            y=self.y[rows],
            replicates=self.replicates[:, rows],
            x=self.x[rows],
            outlasts=self.outlasts[rows],
        )


def _interval(values: Floats, prob: float) -> Floats:
    return np.quantile(values, [(1 - prob) / 2, (1 + prob) / 2], axis=0)


def _overlay(axis: Any, check: Check, curve: Callable[[Floats], Any], **style: Any) -> None:
    for number, values in enumerate(check.replicates):
        axis.plot(
            *curve(values),
            color=LIGHT,
            linewidth=0.7,
            alpha=0.7,
            label=None if number else "replicated",
            **style,
        )
    axis.plot(*curve(check.y), color=DARK, linewidth=2, label="observed", **style)
    axis.set_xlabel(check.name)


def _dens_overlay(axis: Any, check: Check) -> None:
    _overlay(axis, check, density)
    axis.set_yticks([])


def _ecdf_overlay(axis: Any, check: Check) -> None:
    _overlay(
        axis,
        check,
        lambda values: (np.sort(values), np.arange(1, len(values) + 1) / len(values)),
        drawstyle="steps-post",
    )
    axis.set_ylabel("share at or below")


def _km_overlay(axis: Any, check: Check) -> None:
    """Kaplan and Meier's estimate. Replicates are not censored, and are shown as far as the observations go."""
    from scipy.stats import CensoredData, ecdf

    def survival(values: Floats) -> tuple[Floats, Floats]:
        curve = ecdf(CensoredData.right_censored(values, check.outlasts & (values is check.y))).sf
        return curve.quantiles, curve.probabilities

    _overlay(axis, check, survival, drawstyle="steps-post")
    axis.set(ylabel="share above", xlim=(check.y.min(), check.y.max()))


def _boxplot(axis: Any, check: Check) -> None:
    boxes = axis.boxplot(
        [check.y, *check.replicates],
        patch_artist=True,
        medianprops={"color": "white"},
        flierprops={"marker": "."},
    )
    for number, box in enumerate(boxes["boxes"]):
        box.set(facecolor=LIGHT if number else DARK, label=["observed", "replicated", None][min(number, 2)])
    axis.set(xticks=[], ylabel=check.name)


def _statistic(check: Check, number: int) -> tuple[str, float, Floats]:
    name, function = check.statistics[number]
    return (
        f"{name} of {check.name}",
        function(check.y),
        np.array([function(each) for each in check.replicates]),
    )


def _histogram(axis: Any, values: Floats, bins: Any, **style: Any) -> None:
    values = values[np.isfinite(values)]
    axis.hist(values, _even_bins(values) if bins is None else bins, **style)


def _even_bins(values: Floats) -> Any:
    """Counts and shares lie on a lattice. Bins that span unequally many of its points would look like a comb."""
    if len(points := np.unique(values)) < 2:
        return _BINS
    steps = (points - points[0]) / (spacing := np.diff(points).min())
    if steps[-1] > _BINS**2 or not np.allclose(steps, steps.round(), rtol=0, atol=1e-6):
        return _BINS
    width = np.ceil(steps[-1].round() / _BINS)
    return points[0] + spacing * (np.arange(0, steps[-1].round() + width + 1, width) - 0.5)


def _stat(axis: Any, check: Check) -> None:
    name, observed, replicated = _statistic(check, 0)
    _histogram(axis, replicated, check.bins, color=LIGHT, label="replicated")
    axis.axvline(observed, color=DARK, linewidth=2, label="observed")
    axis.set(xlabel=name, yticks=[])


def _stat_2d(axis: Any, check: Check) -> None:
    names, observed, replicated = zip(_statistic(check, 0), _statistic(check, 1), strict=True)
    axis.scatter(*replicated, s=8, color=LIGHT, alpha=0.6, label="replicated")
    axis.scatter(*observed, s=70, color=DARK, label="observed")
    axis.set(xlabel=names[0], ylabel=names[1])


def _counts(axis: Any, check: Check) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[Any]]:
    """The whole numbers in range, and how often each is observed and replicated."""
    if any((np.rint(values) != values).any() for values in (check.y, *check.replicates)):
        raise DataError(
            "This check counts whole numbers, and the response is not one.", hint='Use "dens_overlay".'
        )
    low = int(min(check.y.min(), check.replicates.min()))
    some = check.replicates[:, :: -(-len(check.y) // _ROWS_FOR_A_RANGE)]
    high = int(max(check.y.max(), np.quantile(some, 0.999, method="higher")))
    if check.labels:
        low, high = min(check.labels), max(check.labels)
        axis.set_xticks(list(check.labels), map(plain, check.labels.values()))
    else:
        axis.xaxis.set_major_locator(MaxNLocator(integer=True))
    if high - low > _MOST_BARS:
        raise DataError(
            f"The response spans {high - low:,} values, too many for bars.", hint='Use "ecdf_overlay".'
        )
    observed, *replicated = (
        np.bincount((values.clip(low - 1, high + 1) - (low - 1)).astype(np.intp), minlength=high - low + 3)[
            1:-1
        ]
        for values in (check.y, *check.replicates)
    )
    axis.set_xlabel(check.name)
    return np.arange(low, high + 1), observed, np.array(replicated)


def _bars(axis: Any, check: Check) -> None:
    values, observed, replicated = _counts(axis, check)
    axis.bar(values, observed, color=LIGHT, label="observed")
    axis.vlines(values, *_interval(replicated, check.prob or 0.9), color=DARK)
    axis.plot(values, np.median(replicated, axis=0), "o", markersize=4, color=DARK, label="replicated")
    axis.set_ylabel("count")


def _rootogram(axis: Any, check: Check) -> None:
    values, observed, replicated = _counts(axis, check)
    axis.bar(values, np.sqrt(observed), color=LIGHT, label="observed")
    axis.fill_between(
        values, *np.sqrt(_interval(replicated, check.prob or 0.9)), color=DARK, alpha=0.2, linewidth=0
    )
    axis.plot(values, np.sqrt(replicated.mean(axis=0)), color=DARK, label="expected")
    axis.set_ylabel("square root of the count")


def _scatter(axis: Any, x: Any, y: Any, x_name: str, y_name: str) -> None:
    axis.scatter(x, y, s=12, color=LIGHT, edgecolors=DARK, linewidths=0.3)
    axis.set(xlabel=x_name, ylabel=y_name)


def _scatter_avg(axis: Any, check: Check) -> None:
    _scatter(axis, check.replicates.mean(axis=0), check.y, "mean of the replicates", check.name)
    axis.axline((check.y[0], check.y[0]), slope=1, color=DARK, linewidth=0.8, linestyle="--")


def _error_scatter_avg(axis: Any, check: Check) -> None:
    _scatter(axis, check.y - check.replicates.mean(axis=0), check.y, "mean error", check.name)


def _error_scatter_avg_vs_x(axis: Any, check: Check) -> None:
    _scatter(axis, check.x, check.y - check.replicates.mean(axis=0), check.x_name, "mean error")
    axis.axhline(0, color=DARK, linewidth=0.8, linestyle="--")


def _bands(axis: Any, check: Check, band: Callable[..., Any], line: str) -> None:
    order = np.argsort(check.x, kind="stable")
    x, replicates = check.x[order], check.replicates[:, order]
    band(x, *_interval(replicates, check.prob_outer), color=LIGHT, alpha=0.4, linewidth=1.5)
    band(
        x, *_interval(replicates, check.prob or 0.5), color=LIGHT, alpha=0.8, linewidth=3, label="replicated"
    )
    axis.plot(x, check.y[order], line, markersize=3, linewidth=1, color=DARK, label="observed")
    axis.set(xlabel=check.x_name, ylabel=check.name)


def _intervals(axis: Any, check: Check) -> None:
    _bands(axis, check, axis.vlines, "o")


def _ribbon(axis: Any, check: Check) -> None:
    _bands(axis, check, axis.fill_between, "-")


def _hist(axis: Any, check: Check) -> None:
    values, label = (check.replicates[0], "replicated") if len(check.replicates) else (check.y, "observed")
    _histogram(axis, values, check.bins, color=LIGHT if len(check.replicates) else DARK)
    axis.set(xlabel=f"{check.name}, {label}", yticks=[])


def _error_hist(axis: Any, check: Check) -> None:
    _histogram(axis, check.y - check.replicates[0], check.bins, color=LIGHT)
    axis.set(xlabel="error", yticks=[])


def _loo_pit_overlay(axis: Any, check: Check) -> None:
    _overlay(axis, replace(check, name="leave-one-out probability of a smaller value"), density)
    axis.set(yticks=[], ylim=(0, None))


def _loo_pit_qq(axis: Any, check: Check) -> None:
    """The band holds 95% of each order statistic of a uniform sample."""
    from scipy.special import betaincinv

    count = len(check.y)
    ranks = np.unique(np.linspace(1, count, _MOST_QUANTILES).round().astype(np.intp))
    expected = ranks / (count + 1)
    band = (betaincinv(ranks, count + 1 - ranks, share) for share in (0.025, 0.975))
    axis.fill_between(expected, *band, color=LIGHT, alpha=0.5, linewidth=0, label="uniform, 95%")
    axis.plot(expected, np.sort(check.y)[ranks - 1], ".", markersize=3, color=DARK, label="observed")
    axis.set(xlabel="uniform quantile", ylabel="leave-one-out probability of a smaller value")


def _error_binned(axis: Any, check: Check) -> None:
    """Gelman and Hill's binned residuals. The replicate is a draw of the expected values, and bins are equally full."""
    expected = check.replicates[0]
    count = (
        np.sqrt(len(expected)) if check.bins is None else whole_number("bins", check.bins, 1, error=DataError)
    )
    edges = np.quantile(expected, np.linspace(0, 1, round(count) + 1)[1:-1])
    # Rows with one expected value share a bin, or the table's order would decide the picture.
    bins = np.unique(np.searchsorted(edges, expected), return_inverse=True)[1]
    sizes, errors = np.bincount(bins), check.y - expected
    x, means = np.bincount(bins, expected) / sizes, np.bincount(bins, errors) / sizes
    bound = 2 * np.sqrt(np.bincount(bins, (errors - means[bins]) ** 2) / (sizes * np.maximum(sizes - 1, 1)))
    axis.fill_between(x, -bound, bound, color=LIGHT, alpha=0.5, linewidth=0, label="2 standard errors")
    axis.plot(x, means, "o", markersize=3, color=DARK, label="mean of a bin")
    axis.axhline(0, color=DARK, linewidth=0.8, linestyle="--")
    axis.set(xlabel=f"expected {check.name}", ylabel="error")


def _violin(axis: Any, check: Check) -> None:
    """`x` numbers the groups, and `labels` name them. The farthest replicates are left out."""
    for place in check.labels:
        part = check.of_rows(check.x == place)
        low, high = _interval(part.replicates.ravel(), 0.998)
        replicated = density(part.replicates[(low <= part.replicates) & (part.replicates <= high)])
        observed = density(part.y)
        scale = 0.45 / max(replicated[1].max(), observed[1].max())
        for label, (grid, heights), style in (
            ("replicated", replicated, {"color": LIGHT}),
            ("observed", observed, {"facecolor": "none", "edgecolor": DARK, "linewidth": 1.5}),
        ):
            half = scale * heights
            axis.fill_betweenx(grid, place - half, place + half, label=None if place else label, **style)
    axis.set_xticks(list(check.labels), map(plain, check.labels.values()))
    axis.set(xlabel=check.x_name, ylabel=check.name)


class Picture(NamedTuple):
    """`draws` is the default number of replicates, or None for all. `options` are those that it reads.

    For large data the default is as many draws as make `most_values`, but at least `fewest_draws`.
    """

    draw: Callable[[Any, Check], None]
    draws: int | None
    options: tuple[str, ...] = ()
    panel_for_each_draw: bool = False
    of_expected_values: bool = False
    most_values: int = 2**25
    fewest_draws: int = 100

    def default_draws(self, row_count: int, available: int) -> int:
        return min(self.draws or available, available, max(self.fewest_draws, self.most_values // row_count))


PICTURES: Final = {
    "dens_overlay": Picture(_dens_overlay, 10),
    "ecdf_overlay": Picture(_ecdf_overlay, 10),
    "km_overlay": Picture(_km_overlay, 10),
    "boxplot": Picture(_boxplot, 10),
    "hist": Picture(_hist, 8, ("bins",), panel_for_each_draw=True),
    "error_hist": Picture(_error_hist, 9, ("bins",), panel_for_each_draw=True),
    "stat": Picture(_stat, None, ("stat", "bins")),
    "stat_2d": Picture(_stat_2d, None, ("stat",)),
    "bars": Picture(_bars, 100, ("prob",), fewest_draws=20),
    "rootogram": Picture(_rootogram, None, ("prob",), fewest_draws=20),
    "scatter_avg": Picture(_scatter_avg, None),
    "error_scatter_avg": Picture(_error_scatter_avg, None),
    "error_scatter_avg_vs_x": Picture(_error_scatter_avg_vs_x, None, ("x",)),
    "intervals": Picture(_intervals, None, ("x", "prob", "prob_outer")),
    "ribbon": Picture(_ribbon, None, ("x", "prob", "prob_outer")),
    "loo_pit_overlay": Picture(_loo_pit_overlay, None),
    "loo_pit_qq": Picture(_loo_pit_qq, None),
    "error_binned": Picture(_error_binned, 9, ("bins",), panel_for_each_draw=True, of_expected_values=True),
    "violin_grouped": Picture(_violin, 100, most_values=2**22, fewest_draws=4),
}


def figure_of(picture: Picture, check: Check, groups: dict[str, NDArray[np.bool_]], ax: Any) -> Figure:
    """With `groups`, a panel for each, titled with its key."""
    parts = [(title, check.of_rows(rows)) for title, rows in groups.items()] or [("", check)]
    if picture.panel_for_each_draw:
        draws = [
            *[slice(0)] * (picture.draw is _hist),
            *(slice(at, at + 1) for at in range(len(check.replicates))),
        ]
        parts = [
            (title, replace(part, replicates=part.replicates[each]))
            for title, part in parts
            for each in draws
        ]
    if len(parts) > _MOST_PANELS:
        raise DataError(f"The check would have {len(parts):,} panels.", hint="Use fewer draws or groups.")
    figure, axes = panels(
        len(parts), height=3.4 if len(parts) <= 3 else 2.4, share=picture.panel_for_each_draw, ax=ax
    )
    for axis, (title, part) in zip(axes, parts, strict=True):
        picture.draw(axis, part)
        if title:
            axis.set_title(plain(title))
    add_legend(axes[0], within=ax is not None)
    return figure


def pareto_k_figure(pareto_k: Any, threshold: float, ax: Any) -> Figure:
    """`pareto_k` is a series. Infinite values are triangles at the top."""
    figure, (axis,) = panels(1, ax=ax)
    shapes, places = pareto_k.to_numpy(), np.arange(len(pareto_k))
    top = 1.1 * shapes[np.isfinite(shapes)].max(initial=max(threshold, 0.7))
    is_high, is_infinite, shown = shapes > threshold, shapes == np.inf, np.minimum(shapes, top)
    for marker, rows in {".": ~is_high, "o": is_high & ~is_infinite, "^": is_infinite}.items():
        color = LIGHT if marker == "." else "red"
        axis.plot(
            places[rows], shown[rows], marker, markersize=4, color=color, rasterized=len(places) > 10_000
        )
    axis.axhline(threshold, color=DARK, linewidth=0.8, linestyle="--")
    for place in places[is_high][np.argsort(-shapes[is_high])[:_MOST_LABELS]]:
        label = plain(pareto_k.index[place])
        axis.annotate(label, (place, shown[place]), (4, 0), textcoords="offset points", fontsize="small")
    axis.set(xlabel="row, from 0", ylabel="Pareto k")
    return figure
