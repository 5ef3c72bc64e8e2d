"""All that is known of a run but its draws: the state of each chain, and what each row of draws holds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from stannite.compiler import interface
from stannite.inference import Settings
from stannite.inference.nuts.snapshots import Snapshot
from stannite.inference.nuts.state import Statistic
from stannite.results.draws import OuterAxes
from stannite.runs.leaves import outer_axes
from stannite.runtime import transforms
from stannite.runtime.model import BoundModel
from stannite.runtime.selection import DeviceAssignment
from stannite.runtime.transforms import Shaped, shaped
from stannite.support.errors import StanniteError


@dataclass
class Log:
    """What a chain has had to say."""

    printed: str = ""
    generated: str = ""  # printed while the variables of draws were computed
    rejections: list[str] = field(default_factory=list)  # the first few
    lost_in_warmup: int = 0  # draws whose generated quantities are NaN
    lost: int = 0
    first_loss: str = ""
    notes: list[str] = field(default_factory=list)


class Record(NamedTuple):
    snapshot: Snapshot
    assignment: DeviceAssignment
    log: Log
    seconds: dict[str, float]  # of all the chains that ran with it

    def is_complete(self, settings: Settings) -> bool:
        return (
            self.snapshot.delivered == settings.kept and self.snapshot.tally.iteration == settings.iterations
        )


class Progress(NamedTuple):
    """Both are by a chain's place in the fit."""

    records: dict[int, Record]
    failures: dict[int, StanniteError]

    def is_over(self, member: int, settings: Settings) -> bool:
        return member in self.failures or (
            member in self.records and self.records[member].is_complete(settings)
        )


class Layout(NamedTuple):
    """A checkpoint keeps it, so its draws are read without the compiler. The statistics come first,
    under the names that a fit gives them."""

    statistics: Sequence[str]
    variables: Sequence[Shaped]
    outer_axes: OuterAxes

    @property
    def width(self) -> int:
        return len(self.statistics) + sum(math.prod(each.shape) for each in self.variables)


def layout_of(model: BoundModel, keep: Sequence[str] | None) -> Layout:
    return Layout(
        ["steps" if each is Statistic.LEAPFROG_STEPS else each.name.lower() for each in Statistic],
        shaped(transforms.kept_columns(model, keep)),
        outer_axes(interface.outputs(model.program)),
    )
