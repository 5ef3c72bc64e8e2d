"""The functions that a formula can call, and the values that they take and give."""

import datetime as dt
import re
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from operator import methodcaller
from typing import TYPE_CHECKING, Any, Final

import numpy as np
from numpy.typing import NDArray

from stannite.formula.syntax import calendar_functions, constant_functions, factor_functions, matrix_functions
from stannite.formula.syntax.definitions import DEFINITIONS, expanded
from stannite.formula.syntax.expressions import Expr, RCall, Text, bind_arguments, flag_value, show
from stannite.formula.syntax.regression_splines import spline_basis
from stannite.support.arrays import Floats
from stannite.support.errors import DataError, FormulaError
from stannite.support.wording import did_you_mean, quoted
from stannite.tables.dates import Moment, in_days, moment_of, zone_of
from stannite.tables.factors import (
    Factor,
    Levels,
    first_moment,
    label_of,
)
from stannite.tables.numerals import date_advice, numbers_in_text

if TYPE_CHECKING:
    from stannite.formula.syntax.evaluation import Evaluator

_LONGEST_SEQUENCE: Final = 100_000
_TRUTH: Final = dict.fromkeys(("TRUE", "True", "true", "T"), 1.0)
_FALSEHOOD: Final = dict.fromkeys(("FALSE", "False", "false", "F"), 0.0)
_OF_THE_ORDER: Final = (
    "cumsum",
    "cumprod",
    "cummax",
    "cummin",
    "lag",
    "lead",
    "seq_along",
    "seq_len",
    "order",
    "duplicated",
)
_ADVICE: Final = {
    "replace": "Write `ifelse(x < 0, 0, x)`. ",
    "outer": "Write `poly(x, 2, raw = TRUE)` or `cbind(...)`. ",
    "ecdf": "Write `rank(x) / length(x)`. ",
}
CONTRAST_ARGUMENTS: Final = ("object",), ("contr", "how.many", "base")
# An array has no axis (a constant), one (a column) or two (a basis). A tuple is the labels of `c(...)`.
Value = NDArray[Any] | Factor | tuple[str, ...]

ELEMENTWISE: Final[dict[str, Callable[[Floats], Any]]] = {
    **{name: getattr(np, name) for name in ("abs", "sqrt", "exp", "expm1", "log2", "log10", "log1p")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: getattr(np, name) for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
    **{"floor": np.floor, "ceiling": np.ceil, "trunc": np.trunc, "sign": np.sign},
    **dict.fromkeys(("plogis", "inv_logit"), lambda x: 1 / (1 + np.exp(-x))),
    **dict.fromkeys(("qlogis", "logit"), lambda p: np.log(p) - np.log1p(-p)),
    "pnorm": lambda x: special_function("ndtr", x),
    "qnorm": lambda p: special_function("ndtri", p),
    "gamma": lambda x: special_function("gamma", x),
    "factorial": lambda x: special_function("gamma", x + 1),
    "lgamma": lambda x: special_function("gammaln", x),
    "digamma": lambda x: special_function("digamma", x),
}
SUMMARIES: Final[dict[str, Callable[[Floats], Any]]] = {
    "mean": np.mean,
    "median": np.median,
    "min": np.min,
    "max": np.max,
    "sum": np.sum,
    "sd": lambda x: _root_mean_square(x - x.mean()),
    "var": lambda x: _root_mean_square(x - x.mean()) ** 2,
    "IQR": lambda x: np.ptp(np.quantile(x, [0.25, 0.75])),
    "mad": lambda x: 1.4826 * np.median(np.abs(x - np.median(x))),
    "range": lambda x: (x.min(), x.max()),
}


def as_numeric(evaluator: "Evaluator", call: RCall) -> Floats:
    """Text gives the numbers that it spells, and a factor the places of its levels."""
    operand = bind_arguments(call, ("x",))["x"]
    trained = evaluator.training.value(operand)
    if isinstance(operand, Text):
        numbers = _read(_constant(operand), numbers_in_text([operand.value]), call)
    elif not isinstance(trained, Factor):
        numbers = evaluator.numbers(operand)
    elif trained.declaration is None:
        text = evaluator.text(operand)
        hint = f"For the places of its levels, write `{call.function}(factor({show(operand)}))`."
        numbers = _read(text, numbers_in_text(text.levels), call, hint)
    else:
        labels = trained.declaration.labels
        factor = evaluator.text(operand).recoded(Levels(labels), show(operand), operand.span)
        numbers = factor.by_row(np.arange(1.0, len(labels) + 1))
    return np.asarray(np.trunc(numbers)) if call.function == "as.integer" else numbers


def as_logical(evaluator: "Evaluator", call: RCall) -> NDArray[np.bool_]:
    operand = bind_arguments(call, ("x",))["x"]
    if not isinstance(evaluator.training.value(operand), Factor):
        return np.asarray(evaluator.numbers(operand) != 0)
    text = evaluator.text(operand)
    values = [(_TRUTH | _FALSEHOOD).get(label, np.nan) for label in text.levels]
    return np.asarray(_read(text, values, call, 'It reads "TRUE", "true", "T" and their opposites.') != 0)


def as_character(evaluator: "Evaluator", call: RCall) -> Factor:
    text = evaluator.text(bind_arguments(call, ("x",))["x"])
    return Factor(text.codes, ()).relabelled(text.levels).sorted()


def as_date(evaluator: "Evaluator", call: RCall) -> Floats:
    """The day that the calendar shows, in the time zone of the training data."""
    arguments = bind_arguments(call, ("x",), ("format",))
    operand, form = arguments["x"], arguments.get("format")
    if form is not None and not isinstance(form, Text):
        raise FormulaError('The format of `as.Date` is text, such as "%d/%m/%Y".', form.span)
    if (fitted := evaluator.training.dates(operand)) is not None:
        zone, dates = zone_of(first_moment(fitted)), evaluator.text(operand)
        assert dates.numbers is not None
        if zone is None:
            return dates.by_row(np.floor(dates.numbers))
        clocks = (dt.datetime.fromtimestamp(days * 86_400, zone) for days in dates.numbers.tolist())
        return dates.by_row(np.floor(in_days(clocks, None)))

    def day(label: str) -> float:
        moment: Moment | None = moment_of(label)
        if form is not None:
            try:
                moment = dt.datetime.strptime(label.strip(), form.value)
            except ValueError:
                return np.nan
        return np.nan if moment is None else float(np.floor(in_days([moment], None)[0]))

    text = _constant(operand) if isinstance(operand, Text) else evaluator.text(operand)
    return _read(text, list(map(day, text.levels)), call, None if form else date_advice(show(operand)))


def _constant(text: Text) -> Factor:
    return Factor(np.zeros((), np.int32), (text.value,))


def _read(text: Factor, of_level: Any, call: RCall, hint: str | None = None) -> Floats:
    if unread := [label for label, value in zip(text.levels, of_level, strict=True) if np.isnan(value)]:
        raise DataError(f"`{show(call)}` cannot read {quoted(unread, 5)}.", call.span, hint)
    return np.asarray(text.by_row(of_level))


def value_of_call(evaluator: "Evaluator", call: RCall) -> Value:
    if call.function in _FUNCTIONS:
        return _FUNCTIONS[call.function](evaluator, call)
    if call.function in ELEMENTWISE:
        return np.asarray(ELEMENTWISE[call.function](evaluator.numbers(_only_argument(call))))
    if call.function in DEFINITIONS:
        return evaluator.value(expanded(call))
    if call.function in _OF_THE_ORDER:
        raise constant_functions.depends_on_order(call)
    if call.function == "Surv":
        hint = "Write `time | cens(1 - event) ~ ...`, with a family such as weibull or cox."
        raise FormulaError("Survival times are not written with `Surv`.", call.span, hint)
    # As patsy and NumPy spell them.
    meant = re.sub(r"^(np|numpy|math)\.", "", call.function)
    advice = _ADVICE.get(meant) or did_you_mean(meant, [*_FUNCTIONS, *ELEMENTWISE, *DEFINITIONS])
    raise FormulaError(
        f"The function `{call.function}` is not supported.",
        call.span,
        hint=advice + "You can compute the values beforehand, as a column of the data.",
    )


def as_numbers(value: Value, expr: Expr) -> Floats:
    if isinstance(value, tuple):
        raise FormulaError(f"Expected a number or a numeric column, not `{show(expr)}`.", expr.span)
    if isinstance(value, Factor):
        words = [label for label in value.levels if np.isnan(numbers_in_text([label]))] or value.levels
        hint = "`as.numeric` reads numbers in text." if words is value.levels else None
        raise DataError(
            f"`{show(expr)}` must be numeric, but holds the labels {quoted(words, 5)}.", expr.span, hint
        )
    return one_column(value, expr).astype(np.float64, copy=False)


def one_column(value: NDArray[Any], expr: Expr) -> NDArray[Any]:
    if value.ndim > 1:
        raise FormulaError(f"`{show(expr)}` has several columns, where one is needed.", expr.span)
    return value


def _only_argument(call: RCall) -> Expr:
    return bind_arguments(call, ("x",))["x"]


def _root_mean_square(values: Floats) -> float:
    return float(np.sqrt(np.sum(values**2) / np.float64(values.size - 1)))


def _log(evaluator: "Evaluator", call: RCall) -> Value:
    arguments = bind_arguments(call, ("x",), ("base",))
    base = np.log(evaluator.numbers(arguments["base"])) if "base" in arguments else 1.0
    return np.asarray(np.log(evaluator.numbers(arguments["x"])) / base)


def _round(evaluator: "Evaluator", call: RCall) -> Value:
    arguments = bind_arguments(call, ("x",), ("digits",))
    digits = evaluator.constant(arguments["digits"]) if "digits" in arguments else 0
    values = evaluator.numbers(arguments["x"])
    if evaluator.training.table.is_of_first_release:
        return np.asarray(np.round(values, int(digits)))
    return _rounded(values, np.clip(np.floor(digits + 0.5), -308, 308))


def _rounded(values: Floats, digits: float) -> Floats:
    """As R 4 does: to the nearer of the two candidates as doubles hold them, and in a tie to the even one."""
    size, scale = np.abs(values), 10.0**digits
    steps = np.floor(size * scale)
    down, up = steps / scale, np.ceil(size * scale) / scale
    goes_down = (size - down < up - size) | ((size - down == up - size) & (steps % 2 == 0))
    # A double has no digits beyond the 15th.
    is_exact = (digits != 0) & (digits + (np.frexp(size)[1] - 0.5) * np.log10(2) > 15)
    return np.where(is_exact, values, np.copysign(np.where(goes_down, down, up), values))


def _all_arguments(call: RCall) -> tuple[Expr, ...]:
    if any(name != "na.rm" for name, _ in call.named) or not call.positional:
        raise FormulaError(f"`{call.function}` takes one or more arguments, without names.", call.span)
    return call.positional


def _parallel_extreme(evaluator: "Evaluator", call: RCall) -> Value:
    extreme = np.minimum if call.function == "pmin" else np.maximum
    return np.asarray(reduce(extreme, map(evaluator.numbers, _all_arguments(call))))


def _concatenate(evaluator: "Evaluator", call: RCall) -> Value:
    first, *others = _all_arguments(call)
    if not others and isinstance(value := evaluator.value(first), np.ndarray) and value.ndim == 1:
        return value
    return tuple(label for argument in (first, *others) for label in evaluator.labels(argument))


def _ifelse(evaluator: "Evaluator", call: RCall) -> Value:
    arguments = bind_arguments(call, ("test", "yes", "no"))
    test, yes, no = evaluator.column(arguments["test"]) != 0, arguments["yes"], arguments["no"]
    sides = [evaluator.value(side) for side in (yes, no)]
    if any(isinstance(side, Text) for side in (yes, no)) and not any(
        isinstance(side, np.ndarray) for side in sides
    ):
        one, other = (
            _constant(side) if isinstance(side, Text) else evaluator.text(side) for side in (yes, no)
        )
        codes = np.where(test, one.codes, len(one.levels) + other.codes).astype(np.int32)
        return Factor(codes, ()).relabelled([*one.levels, *other.levels]).sorted()
    return np.where(test, evaluator.numbers(yes), evaluator.numbers(no))


def _scale(evaluator: "Evaluator", call: RCall) -> Value:
    if columns := matrix_functions.by_column(call):
        return evaluator.value(columns)
    arguments = bind_arguments(call, ("x",), ("center", "scale"))
    values = evaluator.column(arguments["x"])

    def setting(name: str, when_true: Callable[[], float], when_false: float) -> float:
        if name in arguments and flag_value(arguments[name]) is None:
            return evaluator.constant(arguments[name])
        return when_true() if name not in arguments or evaluator.constant(arguments[name]) else when_false

    def learn() -> tuple[float, ...]:
        evaluator.variable(arguments["x"])
        center = setting("center", lambda: float(values.mean()), when_false=0.0)
        spread = setting("scale", lambda: _root_mean_square(values - center), when_false=1.0)
        if not spread > 1e-14 * abs(center):
            raise DataError(f"`{show(arguments['x'])}` does not vary, so it cannot be scaled.", call.span)
        return center, spread

    center, spread = evaluator.learned(call, learn)
    return (values - center) / spread


def _summary(evaluator: "Evaluator", call: RCall) -> Value:
    """Only a column that is checked for missing values still has any."""
    is_pooled = call.function in ("min", "max", "sum", "range")
    first = replace(call, positional=call.positional[:1]) if is_pooled else call
    second = {"quantile": ("probs",), "mean": ("trim",)}.get(call.function, ())
    arguments = bind_arguments(first, ("x",), (*second, "na.rm"))
    if call.function in ("var", "mad") and call.positional[1:]:
        raise FormulaError(f"`{call.function}` takes one column.", call.span)

    def learn() -> tuple[float, ...]:
        operands = [arguments["x"], *call.positional[1:] * is_pooled]
        values = np.concatenate([np.ravel(_any_numbers(evaluator, one)) for one in operands])
        if "na.rm" in arguments and evaluator.constant(arguments["na.rm"]):
            values = values[~np.isnan(values)]
        if "trim" in arguments:
            share = min(max(evaluator.constant(arguments["trim"]), 0), 0.5)
            dropped = min(int(len(values) * share), (len(values) - 1) // 2)
            values = np.sort(values)[dropped : len(values) - dropped]
        if call.function != "quantile":
            return tuple(np.ravel(SUMMARIES[call.function](values)).tolist())
        chances = evaluator.constants_in(arguments["probs"]) if "probs" in arguments else np.linspace(0, 1, 5)
        if not ((chances >= 0) & (chances <= 1)).all():
            raise FormulaError("The `probs` of `quantile` must lie from 0 to 1.", call.span)
        return tuple(np.quantile(values, chances).tolist())

    found = evaluator.learned(call, learn)
    return np.asarray(found[0]) if len(found) == 1 else tuple(map(repr, found))


def _any_numbers(evaluator: "Evaluator", expr: Expr) -> Floats:
    value = evaluator.value(expr)
    return evaluator.constants_in(expr) if isinstance(value, tuple) else as_numbers(value, expr)


def _rank(evaluator: "Evaluator", call: RCall) -> Value:
    """Among the training values, with ties at their mean. Any other value is halfway between its neighbours."""
    values = evaluator.numeric_variable(_only_argument(call))
    known = np.array(evaluator.learned(call, lambda: tuple(np.sort(values).tolist())))
    return (
        np.asarray(np.searchsorted(known, values, "left") + np.searchsorted(known, values, "right") + 1) / 2
    )


def _sequence(evaluator: "Evaluator", call: RCall) -> Value:
    arguments = bind_arguments(call, ("from", "to"), ("by", "length.out"))
    first, last = evaluator.constant(arguments["from"]), evaluator.constant(arguments["to"])
    if "length.out" in arguments and "by" not in arguments:
        return tuple(
            map(
                label_of,
                np.linspace(first, last, evaluator.count(arguments["length.out"], 1, _LONGEST_SEQUENCE)),
            )
        )
    step = evaluator.constant(arguments["by"]) if "by" in arguments else np.copysign(1, last - first)
    if "length.out" in arguments or not (step and 0 <= (last - first) / step < _LONGEST_SEQUENCE):
        raise FormulaError(
            f"`seq` must reach its end within {_LONGEST_SEQUENCE:,} steps, by `by` or `length.out`.",
            call.span,
        )
    return tuple(map(label_of, first + step * np.arange(int((last - first) / step + 1e-10) + 1)))


def _numbers_of(evaluator: "Evaluator", call: RCall, *names: str) -> list[Floats]:
    arguments = bind_arguments(call, names, ("na.rm",))
    return [evaluator.column(arguments[name]) for name in names]


def _average(evaluator: "Evaluator", call: RCall) -> Value:
    values, *groups = _all_arguments(call)
    together = (
        groups[0]
        if len(groups) == 1
        else RCall("interaction", tuple(groups or [Text("", call.span)]), (), call.span)
    )
    found, means = factor_functions.group_means(evaluator, call, values, together)
    return np.asarray(means[found.codes])


def _weighted_mean(evaluator: "Evaluator", call: RCall) -> Value:
    def learn() -> tuple[float, ...]:
        values, weights = _numbers_of(evaluator, call, "x", "w")
        return (float(values @ weights / weights.sum()),)

    return np.asarray(evaluator.learned(call, learn)[0])


def _signif(evaluator: "Evaluator", call: RCall) -> Value:
    arguments = bind_arguments(call, ("x",), ("digits",))
    digits = evaluator.count(arguments["digits"], 1, 22) if "digits" in arguments else 6
    values = evaluator.numbers(arguments["x"])
    scales = 10.0 ** (digits - 1 - np.floor(np.log10(np.where(values == 0, 1, np.abs(values)))))
    return np.asarray(np.round(values * scales) / scales)


def _find_interval(evaluator: "Evaluator", call: RCall) -> Value:
    arguments = bind_arguments(call, ("x", "vec"))
    breaks = np.sort(evaluator.constants_in(arguments["vec"]))
    return np.asarray(np.searchsorted(breaks, evaluator.numbers(arguments["x"]), "right"), np.float64)


def _character_count(evaluator: "Evaluator", call: RCall) -> Value:
    text = evaluator.text(_only_argument(call))
    return text.by_row(np.array(list(map(len, text.levels))))


def _matches(evaluator: "Evaluator", call: RCall) -> Value:
    test: Callable[[str], object]
    if call.function == "grepl":
        arguments = bind_arguments(call, ("pattern", "x"), ("ignore.case", "fixed"))
        test = factor_functions.pattern_of(evaluator, call, arguments).search
    else:
        end, method = ("prefix", "startswith") if call.function == "startsWith" else ("suffix", "endswith")
        arguments = bind_arguments(call, ("x", end))
        test = methodcaller(method, factor_functions.quoted_text(arguments[end]))
    text = evaluator.text(arguments["x"])
    return np.array([bool(test(label)) for label in text.levels])[text.codes]


def _match(evaluator: "Evaluator", call: RCall) -> Value:
    arguments = bind_arguments(call, ("x", "table"))
    place_of = {
        label: place for place, label in reversed(list(enumerate(evaluator.labels(arguments["table"]), 1)))
    }
    text = evaluator.text(arguments["x"])
    return _read(text, [place_of.get(label, np.nan) for label in text.levels], call)


def special_function(name: str, *arguments: Floats | int) -> Any:
    from scipy import special

    return getattr(special, name)(*arguments)


_FUNCTIONS: Final[dict[str, Callable[["Evaluator", RCall], Value]]] = {
    **dict.fromkeys(
        ("I", "as.vector", "drop", "droplevels"),
        lambda evaluator, call: evaluator.value(_only_argument(call)),
    ),
    **dict.fromkeys((*SUMMARIES, "quantile"), _summary),
    "seq": _sequence,
    "xor": lambda evaluator, call: np.logical_xor(*_numbers_of(evaluator, call, "x", "y")),
    **dict.fromkeys(("bs", "ns"), spline_basis),
    "C": lambda evaluator, call: evaluator.factor(bind_arguments(call, *CONTRAST_ARGUMENTS)["object"]),
    "cut": factor_functions.cut,
    **dict.fromkeys(("interaction", "paste", "paste0"), factor_functions.joined),
    **dict.fromkeys(
        (*factor_functions.REWRITINGS, "substr", "substring", "sub", "gsub"), factor_functions.rewritten
    ),
    "reorder": factor_functions.reorder,
    "ave": _average,
    "weighted.mean": _weighted_mean,
    "signif": _signif,
    "findInterval": _find_interval,
    "nchar": _character_count,
    **dict.fromkeys(("grepl", "startsWith", "endsWith"), _matches),
    "match": _match,
    "rank": _rank,
    "is.na": factor_functions.gaps,
    "addNA": factor_functions.with_missing_level,
    "cbind": matrix_functions.cbind,
    **dict.fromkeys(("rowSums", "rowMeans"), matrix_functions.of_rows),
    **dict.fromkeys(("months", "weekdays", "quarters"), calendar_functions.period),
    **dict.fromkeys(("format", "strftime"), calendar_functions.formatted),
    "difftime": calendar_functions.difftime,
    **dict.fromkeys(("levels", "unique"), constant_functions.distinct),
    **dict.fromkeys(("length", "nlevels"), constant_functions.size),
    "rev": constant_functions.reversed_,
    "sort": constant_functions.sorted_,
    "diff": constant_functions.differences,
    "atan2": lambda evaluator, call: np.arctan2(*_numbers_of(evaluator, call, "y", "x")),
    "c": _concatenate,
    **dict.fromkeys(("log", "logb"), _log),
    "round": _round,
    "ifelse": _ifelse,
    "scale": _scale,
    **dict.fromkeys(("poly", "polym"), matrix_functions.poly),
    "relevel": factor_functions.relevel,
    **dict.fromkeys(("pmin", "pmax"), _parallel_extreme),
    **dict.fromkeys(("as.numeric", "as.double", "as.integer"), as_numeric),
    "as.logical": as_logical,
    "as.character": as_character,
    "as.Date": as_date,
    **dict.fromkeys(("factor", "as.factor", "ordered", "as.ordered"), factor_functions.factor),
}
