"""Stan source as text: the names of a model's parts, in Stan, priors and draws, and the layout of blocks."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, KeysView, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import count
from typing import Final, NamedTuple

from stannite.tables.factors import collation_key

_WORDS: Final = {" ": "SP", ".": "DOT", "_": "US", ",": "COMMA", "<": "LT", ">": "GT", "+": "P", "-": "M"}
_WORD = re.compile(r"[A-Za-z_]\w*")
_TYPE = re.compile(r"int|real|complex|tuple|simplex|\w*(vector|matrix|ordered)|cholesky_factor_co(rr|v)")
_WIDTH: Final = 100
# Where a line may break, the loosest first.
_BREAKS: Final = ("(?<=,) ", " (?=[?:] )", " (?=[-+] )", " (?=[*/|] )")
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


@dataclass(slots=True)
class Code:
    """Lines for each block. `functions` holds whole definitions, and each is written once.

    `priors` add to `lprior`, after all transformed parameters. `model` follows the likelihood, and
    stays when only the prior is sampled. `from_predictors` end the generated quantities, and may name predictors.
    """

    functions: list[str] = field(default_factory=list)
    transformed_data: list[str] = field(default_factory=list)
    parameters: list[str] = field(default_factory=list)
    transformed_parameters: list[str] = field(default_factory=list)
    priors: list[str] = field(default_factory=list)
    model: list[str] = field(default_factory=list)
    generated_quantities: list[str] = field(default_factory=list)
    from_predictors: list[str] = field(default_factory=list)

    def __iadd__(self, other: "Code") -> "Code":
        for part in fields(self):
            getattr(self, part.name).extend(getattr(other, part.name))
        return self

    def __add__(self, other: "Code") -> "Code":
        return Code(*(getattr(self, part.name) + getattr(other, part.name) for part in fields(self)))


def block(heading: str, lines: Iterable[str]) -> list[str]:
    """Nothing at all if there are no lines."""
    body = [f"  {line}" for line in lines]
    return [f"{heading} {{".lstrip(), *body, "}"] if body else []


def join_blocks(*blocks: Iterable[str]) -> str:
    return "".join(f"{line}\n" for lines in blocks for line in lines)


def comment(text: str) -> str:
    """One line of plain ASCII, so that nothing a user wrote can end the comment."""
    return "// " + re.sub(r"[^ -~]|[\\#]", "?", " ".join(text.split()))


def commented(line: str, text: str) -> str:
    return f"{line}  {comment(text)}"


def declaration(stan_type: str, name: str, about: str = "") -> str:
    return commented(f"{stan_type} {name};", about) if about else f"{stan_type} {name};"


def constraint(lower: float, upper: float) -> str:
    ends = [
        f"{name}={stan_number(end)}"
        for name, end in (("lower", lower), ("upper", upper))
        if math.isfinite(end)
    ]
    return f"<{', '.join(ends)}>" if ends else ""


class PriorNumber(float):
    """A number in a default prior that follows the table. It is data, so that the program stays the same."""

    name: str
    about: str

    def __new__(cls, name: str, value: float, about: str) -> "PriorNumber":
        number = super().__new__(cls, value)
        number.name, number.about = name, about
        return number


def stan_number(value: float) -> str:
    """Large whole numbers stay real, since Stan's integers have 32 bits."""
    if isinstance(value, PriorNumber):
        return value.name
    return str(int(value)) if float(value).is_integer() and abs(value) < 1e9 else repr(float(value))


def identifier(name: str) -> str:
    """Spell by its number each character that a Stan name cannot hold."""
    return re.sub(r"[^A-Za-z0-9_]", lambda found: f"u{ord(found.group()):x}", name)


def names_in(lines: Iterable[str]) -> KeysView[str]:
    """The words of some Stan text, outside its comments, in the order in which they first occur."""
    return dict.fromkeys(word for line in lines for word in _WORD.findall(re.sub(r"//.*", "", line))).keys()


def declared_names(lines: Iterable[str], depth: int = 0) -> list[str]:
    """The variables that some Stan text declares, within at most `depth` pairs of braces."""
    text = re.sub(r'"[^"]*"|//.*|/\*[\s\S]*?\*/', "", "\n".join(lines))
    names, level = [], 0
    for statement, end in re.findall(r"([^;{}]*)([;{}])", text):
        bare, count = statement, 1
        while count:
            bare, count = re.subn(r"\[[^][]*\]|\([^()]*\)|<[^<>]*>", " ", bare)
        kind, _, rest = re.sub(r"^\s*array\b", "", bare).strip().replace("\n", " ").partition(" ")
        if level <= depth and _TYPE.fullmatch(kind):
            names += [declared.partition("=")[0].strip() for declared in rest.split(",")]
        level += {"{": 1, "}": -1, ";": 0}[end]
    return [name for name in names if _WORD.fullmatch(name)]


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
