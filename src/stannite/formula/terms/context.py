"""What a term is built from, and what a kind of special term must offer."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from stannite.formula.components import Component, Datum, Reads
from stannite.formula.families.likelihood import Likelihood
from stannite.formula.stan.names import Scope
from stannite.formula.syntax.expressions import Expr
from stannite.formula.syntax.rows import Rows

T = TypeVar("T")


@dataclass(frozen=True, slots=True, eq=False)
class Context:
    """`likelihoods` has that of each response. `mecor` says whether the true values of `me()` are correlated."""

    scope: Scope
    rows: Rows
    likelihoods: Mapping[str, Likelihood]
    knots: Mapping[str, Any]
    mecor: bool
    _learned: dict[str, Any]
    _shared: dict[object, Any]

    @property
    def likelihood(self) -> Likelihood:
        return self.likelihoods[self.scope.resp]

    def learn(self, key: str, learn: Callable[[], T], is_basis: bool = False) -> T:
        """Compute a value once, and save it with the fit.

        A loaded model is built again from its training columns, so this is for whatever is slow or may
        differ between machines, as eigenvectors do. The value is made of dicts with text keys, lists,
        tuples, numbers, text and numeric arrays. A basis gives coefficients their meaning, and can serve other
        rows: fits whose draws are pooled share it.
        """
        key = f"{self.scope.variable}: {key}"
        learned = self._learned.setdefault("bases", {}) if is_basis else self._learned
        if key not in learned:
            learned[key] = learn()
        return learned[key]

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
