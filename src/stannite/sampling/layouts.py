"""What each row of a run's draws holds. A checkpoint keeps it, so its draws are read without the compiler."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from stannite.bound.model import BoundModel
from stannite.bound.tables import Shaped, shaped
from stannite.compiler import interface
from stannite.inference.nuts.state import Statistic
from stannite.results.tuples import OuterAxes
from stannite.sampling.leaves import outer_axes


class Layout(NamedTuple):
    """The statistics come first, under the names that a fit gives them."""

    statistics: Sequence[str]
    variables: Sequence[Shaped]
    outer_axes: OuterAxes

    @property
    def width(self) -> int:
        return len(self.statistics) + sum(math.prod(each.shape) for each in self.variables)


def layout_of(target: BoundModel, keep: Sequence[str] | None) -> Layout:
    return Layout(
        ["steps" if each is Statistic.LEAPFROG_STEPS else each.name.lower() for each in Statistic],
        shaped(target.scales.columns(keep)),
        outer_axes(interface.outputs(target.binding.program)),
    )
