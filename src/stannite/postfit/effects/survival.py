"""Survival and hazard curves, for each row."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Final, Unpack

import numpy as np
from numpy.typing import ArrayLike

from stannite.formula.families.curves import Curve
from stannite.postfit.requests import Options, one_of, predicting, responses_of
from stannite.support.arrays import Floats
from stannite.support.errors import DataError

if TYPE_CHECKING:
    from stannite.postfit.fit import FormulaFit

CURVES: Final = {
    "survival": "survival",
    "hazard": "hazard",
    "cumhaz": "cumulative hazard",
    "rmst": "restricted mean survival time",
}


def posterior_survival(
    fit: "FormulaFit",
    times: ArrayLike,
    newdata: object = None,
    *,
    type: str = "survival",
    **options: Unpack[Options],
) -> Floats:
    """The chance to outlive each of `times`, as `(draws, rows, times)`; or the `"hazard"` or `"cumhaz"` there.

    `"rmst"` is the restricted mean survival time: the mean of the response, with each time as its cap.
    Censoring and truncation play no part. `avg_predictions(type="survival", times=...)` averages over rows.
    """
    curve = curve_at(fit, one_of("type", type, CURVES), times, options)
    with predicting(fit, "posterior_survival", "epred", newdata, options, curve=curve) as blocks:
        return blocks.array()


def curve_at(fit: "FormulaFit", kind: Any, times: ArrayLike, options: Mapping[str, Any]) -> Curve:
    if len(responses_of(fit, options.get("resp"))) > 1:
        raise DataError("A curve belongs to one response.", hint="Choose it with `resp=`.")
    if options.get("dpar") or options.get("nlpar"):
        raise DataError("A curve belongs to the response, so it takes no `dpar` or `nlpar`.")
    values = np.atleast_1d(times)
    if values.ndim > 1 or values.dtype.kind not in "iuf" or not values.size or not np.isfinite(values).all():
        raise DataError("`times` must be one finite number or more.")
    if values.min() < 0:
        raise DataError(f"`times` cannot be negative, as {values.min():g} is.")
    return Curve(kind, values.astype(np.float64))
