"""Layout of Stan source: blocks, declarations and comments."""

import math
import re
from collections.abc import Iterable

from stannite.formula.families import Support
from stannite.formula.priors import stan_number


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


def constraint(lower: float, upper: float) -> str:
    ends = [
        f"{name}={stan_number(end)}"
        for name, end in (("lower", lower), ("upper", upper))
        if math.isfinite(end)
    ]
    return f"<{', '.join(ends)}>" if ends else ""


def row_declaration(name: str, support: Support) -> str:
    bounds = constraint(support.lower, support.upper)
    return f"array[N] int{bounds} {name};" if support.integer else f"vector{bounds}[N] {name};"
