"""The functions of a formula that read the calendar of a date."""

import datetime as dt
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Final

import numpy as np

from stannite.formula.syntax.expressions import Expr, RCall, Text, bind_arguments, show
from stannite.support.arrays import Floats
from stannite.support.errors import FormulaError
from stannite.support.wording import quoted
from stannite.tables.dates import zone_of
from stannite.tables.factors import Factor, first_moment

if TYPE_CHECKING:
    from stannite.formula.syntax.evaluation import Evaluator

# In English under any locale, since they name coefficients.
_MONTHS: Final = "January February March April May June July August September October November December"
_WEEKDAYS: Final = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
_NAMES: Final[dict[str, Callable[[dt.datetime], str]]] = {
    "%B": lambda moment: _MONTHS.split()[moment.month - 1],
    "%b": lambda moment: _MONTHS.split()[moment.month - 1][:3],
    "%A": lambda moment: _WEEKDAYS.split()[moment.weekday()],
    "%a": lambda moment: _WEEKDAYS.split()[moment.weekday()][:3],
}
_NUMBERS: Final = tuple(f"%{letter}" for letter in "YymdjHMSuwUWVG")
_DAYS_IN: Final = {"weeks": 7, "days": 1, "hours": 1 / 24, "mins": 1 / 1440, "secs": 1 / 86_400}


def _labelled(
    evaluator: "Evaluator", call: RCall, dates: Expr, label: Callable[[dt.datetime], str]
) -> Factor:
    """By the clock in the time zone of the training data."""
    fitted = evaluator.training.dates(dates)
    first = first_moment(fitted) if fitted else None
    if not (hasattr(first, "year") or (isinstance(dates, RCall) and dates.function == "as.Date")):
        hint = f"Text in another form needs `as.Date({show(dates)}, format = ...)`."
        raise FormulaError(f"`{call.function}` takes dates.", dates.span, hint)
    days, codes = np.unique(evaluator.numeric_variable(dates), return_inverse=True)
    zone, start = zone_of(first) or dt.UTC, dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
    moments = (start + dt.timedelta(seconds=round(each * 86_400, 3)) for each in days.tolist())
    return (
        Factor(codes.astype(np.int32), ())
        .relabelled([label(one.astimezone(zone)) for one in moments])
        .sorted()
    )


def period(evaluator: "Evaluator", call: RCall) -> Factor:
    """`months`, `weekdays` or `quarters`."""
    arguments = bind_arguments(call, ("x",), ("abbreviate",))
    if call.function == "quarters":
        return _labelled(evaluator, call, arguments["x"], lambda moment: f"Q{(moment.month + 2) // 3}")
    code = "%B" if call.function == "months" else "%A"
    is_short = "abbreviate" in arguments and evaluator.constant(arguments["abbreviate"])
    return _labelled(evaluator, call, arguments["x"], _NAMES[code.lower() if is_short else code])


def formatted(evaluator: "Evaluator", call: RCall) -> Factor:
    arguments = bind_arguments(call, ("x", "format"))
    form = arguments["format"]
    if not isinstance(form, Text) or set(re.findall("%.?", form.value)) - {*_NAMES, *_NUMBERS}:
        raise FormulaError(f"A date's format is text with {quoted([*_NUMBERS, *_NAMES], 20)}.", form.span)

    def label(moment: dt.datetime) -> str:
        return moment.strftime(re.sub("%[aAbB]", lambda code: _NAMES[code[0]](moment), form.value))

    return _labelled(evaluator, call, arguments["x"], label)


def difftime_arguments(call: RCall) -> tuple[Expr, Expr, float]:
    """The later and the earlier time, and the days in a unit. R would choose the unit by the data."""
    arguments = bind_arguments(call, ("time1", "time2"), ("tz", "units"))
    unit = arguments.get("units")
    if "tz" in arguments or not isinstance(unit, Text) or unit.value not in _DAYS_IN:
        raise FormulaError(f"`difftime` takes two dates, and `units =` one of {quoted(_DAYS_IN)}.", call.span)
    return arguments["time1"], arguments["time2"], _DAYS_IN[unit.value]


def difftime(evaluator: "Evaluator", call: RCall) -> Floats:
    later, earlier, days = difftime_arguments(call)
    return np.asarray((evaluator.numbers(later) - evaluator.numbers(earlier)) / days)
