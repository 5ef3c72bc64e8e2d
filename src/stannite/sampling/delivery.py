"""Turns draws into the program's variables as they come, and passes them on to be stored."""

import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Final, TypeAlias

import numpy as np

from stannite.arrays import Floats
from stannite.backends.cpu.runtime import CpuProgram
from stannite.bound.model import BoundModel
from stannite.bound.scales import Scales
from stannite.errors import DataError
from stannite.inference.nuts.state import Statistic
from stannite.sampling.calls import Call
from stannite.sampling.layouts import layout_of
from stannite.sampling.records import Log
from stannite.sampling.streams import Stream, random_stream

# Takes a chain's place in the fit, the number of a draw, and rows from there: each `Statistic`, then the variables.
Write: TypeAlias = Callable[[int, int, Floats], None]

_PIECE_REALS: Final = 2**21


class Delivery:
    """What an outbox hands its draws to. Different threads may serve different chains."""

    def __init__(
        self, call: Call, target: BoundModel, members: Sequence[int], logs: Sequence[Log], write: Write
    ) -> None:
        self._settings, self._scales = call.settings, target.scales
        self._members, self._logs, self._write = members, logs, write
        self._places = [each.where for each in target.scales.columns(call.keep)]
        self._of_thread = threading.local()
        # On a device, each batch takes much memory and all of the processors.
        self._turn = nullcontext() if isinstance(target.scales.constraining, CpuProgram) else threading.Lock()
        self.longest_piece = max(1, _PIECE_REALS // max(layout_of(target, call.keep).width, target.dim))

    def __call__(self, chain: int, first: int, rows: Floats) -> None:
        warmup = self._settings.kept_warmup
        early, late = np.split(rows, [max(warmup - first, 0)])
        if len(early):
            self._write(self._members[chain], first, self._variables(chain, first, early, warming=True))
        if len(late):
            first += len(early)
            self._write(
                self._members[chain], first, self._variables(chain, first - warmup, late, warming=False)
            )

    def _variables(self, chain: int, first: int, rows: Floats, *, warming: bool) -> Floats:
        settings, member, log = self._settings, self._members[chain], self._logs[chain]
        stream = Stream.WARMUP_QUANTITIES if warming else Stream.QUANTITIES
        keys = random_stream(settings.seed, stream, settings.ids[member], skip=first).integers(
            2**63, size=len(rows)
        )
        if not hasattr(self._of_thread, "scales"):  # it has memory of its own for draws that fail
            scales = self._scales
            self._of_thread.scales = Scales(scales.binding, lambda: scales.constraining)
        failures: list[DataError] = []
        with self._turn:
            (table,), (output,) = self._of_thread.scales.values(
                rows[np.newaxis, :, len(Statistic) :],
                keys[np.newaxis],
                self._places,
                failures,
                lambda draw: f"draw {first + draw + 1}" + f" of chain {member + 1}" * (settings.chains > 1),
            )
        log.lost_in_warmup += len(failures) * warming
        log.lost += len(failures) * (not warming)
        log.first_loss = log.first_loss or (failures[0].message if failures else "")
        log.generated += "" if warming else "".join(output.printed)
        return np.concatenate([rows[:, : len(Statistic)], table], axis=1)
