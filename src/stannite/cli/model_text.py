"""The parts of a model, from the text of `stannite fit`'s options."""

import re
from itertools import cycle
from typing import TYPE_CHECKING, Any, Final

import stannite as st
from stannite.support.errors import Source

if TYPE_CHECKING:
    from stannite.formula.families.records import Family
    from stannite.formula.priors.prior import Prior
    from stannite.formula.syntax.expressions import Expr
    from stannite.formula.terms.formulas import AnyFormula, Formula

PRIOR_EXAMPLE: Final = "normal(0, 1), class=b, coef=age"
_PRIOR_FIELDS: Final = ("class", "coef", "group", "resp", "dpar", "nlpar", "lb", "ub")


def join_formulas(
    first: "Formula", others: list[str], families: list[str], link: str | None, rescor: bool | None
) -> "AnyFormula":
    """One family serves all the responses, or each has its own."""
    formulas: list[Formula | str] = [first, *others]
    if len(families) not in (1, len(formulas)):
        message = f"`--family` is given {len(families)} times, for {len(formulas)} response formula(s)."
        raise st.FormulaError(message, hint="Give it once, or once for FORMULA and for each `--response`.")
    if link is not None and (families[1:] or "(" in families[0]):
        hint = "Put each link in its family instead: 'bernoulli(probit)'."
        raise st.FormulaError("`--link` goes with a single `--family` that is a plain name.", hint=hint)
    parsed = [_parse_family(text if link is None else f"{text}({link!r})") for text in families]
    joined = [st.bf(formula, family=family) for formula, family in zip(formulas, cycle(parsed))]
    return st.mvbf(*joined, rescor=rescor) if others or rescor is not None else joined[0]


def _parse_family(text: str) -> "Family":
    """As in R: `poisson`, `bernoulli(probit)`, `gaussian(link_sigma = softplus)` or `mixture(gaussian, student)`."""
    from stannite.formula.syntax.expressions import parse

    return _family(parse(Source("--family", text))) if "(" in text else st.family(text)


def _family(expr: "Expr") -> "Family":
    from stannite.formula.syntax.expressions import RCall

    if not isinstance(expr, RCall):
        return st.family(str(_setting(expr)))
    options = {name: _setting(value) for name, value in expr.named}
    if expr.function == "mixture":
        if options.keys() - {"nmix", "order"}:
            raise st.FormulaError("`mixture` takes families, `nmix` and `order`.", expr.span)
        return st.mixture(*map(_family, expr.positional), **options)
    links = list(map(_setting, expr.positional))
    if len(links) + ("link" in options) > 1 or "name" in options:
        raise st.FormulaError("A family takes one link, and further options by name.", expr.span)
    return st.family(expr.function, *links, **options)


def _setting(expr: "Expr") -> Any:
    from stannite.formula.syntax.expressions import CONSTANTS, Name, Number, Text

    match expr:
        case Name(name=name):
            return CONSTANTS.get(name, name)
        case Text(value=text):
            return text
        case Number(value=number):
            return int(number) if number.is_integer() else number
    raise st.FormulaError("Expected a name or a number, as in 'bernoulli(probit)'.", expr.span)


def parse_prior(text: str) -> "Prior":
    """The text is what stands between the brackets of brms's `prior(...)`."""
    distribution, *fields = re.split(r",\s*(?=\w+\s*=)", text)
    address: dict[str, Any] = {}
    for field in fields:
        name, _, value = (part.strip(" \"'") for part in field.partition("="))
        if name not in _PRIOR_FIELDS:
            hint = f"Write it like '{PRIOR_EXAMPLE}'. The fields are {', '.join(_PRIOR_FIELDS)}."
            raise st.FormulaError(f"The prior '{text}' has the unknown field `{name}`.", hint=hint)
        address["class_" if name == "class" else name] = value
    return st.prior(distribution.strip(" \"'"), **address)


def parse_factor(text: str) -> tuple[str, list[str] | None]:
    name, _, levels = text.partition("=")
    return name.strip(), [level.strip() for level in levels.split(",")] if levels else None
