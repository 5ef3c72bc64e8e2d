"""Runs the draws of a batch as the chains of a device, as many to a launch as memory allows."""

import threading
from itertools import pairwise
from typing import Final

import numpy as np

from stannite.backends.machine import Batch, Outcome
from stannite.backends.opencl.machine import DeviceMachine
from stannite.backends.opencl.runtime import DeviceProgram

_VALUES_IN_A_LAUNCH: Final = 1 << 24
_MOST_DRAWS: Final = 4096
_MOST_DRAWS_BESIDE_THE_HOST: Final = 64  # each of them has memory there too


class DeviceBatches:
    """Keeps its machines, since setting one up can take longer than its draws do."""

    def __init__(self, program: DeviceProgram) -> None:
        self.program = program
        most = _MOST_DRAWS_BESIDE_THE_HOST if program.host_steps else _MOST_DRAWS
        self._most = max(1, min(most, _VALUES_IN_A_LAUNCH // max(1, sum(program.sizes.lengths.values()))))
        # Of doubling sizes, so all take at most thrice the largest.
        self._machines: dict[int, DeviceMachine] = {}
        self._lock = threading.Lock()

    def __call__(self, batch: Batch) -> Outcome:
        together = min(self._most, 1 << max(0, len(batch.results) - 1).bit_length())
        with self._lock:
            if together not in self._machines:
                self._machines[together] = self.program.machine(together, 1)
            return _run(self._machines[together], batch)


def _run(machine: DeviceMachine, batch: Batch) -> Outcome:
    outcome, together = Outcome(), machine.chains
    places = [range(machine.lengths[batch.source])[place] for place in batch.places]
    is_one_run = bool(places) and all(one.stop == other.start for one, other in pairwise(places))
    for start in range(0, len(batch.results), together):
        results = batch.results[start : start + together]
        for name, values in batch.inputs.items():
            machine.write_all(name, values[start : start + together])
        reasons = machine.run()[: len(results)]
        outcome.rejected |= {start + at: reason for at, reason in enumerate(reasons) if reason}
        if is_one_run:
            machine.read_into(batch.source, places[0].start, results)
        else:
            buffer = machine.read_all(batch.source)[: len(results)]
            np.concatenate(
                [buffer[:, :0], *(buffer[:, place] for place in batch.places)], axis=1, out=results
            )
        for at, output in enumerate(machine.outputs if machine.hosts else ()):
            outcome.printed += output.printed if at < len(results) else ()
            output.printed.clear()
    return outcome
