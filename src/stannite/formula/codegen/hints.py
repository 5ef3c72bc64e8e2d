"""Likely causes, in the user's terms, for a model whose chains cannot start."""

from collections.abc import Iterator
from typing import Final

import numpy as np

from stannite.formula.codegen.assembly import TrainedModel
from stannite.formula.syntax.expressions import RCall, show
from stannite.formula.syntax.rows import StanData
from stannite.formula.terms.predictors import Predictor
from stannite.support.wording import argument

# An exposure of e^30 is past anything that is counted.
_LARGEST_LOG_EXPOSURE: Final = 30.0
# Coefficients start within (-2, 2); beyond this spread, an inverse link saturates or overflows.
_LARGEST_SPREAD: Final = 100.0
_UNBOUNDED_LINKS: Final = ("identity", "inverse")


def initialization_hints(trained: TrainedModel, standata: StanData) -> tuple[str, ...]:
    return tuple(
        hint
        for predictor in trained.predictors
        for hints in (
            _offset_hints(predictor, standata),
            _scale_hints(predictor, standata),
            _link_hints(predictor),
        )
        for hint in hints
    )


def doubts(trained: TrainedModel, standata: StanData) -> tuple[str, ...]:
    """What is almost surely a mistake, even if the chains do start."""
    return tuple(hint for predictor in trained.predictors for hint in _offset_hints(predictor, standata))


def _offset_hints(predictor: Predictor, standata: StanData) -> Iterator[str]:
    offsets = predictor.population.offsets if predictor.population else ()
    raw = [expr for expr in offsets if not (isinstance(expr, RCall) and expr.function == "log")]
    if raw and predictor.plan.link.name == "log":
        values = standata[predictor.scope.name("offsets")]
        if values.max() > _LARGEST_LOG_EXPOSURE:
            yield (
                f"The offset `{show(raw[0])}` reaches {values.max():g}, and it is added on the log scale. "
                f"If it is an exposure, write `offset(log({show(raw[0])}))`."
            )


def _scale_hints(predictor: Predictor, standata: StanData) -> Iterator[str]:
    design = predictor.population.design if predictor.population else None
    if design and design.terms and predictor.plan.link.name not in _UNBOUNDED_LINKS:
        matrix = standata[predictor.scope.name("X")]
        center = matrix.mean(axis=0) if design.intercept else 0
        spreads = np.maximum(matrix.max(axis=0) - center, center - matrix.min(axis=0))
        if spreads.max() > _LARGEST_SPREAD:
            name = design.column_names[int(spreads.argmax())]
            yield (
                f"The predictor `{name}` lies as far out as {spreads.max():g}, which is extreme under a "
                f"{predictor.plan.link.name} link. Rescale it, for example with `scale()`, "
                f"or start from {argument('init', 0)}."
            )


def _link_hints(predictor: Predictor) -> Iterator[str]:
    default, link = predictor.plan.default_link, predictor.plan.link.name
    leaves_range = link in _UNBOUNDED_LINKS or (link, default) == ("log", "logit")
    if leaves_range and default not in _UNBOUNDED_LINKS:
        yield (
            f"The {link} link lets `{predictor.scope.dpar}` leave its valid range. "
            f"Use the {default} link, or give initial values and priors that keep it inside."
        )
