"""The names of a model's parts: in Stan, in priors and in draws."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Final, NamedTuple

from stannite.formula.stan.text import identifier
from stannite.tables.factors import collation_key

_WORDS: Final = {" ": "SP", ".": "DOT", "_": "US", ",": "COMMA", "<": "LT", ">": "GT", "+": "P", "-": "M"}
_WORDS.update(dict.fromkeys("()", ""))


class Address(NamedTuple):
    class_: str
    dpar: str = ""
    group: str = ""
    coef: str = ""
    resp: str = ""
    nlpar: str = ""

    @property
    def generalizations(self) -> Iterator["Address"]:
        """Itself, then the addresses that it inherits from."""
        yield from dict.fromkeys([self, self._replace(coef=""), self._replace(coef="", group="")])

    @property
    def sort_key(self) -> list[str]:
        return list(
            map(collation_key, (self.resp, self.dpar, self.nlpar, self.class_, self.group, self.coef))
        )

    def __str__(self) -> str:
        return ", ".join(f'{name.rstrip("_")} "{value}"' for name, value in self._asdict().items() if value)


@dataclass(frozen=True, slots=True)
class Scope:
    """Whose part this is. `resp` is empty in a model of one response; `rows` names their count in Stan."""

    resp: str = ""
    dpar: str = ""
    nlpar: str = ""
    rows: str = "N"

    @property
    def prefix(self) -> str:
        """As in the reported `b_sigma_y1_x`; empty for the mean of a single response."""
        return "_".join(filter(None, ["" if self.dpar == "mu" else self.dpar, self.resp, self.nlpar]))

    @property
    def variable(self) -> str:
        """The Stan variable of the parameter itself: `mu`, `sigma_y1` or `nlp_a`."""
        return self.name("nlp") if self.nlpar else identifier("_".join(filter(None, [self.dpar, self.resp])))

    def name(self, stem: str) -> str:
        """A Stan name that no other scope has, such as `X_sigma`."""
        return identifier(self.reported(stem))

    def reported(self, stem: str, *rest: str) -> str:
        """A name as brms reports it: `reported("b", "x")` is `b_x` or `b_sigma_x`."""
        return "_".join(filter(None, [stem, self.prefix, *rest]))

    def address(self, class_: str, coef: str = "", group: str = "") -> Address:
        return Address(class_, "" if self.dpar == "mu" else self.dpar, group, coef, self.resp, self.nlpar)

    def of(self, dpar: str) -> "Scope":
        """Another parameter of the same response; `of("")` is the response itself."""
        return replace(self, dpar=dpar, nlpar="")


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
