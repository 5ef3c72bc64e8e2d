"""The protocol through which each part of a model adds to its programs, data, priors and names.

A component is built from the training rows. It then describes itself, and does no work until asked:
a program gets only the data, draws and predictors whose names its fragments use, so new data need
only the columns that a prediction reads.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Final, Literal

import numpy as np
from numpy.typing import NDArray

from stannite.formula.priors.parameters import Parameters
from stannite.formula.priors.slots import Slot
from stannite.formula.stan.fragments import Fragment
from stannite.formula.stan.latents import Latent
from stannite.formula.stan.outputs import Output
from stannite.formula.stan.text import Address, Code, declaration
from stannite.formula.syntax.deferred import DrawnValues
from stannite.formula.syntax.derivatives import Direction
from stannite.formula.syntax.expressions import Expr
from stannite.formula.syntax.rows import DrawBlock, Rows

PredictionKind = Literal["linpred", "epred", "predict", "log_lik"]
Purpose = Literal["fit"] | PredictionKind
OWN_NORMAL: Final = "own_at[n]"


@dataclass(frozen=True, slots=True)
class Datum:
    """One variable of the data block. `value` is a constant, or computes it for training or new rows.

    `by_row` says that the first axis runs over the rows, so that a prediction may cut it into blocks.
    Data with one name are taken to be the same. The rows are those of the component's response.
    `derivative` serves slopes, and gives None for a value at rest. A value that is linear in each variable needs none.
    """

    name: str
    stan_type: str
    value: Callable[[Rows], Any] | int | float | NDArray[Any]
    about: str = ""
    by_row: bool = False
    derivative: Callable[[Rows, Direction], NDArray[Any] | None] | None = None

    @property
    def fragment(self) -> Fragment:
        return Fragment.of(self.name, [declaration(self.stan_type, self.name, self.about)])


@dataclass(frozen=True, slots=True)
class Drawn:
    """A parameter of a prediction program, with a type that has no constraint.

    It is the fit's Stan variable of that name, which must be in some `Output`, unless `value`
    computes it as `(draws, *dims)` from such variables. It is the same for every block of rows.
    `reads` names the fit's variables that `value` reads, if that is not just the one of its own name.
    It can do without those of them that are `optional`. If the value moves in a direction, `derivative` gives
    the function that computes its rate, as `value` does. `indexed_by` names the datum that counts its elements, and
    then those through which rows read them. A block of rows takes only the elements that it uses.
    """

    name: str
    stan_type: str
    value: Callable[[Rows, DrawBlock], DrawnValues] | None = None
    reads: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    derivative: Callable[[Direction], Callable[[Rows, DrawBlock], NDArray[Any]] | None] | None = None
    indexed_by: tuple[str, ...] = ()

    @property
    def fragment(self) -> Fragment:
        return Fragment.of(self.name, [declaration(self.stan_type, self.name)])


@dataclass(frozen=True, slots=True)
class Summand:
    """What a term adds to its linear predictor, the vector `scope.variable`.

    `before` are statements that precede it. `scalars` and `vectors` are expressions, and `rows` are
    expressions for the row `n`. `after` are statements that follow the whole sum, and precede the
    inverse link; `after_link` follow that too. Other predictors that any of these name are computed first.
    `by_threshold` are expressions for the row `n` and the threshold `k` of an ordinal response.
    """

    before: Sequence[str] = ()
    scalars: Sequence[str] = ()
    vectors: Sequence[str] = ()
    rows: Sequence[str] = ()
    after: Sequence[str] = ()
    after_link: Sequence[str] = ()
    by_threshold: Sequence[str] = ()

    def replacing(self, old: str, new: str) -> "Summand":
        return Summand(
            *([text.replace(old, new) for text in getattr(self, part.name)] for part in fields(self))
        )


@dataclass(frozen=True, slots=True)
class Reads:
    """What to take from the training table. A row that lacks a value, or a label, is dropped.

    `labels` are ids, which a file keeps as text. `optional` numbers are NaN where they are missing,
    in every term that reads them.
    """

    values: Sequence[Expr] = ()
    labels: Sequence[Expr] = ()
    optional: Sequence[Expr] = ()

    def __add__(self, other: "Reads") -> "Reads":
        return Reads(
            (*self.values, *other.values), (*self.labels, *other.labels), (*self.optional, *other.optional)
        )


@dataclass(frozen=True, slots=True)
class OwnValue:
    """A latent value that each of `rows` has to itself. Its draws follow the row, so importance sampling is poor.

    With `rewrite`, the value is normal but for the row's response, and can be integrated out. Given any term and its
    summand, that function puts the standard normal `OWN_NORMAL` in the value's place. The text may read `draws`.
    """

    rows: NDArray[np.bool_]
    rewrite: Callable[["Component", Summand], Summand] | None = None
    draws: Sequence[Drawn] = ()


class Component:
    """A part of a model. It overrides what it has."""

    #: Whether a row's prediction depends on other rows, so that all must be in one block.
    couples_rows: bool = False
    #: Whether `incl_autocor=False` leaves it out.
    is_autocorrelation: bool = False
    #: Whether it ties values to the training rows, so that a fit must keep a row in order to predict it.
    needs_all_rows: bool = False
    #: The vector in which its text for `predict` leaves the missing responses that it drew, if it draws any.
    forecasts: str = ""

    def data(self) -> Iterable[Datum]:
        """All that the model or any prediction may read."""
        return ()

    def slots(self) -> Mapping[Address, Slot]:
        """What can take a prior: each parameter's address, and the wider ones that it inherits from."""
        return {}

    def code(self, parameters: Parameters) -> Code:
        """Its text in the model's program. `parameters` declares what takes a prior."""
        return Code()

    def latents(self) -> Iterable[Latent]:
        """Those parameters of its `code` that are normal given its scales."""
        return ()

    def outputs(self) -> Iterable[Output]:
        """What the fit keeps of it, under brms's names."""
        return ()

    def draws(self) -> Iterable[Drawn]:
        """The parameters that its text in a prediction may name."""
        return ()

    def prediction_code(self) -> Code:
        """The `functions` and `transformed_data` that its text in a prediction needs."""
        return Code()

    def summand(self, purpose: Purpose) -> Summand:
        """For the terms of a predictor."""
        return Summand()

    def widening(self, purpose: Purpose) -> str:
        """The vector that its summand declares, and that multiplies each row's `sigma`, if there is one."""
        return ""

    def stand_in(self) -> "Component":
        """What takes the place of an autocorrelation term under `incl_autocor=False`."""
        return Component()

    def own_value(self, rows: Rows) -> OwnValue | None:
        """For the terms of a predictor."""
        return None

    def effects(self) -> Iterable[tuple[str, ...]]:
        """The columns, alone or in interaction, whose conditional effects are worth showing."""
        return ()
