"""Formulas as the user writes them: `bf`, its further parts, and several responses."""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from stannite.formula.families.choice import as_family
from stannite.formula.families.records import Family
from stannite.formula.syntax.expressions import Binary, Expr, Name, Number, RCall, Text, Unary, parse
from stannite.support.errors import FormulaError, Source


@dataclass(frozen=True, slots=True)
class Part:
    """One formula, with brms's options. `resp` says which response a further formula joins."""

    text: str
    nl: bool = False
    center: bool | None = None
    resp: str = ""
    cmc: bool = True
    sparse: bool = False
    decomp: str = "none"
    loop: bool = True

    def with_options(self, **options: Any) -> "Part":
        """`None` leaves an option as it is."""
        given = {name: value for name, value in options.items() if value is not None}
        if given.get("decomp", "none") not in ("none", "QR"):
            raise FormulaError(f'`decomp` must be "none" or "QR", not {given["decomp"]!r}.')
        flags: dict[str, Any] = {
            name: _flag(name, value) for name, value in given.items() if name != "decomp"
        }
        return replace(self, **(given | flags))

    @property
    def sides(self) -> tuple[Expr, Expr]:
        expr = parse(Source("formula", self.text))
        if not (isinstance(expr, Binary) and expr.operator == "~"):
            hint = "Write it as `y ~ x`."
            raise FormulaError("A formula has a response, `~` and predictors.", expr.span, hint)
        if isinstance(expr.left, Binary) and expr.left.operator == "~":
            raise FormulaError("A formula has only one `~`.", expr.span, "Give further formulas to `bf`.")
        return expr.left, expr.right


Parts = tuple[Part, ...]


@dataclass(frozen=True, slots=True)
class Setting:
    """What `set_rescor` and `set_mecor` return."""

    name: Literal["rescor", "mecor"]
    value: bool


@dataclass(frozen=True, slots=True)
class Formula:
    """The formula of a response, then those of its further parameters, and the values of fixed ones."""

    parts: Parts
    fixed: Mapping[str, float | str] = field(default_factory=dict)
    family: Family | None = None
    autocor: str = ""
    mecor: bool = True
    unused: str = ""

    @property
    def lines(self) -> list[str]:
        fixed = (
            f"{name} = {value if isinstance(value, str) else f'{value:g}'}"
            for name, value in self.fixed.items()
        )
        return [*(part.text for part in self.parts), *fixed, *filter(None, [self.autocor])]

    def __str__(self) -> str:
        return "\n".join(self.lines)

    def __add__(self, other: object) -> "Formula | MultiFormula":
        """As in brms: `+ lf(...)` and `+ family(...)` add to this response, and `+ bf(...)` adds another."""
        if isinstance(other, Family):
            return replace(self, family=other)
        if isinstance(other, Setting) and other.name == "mecor":
            return replace(self, mecor=other.value)
        return bf(self, other) if isinstance(other, tuple) else MultiFormula((self,)) + other


@dataclass(frozen=True, slots=True)
class MultiFormula:
    """Several responses. With `rescor=None`, their residuals are correlated where brms would do so."""

    responses: tuple[Formula, ...]
    rescor: bool | None = None

    def __str__(self) -> str:
        return "\n".join(map(str, self.responses))

    def __add__(self, other: object) -> "MultiFormula":
        if isinstance(other, Setting) and other.name == "rescor":
            return replace(self, rescor=other.value)
        if isinstance(other, Setting):
            return replace(self, responses=tuple(replace(one, mecor=other.value) for one in self.responses))
        if isinstance(other, Family):
            return replace(self, responses=tuple(replace(one, family=other) for one in self.responses))
        if isinstance(other, tuple):
            if not all(part.resp for part in other):
                raise FormulaError("With several responses, `lf` and `nlf` need `resp=`.")
            return replace(self, responses=(*self.responses[:-1], bf(self.responses[-1], other)))
        return mvbf(self, other)


AnyFormula = str | Formula | MultiFormula


def bf(
    formula: str | Formula,
    *parts: str | Parts,
    nl: bool | None = None,
    family: str | Family | None = None,
    center: bool | None = None,
    cmc: bool | None = None,
    sparse: bool | None = None,
    decomp: str | None = None,
    loop: bool | None = None,
    autocor: str | None = None,
    unused: str | None = None,
    flist: Sequence[str | Parts] = (),
    **fixed: object,
) -> Formula:
    """A formula with further parts, as in `bf("y ~ x", "sigma ~ x")`.

    `sigma=1`, or the part `"sigma = 1"`, fixes a parameter. With `nl=True` the right side is arithmetic,
    in columns and in parameters that have formulas of their own, such as `"a + b ~ 1"`.
    """
    if isinstance(formula, MultiFormula):
        raise FormulaError("`bf` takes one response.", hint="Give `bf` to each, and join them with `mvbf`.")
    base = formula if isinstance(formula, Formula) else Formula((_part(formula),))
    main, further, values = base.parts[0], list(base.parts[1:]), dict(base.fixed)
    main = main.with_options(nl=nl, center=center, cmc=cmc, sparse=sparse, decomp=decomp, loop=loop)
    for given in (*parts, *flist):
        if isinstance(given, tuple) and all(isinstance(part, Part) for part in given):
            further += given
        elif isinstance(given, str) and "~" not in given and "=" in given:
            values |= _fixed_in_text(given)
        else:
            further.append(_part(given))
    for name, value in fixed.items():
        if isinstance(value, str) and "~" in value:
            further.append(_part(name + " " + value if value.lstrip().startswith("~") else value))
        else:
            values[name] = _fixed_value(name, value)
    return replace(
        base,
        parts=(main, *further),
        fixed=values,
        family=base.family if family is None else as_family(family),
        autocor=base.autocor if autocor is None else _one_sided("autocor", autocor),
        unused=base.unused if unused is None else _one_sided("unused", unused),
    )


def lf(
    *formulas: str,
    resp: str = "",
    center: bool | None = None,
    cmc: bool | None = None,
    sparse: bool | None = None,
    decomp: str | None = None,
) -> Parts:
    """Linear formulas of further parameters, to give to `bf` or to add to one."""
    parts = (replace(_part(text), resp=resp) for text in formulas)
    return tuple(part.with_options(center=center, cmc=cmc, sparse=sparse, decomp=decomp) for part in parts)


def nlf(formula: str, *formulas: str, resp: str = "", loop: bool | None = None) -> Parts:
    """A non-linear formula of a further parameter, then any linear formulas."""
    return (replace(_part(formula), resp=resp).with_options(nl=True, loop=loop), *lf(*formulas, resp=resp))


def mvbf(*formulas: object, rescor: bool | None = None) -> MultiFormula:
    """Several responses. `rescor` says whether their residuals are correlated."""
    responses: list[Formula] = []
    rescor = rescor if rescor is None else _flag("rescor", rescor)
    for given in formulas:
        if isinstance(given, MultiFormula):
            responses += given.responses
            rescor = given.rescor if rescor is None else rescor
        else:
            responses.append(given if isinstance(given, Formula) else Formula((_part(given),)))
    if not responses:
        raise FormulaError("`mvbf` needs a formula for each response.")
    return MultiFormula(tuple(responses), rescor)


def one_for_each_response(formula: Formula) -> list[Formula]:
    """Take an `mvbind` apart."""
    main, *further = formula.parts
    left = main.sides[0]
    call = left.left if isinstance(left, Binary) and left.operator == "|" else left
    if not (isinstance(call, RCall) and call.function == "mvbind"):
        return [formula]
    before, after = main.text[: call.span.start], main.text[call.span.end :]
    texts = (before + response.span.text + after for response in call.positional)
    return [replace(formula, parts=(replace(main, text=text), *further)) for text in texts]


def set_rescor(rescor: bool = True) -> Setting:
    """Add this to the formulas of several responses, to say whether their residuals are correlated."""
    return Setting("rescor", _flag("rescor", rescor))


def set_mecor(mecor: bool = True) -> Setting:
    """Add this to a formula, to say whether the true values behind its `me()` terms are correlated."""
    return Setting("mecor", _flag("mecor", mecor))


def _part(text: object) -> Part:
    if not isinstance(text, str):
        raise FormulaError(f'A formula is text such as "y ~ x", not {type(text).__name__}.')
    return Part(text.strip())


def _one_sided(name: str, text: str) -> str:
    return _part(f"{name} ~ {text.strip().removeprefix('~').strip()}" if isinstance(text, str) else text).text


def _flag(name: str, value: object) -> bool:
    if value not in (True, False):
        raise FormulaError(f"`{name}` must be True or False, not {value!r}.")
    return bool(value)


def _fixed_in_text(text: str) -> dict[str, float | str]:
    name, _, given = text.partition("=")
    match parse(Source("formula", given)):
        case Number(value=value):
            return {name.strip(): _fixed_value(name, value)}
        case Unary(operator="-", operand=Number(value=value)):
            return {name.strip(): _fixed_value(name, -value)}
        case Text(value=other) | Name(name=other):
            return {name.strip(): other}
        case expr:
            raise FormulaError("A parameter is fixed to a number, or to another's name.", expr.span)


def _fixed_value(name: str, value: object) -> float | str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise FormulaError(f"`{name}` can be fixed to a finite number or to another's name, not {value!r}.")
    return float(value)


def left_sides(left: Expr) -> list[Expr]:
    """One for each response of an `mvbind`, all with its addition terms."""
    if isinstance(left, Binary) and left.operator == "|":
        return [replace(left, left=response) for response in left_sides(left.left)]
    if not (isinstance(left, RCall) and left.function == "mvbind"):
        return [left]
    if left.named or not left.positional:
        raise FormulaError("`mvbind` takes responses, without names.", left.span)
    return list(left.positional)
