"""`pp_check`: the observed response beside replicates of it. It is a method of a formula's fit."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Final, Unpack

import numpy as np
from numpy.typing import NDArray

from stannite.formula.components import PredictionKind
from stannite.formula.families.curves import Curve
from stannite.formula.families.row_data import CENSORING
from stannite.postfit.left_out import weighted_by_row
from stannite.postfit.pointwise import Places
from stannite.postfit.requests import (
    Options,
    column_of,
    listed,
    numeric_responses,
    one_of,
    predicting,
    probability,
    random_numbers,
    responses_of,
)
from stannite.results.plots import plain
from stannite.support.arrays import Floats
from stannite.support.errors import DataError, warn

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from stannite.postfit.fit import FormulaFit

Statistic = str | Callable[[Floats], Any]

_STATISTICS: Final[dict[str, Any]] = {
    **{function.__name__: function for function in (np.mean, np.median, np.min, np.max, np.sum)},
    "sd": partial(np.std, ddof=1),
    "var": partial(np.var, ddof=1),
}
_TIMES_OF_A_BASELINE: Final = 200
_UNIFORM_SAMPLES: Final = 50


def pp_check(
    fit: "FormulaFit",
    type: str = "dens_overlay",
    *,
    group: Any = None,
    x: Any = None,
    newdata: object = None,
    stat: Statistic | Sequence[Statistic] | None = None,
    prob: float | None = None,
    prob_outer: float | None = None,
    bins: Any = None,
    ax: Any = None,
    **options: Unpack[Options],
) -> "Figure":
    """Compare the response with draws of `posterior_predict`. docs/results.md lists each `type`.

    With `group`, there is a panel for each of its levels. `stat` is a name such as `"sd"`, or a function.
    """
    from stannite.postfit.check_plots import PICTURES, Check, figure_of

    name = one_of("type", _without_grouping(type, PICTURES), PICTURES)
    picture = PICTURES[name]
    if type.endswith("_grouped") and group is None:
        raise DataError(f"The check {type!r} needs `group`.")
    for argument, value in {
        "x": x,
        "stat": stat,
        "prob": prob,
        "prob_outer": prob_outer,
        "bins": bins,
    }.items():
        if value is not None and argument not in picture.options:
            raise DataError(f"The check {name!r} has no use for `{argument}`.")
    response, *others = responses_of(fit, options.get("resp"))
    if others:
        raise DataError(
            "`pp_check` shows one response.", hint=f'Choose it, as with `resp="{response.name}"`.'
        )
    if (y := fit._model.response(newdata, response.name).astype(np.float64)).ndim > 1:
        raise DataError(f"`pp_check` cannot show the several columns of the {response.family} family.")
    known = ~np.isnan(y)
    if (censoring := fit._model.censoring(newdata, response.name)) is None:
        censoring = np.zeros(len(y), np.int32)
    outlasts = censoring == CENSORING["right"]
    is_pit = name.startswith("loo_pit")
    if not is_pit and (left_out := (censoring != 0) & ~(outlasts & (name == "km_overlay"))).any():
        warn(
            f"`pp_check` leaves out the {np.count_nonzero(left_out):,} censored rows, so even a right model may "
            "seem not to fit."
            ' "km_overlay" allows for right censoring, and "loo_pit_qq" for any kind.'
        )
        known &= ~left_out
    if not known.any():
        raise DataError("No row has an observed response to check.")
    # These checks ask nothing of a replicate beyond the last time, so a baseline hazard is known far enough.
    curve = _up_to_the_last(y) if response.has_baseline and (is_pit or name == "km_overlay") else None
    if is_pit:
        y, replicates = _loo_pit(
            fit, newdata, y, censoring, curve, options, with_samples=name == "loo_pit_overlay"
        )
    else:
        if options.get("ndraws") is None and options.get("draw_ids") is None:
            options["ndraws"] = picture.default_draws(len(y), fit._draw_count)
        if picture.of_expected_values:
            numeric_responses(fit, f'pp_check("{name}")', response.name)
        kind: PredictionKind = "epred" if picture.of_expected_values else "predict"
        with predicting(fit, "pp_check", kind, newdata, options, curve=curve) as blocks:
            replicates = blocks.array()
        if (is_spoilt := np.array([np.isnan(each[known]).any() for each in replicates])).any():
            replicates = replicates[~is_spoilt]
    places = None if x is None else column_of(fit, newdata, response.name, "x", x)
    check = Check(
        y,
        replicates,
        np.arange(len(y))
        if places is None
        else places.map(plain).to_numpy(str)
        if places.dtype.kind == "O"
        else places.to_numpy(),
        outlasts=outlasts,
        name=plain(response.label),
        x_name="row" if places is None else plain(places.name),
        statistics=_statistics(stat, 2 if name == "stat_2d" else 1),
        labels=dict(zip(response.category_numbers, response.categories, strict=True)),
        prob=None if prob is None else probability("prob", prob),
        prob_outer=probability("prob_outer", 0.9 if prob_outer is None else prob_outer),
        bins=bins,
    )
    check, panels = check if known.all() else check.of_rows(known), {}
    if group is not None:
        levels = column_of(fit, newdata, response.name, "group", group)[known]
        codes, labels = levels.factorize(sort=True)
        if name == "violin_grouped":
            check = replace(
                check, x=codes, x_name=plain(levels.name), labels=dict(enumerate(map(str, labels)))
            )
        else:
            panels = {f"{levels.name} = {label}": codes == code for code, label in enumerate(labels)}
    return figure_of(picture, check, panels, ax)


def _without_grouping(type: Any, known: Container[str]) -> Any:
    return type.removesuffix("_grouped") if isinstance(type, str) and type not in known else type


def _statistics(given: Any, count: int) -> list[tuple[str, Callable[[Floats], Any]]]:
    chosen = ["mean", "sd"][:count] if given is None else listed(given)
    if len(chosen) != count:
        raise DataError(f"This check takes {count} in `stat`, not {len(chosen)}.")
    return [
        (name if (name := getattr(one, "__name__", "")).isidentifier() else "statistic", one)
        if callable(one)
        else (one, _STATISTICS[one_of("stat", one, _STATISTICS)])
        for one in chosen
    ]


def _up_to_the_last(times: Floats) -> Curve:
    shares = np.linspace(0, 1, _TIMES_OF_A_BASELINE)
    return Curve("draw", np.sort(np.concatenate([shares * times.max(), np.quantile(times, shares)])))


def _loo_pit(
    fit: "FormulaFit",
    newdata: object,
    y: Floats,
    censoring: NDArray[np.int32],
    curve: Curve | None,
    options: Mapping[str, Any],
    with_samples: bool,
) -> tuple[Floats, Floats]:
    """Each row's leave-one-out probability of a smaller value; and uniform samples.

    A tie or a censored row leaves a range of probabilities, and gets one of them at random.
    """
    rng, ends = (
        random_numbers(fit, options.get("seed")),
        fit._model.addition("rcens", newdata, options.get("resp")),
    )
    kinds = [censoring == CENSORING[name] for name in ("left", "right", "interval")]
    above = np.select(kinds, [-np.inf, y, y], np.nextafter(y, -np.inf))
    up_to = np.select(kinds, [y, np.inf, y if ends is None else ends], y)

    def shares(rows: Places, values: Floats, weights: Floats) -> Floats:
        return np.column_stack([np.vecdot(weights, values <= end[rows, None]) for end in (above, up_to)])

    low, high = weighted_by_row(fit, "pp_check", "predict", newdata, options, shares, curve=curve).T
    return low + (high - low) * rng.random(len(y)), rng.random((_UNIFORM_SAMPLES * with_samples, len(y)))
