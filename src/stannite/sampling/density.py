"""Presents a target to the algorithms, which know nothing of Stan."""

from collections.abc import Callable, Sequence
from typing import Final

import numpy as np
from numpy.typing import NDArray

from stannite.backends.engine import POSITION, Engine
from stannite.backends.machine import Arrays, Output
from stannite.bound.binding import load_algorithm
from stannite.bound.model import BoundModel
from stannite.bound.scales import Leaves
from stannite.compiler.driver import Job
from stannite.errors import StartError
from stannite.ir.program import Plan
from stannite.sampling.progress import Watch

_DRAWS_CHECKED: Final = 12


class TargetDensity:
    """A target as an algorithm wants it, with the initial values of each chain."""

    def __init__(
        self, target: BoundModel, inits: Sequence[Leaves], threads: int, watch: Watch | None = None
    ) -> None:
        self._watch = watch
        self.target = target
        self.inits = inits
        self.threads = threads
        self.outputs = [Output() for _ in inits]
        self.printed: list[str] = []  # by `evaluate`
        self.evaluations = 0

    @property
    def dim(self) -> int:
        return self.target.dim

    @property
    def data_size(self) -> int:
        """What a gradient reads, which is only the distinct rows where rows repeat."""
        binding = self.target.binding
        shares = (each.rows_left / each.rows for each in binding.repeats(self.target.job))
        return int(min(shares, default=1) * sum(array.size for array in binding.arrays.values()))

    def initial_point(self, chain_position: int, random: NDArray[np.float64], /) -> NDArray[np.float64]:
        given = self.inits[chain_position]
        return self.target.scales.unconstrain_leaves(given, random) if given else random

    def evaluate(self, points: NDArray[np.float64], /) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        self.evaluations += len(points)
        log_densities, gradients = self.target.evaluate(points, self.printed)
        if self._watch:
            self._watch(log_densities)
        return log_densities, gradients

    def is_accurate(self, draws: Callable[[], NDArray[np.float64]], /, *, settled: bool) -> bool:
        if self.target.choice.precision == "double" or not len(rows := draws()):
            return True
        spread = np.unique(np.linspace(0, len(rows) - 1, _DRAWS_CHECKED, dtype=int))
        return self.target.seating.keeps(rows[spread], settled=settled)

    def explain_failure(self, point: NDArray[np.float64], /) -> StartError:
        binding = self.target.binding
        machine = binding.load(Job.DIAGNOSIS).machine(1, 1)
        machine.write(POSITION, 0, point)
        (reason,) = machine.run()
        start = "No valid starting point was found. At the last one tried,"
        cure = "Declare the bounds that each parameter needs, or pass starting values."
        if reason:
            return StartError(f"{start} {reason.text}.", reason.site.span, reason.site.hint or cure)
        (log_density,), (gradient,) = self.evaluate(point[np.newaxis])
        culprits = np.flatnonzero(~np.isfinite(gradient))
        if not (np.isfinite(log_density) and len(culprits)):
            return StartError(
                f"{start} the log density is {log_density}, though each term is finite.", hint=cure
            )
        parameter, element = binding.parameter_at(int(culprits[0]))
        return StartError(
            f"{start} the gradient for `{parameter.name}` (unconstrained element {element}) "
            f"is {gradient[culprits[0]]}.",
            parameter.span,
            "Look for a function of it at a point with no derivative, such as `sqrt` at 0, or one that overflows.",
        )

    def engine(self, name: str, build_plan: Callable[[], Plan], arrays: Arrays, chains: int, /) -> Engine:
        algorithm = load_algorithm(self.target.choice.backend, name, build_plan, arrays)
        engine, self.outputs = self.target.gradient.engine(algorithm, chains, self.threads)
        return engine
