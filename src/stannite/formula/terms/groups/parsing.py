"""The parts of a group term: `(effects | id | grouping)`, with the options of `gr` and `mm`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from stannite.formula.components import Reads
from stannite.formula.syntax.algebra import Terms, expand_terms, is_special
from stannite.formula.syntax.expressions import (
    Binary,
    Expr,
    Name,
    RCall,
    Text,
    show,
    walk,
)
from stannite.formula.terms.context import Arguments
from stannite.support.errors import FormulaError, Span


@dataclass(frozen=True, slots=True)
class GroupingTerm:
    """Each of `members` is some columns whose combinations are the groups; only `mm` has several.

    `weights`, `by` and `prior_weights` are empty, or hold an expression for each member.
    """

    members: tuple[tuple[Name, ...], ...]
    weights: tuple[Expr, ...] = ()
    scales_weights: bool = True
    by: tuple[Expr, ...] = ()
    prior_weights: tuple[Expr, ...] = ()
    cov: str = ""
    is_student: bool = False

    @property
    def name(self) -> str:
        names = [":".join(map(show, member)) for member in self.members]
        return names[0] if len(names) == 1 else "mm" + "".join(names)

    @property
    def by_name(self) -> str:
        names = ", ".join(map(show, self.by))
        return names if len(self.by) == 1 else f"cbind({names})"

    @property
    def reads(self) -> Reads:
        return Reads(
            [*self.weights, *self.by, *self.prior_weights], [name for one in self.members for name in one]
        )


@dataclass(frozen=True, slots=True)
class GroupTerm:
    effects: Terms
    grouping: GroupingTerm
    correlated: bool
    shared_id: str | None
    span: Span = field(compare=False)


def member_values(expr: Expr) -> tuple[Expr, ...] | None:
    """The arguments of an `mmc`."""
    return expr.positional if isinstance(expr, RCall) and expr.function == "mmc" else None


def group_terms(bar: Binary, dot: Sequence[str]) -> list[GroupTerm]:
    """One for each grouping that the right of the bar expands to."""
    left, shared_id = bar.left, None
    if isinstance(left, Binary) and left.operator == "|":
        shared_id, left = show(left.right), left.left
    effects = expand_terms(left, dot)
    for variable in (variable for product in effects.products for variable in product):
        if is_special(variable):
            raise FormulaError("An offset or a group term cannot stand inside a group term.", variable.span)
    if not (effects.intercept or effects.products):
        raise FormulaError("This group term has no effects.", bar.span, "Write `(1 | g)` or `(0 + x | g)`.")
    terms = []
    for product in _groupings(bar.right):
        groupings, arguments = _grouping_terms(product)
        options = arguments.given
        correlated = bar.operator == "|" and arguments.flag("cor", True)
        if "id" in options and shared_id is not None:
            raise FormulaError("This group term has two ids.", options["id"].span)
        its_id = show(options["id"]).strip('"') if "id" in options else shared_id
        for grouping in groupings:
            _check_member_values(effects, len(grouping.members))
            terms.append(GroupTerm(effects, grouping, correlated, its_id, bar.span))
    return terms


def _groupings(expr: Expr) -> tuple[tuple[Expr, ...], ...]:
    if not (products := expand_terms(expr, dot=()).products):
        raise FormulaError("This group term names no grouping column.", expr.span)
    return products


def _grouping_terms(product: tuple[Expr, ...]) -> tuple[list[GroupingTerm], Arguments]:
    call = product[0]
    if len(product) > 1 or not (isinstance(call, RCall) and call.function in ("gr", "mm")):
        return [GroupingTerm((_columns(product),))], Arguments(RCall("gr", (), (), call.span), {})
    options = (
        "by",
        "cor",
        "id",
        "pw",
        "cov",
        "dist",
        *(("weights", "scale") if call.function == "mm" else ()),
    )
    arguments = Arguments.of(replace(call, positional=()), (), options)
    if len(call.positional) < 2 if call.function == "mm" else len(call.positional) != 1:
        wanted = "two or more grouping columns" if call.function == "mm" else "one grouping"
        raise FormulaError(f"`{call.function}` takes {wanted}, and its options by name.", call.span)
    if call.function == "mm":
        each = [tuple(_columns((member,)) for member in call.positional)]
    else:
        each = [(_columns(one),) for one in _groupings(call.positional[0])]
    return [_with_options(members, arguments) for members in each], arguments


def _with_options(members: tuple[tuple[Name, ...], ...], arguments: Arguments) -> GroupingTerm:
    options = arguments.given

    def for_each_member(name: str) -> tuple[Expr, ...]:
        if (given := options.get(name)) is None:
            return ()
        values = given.positional if isinstance(given, RCall) and given.function == "cbind" else (given,)
        if len(values) != len(members):
            hint = f"Write `{name} = cbind(first, second)`." if len(members) > 1 else None
            raise FormulaError(f"`{name}` needs one column for each grouping column.", given.span, hint)
        return values

    cov, dist = options.get("cov"), options.get("dist")
    if cov is not None and not isinstance(cov, Name | Text):
        raise FormulaError("`cov` takes the name of a matrix in `data2`.", cov.span)
    if dist is not None and show(dist) not in ('"gaussian"', '"student"'):
        raise FormulaError('`dist` is "gaussian" or "student".', dist.span)
    return GroupingTerm(
        members=members,
        weights=for_each_member("weights"),
        scales_weights=arguments.flag("scale", True),
        by=for_each_member("by"),
        prior_weights=for_each_member("pw"),
        cov="" if cov is None else show(cov).strip('"'),
        is_student=dist is not None and show(dist) == '"student"',
    )


def _check_member_values(effects: Terms, member_count: int) -> None:
    for product in effects.products:
        for node in (node for expr in product for node in walk(expr)):
            if (values := member_values(node)) is None:
                continue
            if member_count == 1 or len(values) != member_count or product != (node,):
                message = (
                    "`mmc` is a whole term beside an `mm` grouping, with a column for each of its members."
                )
                raise FormulaError(message, node.span, "Write `(1 + mmc(x1, x2) | mm(g1, g2))`.")


def _columns(product: tuple[Expr, ...]) -> tuple[Name, ...]:
    for expr in product:
        if not isinstance(expr, Name):
            hint = "Name columns, joined by `:`, `/` or `+`. Numbers are taken as labels without `factor()`."
            raise FormulaError(f"`{show(expr)}` cannot be a grouping factor.", expr.span, hint)
    return tuple(expr for expr in product if isinstance(expr, Name))
