"""Numbers the places where compiled code reports, and turns its reports back into text."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from stannite.ir.expr import REAL, Expr
from stannite.ir.stmt import Severity, Site
from stannite.support.errors import Source, Span


class SiteTable:
    """A site's number counts from 1, so that 0 can mean success."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources
        self._numbers: dict[tuple[Site, tuple[bool, ...]], int] = {}

    def number(self, site: Site, values: Sequence[Expr]) -> int:
        return self._numbers.setdefault((site, tuple(v.kind is REAL for v in values)), len(self._numbers) + 1)

    def to_json(self) -> list[Any]:
        def place(span: Span | None) -> list[int] | None:
            return None if span is None else [self._sources.index(span.source), span.start, span.end]

        return [
            [site.text, site.severity.value, place(site.span), site.hint, reals]
            for site, reals in self._numbers
        ]


class Message(NamedTuple):
    text: str
    site: Site


class Sites:
    def __init__(self, stored: Sequence[Any], sources: Sequence[Source]) -> None:
        self._sites = [
            (Site(text, Severity(severity), place and Span(sources[place[0]], *place[1:]), hint), reals)
            for text, severity, place, hint, reals in stored
        ]

    def without_values(self, number: int) -> Message:
        """For a device that reports the site alone."""
        site, reals = self._sites[number - 1]
        text = site.text.format(*["…"] * len(reals))
        # The site of a `reject` has no words of its own, only those that name the loops around it.
        is_reject = not text.partition(" (with ")[0]
        return Message("the program called `reject`" * is_reject + text, site)

    def messages(self, log: Iterable[float]) -> Iterator[Message]:
        """A log holds each report's site number, then its values. A failure absorbs the reasons before it."""
        reason = ""
        entries = iter(log)
        for number in entries:
            site, reals = self._sites[int(number) - 1]
            values = [f"{next(entries):.6g}" if is_real else int(next(entries)) for is_real in reals]
            text = site.text.format(*values)
            if site.severity is Severity.REASON:
                reason += text
            elif site.severity is Severity.OUTPUT:
                yield Message(text, site)
            else:
                yield Message(reason + text, site)
                reason = ""
