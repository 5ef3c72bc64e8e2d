"""Stan source for a likelihood: the functions that it calls, and its long lines."""

import re
from collections.abc import Iterable, Iterator
from typing import Final

from stannite.formula.families.laws import SHARED_FUNCTIONS

_WIDTH: Final = 100
_DEFINITION: Final = re.compile(r"^(?://.*\n)*(?:real|vector) (\w+)\((?:.|\n)*?^}", re.MULTILINE)
_CALL: Final = re.compile(r"(\w+)\(")
# Where a line may break, the loosest first.
_BREAKS: Final = ("(?<=,) ", " (?=[?:] )", " (?=[-+] )", " (?=[*/|] )")


def called_functions(lines: Iterable[str], definitions: str) -> list[str]:
    """Each definition comes after those that it calls."""
    known = {found[1]: found[0] for found in _DEFINITION.finditer(SHARED_FUNCTIONS + definitions)}

    def visit(text: str) -> Iterator[str]:
        for name in _CALL.findall(text):
            if definition := known.pop(name, None):
                yield from visit(definition)
                yield definition

    return list(visit("\n".join(lines)))


def wrapped(lines: Iterable[str]) -> list[str]:
    return [piece for line in lines for piece in _wrap(line, len(line) - len(line.lstrip()) + 4)]


def _wrap(line: str, indent: int) -> list[str]:
    """Break at the outermost and loosest operators, and fill each line with as many pieces as fit."""
    if len(line) <= _WIDTH:
        return [line]
    ranks = {
        found.start(): (
            sum(map(line[: found.start()].count, "([")) - sum(map(line[: found.start()].count, ")]")),
            rank,
        )
        for rank, pattern in enumerate(_BREAKS)
        for found in re.finditer(pattern, line)
        if line[: found.start()].strip()
    }
    if not ranks:
        return [line]
    places = sorted(place for place, rank in ranks.items() if rank == min(ranks.values()))
    filled = [line[: places[0]]]
    for start, end in zip(places, [*places[1:], len(line)], strict=True):
        if len(filled[-1]) + end - start <= _WIDTH:
            filled[-1] += line[start:end]
        else:
            filled.append(" " * indent + line[start + 1 : end])
    return [piece for part in filled for piece in _wrap(part, indent + 4)]
