"""Tries placement's choices in turn, until one fits on its device and is accurate enough. It says when it moves on."""

from functools import cached_property, partial
from typing import Final, NamedTuple

import numpy as np

from stannite.arrays import Floats
from stannite.backends.devices import CPU, Precision
from stannite.backends.engine import HALTED
from stannite.backends.machine import Loaded
from stannite.bound import accuracy
from stannite.bound.binding import Binding
from stannite.bound.evaluator import Evaluator
from stannite.bound.placing import Choice, Placer
from stannite.compiler.driver import Job
from stannite.errors import DeviceError, DeviceMemoryError, SamplingError
from stannite.support.notices import warn

_SAMPLER_BYTES_FOR_A_PARAMETER: Final = 800
_FIRST_RADII: Final = (0.1, 0.1, 0.5, 0.5, 2.0, 2.0)
_FOR_ACCURACY: Final = (
    'Use precision="double" on a device that has it, or device="cpu". Centring and scaling large predictors '
    "and responses may also be enough."
)


class Seat(NamedTuple):
    choice: Choice
    evaluate: Evaluator


def _try_launches(loaded: Loaded) -> None:
    """Drivers allocate and finish building at the first launch. A halted chain runs none of the program."""
    machine = loaded.machine(1, 1)
    machine.write(HALTED, 0, [1])
    machine.run()


class Seating:
    def __init__(self, binding: Binding, placer: Placer, job: Job) -> None:
        self._binding, self._placer, self._job = binding, placer, job
        self._choices = placer.for_gradient(lambda: binding.survey(job))
        self._trouble: DeviceError | None = None  # with the last choice that was given up
        self.notes: list[str] = []

    @cached_property
    def current(self) -> Seat:
        for choice in self._choices:
            try:
                seat = self._take(choice)
                doubt = self._first_doubt(seat)
            except DeviceError as error:
                if self._placer.named and not isinstance(error, DeviceMemoryError):
                    raise
                self._trouble = error
                continue
            if not self._gives_up(seat, doubt):
                self._announce(choice)
                return seat
        raise self._trouble or DeviceError(
            "Without double precision, large matrices can be used only in sampling.", hint='Use device="cpu".'
        )

    @cached_property
    def for_quantities(self) -> Choice:
        survey = partial(self._binding.survey, Job.CONSTRAIN)
        return self._placer.for_quantities(survey, lambda: self.current.choice.device)

    def load_quantities(self) -> Loaded:
        choice = self.for_quantities
        try:
            return self._load(Job.CONSTRAIN, choice)
        except DeviceError as error:
            if not self._may_leave(choice):
                raise
            self._note(f"{error.message} The generated quantities are computed on the CPU instead.")
            self.for_quantities = self._placer.cpu
            return self.load_quantities()

    def moves_on(self, error: DeviceError) -> bool:
        """For a failure to set an algorithm up on the current choice. If so, `current` becomes the next."""
        if not self._may_leave(self.current.choice):
            return False
        self._trouble = error
        del self.current
        return True

    def keeps(self, draws: Floats, *, settled: bool = True) -> bool:
        """Whether the current choice is accurate at these draws. If not, `current` becomes the next."""
        seat = self.current
        if seat.choice.precision is Precision.DOUBLE or not self._gives_up(
            seat, self._doubt(seat, draws, settled)
        ):
            return True
        del self.current
        return False

    def _may_leave(self, choice: Choice) -> bool:
        return choice.device.id != CPU and not self._placer.named

    def _load(self, job: Job, choice: Choice) -> Loaded:
        loaded = self._binding.load(job, choice.backend, choice.on_host)
        if self._may_leave(choice):
            _try_launches(loaded)
        return loaded

    def _take(self, choice: Choice) -> Seat:
        loaded = self._load(self._job, choice)
        loaded.require_room(self._placer.usage.chains, _SAMPLER_BYTES_FOR_A_PARAMETER * self._binding.dim)
        return Seat(choice, Evaluator(loaded, on_cpu=choice.device.id == CPU))

    @cached_property
    def _exact(self) -> Evaluator:
        return Evaluator(self._binding.load(self._job), on_cpu=True)

    def _first_doubt(self, seat: Seat) -> str | None:
        if seat.choice.precision is Precision.DOUBLE:
            return None
        if seat.choice.precision is Precision.SINGLE and (
            doubt := accuracy.inexact_integers(self._binding.arrays)
        ):
            return doubt
        uniform = np.random.default_rng(0).uniform(-1, 1, (len(_FIRST_RADII), self._binding.dim))
        return self._doubt(seat, uniform * np.array(_FIRST_RADII)[:, np.newaxis], settled=False)

    def _doubt(self, seat: Seat, points: Floats, settled: bool) -> str | None:
        exact = self._exact(points, [])
        doubt = accuracy.disturbance(points, seat.evaluate(points, []), exact, settled=settled)
        if doubt or not settled:
            return doubt
        beyond = accuracy.surroundings(points)
        try:
            return accuracy.wall(seat.evaluate(beyond, []), self._exact(beyond, []), exact.log_density.min())
        except SamplingError:  # the program's `fatal_error`, at a point that the sampler never went to
            return None

    def _gives_up(self, seat: Seat, doubt: str | None) -> bool:
        if doubt:
            device, precision, _ = seat.choice
            message = (
                f"On {device.name} ({device.id}), {precision} precision would disturb the sampler: {doubt}."
            )
            self._trouble = DeviceError(message, hint=_FOR_ACCURACY)
        return doubt is not None

    def _announce(self, choice: Choice) -> None:
        where = f"{choice.device.name} ({choice.device.id}) in {choice.precision} precision"
        if self._trouble:
            self._note(f"{self._trouble.message} The model runs on {where} instead.")
        elif choice.precision is not Precision.DOUBLE and choice.precision != self._placer.precision:
            lack = "is slow in" if choice.device.has_double else "has no"
            self._note(
                f"The model runs on {where}, since that device {lack} double precision. "
                "Errors are checked against the CPU."
            )
        elif self._placer.precision == Precision.SINGLE and choice.device.id == CPU:
            self._note(f"No GPU would be faster, so the model runs on {where}.")

    def _note(self, text: str) -> None:
        self.notes.append(text)
        warn(text)
