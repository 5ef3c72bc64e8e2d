"""What the calls after a fit may know of a response."""

from dataclasses import dataclass
from typing import NamedTuple

from stannite.formula.codegen.assembly import Response
from stannite.formula.families.records import Layout
from stannite.formula.syntax.expressions import column_names, show
from stannite.formula.terms.smooths import Smooth


class SmoothInfo(NamedTuple):
    """Either `dpar` or `nlpar` is empty."""

    text: str
    dpar: str
    nlpar: str
    columns: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class ResponseInfo:
    """`name` is what `resp=` takes, and `label` is as written. `additions` has the columns of each addition term."""

    name: str
    label: str
    columns: tuple[str, ...]
    family: str
    is_discrete: bool
    is_ordinal: bool
    subtracts_thresholds: bool
    categories: tuple[str, ...]
    success: str | None
    #: How a drawn response codes each category.
    category_numbers: range
    dpars: tuple[str, ...]
    nlpars: tuple[str, ...]
    additions: dict[str, tuple[str, ...]]
    smooths: tuple[SmoothInfo, ...]
    nobs: int


def described(response: Response) -> ResponseInfo:
    likelihood = response.likelihood
    return ResponseInfo(
        name=response.name,
        label=show(likelihood.left.response),
        columns=tuple(column_names([likelihood.left.response])),
        family=likelihood.family.name,
        is_discrete=likelihood.is_discrete,
        is_ordinal=likelihood.family.layout is Layout.ORDERED,
        subtracts_thresholds=likelihood.family.subtracts_thresholds,
        categories=likelihood.categories,
        success=likelihood.success,
        category_numbers=likelihood.category_numbers,
        dpars=tuple(dict.fromkeys([*likelihood.plans, *likelihood.dpars])),
        nlpars=tuple(one.scope.nlpar for one in response.predictors if one.scope.nlpar),
        additions={name: tuple(column_names([expr])) for name, expr in likelihood.left.additions.items()},
        smooths=tuple(
            SmoothInfo(term.text, one.scope.dpar, one.scope.nlpar, term.columns)
            for one in response.predictors
            for term in one.terms
            if isinstance(term, Smooth)
        ),
        nobs=response.rows.count,
    )
