"""Runs NUTS on a model and makes a fit of the draws."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from numbers import Real
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stannite import inference
from stannite.backends import devices
from stannite.backends.engine import POSITION, Engine
from stannite.backends.machine import Arrays, Output
from stannite.backends.sites import Sites
from stannite.binding import backend_for, load_algorithm
from stannite.compiler.driver import Job
from stannite.data import Values, as_mapping
from stannite.errors import DataError, SamplingError
from stannite.inference.chains import Rejections
from stannite.ir.program import Plan
from stannite.notices import warn
from stannite.results import Fit, Info, preload_diagnostics
from stannite.target import Target

if TYPE_CHECKING:
    from stannite.model import Model

Inits = float | Values | Sequence[Values]


class _Density:
    """A target as the sampler wants it."""

    def __init__(self, target: Target, inits: Sequence[Mapping[str, Any]], threads: int) -> None:
        self.target = target
        self.inits = inits
        self.threads = threads
        self.outputs = [Output() for _ in inits]

    @property
    def dim(self) -> int:
        return self.target.dim

    def initial_point(self, chain_position: int, random: NDArray[np.float64], /) -> NDArray[np.float64]:
        given = self.inits[chain_position]
        return self.target._scales.unconstrain(given, random) if given else random

    def evaluate(self, points: NDArray[np.float64], /) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        return self.target.log_density_gradient(points)

    def explain_failure(self, point: NDArray[np.float64], /) -> SamplingError:
        binding = self.target._binding
        machine = binding.load(Job.DIAGNOSIS).machine(1, 1)
        machine.write(POSITION, 0, point)
        (reason,) = machine.run()
        start = "No valid starting point was found. At the last one tried,"
        cure = "Declare the bounds that each parameter needs, or pass starting values."
        if reason:
            return SamplingError(f"{start} {reason.text}.", reason.site.span, reason.site.hint or cure)
        log_density, gradient = self.target.log_density_gradient(point)
        culprits = np.flatnonzero(~np.isfinite(gradient))
        if not (np.isfinite(log_density) and len(culprits)):
            return SamplingError(
                f"{start} the log density is {log_density}, though each term is finite.", hint=cure
            )
        number = int(np.searchsorted(binding.boundaries, culprits[0], side="right")) - 1
        parameter, element = binding.program.parameters[number], culprits[0] - binding.boundaries[number] + 1
        return SamplingError(
            f"{start} the gradient for `{parameter.name}` (unconstrained element {element}) "
            f"is {gradient[culprits[0]]}.",
            parameter.span,
            "Look for a function of it at a point with no derivative, such as `sqrt` at 0, or one that overflows.",
        )

    def engine(self, name: str, build_plan: Callable[[], Plan], arrays: Arrays, chains: int, /) -> Engine:
        algorithm = load_algorithm(backend_for(self.target._device), name, build_plan, arrays)
        engine, self.outputs = self.target._gradient.engine(algorithm, chains, self.threads)
        return engine


def run(
    model: "Model",
    data: Values,
    *,
    keep: Collection[str] | None = None,
    inits: Inits = None,
    threads_per_chain: int | None = None,
    device: Any = "auto",
    opencl_ids: Sequence[int] | None = None,
    precision: str = "auto",
    **choices: Any,
) -> Fit:
    """`choices` are those of `inference.Settings`, where None is the default. `keep` names the variables to keep."""
    started = time.perf_counter()
    if isinstance(inits, Real):
        choices["init_radius"], inits = inits, None
    settings = inference.Settings(**{name: value for name, value in choices.items() if value is not None})
    threads = _threads(threads_per_chain, settings)
    target = model._bind(data, device, opencl_ids, precision, settings.seed)
    density = _Density(target, _inits_by_chain(inits, settings.chains, target), threads)
    # Loading these checks the indexes that they use, which must not wait until the draws are made.
    target._gradient, target._scales.constraining  # noqa: B018
    compiled = time.perf_counter()
    preload_diagnostics()
    chains = inference.sample(density, settings)
    sampled = time.perf_counter()

    draws = chains.draws.shape[1]
    keys = np.array(
        [np.random.default_rng([settings.seed, id_]).integers(2**63, size=draws) for id_ in settings.ids]
    )
    variables, generated = target._scales.constrain(chains.draws, keys, keep)
    statistics = chains.statistics._asdict()
    statistics["steps"] = statistics.pop("leapfrog_steps")
    seconds = chains.seconds._asdict()
    seconds["compilation"] += compiled - started
    info = Info(
        device=target.device,
        device_name=target._device.name,
        precision="double",
        seed=settings.seed,
        gradient_evaluations=int(chains.gradient_evaluations.sum()),
        divergences=int(chains.statistics.divergent.sum()),
        seconds={**seconds, "generated_quantities": time.perf_counter() - sampled},
        iter_warmup=settings.iter_warmup,
        iter_sampling=settings.iter_sampling,
        thin=settings.thin,
        adapt_delta=settings.adapt_delta,
        max_treedepth=settings.max_treedepth,
    )
    texts = [
        target._binding.printed + _chain_text(target._gradient.sites, *parts)
        for parts in zip(density.outputs, generated, chains.rejections, strict=True)
    ]
    return Fit(
        variables=variables,
        statistics=statistics,
        info=info,
        stancode=model.code(),
        outputs=texts,
        step_size=chains.step_sizes,
        inv_metric=chains.inverse_metrics,
    )


def _threads(wanted: int | None, settings: inference.Settings) -> int:
    if wanted is None:
        return max(
            1, devices.usable_cores() // min(settings.chains, settings.parallel_chains or settings.chains)
        )
    if not (isinstance(wanted, int | np.integer) and wanted >= 1):
        raise SamplingError(f"`threads_per_chain` must be a whole number of 1 or more, but it is {wanted!r}.")
    return int(wanted)


def _inits_by_chain(inits: Any, chains: int, target: Target) -> list[Mapping[str, Any]]:
    is_list = isinstance(inits, Sequence) and not isinstance(inits, str | PathLike)
    if is_list and len(inits) != chains:
        raise SamplingError(f"`inits` has {len(inits)} entries for {chains} chains.")
    by_chain = [as_mapping(each, "initial values") for each in (inits if is_list else [inits] * chains)]
    known = {column.field.declaration.name for column in target._binding.columns}
    if unknown := sorted({str(name) for given in by_chain for name in given} - known):
        warn(f"The initial values name {', '.join(unknown)}, which the model does not declare.")
    return by_chain


def _chain_text(sites: Sites, sampling: Output, generating: Output, rejections: Rejections) -> str:
    parts = [*sampling.printed, *generating.printed]
    if rejections.total:
        parts.append(
            f"The model rejected {rejections.total} proposals, {rejections.in_warmup} of them in warm-up.\n"
        )
        reasons = sampling.rejections or map(sites.without_values, rejections.sites)
        parts += [f"{DataError(f'Rejected: {text}', site.span)}\n" for text, site in reasons]
    return "".join(parts)
