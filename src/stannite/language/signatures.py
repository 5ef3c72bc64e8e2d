"""Finding the signature of a built-in function or an operator that fits given argument types."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache, lru_cache
from itertools import chain
from typing import Final

from stannite.language import builtin_distributions, builtin_functions
from stannite.language.rules import Arguments, Match, Rule, listed, random_draw
from stannite.language.types import TupleType, without_arrays

_BINARY_OPERATORS: Final = {
    "+": ("add",),
    "-": ("subtract",),
    "*": ("multiply",),
    "/": ("divide", "mdivide_right"),
    "%": ("modulus",),
    "%/%": ("modulus",),
    "\\": ("mdivide_left",),
    ".*": ("elt_multiply",),
    "./": ("elt_divide",),
    "^": ("pow",),
    ".^": ("pow",),
    "<": ("logical_lt",),
    "<=": ("logical_lte",),
    ">": ("logical_gt",),
    ">=": ("logical_gte",),
    "==": ("logical_eq",),
    "!=": ("logical_neq",),
    "&&": ("logical_and",),
    "||": ("logical_or",),
}
UNARY_OPERATORS: Final = {"-": "minus", "+": "plus", "!": "logical_negation", "'": "transpose"}


@cache
def _table() -> dict[str, list[str | Rule]]:
    """Signatures stay text until their function is first called, which keeps start-up short."""
    table: dict[str, list[str | Rule]] = defaultdict(list)
    for names, entry in chain(builtin_functions.entries(), builtin_distributions.entries()):
        for name in names.split():
            table[name].append(entry)
    return dict(table)


def names() -> Collection[str]:
    return _table().keys()


def _expand(entry: str | Rule) -> Iterator[Rule]:
    if isinstance(entry, Rule):
        yield entry
        return
    for signature in entry.split("; "):
        if signature.startswith("~"):
            parameters, _, draw = signature[1:].partition(" -> ")
            yield random_draw(parameters, draw)
            continue
        yield listed(signature.removeprefix("*"))
        if signature.startswith("*"):
            containers = re.sub(r"\b(vec|vector|row_vector|matrix)\b", r"complex_\1", signature[1:])
            yield listed(containers.replace("real", "complex"))


@cache
def rules_of(name: str) -> tuple[Rule, ...]:
    """The rules of a built-in function or a binary operator."""
    if name in _BINARY_OPERATORS:
        return tuple(rule for function in _BINARY_OPERATORS[name] for rule in rules_of(function))
    return tuple(rule for entry in _table()[name] for rule in _expand(entry))


@lru_cache(maxsize=4096)
def resolve(name: str, arguments: Arguments) -> Match | None:
    """The signature that needs the fewest promotions; of several, the first in the table.

    None takes tuples, which leaves users free to overload `size` or `append_array` for their own.
    """
    if any(isinstance(without_arrays(argument), TupleType) for argument in arguments):
        return None
    matches = (match for rule in rules_of(name) if (match := rule.match(arguments)) is not None)
    return min(matches, key=lambda match: match.promotions, default=None)
