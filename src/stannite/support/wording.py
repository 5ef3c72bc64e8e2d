"""Phrases that messages share."""

import difflib
from collections.abc import Iterable, Sequence


def quoted(labels: Iterable[str], limit: int = 12) -> str:
    shown: Sequence[str] = [f'"{label}"' for label in labels]
    rest = f" and {len(shown) - limit:,} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + rest


def did_you_mean(name: str, known: Iterable[str]) -> str:
    by_folded = {candidate.casefold(): candidate for candidate in known}
    close = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    return f"Did you mean `{by_folded[close[0]]}`? " if close else ""
