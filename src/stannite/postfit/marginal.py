"""The marginal likelihood of a fit, for formulas and for Stan programs."""

import hashlib
import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Final

import numpy as np

from stannite import language
from stannite.backends import devices
from stannite.data import Values
from stannite.formula import FormulaModel
from stannite.formula.codegen.normalization import has_users_density, log_prior_mass
from stannite.formula.model import written_model
from stannite.formula.terms.measurement import TrueValues
from stannite.language import tree
from stannite.language.tree import ConstraintKind
from stannite.postfit import bridging, refits
from stannite.postfit.memory import remembered
from stannite.postfit.program_priors import ProgramPriors
from stannite.postfit.programs import bind, parsed
from stannite.postfit.requests import device_for, one_of, random_numbers
from stannite.postfit.unconstrained import log_densities
from stannite.results import Fit
from stannite.results.contents import NUTS
from stannite.runs.quantities import points_of
from stannite.runtime.model import BoundModel
from stannite.runtime.selection import DeviceRequest
from stannite.support.arrays import Floats
from stannite.support.blas_threads import blas_limited_to
from stannite.support.errors import CompileError, DataError, Source, warn

if TYPE_CHECKING:
    from stannite.postfit.fit import FormulaFit

_METHODS: Final = ("warp3", "normal")
_LARGE_ERROR: Final = 0.1
_DRAWS_CHECKED: Final = 20
_ROUNDING: Final = {
    True: 1e-5,
    False: 0.5,
}  # of a log density: in double precision, or less or from a CSV file


@dataclass(frozen=True, repr=False)
class Bridge:
    """`logml` is the log marginal likelihood, and `error` its Monte Carlo standard error."""

    logml: float
    error: float
    _responses: str = ""  # as in `Elpd`

    def __repr__(self) -> str:
        return f"Log marginal likelihood by bridge sampling: {self.logml:.3f} (error {self.error:.2g})"


@remembered
def bridge_sampler(
    fit: "FormulaFit", *, method: str = "warp3", seed: int | None = None, device: str | None = None
) -> Bridge:
    """The log marginal likelihood, with every normalizing constant. All priors must be proper.

    It needs the sampler's own variables. A fit with group effects, smooths or other latent values does not hold them,
    so its model is sampled once more. `method="normal"` takes half as many densities, and is less exact.
    """
    _require_chains(fit, method)
    if fit._tables > 1:
        raise DataError(
            "The fit pools several tables, and each has a marginal likelihood of its own.",
            hint="`brm_multiple(..., combine=False)` gives their fits.",
        )
    model, rng, device = fit._model, random_numbers(fit, seed), device_for(fit, device)
    program = parsed(model.stancode)
    ordered = [
        each.name
        for each in program.parameters
        if isinstance(each.sized_type, tree.SizedPrimitive)
        and each.sized_type.constraint.kind is ConstraintKind.ORDERED
    ]
    log_mass = log_prior_mass(model.trained, model.priors, model.standata, ordered)
    prior_only = _prior_only(model) if log_mass is None else None
    if has_users_density(model.trained, model.priors):
        ProgramPriors(program, _sizes(bind(model.stancode, model.standata, devices.CPU))).refuse_improper()

    def integral(program: tree.Program, data: Values, draws: Fit) -> tuple[float, float]:
        target = _bound(program, data, device, fit.info.seed or 0)
        return _integral(target, _points(draws, target), rng, method)

    # The sampler's own variables are nearly normal, where the plain program's may form funnels.
    is_kept = all(each.name in fit._program.dims for each in program.parameters)
    if is_kept and fit.stancode() == model.stancode and not model.reparameterized():
        logml, error = integral(program, model.standata, fit._of_parameters())
    else:
        logml, error = integral(*refits.in_sampled_terms(fit, model))
    if prior_only:
        log_mass, its_error = integral(*refits.in_sampled_terms(fit, prior_only))
        error = math.hypot(error, its_error)
    if model.spec.sample_prior == "only":
        warn('With `sample_prior="only"` the model has no likelihood, so its log marginal likelihood is 0.')
    return _judged(Bridge(logml - (log_mass or 0), error, _digest(model)), fit)


def _digest(model: FormulaModel) -> str:
    """The order of the rows does not matter."""
    each = (np.sort(model.response(resp=one.name).astype(np.float64), axis=0) for one in model.responses)
    return hashlib.sha256(b"".join(sorted(values.tobytes() for values in each))).hexdigest()


def _prior_only(model: FormulaModel) -> FormulaModel:
    """Where the prior's mass has no closed form, it is the marginal likelihood of the model without its data."""
    if any("mi" in one.additions for one in model.responses) or any(
        isinstance(one, TrueValues) for one in model.trained.components
    ):
        raise DataError(
            "This model's prior lacks a normalizing constant, which cannot be found beside `mi()` or `me()`.",
            hint="Compare it by `loo` or `kfold`.",
        )
    return written_model(replace(model.spec, sample_prior="only"), model.trained, model.priors)


def of_program(
    fit: Fit, program: tree.Program, data: Values, method: str, seed: int | None, device: str | None
) -> Bridge:
    """`program` has one source."""
    _require_chains(fit, method)
    # A CSV file may be CmdStan's, and names no device of ours.
    device, its_seed = (
        device_for(fit, device or (None if fit.stancode() else devices.AUTO)),
        fit.info.seed or 0,
    )
    target = _bound(program, data, device, its_seed)
    priors = ProgramPriors(program, _sizes(target))
    priors.refuse_improper()
    points = _points(fit, target)
    some = points.reshape(-1, target.dim)[:_DRAWS_CHECKED]
    as_written = target.evaluate(some).log_density
    _require_same_density(fit, as_written)
    logml, error = _integral(target, points, random_numbers(fit, seed), method)
    text, doubtful = priors.normalized()
    if text != program.sources[0].text:
        try:
            normalized = _bound(language.load(Source("the program", text)), data, devices.CPU, its_seed)
        except CompileError as problem:
            raise DataError(
                f"A bound cuts a prior short, and the mass that is left cannot be found: {problem.message}",
                hint="Subtract its log from `target` in the program.",
            ) from None
        logml += float(normalized.evaluate(some[:1]).log_density[0] - as_written[0])
    if doubtful:
        warn(
            f"The prior of `{'`, `'.join(doubtful)}` may not integrate to 1 within the declared constraint. The "
            "marginal likelihood takes it as written, so add any constant that it lacks to `target`, or use `T[]`."
        )
    return _judged(Bridge(logml, error), fit)


def _require_chains(fit: Fit, method: str) -> None:
    one_of("method", method, _METHODS)
    if fit.info.algorithm != NUTS:
        raise DataError(
            f"Bridge sampling needs draws from the posterior, and these are by `{fit.info.algorithm}`.",
            hint="Sample with NUTS, which is the default.",
        )
    if fit._shape[1] < bridging.FEWEST_DRAWS_IN_A_CHAIN:
        least = bridging.FEWEST_DRAWS_IN_A_CHAIN
        raise DataError(f"Bridge sampling needs {least} draws in each chain or more, not {fit._shape[1]}.")


def _require_same_density(fit: Fit, log_density: Floats) -> None:
    """CmdStan drops constants from `lp__`, so its files can show only whether the shape is the same."""
    stored, is_ours = fit._sampler["lp"].ravel()[:_DRAWS_CHECKED], bool(fit.stancode())
    errors = log_density - stored
    worst = np.abs(errors).max() if is_ours else np.ptp(errors)
    is_exact = is_ours and fit.info.precision == "double"
    if not worst <= _ROUNDING[is_exact] * (1 + 1e-4 * np.abs(stored).max()):
        raise DataError(
            "This program and these data do not give the fit's `lp__`, so they are not those that were sampled.",
            hint="Have the arrays been changed since? Give the original ones as `data`.",
        )


def _bound(program: tree.Program, data: Values, device: str, seed: int) -> BoundModel:
    """In double precision, since an error in the log density's level is one in the result."""
    chosen = device if device == devices.AUTO or devices.named(device)[0].has_double else devices.CPU
    return BoundModel(program, data, DeviceRequest(chosen, "double"), seed)


def _sizes(target: BoundModel) -> dict[str, int]:
    names = (each.name for each in target.program.parameters)
    return dict(zip(names, np.diff(target.boundaries).tolist(), strict=True))


def _points(fit: Fit, target: BoundModel) -> Floats:
    for each in target.program.parameters:
        sized = each.sized_type.element if isinstance(each.sized_type, tree.SizedArray) else each.sized_type
        if isinstance(sized, tree.SizedPrimitive) and sized.constraint.kind is ConstraintKind.UNIT_VECTOR:
            raise DataError(
                "Bridge sampling does not support a `unit_vector`, whose draws do not give the sampler's points.",
                each.span,
                "Declare a vector with the prior `std_normal()`, and divide it by its length.",
            )
    return points_of(fit, target, "fit")


def _integral(
    target: BoundModel, points: Floats, rng: np.random.Generator, method: str
) -> tuple[float, float]:
    values = target.evaluate(points.reshape(-1, target.dim))
    if not (np.isfinite(points).all() and values.finite.all()):
        raise DataError(
            "Bridge sampling failed: some draws lie so near a bound that the log density is not finite there.",
            hint="Use priors that keep the parameters away from their bounds.",
        )
    draws = bridging.Draws(
        points, values.log_density.reshape(points.shape[:2]), values.gradient.reshape(points.shape)
    )
    with blas_limited_to(1):  # its threads would compete with those of the densities
        return bridging.log_integral(
            draws, lambda some: log_densities(target, some), rng, warps=method == "warp3"
        )


def _judged(bridge: Bridge, fit: Fit) -> Bridge:
    if not bridge.error <= _LARGE_ERROR:
        warn(
            f"The log marginal likelihood has an error of {bridge.error:.2g}, and an error above {_LARGE_ERROR} is "
            f"itself often too low. Raise `{fit._vocabulary.iterations}`, or compare the models by `loo`."
        )
    return bridge
