"""From the arguments of `brm` to a fit."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from stannite.errors import StartError
from stannite.formula import Family, Formula, FormulaModel, Prior, build
from stannite.formula.table import DeclaredLevels
from stannite.model import Model
from stannite.regression import settings
from stannite.regression.fit import FormulaFit
from stannite.results import Fit
from stannite.sampling import run


def brm(
    formula: str | Formula,
    data: object,
    family: str | Family | None = None,
    prior: Prior | Sequence[Prior] | None = None,
    *,
    factors: DeclaredLevels | None = None,
    ordered: Sequence[str] | None = None,
    sample_prior: str | bool = "no",
    save_pars: Mapping[str, object] | None = None,
    chains: int = 4,
    iter: int = 2000,
    warmup: int | None = None,
    thin: int = 1,
    seed: int | None = None,
    init: object = "random",
    control: Mapping[str, object] | None = None,
    cores: int | None = None,
    threads: int | settings.Threading | None = None,
    device: str | Sequence[str] = "auto",
    opencl: object = None,
    precision: str = "auto",
    progress: bool = True,
    backend: str | None = None,
    refresh: int | None = None,
    silent: int = 1,
    **unsupported: object,
) -> FormulaFit:
    """Fit a Bayesian regression model, with the formulas, defaults and names of brms.

    `data` is a data frame, a dict of columns or the path of a CSV file; `factors` and `ordered` declare
    the levels of its columns. `iter` includes `warmup`, which is half of it by default. `control` takes
    `adapt_delta`, `max_treedepth`, `step_size` and `metric`. `init` is "random", a radius such as 0, a
    dict of values for the parameters of `make_stancode`, a list with one for each chain, or a function
    that returns one and may take `chain_id`. `device` is "auto", "cpu", "gpu" or an id from `devices()`.
    `refresh=0` and `silent=2` hide progress, and `backend` is there so that calls written for brms run.
    """
    settings.refuse_unsupported(unsupported, supported=list(inspect.signature(brm).parameters))
    settings.check_backend(backend)
    settings.check_save_pars(save_pars)
    arguments: dict[str, Any] = {
        "chains": chains,
        "thin": thin,
        "seed": seed,
        "device": device,
        "precision": precision,
        "progress": settings.shows_progress(progress, refresh, silent),
        **settings.run_length(iter, warmup),
        **settings.parallelism(cores, threads),
        **settings.tuning(control),
        **settings.initial_values(init, chains),
        **settings.opencl_ids(opencl),
    }
    model = build(formula, data, family, prior, factors=factors, ordered=ordered, sample_prior=sample_prior)
    fit = FormulaFit.from_stan_fit(model, _sample(model, arguments))
    fit._warn_of_problems()
    return fit


def _sample(model: FormulaModel, arguments: Mapping[str, Any]) -> Fit:
    try:
        return run(Model(code=model.stancode), model.standata, keep=model.kept_variables, **arguments)
    except StartError as error:
        if not (hints := model.initialization_hints):
            raise
        raise StartError(error.message, error.span, " ".join(hints), error.labels) from None
