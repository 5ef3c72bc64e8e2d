"""Chooses how each stage is launched, from the data's sizes and the built kernel's limits.

The number of chains plays no part, so a chain's sums are the same whichever chains run beside it.
"""

from collections.abc import Mapping
from typing import Any, Final, NamedTuple

from stannite.backends.opencl.kernels import FAN
from stannite.backends.sizes import Sizes

_SIZE: Final = {True: 128, False: 256}  # of a work-group, by whether the kernel passes over the data
_SHARE_IN_ONE_GROUP: Final = 2  # iterations of each work-item, beyond which a launch of its own is quicker
_USUAL_SHARE: Final = (
    8  # iterations of each work-item of a team, so that adding up is a small part of its work
)
_ENOUGH_ITEMS: Final = 1 << 14  # to keep a large device busy with a few chains
_MOST_GROUPS: Final = 1 << 16


class Launch(NamedTuple):
    first: int
    last: int
    groups: int  # for each chain


class Geometry(NamedTuple):
    size: int
    scratch_bytes: int
    widths: list[int]  # of the teams of each stage that has them
    launches: list[Launch]


def _power_of_two_above(number: int) -> int:
    return 1 << max(0, number - 1).bit_length()


def geometry(kernel: Mapping[str, Any], sizes: Sizes, largest_group: int, local_bytes: int) -> Geometry:
    def scratch(size: int) -> int:
        return 8 * max(1, kernel["sums"] * (size + FAN))

    size = _SIZE[kernel["heavy"]]
    while size > 1 and (size > largest_group or scratch(size) > local_bytes):
        size //= 2
    widths, launches = [], list[Launch]()
    joinable = False
    for stage in kernel["stages"]:
        tasks, items = sizes.tasks[stage], sizes.items[stage]
        width = 1
        short = tasks == 1 or tasks * items <= _SHARE_IN_ONE_GROUP * size
        if stage in kernel["teams"]:
            to_fill = (size if short else _ENOUGH_ITEMS) // _power_of_two_above(tasks)
            width = min(
                size, _power_of_two_above(items), max(to_fill, _power_of_two_above(items // _USUAL_SHARE))
            )
            widths.append(width)
        if short and joinable:
            launches[-1] = launches[-1]._replace(last=stage)
        else:
            launches.append(
                Launch(stage, stage, 1 if short else min(_MOST_GROUPS, -(-tasks * width // size)))
            )
        joinable = short
    return Geometry(size, scratch(size), widths, launches)
