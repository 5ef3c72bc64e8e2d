"""The formula of `update`, in which a dot stands for that side of the old one."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

from stannite.formula import bf
from stannite.formula.syntax.algebra import expand_right_side
from stannite.formula.syntax.expressions import Expr, Name, Sum, column_names, walk
from stannite.formula.terms.formulas import AnyFormula, Formula, MultiFormula
from stannite.support.errors import FormulaError


def updated_formula(
    old: Formula | MultiFormula, new: AnyFormula, columns: Sequence[str]
) -> Formula | MultiFormula:
    """Further parts of the old formula stay, unless the new one has others for their parameters."""
    if isinstance(new, MultiFormula):
        return new
    if isinstance(old, MultiFormula):
        raise FormulaError("One formula cannot update several responses.", hint="Give a whole `mvbf`.")
    given = bf(f". {new.lstrip()}" if isinstance(new, str) and new.lstrip().startswith("~") else new)
    (old_left, old_right), (left, right) = old.parts[0].sides, given.parts[0].sides
    nonlinear = old.parts[0].nl or given.parts[0].nl
    text = f"{_substituted(left, old_left.span.text)} ~ {_substituted(right, f'({old_right.span.text})')}"
    if not nonlinear and _dots(right):
        left, right = bf(text).parts[0].sides
        dot = [name for name in columns if name not in column_names([left])]
        text = f"{left.span.text} ~ {_simplified(right, dot)}"
    named = {*given.fixed, *column_names(part.sides[0] for part in given.parts[1:])}
    kept = [part for part in old.parts[1:] if not named.intersection(column_names([part.sides[0]]))]
    main = replace(replace(old.parts[0], **_stated(given.parts[0])), text=text)
    fixed = {name: value for name, value in old.fixed.items() if name not in named} | dict(given.fixed)
    return replace(replace(old, **_stated(given)), parts=(main, *kept, *given.parts[1:]), fixed=fixed)


def _stated(record: Any) -> dict[str, Any]:
    """The fields that are not at their defaults."""
    values = ((field, getattr(record, field.name)) for field in fields(record))
    return {field.name: value for field, value in values if value != field.default}


def _dots(side: Expr) -> list[Name]:
    return [each for each in walk(side) if isinstance(each, Name) and each.name == "."]


def _substituted(side: Expr, old: str) -> str:
    text, start = side.span.text, side.span.start
    for dot in sorted(_dots(side), key=lambda each: -each.span.start):
        text = text[: dot.span.start - start] + old + text[dot.span.end - start :]
    return text


def _specials(right: Expr, dot: Sequence[str]) -> dict[str, str]:
    """The offsets and group terms, each under a key that ignores its spaces."""
    side = expand_right_side(right, dot)
    texts = [
        *(f"offset({one.span.text})" for one in side.offsets),
        *(f"({one.span.text})" for one in side.bars),
    ]
    return {"".join(text.split()): text for text in texts}


def _simplified(right: Expr, dot: Sequence[str]) -> str:
    def spelled(variable: Expr) -> str:
        return (
            f"`{variable.name}`"
            if isinstance(variable, Name) and variable.span.text == "."
            else variable.span.text
        )

    # A formula itself cannot subtract an offset or a group term, so those are taken out here.
    removed = []
    if isinstance(right, Sum):
        removed = [term for sign, term in right.rest if sign == "-" and _specials(term, dot)]
        right = replace(
            right, rest=tuple(each for each in right.rest if each[0] == "+" or each[1] not in removed)
        )
    side, specials = expand_right_side(right, dot), _specials(right, dot)
    for term in removed:
        if not _specials(term, dot).keys() <= specials.keys():
            raise FormulaError("The formula has no such term to take away.", term.span)
        specials = {key: text for key, text in specials.items() if key not in _specials(term, dot)}
    terms = [*(":".join(map(spelled, product)) for product in side.population.products), *specials.values()]
    return " + ".join(
        terms if terms and side.population.intercept else [str(int(side.population.intercept)), *terms]
    )
