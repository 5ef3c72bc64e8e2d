"""The statements for one row: its log chance, which may be censored and weighted, its mean and a draw."""

from collections.abc import Callable, Collection
from dataclasses import replace

from stannite.formula.families.laws import Law, Truncated, UnavailableError, Values, operand
from stannite.formula.families.row_data import CENSORING
from stannite.formula.stan.text import block


def log_chance(
    law: Law, y: str, values: Values, kinds: Collection[int] | None, is_open: bool, start: str
) -> list[str]:
    """`kinds` are the codes of censoring in the training rows. If `is_open`, rows may have others too."""

    def statement(text: str) -> str:
        return f"{start}{values['weights']} * {operand(text)};" if "weights" in values else f"{start}{text};"

    if kinds is None:
        return [statement(law.log_density(y))]
    before = []
    if isinstance(law, Truncated):
        before.append(f"real log_within = {law.log_normalizer};")
        law = replace(law, log_within="log_within")
    chances: dict[str, Callable[[], str]] = {
        "none": lambda: law.log_density(y),
        "right": lambda: law.log_mass(y, None),
        "left": lambda: law.log_mass(None, y),
    }
    if "rcens" in values:
        chances["interval"] = lambda: law.log_mass(y, str(values["rcens"]))
    lines: list[str] = []
    for kind, chance in chances.items():
        if CENSORING[kind] in kinds or is_open:
            try:
                text = statement(chance())
            except UnavailableError:
                if CENSORING[kind] in kinds:
                    raise
                text = f'reject("The family has no function for {kind} censoring.");'
            heading = f"{'} else ' * bool(lines)}if ({values['cens']} == {CENSORING[kind]}) {{"
            lines += [heading + f"  // {kind}-censored" * (kind != "none"), f"  {text}"]
    return [*before, *lines, "}"]


def unless_missing(y: str, into: str, lines: list[str]) -> list[str]:
    return [f"if (is_nan({y})) {into} = not_a_number();", *block("else", lines)]


def mean(law: Law, into: str, width: int) -> list[str]:
    """A `width` of 0 is a real, and any other a row of a matrix."""
    return [f"{into} = ({law.mean()})';" if width else f"{into} = {law.mean()};"]


def draw(law: Law, into: str, width: int) -> list[str]:
    return [f"vector[{width}] drawn;", *law.draw("drawn"), f"{into} = drawn';"] if width else law.draw(into)
