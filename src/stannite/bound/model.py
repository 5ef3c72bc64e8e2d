"""What algorithms run on. `stannite.target.Target` is its public face."""

from stannite.arrays import Floats
from stannite.backends.machine import Loaded
from stannite.bound.accuracy import Evaluations
from stannite.bound.binding import Binding
from stannite.bound.placing import Choice, Placer
from stannite.bound.scales import Scales
from stannite.bound.seating import Seating
from stannite.compiler.driver import Job
from stannite.data import Values, read_data
from stannite.language import tree


class BoundModel:
    def __init__(self, binding: Binding, placer: Placer, *, jacobian: bool = True) -> None:
        self.binding, self.placer, self.dim = binding, placer, binding.dim
        self.job = Job.GRADIENT if jacobian else Job.GRADIENT_WITHOUT_JACOBIAN
        self.seating = Seating(binding, placer, self.job)
        self.scales = Scales(binding, self.seating.load_quantities)

    @property
    def choice(self) -> Choice:
        return self.seating.current.choice

    @property
    def gradient(self) -> Loaded:
        return self.seating.current.evaluate.loaded

    def evaluate(self, rows: Floats, printed: list[str]) -> Evaluations:
        return self.seating.current.evaluate(rows, printed)


def bind(
    program: tree.Program,
    values: Values,
    request: str,
    precision: str,
    seed: int,
    jacobian: bool = True,
    chains: int = 4,
    sampling: bool = True,
) -> BoundModel:
    """`chains` is how many the cost model should expect."""
    placer = Placer(request, precision, chains, sampling=sampling)
    binding = Binding(program, read_data(program, values), seed, placer.run_once)
    return BoundModel(binding, placer, jacobian=jacobian)
