"""Cross-validation, approximate and exact. These are methods of a formula's fit."""

import hashlib
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from functools import partial
from typing import TYPE_CHECKING, Any, Final, Unpack

import numpy as np

from stannite.arrays import Floats
from stannite.errors import DataError
from stannite.notices import warn
from stannite.regression import importance, refits
from stannite.regression.columns import column_of
from stannite.regression.criteria import Kfold, Loo, Waic
from stannite.regression.folds import assign_folds
from stannite.regression.options import random_numbers, refuse_others
from stannite.regression.requests import Options, device_for, predicting
from stannite.regression.unconstrained import Unconstrained, parameter_draws

if TYPE_CHECKING:
    import pandas as pd

    from stannite.regression.fit import FormulaFit

_ROWS_FOR_THE_EFFICIENCY: Final = 50
_HIGHEST_WAIC_PENALTY: Final = 0.4
_PRIOR_ONLY: Final = (
    "These draws are from the prior alone, so `{}` says nothing of how well the model predicts. "
    'Fit it without `sample_prior="only"`.'
)


def loo(
    fit: "FormulaFit",
    newdata: object = None,
    *,
    moment_match: bool = False,
    reloo: bool = False,
    k_threshold: float | None = None,
    r_eff: float | None = None,
    executor: Executor | None = None,
    **options: Unpack[Options],
) -> Loo:
    """Leave-one-out cross-validation by Pareto-smoothed importance sampling, in blocks of rows.

    Rows whose Pareto k is above `k_threshold`, by default 0.7 or less for a short run, are mended first by
    `moment_match`, and then with `reloo` by a fit without each. Those fits run on `executor` if there is one.
    `r_eff` is the draws' relative efficiency, by default estimated from the first 50 rows.
    """
    _refuse_fits("loo", newdata)
    refits.check_executor(executor)
    for name, value in (("k_threshold", k_threshold), ("r_eff", r_eff)):
        if value is not None and not (
            isinstance(value, int | float) and (value > 0 or name == "k_threshold")
        ):
            raise DataError(f"`{name}` must be a positive number, not {value!r}.")
    if moment_match or reloo:
        given = {name: value for name, value in {**options, "newdata": newdata}.items() if value is not None}
        refuse_others(f"loo({'reloo' if reloo else 'moment_match'}=True)", given, ["resp", "seed", "device"])
    if moment_match:
        parameter_draws(fit, np.arange(1))  # to fail early
    in_chains = options.get("ndraws") is None and options.get("draw_ids") is None
    with predicting(fit, "loo", "log_lik", newdata, options) as blocks:
        if blocks.draw_count < importance.FEWEST_DRAWS_TO_SMOOTH:
            raise DataError(
                f"`loo` needs at least {importance.FEWEST_DRAWS_TO_SMOOTH} draws, not {blocks.draw_count}."
            )
        if r_eff is None:
            sample = blocks.of_rows(slice(0, min(blocks.row_count, _ROWS_FOR_THE_EFFICIENCY)))
            r_eff = importance.relative_efficiency(sample.T, fit._shape[0] if in_chains else 1)
        elpd, lpd, pareto_k = blocks.by_piece(partial(_loo_of_piece, r_eff)).T.copy()
    threshold = importance.highest_good_k(blocks.draw_count) if k_threshold is None else k_threshold
    if moment_match and len(bad := np.flatnonzero(pareto_k > threshold)):
        posterior = Unconstrained(fit, blocks.prediction, device_for(fit, options.get("device")))
        for row in bad.tolist():
            log_lik_of_row = partial(posterior.log_lik, row)
            matched = importance.match_moments(
                posterior.points, posterior.log_density, log_lik_of_row, r_eff, threshold
            )
            elpd[row], pareto_k[row] = matched or (elpd[row], pareto_k[row])
    if reloo and len(bad := np.flatnonzero(pareto_k > threshold)):
        elpd[bad] = np.concatenate(
            [each.densities for each in refits.held_out(fit, list(bad[:, np.newaxis]), options, executor)]
        )
        pareto_k[bad] = 0
    by_row = _labeller(fit, len(elpd), newdata, options)
    digest = _digest(fit, newdata, options)
    result = Loo(
        by_row(elpd), by_row(lpd - elpd), blocks.draw_count, digest, by_row(pareto_k), threshold, r_eff
    )
    if _is_from_the_prior(fit):
        warn(_PRIOR_ONLY.format("loo"))
    elif count := len(result.pareto_k_ids):
        cures = "`reloo=True`" if moment_match else "`moment_match=True`, `reloo=True`"
        warn(
            f"Pareto k is above {threshold:.2g} in {count:,} of {len(elpd):,} rows, so their estimates "
            f"are not reliable. Try {cures} or `kfold`."
        )
    return result


def waic(fit: "FormulaFit", newdata: object = None, **options: Unpack[Options]) -> Waic:
    """The widely applicable information criterion. `loo` is more robust, and says when it fails."""
    _refuse_fits("waic", newdata)
    with predicting(fit, "waic", "log_lik", newdata, options) as blocks:
        lpd, penalty = blocks.by_piece(_waic_of_piece).T.copy()
    if _is_from_the_prior(fit):
        warn(_PRIOR_ONLY.format("waic"))
    elif count := np.sum(penalty > _HIGHEST_WAIC_PENALTY):
        warn(
            f"`p_waic` is above {_HIGHEST_WAIC_PENALTY} in {count:,} of {len(lpd):,} rows, "
            "so WAIC is not reliable. Use `loo`."
        )
    by_row = _labeller(fit, len(lpd), newdata, options)
    return Waic(by_row(lpd - penalty), by_row(penalty), blocks.draw_count, _digest(fit, newdata, options))


def kfold(
    fit: "FormulaFit",
    K: int | None = None,
    *,
    folds: Any = None,
    group: Any = None,
    joint: bool | str = False,
    save_fits: bool = False,
    executor: Executor | None = None,
    **options: Any,
) -> Kfold:
    """Fit the model without each of `K` folds, by default 10, and score it on the rows left out.

    `folds` is `"random"`, `"stratified"` or `"grouped"` by `group`, `"loo"`, or each row's fold. With `group`
    alone, each of its levels is a fold. `joint="fold"` or `"group"` scores those rows together. The fits run on
    `executor` if there is one. `options` are `resp`, `re_formula`, `sample_new_levels`, and the sampling
    arguments of `brm`.
    """
    import pandas as pd

    refits.check_executor(executor)
    if "k" in options:
        raise DataError("`kfold` has no argument `k`.", hint="The number of folds is `K`.")
    resp = options.get("resp")
    groups, levels = (
        (None, None) if group is None else column_of(fit, None, resp, "group", group).factorize(sort=True)
    )
    if folds is not None and not isinstance(folds, str):
        folds = column_of(fit, None, resp, "folds", folds).factorize(sort=True)[0]
    row_count = len(fit._model.rows_of(resp))
    assigned = assign_folds(row_count, K, folds, groups, random_numbers(fit, options.get("seed")))
    units = _units(joint, assigned, groups)
    shared: dict[str, Any] = {
        name: options[name] for name in ("resp", "re_formula", "device") if name in options
    }
    with predicting(fit, "kfold", "log_lik", None, shared) as blocks:
        lpd = refits.densities(blocks, units)
    if np.isnan(lpd).any():
        raise DataError(
            "`kfold` cannot score rows whose log likelihood is not a number, as where the response is missing.",
            hint="Choose a complete response with `resp=`, or give the complete rows to `loo` as `newdata`.",
        )
    left_out = [np.flatnonzero(assigned == fold) for fold in range(1, assigned.max() + 1)]
    results = refits.held_out(fit, left_out, options, executor, units, save_fits)
    elpd = np.empty(units.max() + 1)
    for rows, result in zip(left_out, results, strict=True):
        elpd[np.unique(units[rows])] = result.densities
    fits = tuple(result.fit for result in results) if save_fits else ()
    by_unit = by_row = _labeller(fit, row_count, None, options)
    if joint not in (False, "obs"):
        by_unit = partial(pd.Series, index=levels if joint == "group" else range(1, len(elpd) + 1))
    digest = _digest(fit, None, options)
    return Kfold(by_unit(elpd), by_unit(lpd - elpd), blocks.draw_count, digest, by_row(assigned), fits)


def _labeller(
    fit: "FormulaFit", count: int, newdata: object, options: Mapping[str, Any]
) -> Callable[[Any], "pd.Series[Any]"]:
    import pandas as pd

    return partial(pd.Series, index=fit._model.index_of(count, options.get("resp"), newdata))


def _units(joint: object, folds: Any, groups: Any) -> Any:
    """For each row, the number from 0 of the rows that are scored together."""
    if joint in (False, "obs"):
        return np.arange(len(folds))
    if joint in (True, "fold"):
        return folds - 1
    if joint != "group" or groups is None:
        raise DataError(f'`joint` must be False, "fold", or with `group` "group", not {joint!r}.')
    if len(np.unique(np.column_stack([groups, folds]), axis=0)) != groups.max() + 1:
        raise DataError(
            'With `joint="group"`, each group must lie in one fold.', hint='Use `folds="grouped"`.'
        )
    return groups


def _loo_of_piece(r_eff: float, rows: slice, values: Floats) -> Floats:
    return np.column_stack(importance.leave_one_out(_by_row(rows, values), r_eff))


def _waic_of_piece(rows: slice, values: Floats) -> Floats:
    log_lik = _by_row(rows, values)
    return np.column_stack([importance.log_mean_exp(log_lik), log_lik.var(axis=1, ddof=1)])


def _by_row(rows: slice, values: Floats) -> Floats:
    if (undefined := ~(values < np.inf).all(axis=0)).any():
        raise DataError(
            f"The log likelihood of row {rows.start + int(np.argmax(undefined))}, counting from 0, "
            "is not a number in some draws.",
            hint="If its response is missing, give the complete rows as `newdata`.",
        )
    return np.ascontiguousarray(values.T)


def _is_from_the_prior(fit: "FormulaFit") -> bool:
    return fit._model.recipe.sample_prior == "only"


def _refuse_fits(call: str, newdata: object) -> None:
    if hasattr(newdata, "posterior_epred"):
        raise DataError(
            f"`{call}` takes one fit.", hint="Compare several with `stannite.loo_compare(first, second)`."
        )


def _digest(fit: "FormulaFit", newdata: object, options: Mapping[str, Any]) -> str:
    return hashlib.sha256(
        fit._model.response(newdata, options.get("resp")).astype(np.float64).tobytes()
    ).hexdigest()
