"""The functions of a formula that give a factor."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial, reduce
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Final

import numpy as np
from numpy.typing import NDArray

from stannite.formula.syntax.expressions import (
    CONSTANTS,
    Expr,
    Name,
    RCall,
    Text,
    bind_arguments,
    flag_value,
    show,
)
from stannite.support.arrays import Floats
from stannite.support.errors import DataError, FormulaError
from stannite.support.wording import quoted
from stannite.tables.factors import MISSING, Declaration, Factor, Levels, as_ordered, ordered_by_value

if TYPE_CHECKING:
    from stannite.formula.syntax.evaluation import Evaluator

_MOST_INTERVALS: Final = 10_000
REWRITINGS: Final[dict[str, Callable[[str], str]]] = {
    "tolower": str.lower,
    "toupper": str.upper,
    "trimws": str.strip,
}
_LONGEST_LABEL: Final = 1_000_000
_MOST_DIGITS: Final = 17
_MARGIN: Final = 0.001  # of the range, by which R widens the outer intervals


def factor(evaluator: "Evaluator", call: RCall) -> Factor:
    arguments = bind_arguments(call, ("x",), ("levels", "labels", "ordered"))
    found = evaluator.factor(arguments["x"])
    ordered = found.ordered or call.function in ("ordered", "as.ordered")
    if "ordered" in arguments:
        ordered = bool(evaluator.constant(arguments["ordered"]))
    listed = {name: evaluator.labels(arguments[name]) for name in ("levels", "labels") if name in arguments}
    if "labels" in listed and "levels" not in listed:
        listed["levels"] = evaluator.training.factor(arguments["x"]).without_unused_levels().levels
    if "levels" in listed:
        found = found.recoded(Levels(listed["levels"]), show(arguments["x"]), call.span)
    elif ordered and (ordered_by_value(found) or not evaluator.training.table.is_of_first_release):
        found = as_ordered(found, show(arguments["x"]))
    if "labels" in listed and len(listed["labels"]) != len(listed["levels"]):
        raise FormulaError(f"`labels` needs one label for each of {quoted(listed['levels'])}.", call.span)
    if "levels" in listed and len(set(listed["levels"])) < len(listed["levels"]):
        raise FormulaError("The levels of a factor must be distinct.", call.span)
    found = found.relabelled(listed.get("labels", found.levels))
    labels = found.levels
    return Factor(found.codes, labels, ordered, None, Declaration(labels, bool(listed) or found.has_order))


def relevel(evaluator: "Evaluator", call: RCall) -> Factor:
    arguments = bind_arguments(call, ("x", "ref"))
    found, given = evaluator.factor(arguments["x"]), arguments["ref"]
    if found.ordered:
        raise FormulaError("`relevel` takes an unordered factor.", call.span)
    known = evaluator.training.factor(arguments["x"]).levels
    reference = given.value if isinstance(given, Text) else known[evaluator.count(given, 1, len(known)) - 1]
    if evaluator.is_learning and reference not in known:
        raise DataError(f"{show(given)} is not one of the levels {quoted(known)}.", given.span)
    labels = tuple(dict.fromkeys([reference, *found.levels]))
    return replace(
        found.recoded(Levels(labels), show(call)), declaration=Declaration(labels, found.has_order)
    )


def cut(evaluator: "Evaluator", call: RCall) -> Factor | NDArray[Any]:
    options = ("labels", "include.lowest", "right", "dig.lab", "ordered_result")
    arguments = bind_arguments(call, ("x", "breaks"), options)
    points = evaluator.numeric_variable(arguments["x"])

    def is_set(name: str, default: bool = False) -> bool:
        return bool(evaluator.constant(arguments[name])) if name in arguments else default

    breaks = np.array(evaluator.learned(call, lambda: _breaks(evaluator, arguments["breaks"], points)))
    is_right, has_end = is_set("right", True), is_set("include.lowest")
    codes = np.searchsorted(breaks, points, "left" if is_right else "right") - 1
    if has_end:
        codes[points == breaks[0 if is_right else -1]] = 0 if is_right else len(breaks) - 2
    if (outside := (codes < 0) | (codes >= len(breaks) - 1)).any():
        hint = "Widen the breaks, as with `Inf`, or add `include.lowest = TRUE`."
        raise DataError(
            f"`{show(call)}` has no interval for {evaluator.table.describe_rows(outside)}.", call.span, hint
        )
    if "labels" not in arguments:
        digits = evaluator.count(arguments["dig.lab"], 1, _MOST_DIGITS) if "dig.lab" in arguments else 3
        labels = _intervals(breaks, digits, is_right, has_end)
    elif flag_value(arguments["labels"]) is False:
        return codes + 1.0
    elif not len(labels := evaluator.labels(arguments["labels"])) == len(set(labels)) == len(breaks) - 1:
        raise FormulaError(f"`cut` needs {len(breaks) - 1} different labels here.", arguments["labels"].span)
    return Factor(codes.astype(np.int32), labels, is_set("ordered_result"), None, Declaration(labels, True))


def _breaks(evaluator: "Evaluator", given: Expr, points: Floats) -> tuple[float, ...]:
    breaks = np.sort(evaluator.constants_in(given))
    if len(breaks) == 1:
        breaks = np.linspace(points.min(), points.max(), evaluator.count(given, 2, _MOST_INTERVALS) + 1)
        breaks[[0, -1]] += np.array([-_MARGIN, _MARGIN]) * np.ptp(points)
    if (breaks[1:] == breaks[:-1]).any():
        raise DataError("The breaks of `cut` must all differ.", given.span)
    return tuple(breaks.tolist())


def _intervals(breaks: Floats, digits: int, is_right: bool, has_end: bool) -> tuple[str, ...]:
    spellings = (
        [f"{end:.{more}g}".replace("inf", "Inf") for end in breaks]
        for more in range(digits, _MOST_DIGITS + 1)
    )
    ends = next(each for each in spellings if len(set(each)) == len(each))
    last = len(ends) - 2
    return tuple(
        ("[" if not is_right or (has_end and place == 0) else "(")
        + f"{ends[place]},{ends[place + 1]}"
        + ("]" if is_right or (has_end and place == last) else ")")
        for place in range(last + 1)
    )


def joined(evaluator: "Evaluator", call: RCall) -> Factor:
    """The combinations that occur. Under `interaction` the first factor varies fastest, and `paste` sorts them."""
    named = dict(call.named)
    named.pop("drop", None)
    separator = named.pop("sep", None)
    if named or not call.positional or not isinstance(separator, Text | None):
        raise FormulaError(f"`{call.function}` takes columns, and text as `sep`.", call.span)
    between = (
        separator.value if separator else {"interaction": ".", "paste": " ", "paste0": ""}[call.function]
    )

    def part(expr: Expr) -> Factor:
        is_text = isinstance(expr, Text)
        return (
            Factor(np.zeros(evaluator.table.row_count, np.int32), evaluator.labels(expr))
            if is_text
            else evaluator.factor(expr)
        )

    def pairs(one: Factor, other: Factor) -> Factor:
        used, codes = np.unique(
            other.codes.astype(np.int64) * len(one.levels) + one.codes, return_inverse=True
        )
        places = zip(*np.divmod(used, len(one.levels)), strict=True)
        labels = tuple(one.levels[first] + between + other.levels[second] for second, first in places)
        if len(set(labels)) < len(labels):
            raise DataError(
                f"Two combinations of `{show(call)}` have the same label.", call.span, "Choose another `sep`."
            )
        return Factor(codes.astype(np.int32), labels)

    whole = reduce(pairs, map(part, call.positional))
    return (
        replace(whole, declaration=Declaration(whole.levels, False))
        if call.function == "interaction"
        else whole.sorted()
    )


def rewritten(evaluator: "Evaluator", call: RCall) -> Factor:
    """Text with each label changed."""
    change: Callable[[str], str]
    if call.function in ("sub", "gsub"):
        arguments = bind_arguments(call, ("pattern", "replacement", "x"), ("ignore.case", "fixed"))
        pattern, new = pattern_of(evaluator, call, arguments), quoted_text(arguments["replacement"])
        change = partial(pattern.sub, new, count=int(call.function == "sub"))
    elif call.function in ("substr", "substring"):
        ends = ("start", "stop") if call.function == "substr" else ("first", "last")
        arguments = bind_arguments(call, ("x", ends[0]), ends[1:])
        start, stop = (
            evaluator.count(arguments[end], 1, _LONGEST_LABEL) if end in arguments else _LONGEST_LABEL
            for end in ends
        )
        change = itemgetter(slice(start - 1, stop))
    else:
        arguments, change = bind_arguments(call, ("x",)), REWRITINGS[call.function]
    text = evaluator.text(arguments["x"])
    return Factor(text.codes, ()).relabelled(list(map(change, text.levels))).sorted()


def quoted_text(expr: Expr) -> str:
    if not isinstance(expr, Text):
        raise FormulaError(f"Expected text in quotes, not `{show(expr)}`.", expr.span)
    return expr.value


def pattern_of(evaluator: "Evaluator", call: RCall, arguments: Mapping[str, Expr]) -> re.Pattern[str]:
    """R's and Python's patterns differ beyond plain words, alternatives and anchors."""
    text = quoted_text(arguments["pattern"])
    if "fixed" in arguments and evaluator.constant(arguments["fixed"]):
        return re.compile(re.escape(text))
    if not re.fullmatch(r"[\w ,;:/|^$.-]*", text):
        message = f"`{call.function}` takes a pattern of words, with `|`, `^`, `$` and `.` at most."
        raise FormulaError(message, arguments["pattern"].span, "For plain text, add `fixed = TRUE`.")
    is_loose = "ignore.case" in arguments and evaluator.constant(arguments["ignore.case"])
    return re.compile(text, re.IGNORECASE if is_loose else re.NOFLAG)


def gaps(evaluator: "Evaluator", call: RCall) -> NDArray[np.bool_]:
    """`is.na`."""
    if (
        call.named
        or len(call.positional) != 1
        or not isinstance(name := call.positional[0], Name)
        or name.name in CONSTANTS
    ):
        raise FormulaError(f"`{call.function}` takes the name of a column.", call.span)
    column = evaluator.given(name, with_gaps=True)
    return np.asarray(column.codes == MISSING if isinstance(column, Factor) else np.isnan(column))


def with_missing_level(evaluator: "Evaluator", call: RCall) -> Factor:
    """`addNA`."""
    is_missing, text = gaps(evaluator, call), evaluator.text(call.positional[0])
    found = Factor(np.where(is_missing, len(text.levels), text.codes).astype(np.int32), ()).relabelled(
        [*text.levels, "NA"]
    )
    return replace(found, ordered=text.ordered, declaration=Declaration(found.levels, text.has_order))


def group_means(evaluator: "Evaluator", call: RCall, values: Expr, groups: Expr) -> tuple[Factor, Floats]:
    """The rows' groups among those of training, and the mean that each had there."""
    known = Levels(evaluator.training.factor(groups).without_unused_levels().levels)
    found = evaluator.factor(groups).recoded(known, show(groups), groups.span)

    def learn() -> tuple[float, ...]:
        return tuple((np.bincount(found.codes, evaluator.column(values)) / np.bincount(found.codes)).tolist())

    return found, np.array(evaluator.learned(call, learn))


def reorder(evaluator: "Evaluator", call: RCall) -> Factor:
    arguments = bind_arguments(call, ("x", "X"))
    found, means = group_means(evaluator, call, arguments["X"], arguments["x"])
    found = found.with_levels_at(np.argsort(means, kind="stable"))
    return replace(found, declaration=Declaration(found.levels, True))
