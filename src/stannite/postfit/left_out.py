"""What else importance sampling gives of rows left out: predictions, R², and `loo` from a sample of the rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Final, Unpack

import numpy as np

from stannite.formula.codegen.requests import Scoring
from stannite.formula.components import PredictionKind
from stannite.postfit import importance, validation
from stannite.postfit.blocks import ProgramBlocks, of_pieces
from stannite.postfit.criteria import SubsampledLoo
from stannite.postfit.memory import remembered
from stannite.postfit.pointwise import Places, observed_rows, pointwise
from stannite.postfit.requests import (
    Options,
    chosen_draws,
    is_censored,
    numeric_responses,
    one_of,
    predicting,
    random_numbers,
    uncensoring,
    whole_number,
)
from stannite.postfit.summaries import PROBS, Summary
from stannite.results.spreads import draws_last
from stannite.support.arrays import Floats
from stannite.support.errors import DataError, warn

if TYPE_CHECKING:
    import pandas as pd

    from stannite.postfit.fit import FormulaFit

# From some rows, and their predictions and normalized weights `(rows, draws)`, to `(rows, results)`.
Weighted = Callable[[Places, Floats, Floats], Floats]

_BOOTSTRAP_DRAWS: Final = 4000
_DRAWS_FOR_THE_PENALTY: Final = 32
_IMPUTATIONS: Final = 40
_MOST_ROWS_FOR_ARVIZ: Final = 2000  # it holds bootstrap draws × rows


def weighted_by_row(
    fit: "FormulaFit",
    call: str,
    kind: PredictionKind,
    newdata: object,
    options: Mapping[str, Any],
    function: Weighted,
    **internal: Any,
) -> Floats:
    """A function of one response's predictions, with the weights that leave each row out.

    As in `loo`, a latent value that a row has to itself is integrated out of its weights, and so is drawn anew.
    """
    # Correlated responses leave a row together.
    of_the_row = {**options, "resp": None} if fit._model.trained.rescor else options
    rows = np.arange(len(fit._model.response(newdata, options.get("resp"))))
    results: list[Floats] = []
    with pointwise(fit, call, newdata, rows, of_the_row) as scores:
        importance.require_draws(call, scores.draw_count)
        for places, log_lik in scores.parts:
            scoring = Scoring(places, integrates=bool(scores.is_integrated[places[0]]))
            of_piece = partial(_of_piece, function, places, scores.has_own_value)
            with predicting(fit, call, kind, newdata, options, scoring=scoring, **internal) as predictions:
                if predictions.labels:
                    message = f"`{call}` takes one response with one number in each row."
                    raise DataError(
                        message, hint="Choose it with `resp`." if len(fit._model.responses) > 1 else None
                    )
                results += of_pieces(of_piece, predictions, log_lik)
    table = np.concatenate(results)[np.argsort(np.concatenate([places for places, _ in scores.parts]))]
    threshold = importance.highest_good_k(scores.draw_count)
    if count := np.count_nonzero(table[:, 0] > threshold):
        warn(
            f"Pareto k is above {threshold:.2g} in {count:,} of {len(table):,} rows, where `{call}` is not reliable."
        )
    return table[:, 1:]


def _of_piece(
    function: Weighted, places: Places, has_own: Any, piece: slice, predicted: Floats, scored: Floats
) -> Floats:
    """Each row's Pareto shape, and then its results."""
    rows, log_lik = places[piece], draws_last(scored)
    log_weights, shapes = importance.smooth(-log_lik, r_eff=1.0)
    if (own := has_own[rows]).any():
        shapes[own] = np.fmax(shapes[own], importance.leverage(log_lik[own]))
    shapes[np.isnan(log_lik[:, 0])] = 0  # there is no response to leave out
    return np.column_stack([shapes, function(rows, draws_last(predicted), np.exp(log_weights))])


def _mean(_rows: Places, values: Floats, weights: Floats) -> Floats:
    return np.vecdot(values, weights)


def _variance(rows: Places, values: Floats, weights: Floats) -> Floats:
    """Unbiased for the weights' effective size."""
    deviations = values - _mean(rows, values, weights)[:, np.newaxis]
    return np.vecdot(deviations**2, weights) / (1 - np.vecdot(weights, weights))


def _quantiles(probs: Sequence[float], _rows: Places, values: Floats, weights: Floats) -> Floats:
    """R's default rule, at the weights' effective size. ArviZ gives the same numbers, one row at a time, in Python."""
    order, size = values.argsort(axis=1), 1 / np.vecdot(weights, weights)[:, np.newaxis]
    ordered, columns = np.take_along_axis(values, order, axis=1), []
    ranks = size * np.take_along_axis(weights, order, axis=1).cumsum(axis=1)
    for prob in probs:
        shares = np.diff(np.clip(ranks - (size - 1) * prob, 0, 1), prepend=0)
        columns.append(np.vecdot(ordered, shares))
    return np.column_stack(columns)


def loo_predict(
    fit: "FormulaFit", type: str = "mean", probs: float | Sequence[float] = 0.5, **options: Unpack[Options]
) -> Any:
    """The `"mean"`, `"var"` or `"quantile"` of each row's predictive distribution when that row is left out.

    The result is a series, or for quantiles a frame with a column for each of `probs`.
    """
    import pandas as pd

    numeric_responses(fit, "loo_predict", resp := options.get("resp"))
    summary = Summary(probs)
    functions: dict[str, Weighted] = {
        "mean": _mean,
        "var": _variance,
        "quantile": partial(_quantiles, summary.probs),
    }
    table = weighted_by_row(
        fit, "loo_predict", "predict", None, options, functions[one_of("type", type, functions)]
    )
    index = fit._model.index_of(len(table), resp)
    return (
        pd.DataFrame(table, index, summary.columns[2:])
        if type == "quantile"
        else pd.Series(table[:, 0], index, name=type)
    )


def loo_R2(
    fit: "FormulaFit",
    *,
    summary: bool = True,
    robust: bool = False,
    probs: Sequence[float] = PROBS,
    **options: Unpack[Options],
) -> "pd.DataFrame":
    """The share of variance that the means of rows left out explain. Its draws are a Bayesian bootstrap of the rows."""
    import pandas as pd

    shares, rng = {}, random_numbers(fit, options.get("seed"))
    for response in numeric_responses(fit, "loo_R2", options.get("resp")):
        chosen = {**options, "resp": response.name}
        means = weighted_by_row(fit, "loo_R2", "epred", None, chosen, _mean)[:, 0]
        if len(rows := observed_rows(fit, None, response.name)) < 2:
            raise DataError("`loo_R2` needs at least two rows with a response.")
        versions = _versions_of_response(fit, chosen)
        count = _BOOTSTRAP_DRAWS // len(versions)
        name = "R2" + response.name * (len(fit._model.responses) > 1)
        each = [_explained(observed[rows], means[rows], count, rng) for observed in versions]
        shares[name] = np.resize(np.concatenate(each), _BOOTSTRAP_DRAWS)
    draws = pd.DataFrame(shares)
    return Summary(probs, robust).of_frame(draws) if summary else draws


def _versions_of_response(fit: "FormulaFit", options: Mapping[str, Any]) -> Floats:
    """`(versions, rows)`: the observed one, or under censoring those of a few draws."""
    if not is_censored(fit, None, options["resp"]):
        return fit._model.response(resp=options["resp"])[np.newaxis].astype(np.float64)
    ids = chosen_draws(fit, options)
    ids = np.arange(fit._draw_count) if ids is None else ids
    few = {**options, "ndraws": None, "draw_ids": ids[:: -(-len(ids) // _IMPUTATIONS)]}
    with uncensoring(fit, "loo_R2", None, few) as blocks:
        return blocks.array()


def _explained(observed: Floats, predicted: Floats, count: int, rng: np.random.Generator) -> Floats:
    observed, predicted = observed - observed.mean(), predicted - observed.mean()
    if len(observed) <= _MOST_ROWS_FOR_ARVIZ:
        from arviz_stats.base import array_stats

        return array_stats.loo_r2(observed, predicted, count, random_state=rng)
    both = np.column_stack([predicted - observed, observed])
    means = importance.bootstrap_means(np.column_stack([both, both**2]), count, rng)
    residual, total = (means[:, 2:] - means[:, :2] ** 2).T
    return np.clip(1 - residual / total, -1, 1)


@remembered
def loo_subsample(fit: "FormulaFit", observations: Any = 400, **options: Unpack[Options]) -> SubsampledLoo:
    """`loo` for large data (Magnusson and others 2020): exact in a random sample of rows, which corrects the rest.

    The others get their log density at the posterior mean, less half its variance in a few draws. `observations` is
    the sample's size, or an earlier result whose rows to use. Fits to the same rows get the same sample.
    """
    if fit._tables > 1:
        raise DataError("The fit pools several tables, so it has no one posterior mean.", hint="Use `loo`.")
    rows = observed_rows(fit, None, options.get("resp"))
    sample = _sample(observations, len(rows), options.get("seed"))
    exact = validation.smoothed(fit, "loo_subsample", rows[sample], options)
    with predicting(fit, "loo_subsample", "log_lik", None, options, scoring=Scoring(rows)) as blocks:
        assert isinstance(blocks, ProgramBlocks)
        few = blocks.thinned(_DRAWS_FOR_THE_PENALTY)
        with np.errstate(invalid="ignore"):
            rough = (
                blocks.at_mean().array()[0] - few.by_piece(lambda _, values: values.var(axis=0, ddof=1)) / 2
            )
    # Any value leaves the estimate unbiased.
    rough[~np.isfinite(rough)] = np.median(exact.pointwise)
    digest = validation.digest_of(fit, rows, None, options)
    return SubsampledLoo(**vars(replace(exact, _responses=digest)), _sample=sample, _rough=rough)


def _sample(observations: Any, row_count: int, seed: object) -> Places:
    if isinstance(observations, SubsampledLoo):
        if len(observations._rough) != row_count:
            raise DataError(
                f"`observations` is for {len(observations._rough):,} rows, and the fit has {row_count:,}."
            )
        return observations._sample
    size = min(whole_number("observations", observations, least=2), row_count)
    rng = np.random.default_rng(0 if seed is None else whole_number("seed", seed, least=0))
    return np.sort(rng.choice(row_count, size, replace=False))
