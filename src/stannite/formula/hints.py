"""Likely causes, in the user's terms, for a model whose chains cannot start."""

from collections.abc import Iterator
from typing import Final

import numpy as np

from stannite.formula.spec import ModelSpec, Predictor
from stannite.formula.standata import StanData
from stannite.formula.syntax import Call, show

# An exposure of e^30 is past anything that is counted.
_LARGEST_LOG_EXPOSURE: Final = 30.0
# Coefficients start within (-2, 2); beyond this spread, an inverse link saturates or overflows.
_LARGEST_SPREAD: Final = 100.0
_UNBOUNDED_LINKS: Final = ("identity", "inverse")


def initialization_hints(spec: ModelSpec, standata: StanData) -> tuple[str, ...]:
    return tuple(
        hint
        for predictor in spec.predictors
        for hints in (
            _offset_hints(predictor, standata),
            _scale_hints(predictor, standata),
            _link_hints(spec, predictor),
        )
        for hint in hints
    )


def doubts(spec: ModelSpec, standata: StanData) -> tuple[str, ...]:
    """What is almost surely a mistake, even if the chains do start."""
    return tuple(hint for predictor in spec.predictors for hint in _offset_hints(predictor, standata))


def _offset_hints(predictor: Predictor, standata: StanData) -> Iterator[str]:
    raw = [expr for expr in predictor.offsets if not (isinstance(expr, Call) and expr.function == "log")]
    if raw and predictor.link.name == "log":
        values = standata[f"offsets{predictor.suffix}"]
        if values.max() > _LARGEST_LOG_EXPOSURE:
            yield (
                f"The offset `{show(raw[0])}` reaches {values.max():g}, and it is added on the log scale. "
                f"If it is an exposure, write `offset(log({show(raw[0])}))`."
            )


def _scale_hints(predictor: Predictor, standata: StanData) -> Iterator[str]:
    if predictor.design.terms and predictor.link.name not in _UNBOUNDED_LINKS:
        matrix = standata[f"X{predictor.suffix}"]
        center = matrix.mean(axis=0) if predictor.design.intercept else 0
        spreads = np.maximum(matrix.max(axis=0) - center, center - matrix.min(axis=0))
        if spreads.max() > _LARGEST_SPREAD:
            name = predictor.design.column_names[int(spreads.argmax())]
            yield (
                f"The predictor `{name}` lies as far out as {spreads.max():g}, which is extreme under a "
                f"{predictor.link.name} link. Rescale it, for example with `scale()`, or start from `init=0`."
            )


def _link_hints(spec: ModelSpec, predictor: Predictor) -> Iterator[str]:
    default, link = spec.family.allowed_links[predictor.dpar][0], predictor.link.name
    leaves_range = link in _UNBOUNDED_LINKS or (link, default) == ("log", "logit")
    if leaves_range and default not in _UNBOUNDED_LINKS:
        yield (
            f"The {link} link lets `{predictor.dpar}` leave its valid range. "
            f"Use the {default} link, or give initial values and priors that keep it inside."
        )
