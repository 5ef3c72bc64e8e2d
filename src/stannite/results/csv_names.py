"""How Stan's CSV files spell a scalar: `M.2.1` for `M[2, 1]`, and `t.3:2.1` for `t[3].2[1]`."""

import re
from collections.abc import Sequence
from typing import Final, NamedTuple

_NUTS: Final = {
    "lp__": "lp",
    "accept_stat__": "accept_stat",
    "stepsize__": "step_size",
    "treedepth__": "tree_depth",
    "n_leapfrog__": "steps",
    "divergent__": "divergent",
    "energy__": "energy",
}
# The leading columns of each algorithm, and the statistic that each holds. None stands for a column of zeros.
STATISTIC_COLUMNS: Final[dict[str, dict[str, str | None]]] = {
    "nuts": {**_NUTS},
    "fixed_param": {"lp__": "lp", "accept_stat__": None},
    "laplace": {"log_p__": "lp", "log_q__": "lp_approx"},
    "pathfinder": {"lp_approx__": "lp_approx", "lp__": "lp"},
    "meanfield": {"lp__": None, "log_p__": "lp", "log_g__": "lp_approx"},
    "fullrank": {"lp__": None, "log_p__": "lp", "log_g__": "lp_approx"},
}

_COLUMN: Final = re.compile(r"([^\W\d]\w*)((?:[.:][1-9][0-9]{0,8})*(?:\.real|\.imag)?)")


class Scalar(NamedTuple):
    leaf: str  # such as `t.2`
    outer_axes: tuple[int, ...]
    position: tuple[int, ...]  # from 0


def parse_column(column: str) -> Scalar | None:
    if not (match := _COLUMN.fullmatch(column)):
        return None
    leaf, outer_axes, index = match[1], [], []
    for mark, word in re.findall(r"([.:])(\w+)", match[2]):
        if mark == "." and word.isdigit():
            index.append(int(word) - 1)
        else:
            leaf += f".{word}"
            outer_axes.append(len(index))
    return Scalar(leaf, tuple(outer_axes), tuple(index))


def spell_column(
    stem: str, slots: Sequence[str], outer_axes: Sequence[int], index: Sequence[int]
) -> tuple[str, list[int]]:
    """The name, and a key that sorts the scalars of one variable as CmdStan does."""
    name, key, start = stem, [], 0
    for slot, stop in zip([*slots, ""], [*outer_axes, len(index)], strict=True):
        name += "".join(f".{digit + 1}" for digit in index[start:stop])
        name += f":{slot}" if slot.isdigit() else f".{slot}" if slot else ""
        key += [*index[start:stop][::-1], int(slot) if slot.isdigit() else int(slot == "imag")]
        start = stop
    return name, key
