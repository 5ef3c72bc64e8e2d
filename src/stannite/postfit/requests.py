"""Checks the options of a call after the fit, and finds the columns that it names and the blocks that compute it."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import fields, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Final, NamedTuple, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stannite.backends import devices
from stannite.formula import FormulaModel
from stannite.formula.codegen.prediction import Prediction
from stannite.formula.codegen.requests import Request
from stannite.formula.components import PredictionKind
from stannite.formula.model import ResponseInfo
from stannite.formula.syntax.rows import fingerprint
from stannite.formula.terms.measurement import TrueValues
from stannite.postfit.blocks import Blocks, PooledBlocks, ProgramBlocks
from stannite.support import arguments
from stannite.support.errors import DataError, DeviceError, warn
from stannite.support.spellings import argument_hint
from stannite.tables.columns import as_pandas
from stannite.tables.factors import MISSING, Factor
from stannite.tables.table import open_table, own_index

if TYPE_CHECKING:
    import pandas as pd

    from stannite.postfit.fit import FormulaFit
    from stannite.results import Fit

one_of = partial(arguments.one_of, error=DataError)
probability = arguments.probability
whole_number = partial(arguments.whole_number, most=math.inf, error=DataError)


class Options(TypedDict, total=False):
    """What every prediction takes. docs/results.md describes them."""

    re_formula: object
    allow_new_levels: bool
    sample_new_levels: str
    resp: str | Sequence[str] | None
    incl_autocor: bool
    newdata2: Mapping[str, Any] | None
    ndraws: int | None
    draw_ids: ArrayLike | None
    seed: int | None
    device: str | None


_OF_THE_RUN: Final = ("ndraws", "draw_ids", "seed", "device")
_OF_THE_PROGRAM: Final = {field.name for field in fields(Request)} - {
    "newdata",
    "kind",
    "smooth",
    "held",
    "scoring",
    "slope",
    "curve",
    "by_category",
    "uncensored",
    "compared",
}
_VARIABLES_IN_A_FINGERPRINT: Final = 8
_ROWS_IN_A_WARNING: Final = 10


@contextmanager
def predicting(
    fit: "FormulaFit",
    call: str,
    kind: PredictionKind,
    newdata: object,
    options: Mapping[str, Any],
    smooth: str | None = None,
    first_row: int = 0,
    **internal: Any,
) -> Iterator[Blocks]:
    """`call` names the user's call, and `internal` are fields of `Request` that no user gives.

    Draws that could not be computed are warned of at the end. `newdata` may be the part of a table from `first_row` on.
    """
    refuse_others(
        call,
        options,
        [*_OF_THE_RUN, *sorted(_OF_THE_PROGRAM - ({"transform"} if kind != "linpred" else set()))],
    )
    chosen = {name: value for name, value in options.items() if name in _OF_THE_PROGRAM}
    seed, draws = _seed_for_noise(fit, options.get("seed")), chosen_draws(fit, options)
    device, labels = device_for(fit, options.get("device")), _row_labels(fit, newdata)

    def blocks_of(model: FormulaModel, rows: object, draws: NDArray[np.intp] | None) -> ProgramBlocks:
        prediction = model.prediction(rows, kind, smooth=smooth, **internal, **chosen)
        return _blocks(fit, prediction, labels, draws, device, seed)

    if fit._tables > 1:
        blocks: Blocks = PooledBlocks(
            [
                (one.places, blocks_of(one.model, one.rows, one.draws))
                for one in draws_by_table(fit, call, newdata, draws)
            ]
        )
    else:
        blocks = blocks_of(fit._model, newdata, draws)
    yield blocks
    # A likelihood is rightly zero for some rows, and it or the response is missing for others.
    may_lack = kind == "log_lik" or internal.get("uncensored")
    if blocks.failure or (blocks.is_spoilt.any() and not may_lack):
        reason = f" {blocks.failure.message}" if blocks.failure else ""
        rows = _rows_in_words(np.flatnonzero(blocks.is_spoilt) + first_row + 1)
        warn(f"Some draws of `{call}` are NaN or infinite, in {rows}.{reason}")


def is_censored(fit: "FormulaFit", newdata: object, resp: object) -> bool:
    each = (fit._model.censoring(newdata, one.name) for one in responses_of(fit, resp))
    return any(codes is not None and codes.any() for codes in each)


def uncensoring(
    fit: "FormulaFit", call: str, newdata: object, options: Mapping[str, Any]
) -> AbstractContextManager[Blocks]:
    """The response in each draw. The whole model tells where the censored values of the fitted rows lie."""
    unused = ("dpar", "nlpar", *(("re_formula", "incl_autocor") if newdata is None else ()))
    kept = {name: value for name, value in options.items() if name not in unused}
    return predicting(fit, call, "predict", newdata, kept, uncensored=True)


def _blocks(
    fit: "FormulaFit",
    prediction: Prediction,
    row_labels: ArrayLike,
    draws: NDArray[np.intp] | None,
    device: str,
    seed: int,
) -> ProgramBlocks:
    prediction = replace(prediction, fingerprint=fingerprint(prediction.fingerprint, row_labels))
    ids = np.arange(fit._draw_count) if draws is None else draws.astype(np.intp)
    needs = [name for name in prediction.needs if name in fit._stan_dims or name not in prediction.optional]
    parameters = prediction.parameters(fit._stan_draws(needs, draws), np.random.default_rng(seed), ids)
    return ProgramBlocks(prediction, parameters, len(ids), device, seed)


def _seed_for_noise(fit: "FormulaFit", seed: object) -> int:
    """Two fits often have one seed, so a few of their draws tell them apart."""
    names = sorted(fit._variables)[:_VARIABLES_IN_A_FINGERPRINT]
    last_draws = (np.ravel(fit.variable(name)[-1, -1])[:1].astype(np.float64) for name in names)
    return fingerprint(seed_of(fit, seed), *last_draws)


def _row_labels(fit: "FormulaFit", newdata: object) -> ArrayLike:
    """As numbers, which tell rows with equal values apart. There are none for rows that are merely counted."""
    import pandas as pd

    index = fit._model.trained.training.index if newdata is None else own_index(newdata)
    if index is None or index.equals(pd.RangeIndex(len(index))):
        return ()
    return pd.util.hash_pandas_object(index).to_numpy()


def _rows_in_words(numbers: NDArray[np.intp]) -> str:
    others = len(numbers) - _ROWS_IN_A_WARNING
    first = ", ".join(map(str, numbers[:_ROWS_IN_A_WARNING]))
    return f"row{'s' * (len(numbers) > 1)} {first} (counting from 1)" + f" and {others:,} more" * (others > 0)


def chosen_draws(fit: "FormulaFit", options: Mapping[str, Any]) -> NDArray[np.intp] | None:
    """None for all."""
    count, ids, total = options.get("ndraws"), options.get("draw_ids"), fit._draw_count
    if ids is None and count is None:
        return None
    if ids is None:
        if whole_number("ndraws", count, least=1) > total:
            raise DataError(f"`ndraws` is {count}, but the fit has {total:,} draws.")
        rng = np.random.default_rng(seed_of(fit, options.get("seed")))
        return np.sort(rng.permutation(total)[: int(count)])  # type: ignore[arg-type]
    if count is not None:
        raise DataError("Give `ndraws` or `draw_ids`, not both.")
    places = np.atleast_1d(ids)
    if (
        places.ndim != 1
        or places.dtype.kind not in "iu"
        or not len(places)
        or places.min() < 0
        or places.max() >= total
    ):
        raise DataError(f"`draw_ids` must be whole numbers from 0 to {total - 1}, the rows of `fit.draws()`.")
    return places


def device_for(fit: "Fit", request: object) -> str:
    if request is not None:
        return devices.requested_id(request, None)
    try:
        return devices.named(fit.info.device)[0].id
    except DeviceError:
        warn(
            f"The fit's device, {fit.info.device} ({fit.info.device_name}), is absent, so this runs on the CPU."
        )
        return devices.CPU


def responses_of(fit: "FormulaFit", resp: object) -> list[ResponseInfo]:
    by_name = {response.name: response for response in fit._model.responses}
    return [
        by_name[one_of("resp", name, by_name)]
        for name in dict.fromkeys(by_name if resp is None else listed(resp))
    ]


def numeric_responses(fit: "FormulaFit", call: str, resp: object) -> list[ResponseInfo]:
    responses = responses_of(fit, resp)
    for response in responses:
        if is_categorical(fit, response):
            hint = '`predict` gives the probability of each category, and `pp_check("bars")` compares them.'
            raise DataError(
                f"`{call}` has no meaning for the categories of the {response.family} family.", hint=hint
            )
    return responses


def is_categorical(fit: "FormulaFit", response: ResponseInfo) -> bool:
    """Whether each row's response is one of several labels, as in ordinal families but not the multinomial."""
    return bool(response.categories) and fit._model.response(resp=response.name).ndim == 1


class TableDraws(NamedTuple):
    """The draws of `brm_multiple` that came from one table, which has constants of its own, as for `scale`.

    `draws` are places among the fit's, and `places` among those of the call. `rows` is the `newdata` to use.
    """

    model: FormulaModel
    rows: object
    draws: NDArray[np.intp]
    places: NDArray[np.intp]


def draws_by_table(
    fit: "FormulaFit", call: str, newdata: object, draws: NDArray[np.intp] | None
) -> Iterator[TableDraws]:
    # A file that holds only the first table's model uses that for all the draws.
    first, models = fit._model, [fit._model, *fit._later_models]
    ids = np.arange(fit._draw_count) if draws is None else draws.astype(np.intp)
    tables = ids // (fit._draw_count // len(models))
    has_own_rows = len(models) > 1 and _has_values_by_row(first) and len(set(map(_row_counts, models))) == 1
    if newdata is None and not has_own_rows:
        warn_of_first_table(fit, call)
    for number, model in enumerate(models):
        if len(places := np.flatnonzero(tables == number)):
            rows = first.table if newdata is None and number and not has_own_rows else newdata
            yield TableDraws(model, rows, ids[places], places)


def warn_of_first_table(fit: "FormulaFit", call: str) -> None:
    warn(f"`{call}` uses the rows of the first of the {fit._tables} tables. `newdata` chooses others.")


def _has_values_by_row(model: FormulaModel) -> bool:
    """Whether a draw has values or residuals that belong to the rows of its own table."""
    return any("mi" in one.additions for one in model.responses) or any(
        isinstance(one, TrueValues) or one.is_autocorrelation for one in model.trained.components
    )


def _row_counts(model: FormulaModel) -> tuple[int, ...]:
    return tuple(one.nobs for one in model.responses)


def read_frame(data: object, names: Sequence[str] | None = None) -> "pd.DataFrame":
    """Any kind of table that `brm` takes, with text as categories."""
    import pandas as pd

    source, columns = open_table(data, text_columns=[]), {}
    for name, (values, missing) in source.read(
        dict.fromkeys(source.names if names is None else names)
    ).items():
        if isinstance(values, Factor):
            factor = replace(values, codes=np.where(missing, MISSING, values.codes))
            columns[name] = pd.Series(as_pandas(factor, as_categories=not factor.is_time))
        else:
            columns[name] = pd.Series(values).mask(missing)
    return pd.DataFrame(columns)


def columns_of(fit: "FormulaFit", newdata: object, resp: Any, argument: str, given: Any) -> "pd.DataFrame":
    """For the rows of a response. `given` is a name, a list of names, or a value for each row.

    A series that has the labels of a pandas table's rows is paired with them by label.
    """
    import pandas as pd

    table, rows = fit._model.table, fit._model.rows_of(resp, newdata)
    if np.ndim(given) > 1 or not (isinstance(given, str) or np.ndim(given)):
        raise DataError(f"`{argument}` must name a column, or have a value for each row.")
    if isinstance(given, pd.Series):
        own = fit._model.trained.training.own_index if newdata is None else own_index(newdata)
        if own is not None and given.index.is_unique and own[rows].isin(given.index).all():
            given = given.reindex(own[rows])
    is_list = isinstance(given, list | tuple) and all(isinstance(name, str) for name in given)
    names = list(table) if newdata is None else open_table(newdata, text_columns=[]).names
    if isinstance(given, str) or (is_list and (len(given) != len(rows) or set(given) <= set(names))):
        wanted = list(dict.fromkeys(listed(given)))
        for name in wanted:
            if name not in names:
                where = "a column of `newdata`" if newdata is not None else "a column that the model uses"
                raise DataError(
                    f"`{argument}` names `{name}`, which is not {where}.",
                    hint=f"Pass a table that has it as `newdata`, or a value for each of the {len(rows):,} rows.",
                )
        if not wanted:
            return pd.DataFrame()
        frame = (table[wanted] if newdata is None else read_frame(newdata, wanted)).iloc[rows]
    elif len(given) == len(rows):
        frame = pd.Series(given).rename(getattr(given, "name", None) or argument).to_frame()
    else:
        raise DataError(f"`{argument}` has {len(given):,} values, but there are {len(rows):,} rows.")
    if frame.isna().any(axis=None):
        raise DataError(f"`{argument}` has missing values.")
    return frame.reset_index(drop=True)


def column_of(fit: "FormulaFit", newdata: object, resp: Any, argument: str, given: Any) -> "pd.Series[Any]":
    if (frame := columns_of(fit, newdata, resp, argument, given)).shape[1] != 1:
        raise DataError(f"`{argument}` must be one column.")
    return frame.iloc[:, 0]


def listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def seed_of(fit: "Fit", seed: object) -> int:
    """By default the fit's, so that a repeated call gives the same result."""
    return (fit.info.seed or 0) if seed is None else whole_number("seed", seed, least=0)


def random_numbers(fit: "Fit", seed: object) -> np.random.Generator:
    return np.random.default_rng(seed_of(fit, seed))


def refuse_others(call: str, given: Mapping[str, object], known: Iterable[str]) -> None:
    allowed = list(known)
    for name in given:
        if name not in allowed:
            hint = argument_hint(name, allowed) or "docs/coming-from-brms.md lists what differs from brms."
            raise DataError(f"The argument `{name}` is not supported in `{call}`.", hint=hint)
