"""Phrases that messages share."""

from collections.abc import Iterable, Sequence
from typing import Final

_LONGEST_COMPARED: Final = 80


def quoted(labels: Iterable[str], limit: int = 12) -> str:
    shown: Sequence[str] = [f'"{label}"' for label in labels]
    rest = f" and {len(shown) - limit:,} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + rest


def did_you_mean(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """The start of a hint, or "" if no name is close. `cutoff` is the least similarity, from 0 to 1."""
    from difflib import get_close_matches  # only a mistake pays for the import

    if len(name) > _LONGEST_COMPARED:
        return ""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    close = get_close_matches(name.casefold(), by_folded, n=1, cutoff=cutoff)
    return f"Did you mean `{by_folded[close[0]]}`? " if close else ""
