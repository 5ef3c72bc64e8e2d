"""Tunes a formula's change of variables before the chains start, in a few hundred gradients.

The curvature is measured in the program with neutral numbers, whose parameters are the plain ones. The program
with the tuned numbers then climbs to a better point, and the two alternate until the tuning holds there. The climb
is on the mean log density at two opposite draws of the effects. That is a variational bound, which unlike the joint
density has no pole where an sd vanishes.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stannite.backends.devices import CPU, Precision
from stannite.formula.reparameterization.program import Reparameterized
from stannite.formula.reparameterization.text import named
from stannite.formula.reparameterization.tuning import Tuning, raw_scale
from stannite.inference import Settings
from stannite.inference.initialization import initial_points
from stannite.inference.optimize.maximize import LimitedMemory, Point, Tolerances, maximize, scales_at
from stannite.inference.optimize.searches import run_alone
from stannite.language import tree
from stannite.runs.starts import Guess, Inits, inits_by_chain
from stannite.runtime import transforms
from stannite.runtime.evaluation import Evaluations
from stannite.runtime.model import BoundModel
from stannite.runtime.selection import DeviceRequest
from stannite.support.arrays import Floats
from stannite.support.blas_threads import blas_limited_to
from stannite.support.errors import DataError, StartError

Mask = NDArray[np.bool_]

_MOST_CLIMBS: Final = 6
_MOST_ITERATIONS: Final = 60
_FEW_ITERATIONS: Final = 12
_HISTORY: Final = 20
_TOLERANCES: Final = Tolerances(init_alpha=1.0, tol_obj=0.02)
_START_RADIUS: Final = 0.3
_STEP: Final = 1e-4  # in conditional sds
_WIDEST_UNIT: Final = 1e12
_SETTLED_RATIO: Final = 1.5
_SHARES_OF_NOISE: Final = (1, 0.3, 0.1, 0.01)
_SLACK: Final = 2.0  # by which the bound may fall for each scale, whose Jacobian differs between tunings


class _Trial(NamedTuple):
    """A point of a bound program, the two draws `noise` away from it, and the variational bound there."""

    model: BoundModel
    point: Floats
    noise: Floats
    bound: float


class _QuietModel(BoundModel):
    """What there is to say about the device is said by the run."""

    def _note(self, text: str) -> None:
        pass


class Pilot:
    """It depends on the model, the data and the starting values, and not on the seed or the number of chains."""

    def __init__(
        self, changed: Reparameterized, program: tree.Program, standata: Mapping[str, Any], inits: Inits
    ) -> None:
        self._structure, self._program, self._inits = changed.structure, program, inits
        self._data = {**standata, **changed.neutral}
        self.gradient_evaluations = 0

    def data(
        self, request: DeviceRequest, settings: Settings, check: Callable[[], None]
    ) -> Mapping[str, Any]:
        """New numbers are kept only if they do not lower the bound. `check` raises when it is time to stop."""
        neutral, self._check = _QuietModel(self._program, self._data, request), check
        choice = neutral.compile()
        if choice.precision is Precision.DOUBLE:
            self._request = request._replace(device=choice.device.id, precision=Precision.DOUBLE.value)
        else:
            self._request = DeviceRequest(CPU)
            neutral = _QuietModel(self._program, self._data, self._request)
        self._places, self._numbers = parameter_places(neutral), dict[str, Any]()
        self._effects = self._among(neutral, [term.variable for term in self._structure.terms])
        self._spreads = self._among(neutral, self._structure.hyperparameters)
        with np.errstate(all="ignore"), blas_limited_to(1), suppress(StartError, DataError):
            self._tune(neutral, self._start(neutral, settings))
        return {**self._data, **self._numbers}

    def _among(self, model: BoundModel, names: Collection[str]) -> Mask:
        """The places of those that are parameters of the plain program."""
        mask = np.zeros(model.dim, bool)
        for name in names:
            mask[self._places.get(named("raw", name), self._places.get(name, []))] = True
        return mask

    def _start(self, neutral: BoundModel, settings: Settings) -> Floats:
        """The best point without any effects."""
        settings = replace(settings, seed=0, chain_ids=1, init_radius=_START_RADIUS)
        given = inits_by_chain(self._inits, neutral, settings)
        valid = initial_points(neutral, settings, given)[0]
        # A guessed scale is of the order of its predictor, which may be far from 1.
        guessed = self._among(neutral, given[0].keys() if isinstance(self._inits, Guess) else ())
        point = np.where(self._effects | (self._spreads & ~guessed), 0, valid)
        for name, value in (pair for term in self._structure.terms for pair in term.latent.starts.items()):
            point[self._places.get(named("raw", name), [])] = raw_scale(np.array(value))
        point = point if self._evaluate(neutral, point[np.newaxis]).finite.all() else valid
        return self._climb(neutral, point, np.zeros_like(point), self._effects | self._spreads)

    def _tune(self, neutral: BoundModel, point: Floats) -> None:
        signs = np.zeros_like(point)
        for term in self._structure.terms:
            signs[self._places[named("raw", term)]] = term.latent.signs()
        current, is_settled = self._tried(neutral, point, signs), False
        slack = _SLACK * (1 + sum(scale.size for scale in self._structure.scales))
        for climbs in range(_MOST_CLIMBS + 1):
            for tuning in self._tunings(neutral, current):
                model = _QuietModel(self._program, {**self._data, **tuning.data}, self._request)
                if (trial := self._tried(model, tuning.mode, signs)).bound > current.bound - slack:
                    break
            else:
                return
            self._numbers, (_, point, noise, _) = tuning.data, trial
            if is_settled or climbs == _MOST_CLIMBS:
                return
            if not climbs:
                # Spreads that moved before the effects had found the signal could take it for noise.
                point = self._climb(model, point, noise, self._spreads, tuning, _FEW_ITERATIONS)
            point = self._climb(model, point, noise, np.zeros_like(self._spreads), tuning)
            current, is_settled = (
                self._tried(model, point, signs),
                self._has_unit_curvature(model, point, noise),
            )

    def _tried(self, model: BoundModel, point: Floats, signs: Floats) -> _Trial:
        # A link that can leave its range may allow only part of the way.
        for share in _SHARES_OF_NOISE:
            found = self._either_side(model, point, share * signs)
            if found.finite.all():
                entropy = np.count_nonzero(signs) * np.log(share)
                return _Trial(model, point, share * signs, found.log_density.mean() + entropy)
        return _Trial(model, point, 0 * signs, -np.inf)

    def _tunings(self, neutral: BoundModel, current: _Trial) -> Iterator[Tuning]:
        """From the boldest to the safest.

        Where effects multiply each other, their mean may be a saddle. The mean curvature at two draws then does better,
        and the last resort is to take the terms one by one.
        """
        model, point, noise, _ = current
        ends = (self._values(model, point + side * noise) for side in (1, -1))
        sides = cache(lambda: [self._curvature(neutral, self._in_plain_terms(point, each)) for each in ends])
        values = self._values(model, point)
        middle = self._in_plain_terms(point, values)
        owners = np.repeat(np.arange(len(self._places)), list(map(len, self._places.values())))

        def averaged(directions: Floats) -> Floats:
            return np.asarray(np.mean([times(directions) for times in sides()], axis=0))

        def apart(directions: Floats) -> Floats:
            return np.where(
                owners[np.abs(directions).argmax(axis=1), None] == owners, averaged(directions), 0
            )

        for times in (self._curvature(neutral, middle), averaged, apart):
            with suppress(np.linalg.LinAlgError):
                tuning = Tuning(self._structure, self._places, middle, values, times)
                if all(np.isfinite(each).all() for each in (tuning.mode, *tuning.data.values())):
                    yield tuning

    def _evaluate(self, model: BoundModel, points: Floats) -> Evaluations:
        self._check()
        self.gradient_evaluations += len(points)
        return model.evaluate(points)

    def _either_side(self, model: BoundModel, point: Floats, noise: Floats) -> Evaluations:
        return self._evaluate(model, np.array([point + noise, point - noise]))

    def _climb(
        self,
        model: BoundModel,
        start: Floats,
        noise: Floats,
        fixed: Mask,
        tuning: Tuning | None = None,
        iterations: int = _MOST_ITERATIONS,
    ) -> Floats:
        """It steps in units of about one posterior sd. The tuning knows those of the effects and the coefficients."""

        def averaged(points: Floats) -> tuple[Floats, Floats]:
            sides = np.array([points + noise, points - noise] if noise.any() else [points])
            log_densities, gradients = self._evaluate(model, sides.reshape(-1, len(start)))
            return log_densities.reshape(sides.shape[:2]).mean(axis=0), gradients.reshape(sides.shape).mean(
                axis=0
            )

        units = np.where(fixed, 0, np.where(self._effects, 1, _units_at(averaged, start)))
        shifts = tuning.shift_places if tuning else np.zeros(0, np.intp)
        mixing = tuning.shift_whitening if tuning else np.zeros((0, 0))
        units[shifts] = 0

        def moved(steps: Floats) -> Floats:
            points = start + units * steps[:, : len(start)]
            points[:, shifts] += steps[:, len(start) :] @ mixing
            return points

        def in_units(steps: Floats) -> tuple[Floats, Floats]:
            log_densities, gradients = averaged(moved(steps))
            return log_densities, np.column_stack([gradients * units, gradients[:, shifts] @ mixing.T])

        search = maximize(
            np.zeros(len(start) + len(mixing)), LimitedMemory(_HISTORY), _TOLERANCES, iterations
        )
        top = run_alone(search, in_units)
        return np.asarray(moved(top.point.position[np.newaxis])[0])

    def _has_unit_curvature(self, model: BoundModel, point: Floats, noise: Floats) -> bool:
        ahead, behind = self._either_side(model, point, noise).gradient
        for term in self._structure.terms:
            own, prior = self._places[named("raw", term)], term.latent.prior
            expected = noise[own] @ (prior.times(noise[own]) if prior else noise[own])
            if not abs(np.log((behind - ahead)[own] @ noise[own] / 2 / expected)) < np.log(_SETTLED_RATIO):
                return False
        return True

    def _values(self, model: BoundModel, point: Floats) -> dict[str, Floats]:
        structure = self._structure
        names = [named(stem, term) for term in structure.terms for stem in ("standard", "spread")]
        names += [one.variable for one in (*structure.shifts, *structure.scales)]
        return {name: value[0] for name, value in values_at(model, point[np.newaxis], names).items()}

    def _in_plain_terms(self, point: Floats, values: Mapping[str, Floats]) -> Floats:
        """The point of the neutral program that has these values."""
        structure, plain = self._structure, point.copy()
        for term in structure.terms:
            plain[self._places[named("raw", term)]] = values[named("standard", term)].ravel("F")
        for shift in structure.shifts:
            plain[self._places[named("raw", shift)][: shift.size]] = values[shift.variable].ravel()[
                : shift.size
            ]
        for scale in structure.scales:
            plain[self._places[named("raw", scale)]] = raw_scale(values[scale.variable])
        return plain

    def _curvature(self, model: BoundModel, point: Floats) -> Callable[[Floats], Floats]:
        evaluate = partial(self._evaluate, model)
        units, (gradient,) = _units_at(evaluate, point), evaluate(point[np.newaxis]).gradient

        def times(directions: Floats) -> Floats:
            steps = _STEP / np.abs(directions / units).max(axis=1, keepdims=True, initial=1 / _WIDEST_UNIT)
            points = steps * directions
            points += point
            products = evaluate(points).gradient
            products -= gradient
            products /= -steps
            return products

        return times


def _units_at(evaluate: Callable[[Floats], Any], point: Floats) -> Floats:
    (log_density,), (gradient,) = evaluate(point[np.newaxis])
    return np.minimum(run_alone(scales_at(Point(point, log_density, gradient)), evaluate), _WIDEST_UNIT)


def parameter_places(model: BoundModel) -> dict[str, NDArray[np.intp]]:
    """Of each parameter, in the unconstrained vector."""
    ends = model.boundaries
    return {one.name: np.arange(*ends[at : at + 2]) for at, one in enumerate(model.program.parameters)}


def values_at(model: BoundModel, points: Floats, names: list[str]) -> dict[str, Floats]:
    keys = np.zeros((1, len(points)), np.int64)
    return {
        name: each[0]
        for name, each in transforms.constrain(model, points[np.newaxis], keys, names, [])[0].items()
    }
