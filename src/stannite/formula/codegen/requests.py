"""What a prediction is asked for: its options, responses and rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stannite.formula.codegen.assembly import Response, TrainedModel
from stannite.formula.codegen.training import chosen_rows
from stannite.formula.components import PredictionKind
from stannite.formula.families.curves import Curve
from stannite.formula.syntax.derivatives import Direction
from stannite.formula.syntax.rows import NewLevels, Rows, new_rows, source_where
from stannite.support.errors import FormulaError
from stannite.support.wording import did_you_mean, quoted
from stannite.tables.table import TableSource, open_table


@dataclass(frozen=True, slots=True, eq=False)
class Scoring:
    """For cross-validation, the log likelihood of some `rows` alone.

    If `together`, only their sum has a meaning. If `integrates`, the latent value that each has to itself is
    integrated out.
    """

    rows: NDArray[np.intp]
    together: bool = False
    integrates: bool = False


@dataclass(frozen=True, slots=True)
class Slope:
    """The derivative of a prediction for new data, or of its logarithm."""

    direction: Direction
    of_logarithm: bool = False


@dataclass(frozen=True, slots=True)
class Request:
    """Without `newdata`, the rows are those of training.

    `re_formula` is `None` for all group terms, NaN, "NA" or "~0" for none, or a formula of those to keep.
    `dpar` or `nlpar` asks for that parameter: on the scale of its link for `linpred`, unless `transform`, and with
    no term but `smooth`, if that is given. `log_lik` is summed over the responses in `resp`, by default all.
    `held` gives addition terms, such as `trials`, one value for all rows, whatever their columns hold.
    A `curve` takes the place of the mean. With `by_category`, a drawn category is a 1 in the column of its own.
    With `uncensored`, only censored responses are drawn, each within its range, and the others are as observed.
    If `newdata` is one side of a comparison, `compared` has the table as it was, and then all the sides.
    """

    kind: PredictionKind = "epred"
    newdata: object = None
    re_formula: object = None
    allow_new_levels: bool = False
    sample_new_levels: NewLevels = "uncertainty"
    dpar: str | None = None
    nlpar: str | None = None
    resp: str | Sequence[str] | None = None
    transform: bool = False
    newdata2: Mapping[str, Any] | None = None
    incl_autocor: bool = True
    incl_thres: bool = False
    smooth: str | None = None
    held: Mapping[str, float] = field(default_factory=dict)
    scoring: Scoring | None = None
    slope: Slope | None = None
    curve: Curve | None = None
    by_category: bool = False
    uncensored: bool = False
    compared: Sequence[object] = ()


def check_choice(what: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        hint = did_you_mean(str(value), choices).strip() or None
        raise FormulaError(f"{what} must be one of {quoted(choices)}, not {value!r}.", hint=hint)


def named_responses(trained: TrainedModel, resp: str | Sequence[str] | None) -> list[Response]:
    by_name = {response.name: response for response in trained.responses}
    names = list(dict.fromkeys([resp] if isinstance(resp, str) else resp or by_name))
    for name in names:
        check_choice("`resp`", name, list(by_name))
    return [by_name[name] for name in names]


def chosen_responses(trained: TrainedModel, resp: str | Sequence[str] | None) -> list[Response]:
    """Those of one prediction, which must have the same rows."""
    chosen = named_responses(trained, resp)
    if len({response.scope.rows for response in chosen}) > 1:
        raise FormulaError(
            "Under `subset()` the responses have different rows.", hint="Choose one with `resp=`."
        )
    return chosen


def open_new_data(trained: TrainedModel, newdata: object) -> TableSource:
    return open_table(newdata, text_columns=list(trained.training.all_levels))


def row_reader(trained: TrainedModel, request: Request) -> Callable[[Response], Rows]:
    """The rows of each response: those of training, or those of the new data that are in its subset."""
    if request.newdata is None:
        return lambda response: response.rows
    source = open_new_data(trained, request.newdata)
    new_levels = request.sample_new_levels if request.allow_new_levels else None
    read: dict[Rows, Rows] = {}
    others = [row_reader(trained, replace(request, newdata=one, compared=())) for one in request.compared]

    def rows_of(response: Response) -> Rows:
        if response.rows not in read:
            rows = new_rows(response.rows, source, new_levels, request.newdata2 or {})
            subset = response.likelihood.left.subset
            if subset is not None and rows.has(subset):
                kept = source_where(source, chosen_rows(subset, rows.evaluator))
                rows = new_rows(response.rows, kept, new_levels, request.newdata2 or {})
            read[response.rows] = (
                replace(rows, compared=[each(response) for each in others]) if others else rows
            )
        return read[response.rows]

    return rows_of
