"""A whole model formula: the response, its addition terms, and a right side for each parameter."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

from stannite.errors import FormulaError, Source
from stannite.formula.factors import quoted
from stannite.formula.families import Family
from stannite.formula.syntax import Binary, Call, Expr, Name, Sum, bind_arguments, column_names, parse, show
from stannite.formula.terms import RightSide, expand_right_side, refuse_unsupported

_ADDITIONS: Final = frozenset({"trials", "weights"})
_UNSUPPORTED_ADDITIONS: Final = frozenset(
    {"se", "cens", "trunc", "rate", "thres", "cat", "dec", "subset", "index", "mi", "vreal", "vint", "bhaz"}
)


@dataclass(frozen=True, slots=True)
class Formula:
    """The formula of the response, then those of further distributional parameters."""

    parts: tuple[str, ...]

    def __str__(self) -> str:
        return "\n".join(self.parts)


@dataclass(frozen=True, slots=True)
class ParsedFormula:
    response: Expr
    additions: dict[str, Expr]
    right_sides: dict[str, RightSide]


def bf(formula: str | Formula, *parts: str, nl: bool = False, **options: object) -> Formula:
    """A formula with further parts, as in `bf("y ~ x", "sigma ~ x")`."""
    if nl:
        raise FormulaError("Non-linear formulas, `nl=True`, are not supported yet.")
    if options:
        hint = 'Give `family=` to `brm`, and the formula of a parameter as text: `bf("y ~ x", "sigma ~ x")`.'
        raise FormulaError(f"The option `{next(iter(options))}` of `bf` is not supported yet.", hint=hint)
    texts = (*(formula.parts if isinstance(formula, Formula) else [formula]), *parts)
    for text in texts:
        _sides(text)
    return Formula(tuple(text.strip() for text in texts))


def parse_formula(formula: Formula, family: Family, table_columns: Sequence[str]) -> ParsedFormula:
    left, right = _sides(formula.parts[0])
    on_the_left = column_names([left])
    dot = [name for name in table_columns if name not in on_the_left]
    response, additions = _response(left, family)
    further: dict[str, RightSide] = {}
    for text in formula.parts[1:]:
        target, predictors = _sides(text)
        name = _dpar_name(target, family)
        if name in further:
            raise FormulaError(f"`{name}` has two formulas.", target.span)
        further[name] = expand_right_side(predictors, dot)
    in_family_order = {dpar.name: further[dpar.name] for dpar in family.auxiliary if dpar.name in further}
    return ParsedFormula(response, additions, {"mu": expand_right_side(right, dot)} | in_family_order)


def grouping_columns(formula: Formula) -> list[str]:
    """Known before the table is opened, so that a file's ids can be read as text."""
    right_sides = (expand_right_side(_sides(text)[1], dot=["."]) for text in formula.parts)
    return [name for side in right_sides for group in side.groups for name in group.columns]


def _sides(text: object) -> tuple[Expr, Expr]:
    if not isinstance(text, str):
        raise FormulaError(f'A formula is text such as "y ~ x", not {type(text).__name__}.')
    expr = parse(Source("formula", text))
    if not (isinstance(expr, Binary) and expr.operator == "~"):
        raise FormulaError("A formula has a response, `~` and predictors.", expr.span, "Write it as `y ~ x`.")
    if isinstance(expr.left, Binary) and expr.left.operator == "~":
        raise FormulaError("A formula has only one `~`.", expr.span, "Give further formulas to `bf`.")
    refuse_unsupported(expr.right)
    return expr.left, expr.right


def _dpar_name(target: Expr, family: Family) -> str:
    names = [dpar.name for dpar in family.auxiliary]
    if not (isinstance(target, Name) and target.name in names):
        hint = f"Further formulas can predict {quoted(names)}." if names else "It has only a mean."
        raise FormulaError(
            f"`{show(target)}` is not a further parameter of the {family.name} family.", target.span, hint
        )
    return target.name


def _response(left: Expr, family: Family) -> tuple[Expr, dict[str, Expr]]:
    response, additions = left, {}
    if isinstance(left, Binary) and left.operator == "|":
        response = left.left
        for term in _summands(left.right):
            name, value = _addition(term, family)
            if name in additions:
                raise FormulaError(f"`{name}()` is given twice.", term.span)
            additions[name] = value
    refuse_unsupported(response)
    for name in family.required_additions:
        if name not in additions:
            hint = f"Write `{show(response)} | {name}(n) ~ ...`, or use bernoulli for outcomes of 0 or 1."
            raise FormulaError(f"The {family.name} family needs `{name}()`.", left.span, hint)
    return response, additions


def _summands(expr: Expr) -> list[Expr]:
    if isinstance(expr, Sum) and all(sign == "+" for sign, _ in expr.rest):
        return [expr.first, *(operand for _, operand in expr.rest)]
    return [expr]


def _addition(term: Expr, family: Family) -> tuple[str, Expr]:
    name = term.function.removeprefix("resp_") if isinstance(term, Call) else ""
    if name in _UNSUPPORTED_ADDITIONS:
        raise FormulaError(f"The addition term `{name}()` is not supported yet.", term.span)
    if not isinstance(term, Call) or name not in _ADDITIONS:
        hint = "After the response and `|` come `trials(n)` or `weights(w)`, joined by `+`."
        raise FormulaError(f"`{show(term)}` is not an addition term.", term.span, hint)
    if name not in (*family.required_additions, *family.optional_additions):
        raise FormulaError(f"The {family.name} family takes no `{name}()`.", term.span)
    return name, bind_arguments(term, ("x",))["x"]
