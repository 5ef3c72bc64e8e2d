"""The protocol through which each part of a model adds to its programs, data, priors and names.

A component is built from the training rows. It then describes itself, and does no work until asked:
a program gets only the data, draws and predictors whose names occur in its text, so new data need
only the columns that a prediction reads.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Final, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from stannite.formula.priors.slots import Address, Slot
from stannite.formula.stan.outputs import Output
from stannite.formula.stan.text import commented, identifier
from stannite.formula.syntax.expressions import Expr
from stannite.formula.syntax.rows import DrawBlock, Rows

if TYPE_CHECKING:
    from stannite.formula.families import Likelihood
    from stannite.formula.priors.parameters import Parameters

PredictionKind = Literal["linpred", "epred", "predict", "log_lik"]
Purpose = Literal["fit"] | PredictionKind
T = TypeVar("T")
OWN_NORMAL: Final = "own_at[n]"


@dataclass(frozen=True, slots=True)
class Scope:
    """Whose part this is. `resp` is empty in a model of one response; `rows` names their count in Stan."""

    resp: str = ""
    dpar: str = ""
    nlpar: str = ""
    rows: str = "N"

    @property
    def prefix(self) -> str:
        """As in the reported `b_sigma_y1_x`; empty for the mean of a single response."""
        return "_".join(filter(None, ["" if self.dpar == "mu" else self.dpar, self.resp, self.nlpar]))

    @property
    def variable(self) -> str:
        """The Stan variable of the parameter itself: `mu`, `sigma_y1` or `nlp_a`."""
        return self.name("nlp") if self.nlpar else identifier("_".join(filter(None, [self.dpar, self.resp])))

    def name(self, stem: str) -> str:
        """A Stan name that no other scope has, such as `X_sigma`."""
        return identifier(self.reported(stem))

    def reported(self, stem: str, *rest: str) -> str:
        """A name as brms reports it: `reported("b", "x")` is `b_x` or `b_sigma_x`."""
        return "_".join(filter(None, [stem, self.prefix, *rest]))

    def address(self, class_: str, coef: str = "", group: str = "") -> Address:
        return Address(class_, "" if self.dpar == "mu" else self.dpar, group, coef, self.resp, self.nlpar)

    def of(self, dpar: str) -> "Scope":
        """Another parameter of the same response; `of("")` is the response itself."""
        return replace(self, dpar=dpar, nlpar="")


@dataclass(frozen=True, slots=True)
class Datum:
    """One variable of the data block. `value` is a constant, or computes it for training or new rows.

    `by_row` says that the first axis runs over the rows, so that a prediction may cut it into blocks.
    Data with one name are taken to be the same. The rows are those of the component's response.
    """

    name: str
    stan_type: str
    value: Callable[[Rows], Any] | int | float | NDArray[Any]
    about: str = ""
    by_row: bool = False

    @property
    def declaration(self) -> str:
        line = f"{self.stan_type} {self.name};"
        return commented(line, self.about) if self.about else line


@dataclass(frozen=True, slots=True)
class Drawn:
    """A parameter of a prediction program, with a type that has no constraint.

    It is the fit's Stan variable of that name, which must be in some `Output`, unless `value`
    computes it as `(draws, *dims)` from such variables. It is the same for every block of rows.
    `reads` names the fit's variables that `value` reads, if that is not just the one of its own name.
    It can do without those of them that are `optional`.
    """

    name: str
    stan_type: str
    value: Callable[[Rows, DrawBlock], NDArray[Any]] | None = None
    reads: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()


@dataclass(slots=True)
class Code:
    """Lines for each block. `functions` holds whole definitions, and each is written once.

    `priors` add to `lprior`, after all transformed parameters. `model` follows the likelihood, and
    stays when only the prior is sampled. `from_predictors` end the generated quantities, and may name predictors.
    """

    functions: list[str] = field(default_factory=list)
    transformed_data: list[str] = field(default_factory=list)
    parameters: list[str] = field(default_factory=list)
    transformed_parameters: list[str] = field(default_factory=list)
    priors: list[str] = field(default_factory=list)
    model: list[str] = field(default_factory=list)
    generated_quantities: list[str] = field(default_factory=list)
    from_predictors: list[str] = field(default_factory=list)

    def __iadd__(self, other: "Code") -> "Code":
        for part in fields(self):
            getattr(self, part.name).extend(getattr(other, part.name))
        return self

    def __add__(self, other: "Code") -> "Code":
        return Code(*(getattr(self, part.name) + getattr(other, part.name) for part in fields(self)))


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

    def code(self, parameters: "Parameters") -> Code:
        """Its text in the model's program. `parameters` declares what takes a prior."""
        return Code()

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


@dataclass(frozen=True, slots=True, eq=False)
class Context:
    """What a component is built from. `likelihoods` is complete by the time that terms are built."""

    scope: Scope
    rows: Rows
    likelihoods: Mapping[str, "Likelihood"]
    knots: Mapping[str, Any]
    mecor: bool
    user_functions: str
    _lessons: dict[str, Any]
    _shared: dict[object, Any]

    @property
    def likelihood(self) -> "Likelihood":
        return self.likelihoods[self.scope.resp]

    @property
    def left_out(self) -> NDArray[np.bool_] | None:
        """In a fit for cross-validation, the rows that keep their places although their responses do not count."""
        places = self._lessons.get("left out", {}).get(self.scope.resp)
        return None if places is None else np.isin(np.arange(self.rows.count), places)

    def learn(self, key: str, learn: Callable[[], T], is_basis: bool = False) -> T:
        """Compute a value once, and save it with the fit.

        A loaded model is built again from its training columns, so this is for whatever is slow or may
        differ between machines, as eigenvectors do. The value is made of dicts with text keys, lists,
        tuples, numbers, text and numeric arrays. A basis gives coefficients their meaning, and can serve other
        rows: fits whose draws are pooled share it.
        """
        key = f"{self.scope.variable}: {key}"
        lessons = self._lessons.setdefault("bases", {}) if is_basis else self._lessons
        if key not in lessons:
            lessons[key] = learn()
        return lessons[key]

    def shared(self, key: object, make: Callable[[], T]) -> T:
        """One object for the whole model. A component that several predictors list is written once."""
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]


@dataclass(frozen=True, slots=True)
class GroupColumn:
    """A special term in a group term: `row` is Stan text for what multiplies its effect in the row `n`.

    With a `threshold`, the product counts towards that threshold of an ordinal response alone.
    `datum` is what `row` reads, if no other term offers it.
    """

    name: str
    row: str
    threshold: int | None = None
    datum: Datum | None = None


@dataclass(frozen=True, slots=True, eq=False)
class SpecialKind:
    """A kind of term that is written as a call, such as `s(x)`.

    `build` gets all the terms of one predictor that hold such a call, each a product of variables.
    `group_columns` then gets those of one group term, if the kind may stand there.
    """

    reads: Callable[[tuple[Expr, ...]], Reads]
    build: Callable[[Sequence[tuple[Expr, ...]], Context], Iterable[Component]]
    group_columns: Callable[[Sequence[tuple[Expr, ...]], Context], Iterable[GroupColumn]] | None = None
