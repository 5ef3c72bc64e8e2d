"""Draws and summaries for each row. These are methods of a formula's fit."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Final, Unpack

import numpy as np
from numpy.typing import NDArray

from stannite.formula.components import PredictionKind
from stannite.postfit.averages import Groups
from stannite.postfit.blocks import Blocks, CombinedBlocks, ConstantBlocks, of_pieces
from stannite.postfit.requests import (
    Options,
    is_categorical,
    is_censored,
    numeric_responses,
    one_of,
    predicting,
    responses_of,
    uncensoring,
)
from stannite.postfit.summaries import PROBS, Summary
from stannite.support.arrays import Floats
from stannite.support.errors import DataError

if TYPE_CHECKING:
    import pandas as pd

    from stannite.postfit.fit import FormulaFit

METHODS: Final[dict[str, PredictionKind]] = {
    "posterior_predict": "predict",
    "posterior_epred": "epred",
    "posterior_linpred": "linpred",
    "predict": "predict",
    "fitted": "epred",
}
_RESIDUALS: Final = ("ordinary", "pearson")


def posterior_epred(
    fit: "FormulaFit",
    newdata: object = None,
    allow_new_levels: bool = False,
    *,
    dpar: str | None = None,
    nlpar: str | None = None,
    by: Any = None,
    weights: Any = None,
    **options: Any,
) -> Any:
    """The expected response, or a parameter, as `(draws, rows)`, with a last axis for categories or responses.

    The rows are those of `newdata`, or else the fitted ones. With `by` or `weights`, each a column's name or a value
    for each row, the result is a frame of each draw's mean in each group. `by` may list several names, or none.
    All predictions take `re_formula`, `allow_new_levels`, `sample_new_levels`, `resp`, `newdata2`, `ndraws`,
    `draw_ids`, `seed` and `device`.
    """
    options |= {"allow_new_levels": allow_new_levels, "dpar": dpar, "nlpar": nlpar}
    with predicting(fit, "posterior_epred", "epred", newdata, options) as blocks:
        if by is None and weights is None:
            return blocks.array()
        return Groups(fit, newdata, options.get("resp"), by, weights).frame(blocks)


def posterior_linpred(
    fit: "FormulaFit",
    newdata: object = None,
    allow_new_levels: bool = False,
    *,
    transform: bool = False,
    dpar: str | None = None,
    nlpar: str | None = None,
    **options: Any,
) -> Floats:
    """The linear predictor, before its inverse link unless `transform`; otherwise like `posterior_epred`."""
    options |= {"allow_new_levels": allow_new_levels, "transform": transform, "dpar": dpar, "nlpar": nlpar}
    with predicting(fit, "posterior_linpred", "linpred", newdata, options) as blocks:
        return blocks.array()


def posterior_smooths(
    fit: "FormulaFit",
    smooth: str,
    newdata: object = None,
    *,
    dpar: str | None = None,
    nlpar: str | None = None,
    **options: Unpack[Options],
) -> Floats:
    """What one term, such as `"s(x)"`, adds to the linear predictor of the mean, or of `dpar` or `nlpar`."""
    chosen = {**options, "dpar": dpar or (None if nlpar else "mu"), "nlpar": nlpar}
    with predicting(fit, "posterior_smooths", "linpred", newdata, chosen, smooth) as blocks:
        return blocks.array()


def posterior_predict(
    fit: "FormulaFit",
    newdata: object = None,
    allow_new_levels: bool = False,
    *,
    by: Any = None,
    weights: Any = None,
    **options: Any,
) -> Any:
    """New responses, laid out like `posterior_epred`. Categories are numbered from 1.

    With `by` or `weights`, a frame of each draw's mean in each group, or of the share of each category.
    """
    options |= {"allow_new_levels": allow_new_levels}
    if by is not None or weights is not None:
        by_category = draws_categories(fit, options.get("resp"))
        with predicting(
            fit, "posterior_predict", "predict", newdata, options, by_category=by_category
        ) as blocks:
            return Groups(fit, newdata, options.get("resp"), by, weights).frame(blocks)
    with predicting(fit, "posterior_predict", "predict", newdata, options) as blocks:
        values = blocks.array()
    discrete = all(response.is_discrete for response in responses_of(fit, options.get("resp")))
    return values.astype(np.int64) if discrete and (np.abs(values) < 2**53).all() else values


def draws_categories(fit: "FormulaFit", resp: object) -> bool:
    """Whether a drawn response is a label, of which shares can be taken, but no mean."""
    responses = responses_of(fit, resp)
    labelled = [response for response in responses if is_categorical(fit, response)]
    if labelled and len(responses) > 1:
        message = f"`{labelled[0].name}` has categories, whose shares need a call of their own."
        raise DataError(message, hint="Choose one response with `resp=`.")
    return bool(labelled)


def log_lik(
    fit: "FormulaFit",
    newdata: object = None,
    allow_new_levels: bool = False,
    *,
    combine: bool = True,
    **options: Any,
) -> Floats:
    """Each row's log likelihood as `(draws, rows)`: summed over responses, or without `combine` on a last axis."""
    if not combine and len(responses := responses_of(fit, options.get("resp"))) > 1:
        options.pop("resp", None)
        each = [log_lik(fit, newdata, allow_new_levels, resp=one.name, **options) for one in responses]
        return np.stack(each, axis=-1)
    with predicting(
        fit, "log_lik", "log_lik", newdata, options | {"allow_new_levels": allow_new_levels}
    ) as blocks:
        return blocks.array()


def fitted(
    fit: "FormulaFit",
    newdata: object = None,
    *,
    scale: str = "response",
    dpar: str | None = None,
    nlpar: str | None = None,
    by: Any = None,
    weights: Any = None,
    summary: bool = True,
    robust: bool = False,
    probs: Sequence[float] = PROBS,
    **options: Unpack[Options],
) -> Any:
    """A summary of `posterior_epred` for each row, or with `scale="linear"` of `posterior_linpred`.

    With categories or several responses, `result[label]` is the summary of one of them. With `by` or `weights`, it
    summarizes each group's mean instead.
    """
    kind: PredictionKind = (
        "epred" if one_of("scale", scale, ("response", "linear")) == "response" else "linpred"
    )
    with predicting(fit, "fitted", kind, newdata, {**options, "dpar": dpar, "nlpar": nlpar}) as blocks:
        if by is not None or weights is not None:
            means = Groups(fit, newdata, options.get("resp"), by, weights).frame(blocks)
            return Summary(probs, robust).of_frame(means) if summary else means
        if not summary:
            return blocks.array()
        return _summarized(blocks, _index(fit, blocks, newdata, options), Summary(probs, robust))


def predict(
    fit: "FormulaFit",
    newdata: object = None,
    *,
    by: Any = None,
    weights: Any = None,
    summary: bool = True,
    robust: bool = False,
    probs: Sequence[float] = PROBS,
    **options: Unpack[Options],
) -> Any:
    """A summary of `posterior_predict` for each row or group; for a response of categories, how often each is drawn."""
    import pandas as pd

    if not summary or by is not None or weights is not None:
        draws = posterior_predict(fit, newdata, by=by, weights=weights, **options)
        return Summary(probs, robust).of_frame(draws) if summary else draws
    first, *others = responses_of(fit, options.get("resp"))
    with predicting(fit, "predict", "predict", newdata, options) as blocks:
        index = _index(fit, blocks, newdata, options)
        if others or not is_categorical(fit, first):
            return _summarized(blocks, index, Summary(probs, robust))
        numbers = np.array(first.category_numbers)
        shares = blocks.by_piece(lambda _, values: (values[..., np.newaxis] == numbers).mean(axis=0))
        columns = [f"P(Y = {label})" for label in first.categories]
        return pd.DataFrame(shares, index, columns)


def residuals(
    fit: "FormulaFit",
    newdata: object = None,
    *,
    method: str = "posterior_predict",
    type: str = "ordinary",
    summary: bool = True,
    robust: bool = False,
    probs: Sequence[float] = PROBS,
    **options: Unpack[Options],
) -> Any:
    """The observed response less its predictions by `method`. `type="pearson"` divides by the predictive sd."""
    numeric_responses(fit, "residuals", options.get("resp"))
    kind, is_scaled = (
        METHODS[one_of("method", method, METHODS)],
        one_of("type", type, _RESIDUALS) == "pearson",
    )
    with _observed_and_predicted(fit, "residuals", kind, newdata, options) as both:
        blocks = CombinedBlocks(np.subtract, both)
        if is_scaled:
            scales = predict(fit, newdata, probs=(), **options).to_numpy()[:, 1::2]
            spread = ConstantBlocks(scales if blocks.labels else scales[:, 0], blocks)
            blocks = CombinedBlocks(lambda y, predicted, sd: (y - predicted) / sd, [*both, spread])
        if not summary:
            return blocks.array()
        return _summarized(blocks, _index(fit, blocks, newdata, options), Summary(probs, robust))


def bayes_R2(
    fit: "FormulaFit",
    newdata: object = None,
    *,
    summary: bool = True,
    robust: bool = False,
    probs: Sequence[float] = PROBS,
    **options: Unpack[Options],
) -> "pd.DataFrame":
    """In each draw, the variance of the expected values as a share of that plus the variance of the residuals."""
    import pandas as pd

    responses, shares = numeric_responses(fit, "bayes_R2", options.get("resp")), {}
    for response in responses:
        chosen = {**options, "resp": response.name}
        if (observed := fit._model.response(newdata, response.name)).ndim > 1:
            raise DataError(f"`bayes_R2` has no meaning for the categories of the {response.family} family.")
        known = ~np.isnan(observed)
        if known.sum() < 2:
            raise DataError("`bayes_R2` needs at least two rows with a response.")
        with _observed_and_predicted(fit, "bayes_R2", "epred", newdata, chosen) as both:
            sums, squares = np.asarray(
                sum(of_pieces(partial(_moments, known, observed[known].mean()), *both))
            )
        explained, residual = np.maximum(squares - sums**2 / known.sum(), 0)
        shares["R2" + response.name * (len(fit._model.responses) > 1)] = explained / (explained + residual)
    draws = pd.DataFrame(shares)
    return Summary(probs, robust).of_frame(draws) if summary else draws


def _moments(
    known: NDArray[np.bool_], center: float, rows: slice, observed: Floats, expected: Floats
) -> Floats:
    """In each draw, the sums and then the sums of squares: of the centered expected values, and of the residuals."""
    kept = slice(None) if known[rows].all() else known[rows]
    both = (expected - center)[:, kept], (observed - expected)[:, kept]
    return np.array(
        [[each.sum(axis=1) for each in both], [np.einsum("dn,dn->d", each, each) for each in both]]
    )


@contextmanager
def _observed_and_predicted(
    fit: "FormulaFit", call: str, kind: PredictionKind, newdata: object, options: Mapping[str, Any]
) -> Iterator[tuple[Blocks, Blocks]]:
    observed = fit._model.response(newdata, resp := options.get("resp")).astype(np.float64)
    with predicting(fit, call, kind, newdata, options) as predicted:
        if is_censored(fit, newdata, resp):
            with uncensoring(fit, call, newdata, options) as drawn:
                yield drawn, predicted
        else:
            yield ConstantBlocks(observed, predicted), predicted


def _summarized(blocks: Blocks, index: "pd.Index[Any]", summary: Summary) -> "pd.DataFrame":
    return summary.frame(blocks.by_piece(lambda _, values: summary.of(values)), index, blocks.labels)


def _index(fit: "FormulaFit", blocks: Blocks, newdata: object, options: Mapping[str, Any]) -> "pd.Index[Any]":
    return fit._model.index_of(blocks.row_count, options.get("resp"), newdata)
