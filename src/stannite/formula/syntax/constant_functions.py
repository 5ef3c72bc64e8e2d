"""The functions of a formula that give constants, such as levels or breaks. They read the training rows."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stannite.formula.syntax.expressions import Expr, RCall, bind_arguments, show
from stannite.support.arrays import Floats
from stannite.support.errors import FormulaError
from stannite.tables.factors import Factor, collation_key, label_of
from stannite.tables.numerals import numbers_in_text

if TYPE_CHECKING:
    from stannite.formula.syntax.evaluation import Evaluator

Constants = NDArray[Any] | tuple[str, ...]


def as_constants(numbers: Floats) -> Constants:
    """Several are spelled as levels are, unless that would lose digits."""
    if numbers.size == 1:
        return numbers.reshape(())
    return tuple(label if float(label := label_of(each)) == each else repr(each) for each in numbers.tolist())


def _several(evaluator: "Evaluator", call: RCall, expr: Expr) -> tuple[str, ...]:
    value = evaluator.value(expr)
    if isinstance(value, Factor) or (isinstance(value, np.ndarray) and value.ndim):
        raise depends_on_order(call)
    return evaluator.labels(expr)


def depends_on_order(call: RCall) -> FormulaError:
    return FormulaError(
        f"`{show(call)}` depends on the other rows and their order, so new data would change its meaning.",
        call.span,
        "Compute it beforehand, as a column of the data.",
    )


def distinct(evaluator: "Evaluator", call: RCall) -> tuple[str, ...]:
    """`levels`, or `unique`, which keeps the order of first appearance."""
    found = evaluator.training.factor(bind_arguments(call, ("x",))["x"])
    if call.function == "levels":
        return found.levels
    return tuple(found.levels[code] for code in dict.fromkeys(found.codes.tolist()))


def size(evaluator: "Evaluator", call: RCall) -> Constants:
    """`length` or `nlevels`."""
    training, operand = evaluator.training, bind_arguments(call, ("x",))["x"]
    if call.function == "nlevels":
        return np.asarray(float(len(training.factor(operand).levels)))
    value = training.value(operand)
    return np.asarray(float(np.size(value.codes if isinstance(value, Factor) else value)))


def reversed_(evaluator: "Evaluator", call: RCall) -> tuple[str, ...]:
    return _several(evaluator, call, bind_arguments(call, ("x",))["x"])[::-1]


def sorted_(evaluator: "Evaluator", call: RCall) -> tuple[str, ...]:
    arguments = bind_arguments(call, ("x",), ("decreasing",))
    labels = _several(evaluator, call, arguments["x"])
    key: Any = collation_key if np.isnan(numbers_in_text(labels)).any() else float
    is_decreasing = "decreasing" in arguments and bool(evaluator.constant(arguments["decreasing"]))
    return tuple(sorted(labels, key=key, reverse=is_decreasing))


def differences(evaluator: "Evaluator", call: RCall) -> Constants:
    _several(evaluator, call, operand := bind_arguments(call, ("x",))["x"])
    return as_constants(np.diff(evaluator.constants_in(operand)))
