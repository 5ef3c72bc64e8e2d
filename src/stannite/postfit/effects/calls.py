"""Predictions, comparisons and slopes, by row and averaged. These are methods of a formula's fit."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any, Final, TypeAlias

from stannite.formula.codegen.requests import Slope
from stannite.formula.syntax.derivatives import Direction
from stannite.postfit.effects.comparisons import COMPARISONS, compared, comparison_of
from stannite.postfit.effects.estimates import Estimates
from stannite.postfit.effects.grids import given_values
from stannite.postfit.effects.scenarios import Estimand, Question, Scenario
from stannite.postfit.requests import listed, one_of
from stannite.support.arrays import Floats
from stannite.support.errors import DataError

if TYPE_CHECKING:
    from stannite.postfit.fit import FormulaFit

Predictors: TypeAlias = str | Sequence[str] | Mapping[str, Any] | None
Asked: TypeAlias = tuple[list[Estimand], str, float | None]

_SLOPES: Final = {"dydx": "dY/dX", "eyex": "eY/eX", "eydx": "eY/dX", "dyex": "dY/eX"}


def predictions(
    fit: "FormulaFit",
    newdata: object = None,
    *,
    variables: Predictors = None,
    by: Any = None,
    weights: Any = None,
    **options: Any,
) -> Estimates:
    """The expected response of each row of `newdata`, by default of the fitted rows.

    `variables` repeats the rows at each level of these predictors, or at a dict's values. With `by` or `weights`,
    this is `avg_predictions`. `options` are those of `posterior_epred`, and `type`, `times`, `transform`, `prob`,
    `robust` and `hpd`. `type` is `"response"`, `"link"`, `"prediction"`, `"survival"`, `"hazard"`,
    `"cumhaz"` or `"rmst"`.
    """
    question = Question(fit, "predictions", newdata, options)
    return _answer(question, _predicted(question, variables), by, weights)


def avg_predictions(
    fit: "FormulaFit",
    newdata: object = None,
    *,
    variables: Predictors = None,
    by: Any = None,
    weights: Any = None,
    **options: Any,
) -> Estimates:
    """The mean of `predictions` within each draw, over all rows or for each group of `by`."""
    question = Question(fit, "avg_predictions", newdata, options)
    return question.averaged(*_predicted(question, variables), by, weights)


def comparisons(
    fit: "FormulaFit",
    variables: Predictors = None,
    newdata: object = None,
    *,
    comparison: str | Callable[[Floats, Floats], Floats] = "difference",
    cross: bool = False,
    by: Any = None,
    weights: Any = None,
    **options: Any,
) -> Estimates:
    """For each row and predictor, the prediction at each level less that at the first, or after a step of 1.

    A dict chooses other steps, as in `{"age": 10, "dose": [1, 5], "site": "pairwise"}`. `comparison` is
    `"difference"`, `"ratio"`, `"lnratio"`, `"lnor"`, `"lift"`, or a function of the higher and the lower side.
    With `cross`, the predictors change together. The other arguments are those of `predictions`.
    """
    question = Question(fit, "comparisons", newdata, options)
    return _answer(
        question, _compared(question, variables, comparison, cross, _averages(by, weights)), by, weights
    )


def avg_comparisons(
    fit: "FormulaFit",
    variables: Predictors = None,
    newdata: object = None,
    *,
    comparison: str | Callable[[Floats, Floats], Floats] = "difference",
    cross: bool = False,
    by: Any = None,
    weights: Any = None,
    **options: Any,
) -> Estimates:
    """`comparisons` of the mean predictions, over all rows or for each group of `by`. A ratio is one of means."""
    question = Question(fit, "avg_comparisons", newdata, options)
    return question.averaged(*_compared(question, variables, comparison, cross, True), by, weights)


def slopes(
    fit: "FormulaFit",
    variables: str | Sequence[str] | None = None,
    newdata: object = None,
    *,
    slope: str = "dydx",
    by: Any = None,
    weights: Any = None,
    **options: Any,
) -> Estimates:
    """The exact derivative of each row's prediction by each predictor. One with levels is compared instead.

    `slope` may be the elasticity `"eyex"`, or `"eydx"` or `"dyex"`. The other arguments are those of `predictions`.
    """
    question = Question(fit, "slopes", newdata, options)
    return _answer(question, _slopes(question, variables, slope), by, weights)


def avg_slopes(
    fit: "FormulaFit",
    variables: str | Sequence[str] | None = None,
    newdata: object = None,
    *,
    slope: str = "dydx",
    by: Any = None,
    weights: Any = None,
    **options: Any,
) -> Estimates:
    """The mean of `slopes` within each draw, over all rows or for each group of `by`."""
    question = Question(fit, "avg_slopes", newdata, options)
    return question.averaged(*_slopes(question, variables, slope), by, weights)


def _averages(by: Any, weights: Any) -> bool:
    return (by is not None and by is not False) or weights is not None


def _answer(question: Question, asked: Asked, by: Any, weights: Any) -> Estimates:
    return question.averaged(*asked, by, weights) if _averages(by, weights) else question.by_row(*asked)


def _predicted(question: Question, variables: Predictors) -> Asked:
    if variables is None:
        return [Estimand({}, [Scenario(question.newdata)])], question.subject, None
    known, given = question.variables, variables if isinstance(variables, Mapping) else {}
    values: dict[str, list[Any]] = {}
    for name in known.chosen("variables", variables):
        if given.get(name) is not None:
            values |= given_values(known, "variables", {name: given[name]})
        elif known.is_discrete(name):
            values[name] = known.levels(name)
        else:
            values[name] = known.table[name].quantile([0, 0.25, 0.5, 0.75, 1]).drop_duplicates().tolist()
    changes = [dict(zip(values, each, strict=True)) for each in product(*values.values())]
    sides = question.scenarios(changes)
    return [Estimand(each, [side]) for each, side in zip(changes, sides, strict=True)], question.subject, None


def _compared(question: Question, variables: Predictors, given: Any, cross: bool, is_averaged: bool) -> Asked:
    comparison = comparison_of(given, is_averaged)
    return (
        compared(question, variables, comparison, cross),
        f"{comparison.quantity} {question.subject}",
        comparison.null,
    )


def _slopes(question: Question, variables: Predictors, slope: str) -> Asked:
    label, estimands = _SLOPES[one_of("slope", slope, _SLOPES)], []
    if isinstance(variables, Mapping):
        raise DataError(
            "A slope takes the names of predictors alone.", hint="`comparisons` takes their values."
        )
    if question.type == "prediction":
        raise DataError("Random draws have no slope.", hint='Use `type="response"`, or `comparisons`.')
    for name in question.variables.chosen("variables", variables):
        if not question.variables.is_discrete(name):
            asked = Slope(
                Direction(name, is_relative=slope.endswith("ex")), of_logarithm=slope.startswith("ey")
            )
            estimands.append(
                Estimand({"term": name, "contrast": label}, [Scenario(question.source, slope=asked)])
            )
        elif slope == "dydx":
            estimands += compared(question, name, COMPARISONS["difference"])
        elif variables is not None and name in listed(variables):
            raise DataError(f"`{name}` has levels, and so no elasticity.", hint="Use `comparisons`.")
    if not estimands:
        raise DataError("An elasticity needs a predictor that is a number.")
    return estimands, f"{'slope' if slope == 'dydx' else 'elasticity'} of {question.subject}", 0
