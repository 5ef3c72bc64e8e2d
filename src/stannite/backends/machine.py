"""What the rest of the package sees of a back end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple, Protocol, TypeAlias

from numpy.typing import ArrayLike, NDArray

from stannite.backends.cache import Artifact
from stannite.backends.engine import Engine
from stannite.backends.sites import Message, Sites
from stannite.backends.sizes import Sizes
from stannite.ir.program import Plan
from stannite.ir.stmt import Severity
from stannite.support.errors import SamplingError, Source

Arrays: TypeAlias = Mapping[str, NDArray[Any]]  # shared buffers by name, flat

_REJECTIONS_KEPT: Final = 5


class Batch(NamedTuple):
    """Each array has a row for each draw, and holds 64-bit numbers of its buffer's kind.

    `inputs` fill state buffers. The `places` of the buffer `source` go side by side into `results`.
    """

    inputs: Mapping[str, NDArray[Any]]
    source: str
    places: Sequence[slice]
    results: NDArray[Any]


@dataclass
class Outcome:
    """What the draws printed, in order, and why some were rejected. The results of those are arbitrary."""

    printed: list[str] = field(default_factory=list)
    rejected: dict[int, Message] = field(default_factory=dict)


@dataclass
class Output:
    """What one chain has printed, and the first of its rejections."""

    printed: list[str] = field(default_factory=list)
    rejections: list[Message] = field(default_factory=list)

    def record(self, messages: Sequence[Message]) -> None:
        """A fatal one is raised."""
        for message in messages:
            if message.site.severity is Severity.OUTPUT:
                self.printed.append(message.text)
            elif message.site.severity is Severity.FATAL:
                raise SamplingError(f"The program called `fatal_error`: {message.text}", message.site.span)
            elif len(self.rejections) < _REJECTIONS_KEPT:
                self.rejections.append(message)


class Step(NamedTuple):
    name: str
    stages: list[int]
    launches: int = 0
    # Of a stage on the host: a buffer's name, and its bytes for a chain.
    transfers: Sequence[tuple[str, int]] = ()
    seconds: float | None = None


class Machine(Protocol):
    """The state of some chains, for one loaded plan."""

    outputs: list[Output]

    def write(self, name: str, chain: int, values: ArrayLike) -> None:
        """Set the first elements of one chain's state buffer."""

    def write_all(self, name: str, rows: NDArray[Any]) -> None:
        """Set a whole state buffer, from a row for each chain."""

    def read_all(self, name: str) -> NDArray[Any]:
        """A copy of a state buffer, with a row for each chain."""

    def run(self) -> list[Message | None]:
        """Run the stages once for each chain, and say why each was rejected, if it was."""


class Loaded(Protocol):
    """A compiled plan whose `prepare` has run."""

    manifest: dict[str, Any]
    arrays: Arrays  # those that it was given, and those that it exported
    printed: str
    sizes: Sizes
    sites: Sites

    def steps(self, chains: int, position: ArrayLike | None = None) -> list[Step]:
        """What one run consists of. Given a position, each step is timed there."""

    def require_room(self, chains: int, more: int = 0) -> None:
        """Raises `DeviceMemoryError` unless that many chains fit, each with `more` bytes beside the model's own."""

    def machine(self, chains: int, threads: int) -> Machine:
        """`threads` is for each chain, on a CPU."""

    def engine(self, algorithm: Any, chains: int, threads: int) -> tuple[Engine, list[Output]]:
        """This model with an algorithm that the same back end has loaded."""


class Backend(Protocol):
    @property
    def narrow(self) -> bool:
        """Whether its dense routines work in single precision."""

    @property
    def identity(self) -> Any:
        """What its compiled code depends on, for the key of the cache."""

    def compile(
        self, plan: Plan, sources: Sequence[Source], *, algorithm: bool = False, profiled: bool = False
    ) -> Artifact: ...

    def load(self, artifact: Artifact, sources: Sequence[Source], arrays: Arrays) -> Loaded:
        """Raises `DataError` if a check in `prepare` fails."""
