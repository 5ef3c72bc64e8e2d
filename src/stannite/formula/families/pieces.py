"""What the parts of a likelihood have in common."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from stannite.formula.components import Component, Datum, PredictionKind, Purpose
from stannite.formula.families.links import Link, Value
from stannite.formula.stan.names import Scope
from stannite.formula.syntax.rows import Rows


@dataclass(frozen=True, slots=True)
class PredictorPlan:
    """A distributional parameter that has a linear predictor.

    Without a formula of its own it takes the right side of the response. Its `intercept` is its own, or
    "declared" by the family with the predictor's prior slot, as for an ordered mixture, or "absent", as
    with thresholds, though the columns may still be `centered`.
    `default_link` is the link under which any value of the predictor is valid.
    """

    link: Link
    default_link: str
    intercept: Literal["own", "declared", "absent"] = "own"
    centered: bool = True


@dataclass(frozen=True, slots=True, eq=False)
class ResponseContext:
    """In a fit for cross-validation, `left_out` marks rows that keep their places, but whose responses do not count."""

    scope: Scope
    rows: Rows
    user_functions: str
    left_out: NDArray[np.bool_] | None


class PopulationTerms(Protocol):
    has_intercept: bool
    is_intercept_dropped: bool

    @property
    def centering_shift(self) -> str: ...


class LinearPredictor(Protocol):
    """What a family may ask of a predictor."""

    @property
    def scope(self) -> Scope: ...

    @property
    def terms(self) -> Sequence[Component]: ...

    @property
    def population(self) -> PopulationTerms | None: ...


def threshold_shifts(predictor: LinearPredictor) -> list[str]:
    return [text for term in predictor.terms for text in term.summand("fit").by_threshold]


class Piece(Component):
    """Data or parameters of a response, which give a law some of its values."""

    def __init__(self, context: ResponseContext) -> None:
        self.context, self.scope = context, context.scope

    def values(self, purpose: Purpose) -> dict[str, Value]:
        """For the row `n`, by the names that a family's templates use."""
        return {}

    def prelude(self, purpose: Purpose) -> list[str]:
        """Statements for the row `n` that declare what its values name."""
        return []


@dataclass(frozen=True, slots=True)
class Predicted:
    """Statements that fill a given variable: a vector over the rows, or a matrix with `columns`.

    They see each predictor after its inverse link, apart from those in `on_link_scale`.
    """

    lines: Sequence[str]
    columns: tuple[str, ...] = ()
    on_link_scale: Collection[str] = ()


class Joint(Protocol):
    """A distribution of all rows together, in place of the family's for each."""

    def on(self, rows: Rows, kind: PredictionKind, unit: NDArray[np.intp] | None) -> Self:
        """The same for a prediction of these rows. Those of `unit` are scored together."""

    def data(self) -> Iterable[Datum]: ...

    def log_likelihood(self) -> Predicted: ...

    def predicted(self, kind: PredictionKind, result: str) -> Predicted | None: ...
