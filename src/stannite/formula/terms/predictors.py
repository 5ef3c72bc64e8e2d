"""Predictors: the sum of some terms, and the order in which a program computes them."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Final

from stannite.formula.components import Component, Purpose, Summand
from stannite.formula.families.records import PredictorPlan
from stannite.formula.stan.fragments import CircularError, Fragment, required
from stannite.formula.stan.text import Scope, block, names_in
from stannite.formula.terms.population import Population
from stannite.support.errors import FormulaError

_LINE_WIDTH: Final = 90


@dataclass(frozen=True, slots=True, eq=False)
class Predictor:
    """The terms of one distributional or non-linear parameter."""

    scope: Scope
    plan: PredictorPlan
    terms: tuple[Component, ...]
    rewrite: Callable[[Component, Summand], Summand] = lambda _, summand: summand

    @property
    def population(self) -> Population | None:
        """A non-linear formula has none."""
        return next((term for term in self.terms if isinstance(term, Population)), None)

    def fragment(self, purpose: Purpose, apply_link: bool) -> Fragment:
        """Declare and fill the vector that is named after the parameter."""
        name, count = self.scope.variable, self.scope.rows
        summands = [self.rewrite(term, term.summand(purpose)) for term in self.terms]
        scalars = [text for summand in summands for text in summand.scalars]
        vectors = [text for summand in summands for text in summand.vectors]
        rows = [text for summand in summands for text in summand.rows]
        lines = [line for summand in summands for line in summand.before]
        if vectors:
            lines += _wrapped(f"vector[{count}] {name} =", scalars + vectors)
        elif scalars or not rows:
            lines.append(f"vector[{count}] {name} = rep_vector({' + '.join(scalars) or 0}, {count});")
        else:
            lines.append(f"vector[{count}] {name};")
        if rows:
            start = f"{name}[n] {'+=' if scalars or vectors else '='}"
            lines += block(f"for (n in 1:{count})", _wrapped(start, rows))
        lines += [line for summand in summands for line in summand.after]
        if apply_link and (inverse := self.plan.link.inverse.format(name)) != name:
            lines.append(f"{name} = {inverse};")
        if apply_link or self.plan.link.name == "identity":
            lines += [line for summand in summands for line in summand.after_link]
        return Fragment.of(name, lines)


def _wrapped(start: str, summands: Sequence[str]) -> list[str]:
    if len(one_line := f"{start} {' + '.join(summands)};") <= _LINE_WIDTH:
        return [one_line]
    lines = [f"{start} {summands[0]}", *(f"{' ' * (len(start) - 1)}+ {summand}" for summand in summands[1:])]
    return [*lines[:-1], f"{lines[-1]};"]


def computed_for(
    lines: Sequence[str], predictors: Iterable[Predictor], purpose: Purpose, on_link_scale: Collection[str]
) -> dict[Predictor, Fragment]:
    """The predictors that some Stan text names, each after those that it names itself.

    `on_link_scale` holds the variables that the text wants before their inverse link.
    """
    by_variable = {predictor.scope.variable: predictor for predictor in predictors}
    try:
        needed = required(
            names_in(lines),
            by_variable,
            lambda one: one.fragment(purpose, one.scope.variable not in on_link_scale),
        )
    except CircularError as error:
        scope = by_variable[error.args[0]].scope
        raise FormulaError(
            f"`{scope.nlpar or scope.dpar}` depends on itself, through the formulas that it names."
        ) from None
    return {by_variable[name]: fragment for name, fragment in needed.items()}
