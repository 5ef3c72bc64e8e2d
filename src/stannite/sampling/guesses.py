"""Starting values from whoever wrote the program, who knows the scale of its parameters but not all that is valid."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Final

import numpy as np

from stannite.arrays import Floats
from stannite.bound.model import BoundModel
from stannite.bound.scales import Leaves
from stannite.inference import Settings
from stannite.inference.initialization import chain_generator
from stannite.sampling.streams import Stream, random_stream

_DAMPINGS: Final = [4.0**-power for power in range(16)]
_HARMLESS_FALL: Final = 100.0  # of the log density


@dataclass(frozen=True)
class Guess:
    """`draw` takes a generator, each parameter's shape, and a damping: the less that is, the safer the values."""

    draw: Callable[[np.random.Generator, Mapping[str, tuple[int, ...]], float], Leaves]


def guessed_starts(guess: Guess, target: BoundModel, settings: Settings) -> list[Leaves]:
    """For each start, the least damped values at which the log density is of the order of that at the safest."""
    ids = settings.ids[:: settings.chains // settings.starts]
    parameters = target.binding.program.parameters
    shapes = {
        each.field.name: each.shape for each in target.binding.columns if each.field.declaration in parameters
    }
    # What the guess leaves out is where the chain will first try it.
    random = [
        settings.init_radius * chain_generator(settings, each).uniform(-1, 1, target.dim) for each in ids
    ]

    def attempt(damping: float) -> tuple[list[Leaves], Floats]:
        starts = [
            guess.draw(random_stream(settings.seed, Stream.STARTS, each), shapes, damping) for each in ids
        ]
        stacked = {name: np.array([start[name] for start in starts]) for name in starts[0]}
        found = target.evaluate(target.scales.unconstrain_leaves(stacked, np.array(random)), [])
        return starts, np.where(found.finite, found.log_density, -np.inf)

    chosen, safest = attempt(_DAMPINGS[-1])
    least = safest - np.maximum(np.abs(safest), _HARMLESS_FALL)
    pending = np.ones(len(ids), bool)
    for damping in _DAMPINGS[:-1]:
        starts, log_densities = attempt(damping)
        for place in np.flatnonzero(pending & (log_densities > least)):
            chosen[place], pending[place] = starts[place], False
        if not pending.any():
            break
    return chosen
