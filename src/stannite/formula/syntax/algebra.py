"""R's formula algebra: from the right side of a formula to lists of terms."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Final

from stannite.formula.syntax.expressions import (
    Binary,
    Expr,
    Name,
    Number,
    Parentheses,
    RCall,
    Sum,
    Text,
    Unary,
    bind_arguments,
    show,
)
from stannite.support.errors import FormulaError, Span

Term = tuple[Expr, ...]

_MAX_TERMS: Final = 10_000


@dataclass(frozen=True, slots=True)
class Terms:
    """Products of variables, lowest order first.

    Without an intercept, the first factor has a column for every level, unless `cell_means` is off.
    """

    intercept: bool
    products: tuple[Term, ...]
    cell_means: bool = True


@dataclass(frozen=True, slots=True)
class RightSide:
    population: Terms
    offsets: tuple[Expr, ...]
    bars: tuple[Binary, ...]
    subtracted: tuple[Name, ...]


def is_reserved_intercept(expr: Expr) -> bool:
    """The `Intercept` of `0 + Intercept`: a column of ones that is a coefficient like any other."""
    return isinstance(expr, Name) and expr.name == "Intercept"


def expand_right_side(expr: Expr, dot: Sequence[str]) -> RightSide:
    """`dot` lists the columns that `.` stands for."""
    expansion = _Expansion(dot)
    terms = expansion.terms(expr)
    population, offsets, groups = [], [], []
    for product in terms.products:
        special = next(filter(is_special, product), None)
        if special is None:
            population.append(product)
        elif len(product) > 1:
            raise FormulaError("An offset or a group term cannot be part of an interaction.", special.span)
        elif isinstance(special, Binary):
            groups.append(special)
        elif isinstance(special, RCall):
            offsets.append(bind_arguments(special, ("object",))["object"])
    reserved = [variable for product in population for variable in product if is_reserved_intercept(variable)]
    if reserved and terms.intercept:
        hint = "Write `0 + Intercept` for an intercept that is not centered, or rename the column."
        raise FormulaError("The name `Intercept` is reserved.", reserved[0].span, hint)
    # brms expands the sorted terms a second time, which can reorder the variables of an interaction.
    in_order = _sort_variables(population, [variable for product in population for variable in product])
    return RightSide(
        Terms(terms.intercept, in_order), tuple(offsets), tuple(groups), tuple(expansion.subtracted)
    )


def expand_terms(expr: Expr, dot: Sequence[str]) -> Terms:
    return _Expansion(dot).terms(expr)


def _is_bar(expr: Expr) -> bool:
    return isinstance(expr, Binary) and expr.operator in ("|", "||")


def is_special(expr: Expr) -> bool:
    return _is_bar(expr) or (isinstance(expr, RCall) and expr.function == "offset")


def _sort_variables(products: Iterable[Iterable[Expr]], order: Iterable[Expr]) -> tuple[Term, ...]:
    rank = {variable: place for place, variable in enumerate(dict.fromkeys(order))}
    return tuple(tuple(sorted(product, key=rank.__getitem__)) for product in products)


_Products = list[frozenset[Expr]]


class _Expansion:
    """Expands one formula, noting its intercept and the order in which variables appear."""

    def __init__(self, dot: Sequence[str]) -> None:
        self._dot = dot
        self._variables: list[Expr] = []
        self._intercept = True
        self.subtracted: list[Name] = []

    def terms(self, expr: Expr) -> Terms:
        products = sorted(self._expand(expr, adding=True), key=len)
        return Terms(self._intercept, _sort_variables(products, self._variables))

    def _expand(self, expr: Expr, adding: bool) -> _Products:
        match expr:
            case Number(value=0 | 1):
                self._intercept = (expr.value == 1) == adding
                return []
            case Name(name="."):
                return [self._variable(Name(name, expr.span)) for name in self._dot]
            case Parentheses(inner=inner) | Unary(operator="+", operand=inner):
                return self._expand(inner, adding)
            case Unary(operator="-"):
                self._expand(expr.operand, not adding)
                return []
            case Sum():
                return self._sum(expr, adding)
            case Binary(operator="^"):
                return self._power(expr, adding)
            case Binary(operator=":" | "*" | "/" | "%in%"):
                return _combine(expr, self._expand(expr.left, adding), self._expand(expr.right, adding))
            case Number() | Text() | Binary(operator="~") | Unary(operator="~"):
                hint = "Put arithmetic inside `I()`, and a column name with spaces in backticks."
                raise FormulaError(f"`{show(expr)}` is not a term of a formula.", expr.span, hint)
        if is_special(expr) and not adding:
            hint = "Leave it out. For an offset with the coefficient -1, write `+ offset(-x)`."
            raise FormulaError("An offset or a group term cannot be subtracted.", expr.span, hint)
        if isinstance(expr, Name) and not adding:
            self.subtracted.append(expr)
        return [self._variable(expr)]

    def _variable(self, expr: Expr) -> frozenset[Expr]:
        self._variables.append(expr)
        return frozenset([expr])

    def _sum(self, expr: Sum, adding: bool) -> _Products:
        products = dict.fromkeys(self._expand(expr.first, adding))
        for sign, operand in expr.rest:
            for product in self._expand(operand, adding == (sign == "+")):
                if sign == "+":
                    products[product] = None
                else:
                    products.pop(product, None)
        return list(products)

    def _power(self, expr: Binary, adding: bool) -> _Products:
        if not (isinstance(expr.right, Number) and expr.right.value.is_integer() and expr.right.value >= 1):
            hint = "Put arithmetic inside `I()`, as in `I(x^0.5)`."
            raise FormulaError("In a formula, `^` takes a positive whole number.", expr.right.span, hint)
        base = products = self._expand(expr.left, adding)
        for _ in range(min(int(expr.right.value), len(base)) - 1):
            products = _interact(base, products, expr.span)
        return products


def _combine(expr: Binary, left: _Products, right: _Products) -> _Products:
    if not (left and right):
        hint = "Put arithmetic inside `I()`."
        raise FormulaError(f"`{expr.operator}` needs a variable on each side.", expr.span, hint)
    match expr.operator:
        case ":":
            products = _interact(left, right, expr.span)
        case "*":
            products = left + right + _interact(left, right, expr.span)
        case "/":
            products = left + _interact([frozenset().union(*left)], right, expr.span)
        case _:
            products = _interact(left, [frozenset().union(*right)], expr.span)
    return list(dict.fromkeys(products))


def _interact(left: _Products, right: _Products, span: Span) -> _Products:
    products: dict[frozenset[Expr], None] = {}
    for first in left:
        products |= dict.fromkeys(first | second for second in right)
        if len(products) > _MAX_TERMS:
            raise FormulaError(f"This expands to more than {_MAX_TERMS:,} terms.", span)
    return list(products)
