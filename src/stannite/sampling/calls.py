"""All that decides a run's draws, in a form that can be saved or sent to a worker."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final, NamedTuple

from stannite.bound.scales import Leaves
from stannite.errors import Source
from stannite.inference import Settings
from stannite.results.contents import Attachment

# Comments and strings are matched only to be passed over.
_INCLUDE: Final = re.compile(
    r'//[^\n]*|/\*.*?\*/|"[^"\n]*"|(#include\s+(?:"[^"\n]*"|<[^>\n]*>|\S+))', re.DOTALL
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Call:
    source: Source  # with what it includes
    stancode: str  # as the user wrote it
    data: Mapping[str, Any]
    settings: Settings
    inits: Sequence[Leaves]  # for each chain
    keep: Sequence[str] | None
    fixed: bool  # the parameters do not move, or there are none
    devices: Sequence[str]  # as they were asked for
    precision: str
    threads: int | None  # for each chain


class Origin(NamedTuple):
    """What wrote the program. It names what has changed since an earlier attachment, in the user's terms."""

    attachment: Attachment
    changes_since: Callable[[Attachment], list[str]]


def with_includes(sources: Sequence[Source]) -> Source:
    """One text, from a program's sources in the order in which they were read."""

    def expanded(rest: Iterator[Source]) -> str:
        return _INCLUDE.sub(lambda found: f"{expanded(rest)}\n" if found[1] else found[0], next(rest).text)

    return Source(sources[0].name, expanded(iter(sources)))
