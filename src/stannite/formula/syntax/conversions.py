"""R's `as.numeric`, `as.logical`, `as.character` and `as.Date`. Where R would give NA, they name the text."""

import datetime as dt
from typing import TYPE_CHECKING, Any, Final

import numpy as np
from numpy.typing import NDArray

from stannite.arrays import Floats
from stannite.errors import DataError, FormulaError
from stannite.formula.syntax.expressions import Call, Text, bind_arguments, show
from stannite.support.wording import quoted
from stannite.tables.dates import Moment, in_days, moment_of, zone_of
from stannite.tables.factors import Factor, Levels
from stannite.tables.level_values import first_moment
from stannite.tables.numerals import date_advice, numbers_in_text

if TYPE_CHECKING:
    from stannite.formula.syntax.evaluation import Evaluator

_TRUTH: Final = dict.fromkeys(("TRUE", "True", "true", "T"), 1.0)
_FALSEHOOD: Final = dict.fromkeys(("FALSE", "False", "false", "F"), 0.0)


def as_numeric(evaluator: "Evaluator", call: Call) -> Floats:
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


def as_logical(evaluator: "Evaluator", call: Call) -> NDArray[np.bool_]:
    operand = bind_arguments(call, ("x",))["x"]
    if not isinstance(evaluator.training.value(operand), Factor):
        return np.asarray(evaluator.numbers(operand) != 0)
    text = evaluator.text(operand)
    values = [(_TRUTH | _FALSEHOOD).get(label, np.nan) for label in text.levels]
    return np.asarray(_read(text, values, call, 'It reads "TRUE", "true", "T" and their opposites.') != 0)


def as_character(evaluator: "Evaluator", call: Call) -> Factor:
    text = evaluator.text(bind_arguments(call, ("x",))["x"])
    return Factor(text.codes, ()).relabelled(text.levels).sorted()


def as_date(evaluator: "Evaluator", call: Call) -> Floats:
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


def _read(text: Factor, of_level: Any, call: Call, hint: str | None = None) -> Floats:
    if unread := [label for label, value in zip(text.levels, of_level, strict=True) if np.isnan(value)]:
        raise DataError(f"`{show(call)}` cannot read {quoted(unread, 5)}.", call.span, hint)
    return np.asarray(text.by_row(of_level))
