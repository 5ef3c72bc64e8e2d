"""From the user's formulas to what each response needs from the table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Final

from stannite.formula.components import Reads
from stannite.formula.families.additions import LeftSide, parse_left_side
from stannite.formula.families.choice import as_family
from stannite.formula.families.records import Family
from stannite.formula.stan.text import distinct_names, letters_and_digits
from stannite.formula.syntax.algebra import RightSide, Term, Terms, expand_right_side, is_reserved_intercept
from stannite.formula.syntax.expressions import (
    CONSTANTS,
    Binary,
    Expr,
    Name,
    Parentheses,
    RCall,
    Unary,
    column_names,
    show,
    summands,
    walk,
)
from stannite.formula.terms.autocorrelation import AUTOCORRELATION, AUTOCORRELATION_ARGUMENTS
from stannite.formula.terms.category_specific import CATEGORY_FUNCTIONS, CATEGORY_SPECIFIC
from stannite.formula.terms.context import SpecialKind
from stannite.formula.terms.formulas import Formula, MultiFormula, Part, left_sides
from stannite.formula.terms.gp import PROCESSES
from stannite.formula.terms.groups.parsing import GroupTerm, group_terms, member_values
from stannite.formula.terms.latent_products import LATENT_ARGUMENTS, LATENT_PRODUCTS
from stannite.formula.terms.smooths import SMOOTH_FUNCTIONS, SMOOTHS
from stannite.support.errors import FormulaError, Label, Span
from stannite.support.wording import quoted

# Terms that are written as calls, and have parameters of their own. Calls that map to one kind are built together.
SPECIAL_KINDS: Final[Mapping[str, SpecialKind]] = {
    **dict.fromkeys(SMOOTH_FUNCTIONS, SMOOTHS),
    "gp": PROCESSES,
    **dict.fromkeys(LATENT_ARGUMENTS, LATENT_PRODUCTS),
    **dict.fromkeys(CATEGORY_FUNCTIONS, CATEGORY_SPECIFIC),
    **dict.fromkeys(AUTOCORRELATION_ARGUMENTS, AUTOCORRELATION),
}
_CONDITIONS: Final = ("==", "!=", "<", "<=", ">", ">=", "&", "&&", "!")
Special = Mapping[SpecialKind, Sequence[Term]]


@dataclass(frozen=True, slots=True)
class Linear:
    """`terms.population` holds no special term."""

    terms: RightSide
    groups: tuple[GroupTerm, ...]
    special: Special
    options: Part

    @property
    def design_variables(self) -> list[Expr]:
        lists = (self.terms.population, *(group.effects for group in self.groups))
        plain = (product for terms in lists for product in terms.products if not special_kind(product))
        variables = dict.fromkeys(
            one for product in plain for expr in product for one in member_values(expr) or [expr]
        )
        return [expr for expr in variables if not is_reserved_intercept(expr)]

    @property
    def bare_columns(self) -> list[Name]:
        """Those that are taken as they are, numbers or text: in the designs, or as the `by` of a special term."""
        calls = (one for products in self.special.values() for product in products for one in product)
        by = (expr for call in calls if isinstance(call, RCall) for name, expr in call.named if name == "by")
        exprs = (
            expr.positional[0]
            if isinstance(expr, RCall) and expr.function == "I" and expr.positional
            else expr
            for expr in (*self.design_variables, *by)
        )
        return [expr for expr in exprs if isinstance(expr, Name) and column_names([expr])]

    @property
    def reads(self) -> Reads:
        reads = Reads([*self.design_variables, *self.terms.offsets]) + _special_reads(self.special)
        for group in self.groups:
            special = (kind.reads(one) for one in group.effects.products if (kind := special_kind(one)))
            reads = sum(special, reads + group.grouping.reads)
        return reads


@dataclass(frozen=True, slots=True)
class Nonlinear:
    """`parameters` are the names in `expr` that have formulas, and `covariates` are the rest."""

    expr: Expr
    parameters: tuple[str, ...]
    covariates: tuple[Name, ...]
    special: Special
    is_for_one_row: bool

    @property
    def reads(self) -> Reads:
        return Reads(self.covariates) + _special_reads(self.special)


def _special_reads(special: Special) -> Reads:
    return sum((kind.reads(product) for kind, products in special.items() for product in products), Reads())


@dataclass(frozen=True, slots=True)
class ParsedResponse:
    """`name` is the response's in a model of several. `targets` says where each further formula is."""

    name: str
    family: Family
    left: LeftSide
    main: Linear | Nonlinear
    further: Mapping[str, Linear | Nonlinear]
    targets: Mapping[str, Span]
    fixed: Mapping[str, float | str]
    unused: Sequence[Expr]

    @property
    def sides(self) -> list[Linear | Nonlinear]:
        return [self.main, *self.further.values()]

    @property
    def reads(self) -> Reads:
        return sum((side.reads for side in self.sides), self.left.reads + Reads(self.unused))


def parse_responses(formula: MultiFormula, columns: Sequence[str]) -> list[ParsedResponse]:
    """`columns` are those of the table, for which `.` stands."""
    each = [(one, left) for one in formula.responses for left in left_sides(one.parts[0].sides[0])]
    lefts = [parse_left_side(left, as_family(one.family)) for one, left in each]
    names = distinct_names([show(left.response) for left in lefts], letters_and_digits)
    names = names if len(names) > 1 else [response_name(lefts[0].response)]
    for place, (name, left) in enumerate(zip(names, lefts, strict=True)):
        if name in names[:place]:
            earlier = Label(lefts[names.index(name)].response.span, "and here")
            raise FormulaError(f"Two responses are called `{name}`.", left.response.span, labels=(earlier,))
    addressed = [part for one in formula.responses for part in one.parts[1:] if part.resp]
    for part in addressed:
        if part.resp not in names:
            raise FormulaError(f'There is no response "{part.resp}".', hint=f"There are {quoted(names)}.")
    parsed = []
    for (one, _), left, name in zip(each, lefts, names, strict=True):
        parts = [part for part in one.parts[1:] if not part.resp] + [p for p in addressed if p.resp == name]
        parsed.append(_parse_response(one, left, name if len(each) > 1 else "", parts, columns))
    return parsed


def response_name(response: Expr) -> str:
    return letters_and_digits(show(response))


def _parse_response(
    formula: Formula, left: LeftSide, name: str, parts: Sequence[Part], columns: Sequence[str]
) -> ParsedResponse:
    on_the_left = column_names([formula.parts[0].sides[0]])
    dot = [column for column in columns if column not in on_the_left]
    targets: dict[str, Span] = {}
    part_of = {}
    for part in parts:
        for target in _targets(part.sides[0]):
            if target.name in targets or target.name in formula.fixed:
                raise FormulaError(f"`{target.name}` has two formulas.", target.span)
            targets[target.name], part_of[target.name] = target.span, part
    main = _right_side(formula.parts[0], dot, list(targets))
    if formula.autocor:
        main = _with_autocor(main, Part(formula.autocor))
    further = {target: _right_side(part, dot, list(targets)) for target, part in part_of.items()}
    unused = [Part(formula.unused).sides[1]] if formula.unused else []
    parsed = ParsedResponse(
        name, as_family(formula.family), left, main, further, targets, formula.fixed, unused
    )
    for side in parsed.sides:
        for expr in side.design_variables if isinstance(side, Linear) else ():
            if expr == left.response:
                raise FormulaError(f"The response `{show(expr)}` cannot also be a predictor.", expr.span)
    return parsed


def _with_autocor(main: Linear | Nonlinear, part: Part) -> Linear | Nonlinear:
    given = _right_side(part, (), ())
    assert isinstance(given, Linear)
    if given.terms.population.products or given.groups or given.terms.offsets:
        raise FormulaError("`autocor` takes only terms such as `ar()`.", part.sides[1].span)
    kinds = dict.fromkeys([*main.special, *given.special])
    return replace(
        main, special={one: [*main.special.get(one, ()), *given.special.get(one, ())] for one in kinds}
    )


def _targets(left: Expr) -> Iterator[Name]:
    """`a + b ~ x` gives one formula to two parameters."""
    for target in summands(left):
        if not isinstance(target, Name):
            hint = "For several responses, use `mvbf`."
            raise FormulaError(f"`{show(target)}` is not the name of a parameter.", target.span, hint)
        yield target


def _right_side(part: Part, dot: Sequence[str], parameters: Sequence[str]) -> Linear | Nonlinear:
    expr = part.sides[1]
    if part.nl:
        _refuse_linear_terms(expr)
        names = {
            node.name: node for node in walk(expr) if isinstance(node, Name) and node.name not in CONSTANTS
        }
        covariates = tuple(node for name, node in names.items() if name not in parameters)
        return Nonlinear(expr, tuple(name for name in names if name in parameters), covariates, {}, part.loop)
    side = expand_right_side(expr, dot)
    plain: list[Term] = []
    special: dict[SpecialKind, list[Term]] = {}
    for product in side.population.products:
        kind = special_kind(product)
        (plain if kind is None else special.setdefault(kind, [])).append(product)
    for node in (node for product in plain for expr in product for node in walk(expr)):
        if isinstance(node, RCall) and node.function in ("mm", "mmc", "gr"):
            hint = "Write `(1 | mm(g1, g2))`, `(mmc(x1, x2) | mm(g1, g2))` or `(1 | gr(g, by = kind))`."
            raise FormulaError(f"`{node.function}()` belongs in a group term.", node.span, hint)
    groups = tuple(
        replace(term, effects=replace(term.effects, cell_means=part.cmc))
        for bar in side.bars
        for term in group_terms(bar, dot)
    )
    population = Terms(side.population.intercept, tuple(plain), part.cmc)
    return Linear(replace(side, population=population), groups, special, part)


def _refuse_linear_terms(expr: Expr) -> None:
    """A bar is an "or" only between conditions."""
    for node in walk(expr):
        is_group = isinstance(node, Binary) and node.operator in ("|", "||") and not _is_condition(node.right)
        if is_group or (isinstance(node, RCall) and node.function in (*SPECIAL_KINDS, "offset")):
            hint = "A non-linear formula is plain arithmetic. Give autocorrelation to `bf` as `autocor=`."
            raise FormulaError(f"`{show(node)}` belongs in the formula of a parameter.", node.span, hint)


def _is_condition(expr: Expr) -> bool:
    if isinstance(expr, Parentheses):
        return _is_condition(expr.inner)
    return isinstance(expr, Binary | Unary) and expr.operator in _CONDITIONS


def special_kind(product: Term) -> SpecialKind | None:
    calls = [
        node
        for expr in product
        for node in walk(expr)
        if isinstance(node, RCall) and node.function in SPECIAL_KINDS
    ]
    for call in calls[1:]:
        if SPECIAL_KINDS[call.function] is not SPECIAL_KINDS[calls[0].function]:
            raise FormulaError(f"`{calls[0].function}()` and `{call.function}()` cannot interact.", call.span)
    return SPECIAL_KINDS[calls[0].function] if calls else None
