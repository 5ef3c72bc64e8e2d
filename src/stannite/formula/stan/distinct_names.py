"""Names for draws, where brms's spelling would give two labels one name."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Final

_WORDS: Final = {" ": "SP", ".": "DOT", "_": "US", ",": "COMMA", "<": "LT", ">": "GT", "+": "P", "-": "M"}
_WORDS.update(dict.fromkeys("()", ""))


def letters_and_digits(text: str) -> str:
    return re.sub(r"[\W_]", "", text)


def distinct_names(
    texts: Sequence[str], spell: Callable[[str], str], known: Mapping[str, str] | None = None
) -> list[str]:
    """As `spell` has them, but where names clash or are empty, the characters that it drops are spelled out.

    So `ab` and `a b` give `ab` and `aSPb`. Equal texts keep one name, and so do those that are `known`.
    """
    known = known or {}
    name_of = {text: spell(text) for text in texts} | dict(known)
    uses, reserved = Counter(name_of.values()), set(known.values())
    clashing = [
        text
        for text, name in name_of.items()
        if text not in known and (name in reserved or (name != text and (uses[name] > 1 or not name)))
    ]
    taken = {name_of[text] for text in name_of.keys() - set(clashing)}
    for text in sorted(clashing):
        stem = "".join(spell(sign) or _WORDS.get(sign, f"u{ord(sign):x}") for sign in text)
        names = (f"{stem}{number}" if number > 1 else stem for number in count(1))
        name_of[text] = next(name for name in names if name and name not in taken)
        taken.add(name_of[text])
    return [name_of[text] for text in texts]
