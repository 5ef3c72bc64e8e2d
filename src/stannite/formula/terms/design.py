"""Design matrices, with R's contrasts and column order, and brms's column names."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from stannite.formula.stan.text import distinct_names
from stannite.formula.syntax.algebra import Term, Terms, is_reserved_intercept
from stannite.formula.syntax.evaluation import Evaluator
from stannite.formula.syntax.expressions import Expr, Name, parse, show
from stannite.formula.syntax.matrix_functions import column_suffixes
from stannite.formula.syntax.polynomials import polynomial_contrasts
from stannite.formula.syntax.rows import Rows
from stannite.formula.terms.contrasts import ContrastedLevels, polynomial_suffixes, with_contrasts
from stannite.support.errors import DataError, FormulaError, Source
from stannite.support.wording import quoted
from stannite.tables.factors import Factor, Levels, as_factor
from stannite.tables.numerals import refuse_stray_words

# How a variable enters a design: as a factor with these levels, or as this many numeric columns.
Encoding = Levels | int

_RESERVED_INTERCEPT: Final = parse(Source("formula", "Intercept"))

MAX_COLUMNS: Final = 100_000
_MAX_ORDERED_LEVELS: Final = 95
_ordered_contrasts: Final = cache(polynomial_contrasts)
_NAME_SPELLING: Final = str.maketrans(
    dict.fromkeys(" ()[],\"'?", "") | {"+": "P", "-": "M", "*": "MU", "/": "D", "^": "E", "=": "EQ"}
)


@dataclass(frozen=True, slots=True)
class CodedVariable:
    """A variable within one term. A factor has contrasts there, or else a column for every level."""

    expr: Expr
    encoding: Encoding
    every_level: bool

    @property
    def has_dummies(self) -> bool:
        if not isinstance(self.encoding, Levels):
            return False
        return self.every_level or not (self.encoding.ordered or isinstance(self.encoding, ContrastedLevels))

    @property
    def width(self) -> int:
        if isinstance(self.encoding, ContrastedLevels) and not self.every_level:
            return len(self.encoding.suffixes)
        if isinstance(self.encoding, Levels):
            return len(self.encoding.labels) - (not self.every_level)
        return self.encoding

    @property
    def suffixes(self) -> Sequence[str]:
        match self.encoding:
            case Levels(labels=labels) if self.every_level:
                return labels
            case ContrastedLevels(suffixes=suffixes):
                return suffixes
            case Levels(labels=labels, ordered=True):
                return polynomial_suffixes(len(labels) - 1)
            case Levels(labels=labels):
                return labels[1:]
            case width:
                return column_suffixes(self.expr, width)


@dataclass(frozen=True)
class Design:
    """The columns of some terms. An intercept is no column of the matrix.

    A group term's columns are called as those of the `population` are, where brms's names would clash.
    """

    intercept: bool
    terms: tuple[tuple[CodedVariable, ...], ...]
    population: "Design | None" = None

    @cached_property
    def column_names(self) -> tuple[str, ...]:
        known = None
        if self.population:
            known = dict(zip(self.population._texts, self.population.coefficient_names, strict=True))
        return tuple(distinct_names(self._texts, coefficient_name, known)[self.intercept :])

    @cached_property
    def _texts(self) -> list[str]:
        return ["Intercept"] * self.intercept + [text for term in self.terms for text in _column_texts(term)]

    @property
    def coefficient_names(self) -> tuple[str, ...]:
        return ("Intercept", *self.column_names) if self.intercept else self.column_names

    def with_intercept_column(self) -> "Design":
        """The same coefficients, with the intercept as the first column of the matrix."""
        ones = CodedVariable(_RESERVED_INTERCEPT, 1, every_level=False)
        return replace(self, intercept=False, terms=((ones,), *self.terms)) if self.intercept else self

    @property
    def variables(self) -> list[Expr]:
        """The expressions that are read from the table."""
        exprs = dict.fromkeys(variable.expr for term in self.terms for variable in term)
        return [expr for expr in exprs if not is_reserved_intercept(expr)]

    @property
    def reference_levels(self) -> dict[str, str]:
        return {
            show(variable.expr): variable.encoding.labels[0]
            for term in self.terms
            for variable in term
            if isinstance(variable.encoding, Levels) and variable.has_dummies and not variable.every_level
        }


def learn_encoding(expr: Expr, evaluator: Evaluator, keep_unused_levels: bool = False) -> Encoding:
    value = evaluator.variable(expr)
    if not isinstance(value, Factor) and value.dtype != np.bool_:
        return 1 if value.ndim == 1 else value.shape[1]
    factor = as_factor(value)
    if isinstance(value, Factor) and not keep_unused_levels:
        factor = factor.without_unused_levels()
    if len(factor.levels) < 2:
        message = f"`{show(expr)}` has only the level {quoted(factor.levels)}, so it can have no effect."
        raise DataError(message, expr.span, "Remove it from the formula.")
    if factor.ordered and len(factor.levels) > _MAX_ORDERED_LEVELS:
        message = f"`{show(expr)}` has too many levels ({len(factor.levels)}) for polynomial contrasts."
        raise DataError(message, expr.span, "Use it as a number, or as an unordered factor.")
    return Levels(factor.levels, factor.ordered)


def refuse_spoiled_numbers(column: Name, encoding: Encoding) -> None:
    """A stray word must not turn a numeric column into a factor with a level for every value."""
    if isinstance(encoding, Levels):
        refuse_stray_words(column.name, encoding.labels, column.span)


def learn_design(terms: Terms, rows: Rows) -> Design:
    """The columns of some terms, with each variable coded as the training rows suggest."""
    variables = (expr for product in terms.products for expr in product if not is_reserved_intercept(expr))
    return plan_design(terms, {show(expr): encoding_in(rows, expr) for expr in variables})


def encoding_in(rows: Rows, expr: Expr) -> Encoding:
    def learn() -> int | tuple[tuple[str, ...], bool]:
        found = learn_encoding(expr, rows.evaluator, rows.keeps_unused_levels)
        return (found.labels, found.ordered) if isinstance(found, Levels) else found

    # A name in backticks may look like an expression.
    known = rows.range_of("column" if isinstance(expr, Name) else "term", expr, learn)
    return known if isinstance(known, int) else with_contrasts(Levels(*known), expr, rows)


def coefficient_name(text: str) -> str:
    """As brms spells a term in a name: `I(age - 11)` is `IageM11`."""
    return text.translate(_NAME_SPELLING)


def coefficient_names(texts: Sequence[str]) -> list[str]:
    return distinct_names(texts, coefficient_name)


def own_name(text: str, known: dict[str, str]) -> str:
    """Unlike those of the other texts that are `known`, which it joins."""
    return known.setdefault(text, distinct_names([text], coefficient_name, known)[0])


def plan_design(terms: Terms, encodings: Mapping[str, Encoding]) -> Design:
    """R's rule: a factor has contrasts if the rest of its term lies within an earlier term."""
    variables = (variable for product in terms.products for variable in product)
    spans_constant = terms.intercept or not terms.cell_means or any(map(is_reserved_intercept, variables))
    coded_terms = []
    for place, product in enumerate(terms.products):
        coded = []
        for expr in product:
            encoding = 1 if is_reserved_intercept(expr) else encodings[show(expr)]
            every_level = isinstance(encoding, Levels) and (
                not spans_constant or not _has_margin(product, expr, terms.products[:place])
            )
            spans_constant |= every_level
            coded.append(CodedVariable(expr, encoding, every_level))
        coded_terms.append(tuple(coded))
    design = Design(terms.intercept, tuple(coded_terms))
    _check_columns(design)
    return design


def _has_margin(product: Term, expr: Expr, earlier: Sequence[Term]) -> bool:
    margin = set(product) - {expr}
    return not margin or any(margin.issubset(other) for other in earlier)


def combinations(choices: Sequence[Sequence[Any]]) -> Iterator[tuple[Any, ...]]:
    """The first variable of a term varies fastest."""
    return (combination[::-1] for combination in itertools.product(*choices[::-1]))


def _column_texts(term: tuple[CodedVariable, ...]) -> list[str]:
    choices = [[show(variable.expr) + suffix for suffix in variable.suffixes] for variable in term]
    return [":".join(parts) for parts in combinations(choices)]


def _check_columns(design: Design) -> None:
    source_of = {"Intercept": "the intercept"} if design.intercept else {}
    for term in design.terms:
        label, span = ":".join(show(variable.expr) for variable in term), term[0].expr.span
        if len(source_of) + math.prod(variable.width for variable in term) > MAX_COLUMNS:
            hint = "A factor with many levels is better written as a group term, `(1 | g)`."
            raise FormulaError(f"With `{label}` there are over {MAX_COLUMNS:,} coefficients.", span, hint)
        for name in _column_texts(term):
            if name in source_of:
                message = f"Both {source_of[name]} and `{label}` give a coefficient called `{name}`."
                raise FormulaError(message, span, "Rename a column, or the levels of a factor.")
            source_of[name] = f"`{label}`"


def design_matrix(design: Design, rows: Rows) -> NDArray[np.float64]:
    """Column-major, and filled in place, so that the peak memory is little more than the result."""
    shape = (rows.count, len(design.column_names))
    try:
        matrix = np.ones(shape, order="F")
    except MemoryError:
        hint = "A factor with many levels is better written as a group term, `(1 | g)`."
        raise DataError(
            f"A design matrix of {shape[0]:,} × {shape[1]:,} exceeds the memory.", hint=hint
        ) from None
    columns = iter(matrix.T)
    for term in design.terms:
        values = [encoded_values(variable, rows.evaluator) for variable in term]
        for places in combinations([range(variable.width) for variable in term]):
            column = next(columns)
            for variable, value, place in zip(term, values, places, strict=True):
                column *= column_factor(variable, value, place)
    return matrix


def column_factor(variable: CodedVariable, encoded: NDArray[Any], place: int) -> NDArray[Any]:
    """One of a variable's own columns, given its `encoded_values`."""
    if variable.has_dummies:
        return np.asarray(encoded == (place if variable.every_level else place + 1))
    if isinstance(variable.encoding, ContrastedLevels):
        return np.array(variable.encoding.columns[place])[encoded]
    if isinstance(variable.encoding, Levels):
        return _ordered_contrasts(len(variable.encoding.labels))[encoded, place]
    return encoded[:, place]


def encoded_values(variable: CodedVariable, evaluator: Evaluator) -> NDArray[Any]:
    """Codes into the learned levels, or a matrix of numbers."""
    expr = variable.expr
    if is_reserved_intercept(expr):
        return np.ones((1, 1))
    if isinstance(variable.encoding, Levels):
        return evaluator.codes(expr, variable.encoding)
    return (
        evaluator.numeric_variable(expr)[:, None]
        if variable.encoding == 1
        else np.asarray(evaluator.variable(expr))
    )
