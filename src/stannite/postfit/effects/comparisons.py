"""Which two values of a predictor a comparison sets against each other, and how."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from numbers import Real
from typing import Any, Final, NamedTuple

import numpy as np

from stannite.postfit.effects.contrasts import OF_MARGINALEFFECTS
from stannite.postfit.effects.scenarios import Estimand, Question
from stannite.postfit.grids import short_labels
from stannite.postfit.requests import listed, one_of
from stannite.support.arrays import Floats
from stannite.support.errors import DataError

_SPANS: Final = ("sd", "2sd", "iqr", "minmax")


class Comparison(NamedTuple):
    """`function` takes the predictions at the higher and the lower value, and `label` their names."""

    function: Callable[[Floats, Floats], Floats]
    label: str
    quantity: str
    null: float | None


COMPARISONS: Final = {
    "difference": Comparison(np.subtract, "{} - {}", "difference in", 0),
    "ratio": Comparison(np.divide, "{} / {}", "ratio of", 1),
    "lnratio": Comparison(lambda high, low: np.log(high / low), "ln({} / {})", "log ratio of", 0),
    "lnor": Comparison(
        lambda high, low: np.log(high / low) + np.log1p(-low) - np.log1p(-high),
        "ln(odds({}) / odds({}))",
        "log odds ratio of",
        0,
    ),
    "lift": Comparison(lambda high, low: high / low - 1, "{} / {} - 1", "relative change in", 0),
}


def comparison_of(given: Any, is_averaged: bool) -> Comparison:
    """An average compares the mean predictions, which marginaleffects also spells with the ending `avg`."""
    if callable(given):
        return Comparison(given, "{}, {}", "comparison of", None)
    name = given.removesuffix("avg") if is_averaged and isinstance(given, str) else given
    return COMPARISONS[one_of("comparison", name, COMPARISONS)]


class _Change(NamedTuple):
    """A predictor's `values`, and `pairs` of the places of a lower and a higher one, each with its label."""

    name: str
    values: list[Any]
    pairs: list[tuple[int, int, str]]


def compared(
    question: Question, variables: Any, comparison: Comparison, cross: bool = False
) -> list[Estimand]:
    """With `cross`, the predictors change together, in every combination of their pairs."""
    given = variables if isinstance(variables, Mapping) else {}
    names = question.variables.chosen("variables", variables)
    changes = [_change(question, name, given.get(name), comparison) for name in names]
    sets = [changes] if cross else [[one] for one in changes]
    return [one for together in sets for one in _estimands(question, together, comparison)]


def _estimands(question: Question, changes: Sequence[_Change], comparison: Comparison) -> list[Estimand]:
    combinations = [tuple(zip(*each, strict=True)) for each in product(*(one.pairs for one in changes))]
    corners = sorted({places for lows, highs, _ in combinations for places in (lows, highs)})
    settings = [{one.name: one.values[at] for one, at in zip(changes, each, strict=True)} for each in corners]
    sides = dict(zip(corners, question.scenarios(settings), strict=True))
    term = ", ".join(one.name for one in changes)
    return [
        Estimand(
            {"term": term, "contrast": ", ".join(labels)}, (sides[highs], sides[lows]), comparison.function
        )
        for lows, highs, labels in combinations
    ]


def _change(question: Question, name: str, given: Any, comparison: Comparison) -> _Change:
    variables, pairs = question.variables, [(0, 1)]
    if variables.has_levels(name) or (variables.is_binary(name) and given in (None, *OF_MARGINALEFFECTS)):
        method = "reference" if given is None or not isinstance(given, str) else given
        values = variables.levels(name) if given is None or isinstance(given, str) else listed(given)
        if len(values) < 2:
            raise DataError(f"A comparison needs two levels of `{name}` or more, not {values!r}.")
        pairs = list(OF_MARGINALEFFECTS[one_of(name, method, OF_MARGINALEFFECTS)](range(len(values))))
        labels = short_labels(values)
    else:
        values, labels = _two_numbers(question, name, given)
    text = comparison.label.format if labels[0] else lambda high, _: high
    return _Change(name, values, [(low, high, text(labels[high], labels[low])) for low, high in pairs])


def _two_numbers(question: Question, name: str, given: Any) -> tuple[list[Any], list[str]]:
    """The lower and the higher, with their labels. A step has only the second."""
    import pandas as pd

    fitted: Any = question.variables.table[name].dropna()
    if given is None or (isinstance(given, Real) and np.isfinite(float(given))):
        step, column = 1.0 if given is None else float(given), question.column(name)
        shift: Any = pd.Timedelta(days=step) if fitted.dtype.kind in "Mm" else step
        return [column, column + shift], ["", f"{step:+g}"]
    if isinstance(given, str):
        if one_of(name, given, _SPANS) == "iqr":
            return [fitted.quantile(0.25), fitted.quantile(0.75)], ["Q1", "Q3"]
        if given == "minmax":
            return [fitted.min(), fitted.max()], ["min", "max"]
        half, text = (fitted.std() / 2, "sd/2") if given == "sd" else (fitted.std(), "sd")
        return [fitted.mean() - half, fitted.mean() + half], [f"(mean - {text})", f"(mean + {text})"]
    if len(values := listed(given)) != 2 or any(map(np.ndim, values)):
        raise DataError(
            f"`{name}` is compared by a step, between two values, or by one of {_SPANS}, not {given!r}."
        )
    return values, short_labels(values)
