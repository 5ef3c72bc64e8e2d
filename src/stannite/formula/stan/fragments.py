"""Fragments of a program, which say what they define and use. A program takes those that it needs."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Final, NamedTuple, TypeVar

from stannite.formula.stan.text import names_in

T = TypeVar("T")
_FUNCTION: Final = re.compile(r"^(?://.*\n)*(?:real|vector) (\w+)\((?:.|\n)*?^}", re.MULTILINE)


class Fragment(NamedTuple):
    """The `lines` that define one variable or function, and the other names that they use."""

    defines: str
    lines: Sequence[str]
    uses: Sequence[str]

    @classmethod
    def of(cls, defines: str, lines: Sequence[str]) -> "Fragment":
        """For text from a template or from the user, which alone knows the names in it."""
        return cls(defines, lines, [name for name in names_in(lines) if name != defines])


class CircularError(Exception):
    """Its argument is a name that depends on itself."""


def required(
    uses: Collection[str],
    offered: Mapping[str, T],
    fragment_of: Callable[[T], Fragment],
    in_order_of_use: bool = False,
) -> dict[str, Fragment]:
    """The fragments that define some names, each after those that it uses, and otherwise in the order offered."""
    done: dict[str, Fragment] = {}

    def visit(names: Collection[str], waiting: tuple[str, ...]) -> None:
        for name in names if in_order_of_use else offered:
            if name in names and name in offered and name not in done:
                if name in waiting:
                    raise CircularError(name)
                fragment = fragment_of(offered[name])
                visit(dict.fromkeys(fragment.uses), (*waiting, name))
                done[name] = fragment

    visit(dict.fromkeys(uses), ())
    return done


def called_functions(lines: Iterable[str], source: str) -> list[str]:
    """The definitions, from a source of Stan functions, that some text needs."""
    offered = {found[1]: found for found in _FUNCTION.finditer(source)}
    called = required(
        names_in(lines), offered, lambda found: Fragment.of(found[1], found[0].split("\n")), True
    )
    return ["\n".join(fragment.lines) for fragment in called.values()]
