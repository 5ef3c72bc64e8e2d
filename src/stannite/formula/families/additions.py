"""The left side of a formula: the response and its addition terms."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Final

from stannite.formula.components import Reads
from stannite.formula.families.records import Family, Layout
from stannite.formula.syntax.expressions import (
    Binary,
    Expr,
    RCall,
    bind_arguments,
    flag_value,
    show,
    summands,
)
from stannite.support.errors import FormulaError
from stannite.support.wording import did_you_mean, quoted

_X: Final = ("x",)
# The required parameters of each term, and the optional ones.
_SIGNATURES: Final[dict[str, tuple[tuple[str, ...], tuple[str, ...]]]] = {
    **dict.fromkeys(("trials", "dec", "subset", "index", "cat"), (_X, ())),
    "weights": (_X, ("scale",)),
    "se": (_X, ("sigma",)),
    "cens": (_X, ("y2",)),
    "trunc": ((), ("lb", "ub")),
    "rate": (("denom",), ()),
    "thres": ((), ("x", "gr")),
    "mi": ((), ("sdy",)),
    "bhaz": ((), ("gr", "df", "degree")),
}
_BY_ROW: Final = {
    "weights": ("weights", "x"),
    "trials": ("trials", "x"),
    "se": ("se", "x"),
    "denom": ("rate", "denom"),
    "dec": ("dec", "x"),
    "cens": ("cens", "x"),
    "rcens": ("cens", "y2"),
    "lb": ("trunc", "lb"),
    "ub": ("trunc", "ub"),
}
_OF_ANY_LENGTH: Final = ("vint", "vreal")
_FOR_ALL_FAMILIES: Final = ("weights", "subset", "index")
_ABSENT: Final = {"NA": None, "NULL": None, "-Inf": "lb", "Inf": "ub"}
_LABELS: Final = (("index", "x"), ("thres", "gr"), ("bhaz", "gr"))
_REMEDIES: Final = {"trials": ", or use bernoulli for outcomes of 0 or 1"}


@dataclass(frozen=True, slots=True)
class LeftSide:
    """The response has only the rows where `subset` is true.

    `additions` maps each term to its argument if it has just one, and otherwise to the call with those arguments
    that are values. `arguments` has these by name, and `flags` the `(term, argument)` that are TRUE.
    """

    response: Expr
    additions: Mapping[str, Expr]
    arguments: Mapping[str, Mapping[str, Expr]]
    flags: frozenset[tuple[str, str]]
    subset: Expr | None = None

    def argument(self, term: str, name: str = "x") -> Expr | None:
        return self.arguments.get(term, {}).get(name)

    @property
    def by_row(self) -> dict[str, Expr]:
        """The arguments that are a number for each row, under the names of their data."""
        named = {name: expr for name, key in _BY_ROW.items() if (expr := self.argument(*key))}
        return named | {
            name: expr for term in _OF_ANY_LENGTH for name, expr in self.arguments.get(term, {}).items()
        }

    @property
    def reads(self) -> Reads:
        given = {(term, name): expr for term, named in self.arguments.items() for name, expr in named.items()}
        labels = [given.pop(key) for key in _LABELS if key in given]
        optional = [given.pop(key) for key in (("cens", "y2"), ("mi", "sdy")) if key in given]
        if "mi" in self.additions:
            return Reads(list(given.values()), labels, [self.response, *optional])
        return Reads([self.response, *given.values()], labels, optional)


def parse_left_side(left: Expr, family: Family) -> LeftSide:
    has_bar = isinstance(left, Binary) and left.operator == "|"
    response, terms = (
        (left.left, summands(left.right)) if isinstance(left, Binary) and has_bar else (left, [])
    )
    additions, arguments, flags = {}, {}, set()
    for term in terms:
        name = _name_of(term, family)
        assert isinstance(term, RCall)
        if name in arguments:
            raise FormulaError(f"`{name}()` is given twice.", term.span)
        given = arguments[name] = _arguments_of(term, name)
        for option in given.keys() & {"scale", "sigma"}:
            if (is_set := flag_value(flag := given.pop(option))) is None:
                raise FormulaError(f"`{option}` of `{name}()` must be TRUE or FALSE.", flag.span)
            flags |= {(name, option)} if is_set else set()
        values = tuple(given.values())
        additions[name] = values[0] if len(values) == 1 else RCall(name, values, (), term.span)
    _check_columns(response, family)
    for name in family.required_additions:
        if name not in additions:
            hint = f"Write `{show(response)} | {name}(...) ~ ...`{_REMEDIES.get(name, '')}."
            raise FormulaError(f"The {family.name} family needs `{name}()`.", left.span, hint)
    arguments.pop("subset", None)
    subset = additions.pop("subset", None)
    return LeftSide(response, additions, arguments, frozenset(flags), subset)


def _name_of(term: Expr, family: Family) -> str:
    name = term.function.removeprefix("resp_") if isinstance(term, RCall) else ""
    allowed = (*family.additions, *_FOR_ALL_FAMILIES)
    hint = f"After the response and `|`, the {family.name} family takes {quoted(allowed)}, joined by `+`."
    if name not in (*_SIGNATURES, *_OF_ANY_LENGTH):
        raise FormulaError(
            f"`{show(term)}` is not an addition term.", term.span, did_you_mean(name, allowed) + hint
        )
    if name == "cat":
        raise FormulaError(
            "`cat()` is not supported.", term.span, "Give the number of thresholds, as `thres(4)`."
        )
    if name not in allowed:
        raise FormulaError(f"The {family.name} family takes no `{name}()`.", term.span, hint)
    return name


def _arguments_of(term: RCall, name: str) -> dict[str, Expr]:
    if name in _OF_ANY_LENGTH:
        values = (*term.positional, *(value for _, value in term.named))
        return {f"{name}{place}": value for place, value in enumerate(values, start=1)}
    required, optional = _SIGNATURES[name]
    return {
        parameter: expr
        for parameter, expr in bind_arguments(term, required, optional).items()
        if parameter in required or _ABSENT.get(show(expr), "") not in (None, parameter)
    }


def _check_columns(response: Expr, family: Family) -> None:
    is_bound = isinstance(response, RCall) and response.function == "cbind"
    if is_bound and family.layout is not Layout.COLUMNS:
        hint = (
            "Write a binomial response as `successes | trials(n)`, and several responses as `mvbind(a, b)`."
        )
        raise FormulaError(f"The {family.name} family takes one column, not `cbind()`.", response.span, hint)
    if family.layout is Layout.COLUMNS and not is_bound:
        message = f"The {family.name} family needs a column for each category."
        raise FormulaError(message, response.span, "Write the response as `cbind(a, b, c)`.")
