"""All that is known of a chain, but for its draws."""

from dataclasses import dataclass, field
from typing import NamedTuple

from stannite.errors import StanniteError
from stannite.inference import Settings
from stannite.inference.nuts.snapshots import Snapshot
from stannite.sampling.plans import Plan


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
    plan: Plan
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
