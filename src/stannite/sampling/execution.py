"""What optimizers and approximations have in common: they bind the model, find starts, and collect draws."""

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stannite.backends import devices
from stannite.compiler import interface
from stannite.data import Values
from stannite.errors import DataError, SamplingError
from stannite.inference import Settings
from stannite.inference.initialization import initial_points
from stannite.results import Info
from stannite.results.contents import Contents
from stannite.sampling.density import TargetDensity
from stannite.sampling.leaves import outer_axes
from stannite.sampling.progress import Watch
from stannite.sampling.starts import Inits, inits_by_chain
from stannite.sampling.stopping import exit_if_terminated
from stannite.sampling.streams import Stream, random_stream

if TYPE_CHECKING:
    from stannite.model import Model


class Where(NamedTuple):
    """The arguments that choose a device."""

    device: Any = "auto"
    opencl_ids: Any = None
    precision: str = "auto"


class Execution:
    """One run of an algorithm that has no chains. It takes from `settings` only the seed and the starts."""

    def __init__(
        self,
        model: "Model",
        data: Values,
        where: Where,
        settings: Settings,
        inits: Inits = None,
        *,
        jacobian: bool = True,
        watch: Watch | None = None,
    ) -> None:
        self.seconds: dict[str, float] = {}
        self._phase_began = time.perf_counter()
        self.stancode = model.code()
        self.settings = settings
        self.notes: list[str] = []  # warnings that cannot be told from the draws
        self.target = model._bind(data, *where, settings.seed, jacobian, settings.chains, sampling=False)
        starts = inits_by_chain(inits, self.target, settings)
        self.density = TargetDensity(self.target, starts, devices.usable_cores(), watch)

    def compile(self) -> None:
        exit_if_terminated()
        # Loading these checks the indexes that they use, which must not wait until the draws are made.
        self.target.gradient, self.target.scales.constraining  # noqa: B018
        self.end_phase("compilation")

    def require_parameters(self, method: str) -> None:
        if not self.target.dim:
            raise SamplingError(
                f"The model has no parameters, so `{method}` has nothing to do.", hint="Use `sample`."
            )

    def starts(self, method: str) -> NDArray[np.float64]:
        """A row for each path of an algorithm that has parameters to move."""
        self.require_parameters(method)
        self.compile()
        points = initial_points(self.density, self.settings)
        self.end_phase("initialization")
        return points

    def end_phase(self, name: str) -> None:
        began, self._phase_began = self._phase_began, time.perf_counter()
        self.seconds[name] = self.seconds.get(name, 0.0) + self._phase_began - began

    def rng(self, stream: Stream, chain_id: int = 0) -> np.random.Generator:
        return random_stream(self.settings.seed, stream, chain_id)

    def variables(
        self,
        points: NDArray[np.float64],
        stream: Stream = Stream.QUANTITIES,
    ) -> tuple[dict[str, NDArray[Any]], list[str]]:
        """For `(chains, draws, dim)`, with what each chain printed."""
        keys = [
            self.rng(stream, chain_id).integers(2**63, size=points.shape[1])
            for chain_id in self.settings.ids[: len(points)]
        ]
        failures: list[DataError] = []
        variables, outputs = self.target.scales.constrain(points, np.array(keys), None, failures)
        if failures:
            self.notes.append(
                f"The generated quantities of {len(failures):,} draws are NaN. {failures[0].message}"
            )
        self.end_phase("generated_quantities")
        return variables, ["".join(output.printed) for output in outputs]

    def contents(
        self,
        points: NDArray[np.float64],
        statistics: Mapping[str, NDArray[Any]],
        stream: Stream = Stream.QUANTITIES,
        **info: Any,
    ) -> Contents:
        """`info` has the fields of `Info` that depend on the algorithm."""
        variables, printed = self.variables(points, stream)
        opening = self.target.binding.printed + "".join(self.density.printed)
        defaults = {"gradient_evaluations": self.density.evaluations, "iter_sampling": points.shape[1]}
        return Contents(
            variables=variables,
            statistics=statistics,
            info=Info(
                device=self.target.choice.device.id,
                device_name=self.target.choice.device.name,
                precision=self.target.choice.precision.value,
                seed=self.settings.seed,
                seconds=self.seconds,
                **defaults | info,
            ),
            stancode=self.stancode,
            outputs=[
                opening + "".join(running.printed) + generated
                for running, generated in zip(self.density.outputs, printed, strict=False)
            ],
            notes=self.notes,  # the same list, so that later notes show too
            outer_axes=outer_axes(interface.outputs(self.target.binding.program)),
        )
