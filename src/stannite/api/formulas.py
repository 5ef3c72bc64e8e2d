"""`brm` and `brm_multiple`: from their arguments to a fit, or to the file that has it already."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stannite.api.brm_options import BrmOptions, Threading
from stannite.api.fit_files import FitFile
from stannite.api.formula_runs import fit_formula
from stannite.formula import FormulaModel, build
from stannite.formula.building import ModelOptions
from stannite.formula.codegen.specification import Families
from stannite.formula.priors.prior import Prior
from stannite.formula.terms.formulas import AnyFormula
from stannite.postfit import refits
from stannite.postfit.fit import FormulaFit, formula_fit
from stannite.results import warn_after_run
from stannite.results.contents import Contents
from stannite.results.files import FilePath
from stannite.results.fit import contents_of
from stannite.runs.options import Resources
from stannite.support.codec import are_same
from stannite.support.errors import DataError, SamplingError
from stannite.tables.table import DeclaredLevels


def brm(
    formula: AnyFormula,
    data: object,
    family: Families = None,
    prior: Prior | Sequence[Prior] | None = None,
    *,
    factors: DeclaredLevels | None = None,
    ordered: DeclaredLevels | None = None,
    data2: Mapping[str, Any] | None = None,
    stanvars: object = None,
    knots: Mapping[str, Any] | None = None,
    drop_unused_levels: bool = True,
    sample_prior: str | bool = "no",
    save_pars: Mapping[str, object] | None = None,
    algorithm: str = "sampling",
    chains: int = 4,
    iter: int = 2000,
    warmup: int | None = None,
    thin: int = 1,
    seed: int | None = None,
    init: object = "random",
    control: Mapping[str, object] | None = None,
    cores: int | None = None,
    threads: int | Threading | None = None,
    device: str | Sequence[str] = "auto",
    opencl: object = None,
    precision: str = "auto",
    progress: bool = True,
    backend: str | None = None,
    refresh: int | None = None,
    silent: int = 1,
    save_model: FilePath | None = None,
    file: FilePath | None = None,
    file_refit: str = "on_change",
    checkpoint: FilePath | None = None,
    time_limit: float | None = None,
    stream: bool | FilePath = False,
    executor: Executor | None = None,
    **further: object,
) -> FormulaFit:
    """Fit a Bayesian regression model, with the formulas, defaults and names of brms.

    `data` is a data frame, a dict of columns or the path of a file; `factors` and `ordered` declare the levels
    of its columns. `iter` includes `warmup`, which is half of it by default. `control` takes `adapt_delta`,
    `max_treedepth`, `step_size`, `metric`, `share_adaptation` and `superchains`. `init` is "random", a radius
    such as 0, a dict of values for the parameters of `make_stancode`, a list with one for each chain, a
    function that returns one and may take `chain_id`, or a fit with all its parameters saved. `device` is "auto",
    "cpu", "gpu" or an id from `devices()`. `algorithm` may also be "pathfinder", "laplace", "meanfield",
    "fullrank" or "fixed_param", and `further` are the arguments of such an approximation. The fit is saved to
    `file`, and a later call that defines the same draws loads it. Any other call fits again and keeps the earlier fit
    beside it. `file_refit` may also be "always" or "never".
    `refresh=0` and `silent=2` hide progress, and `backend` is there so that calls written for brms run.
    `checkpoint`, `time_limit`, `stream`, `executor` and a list of devices serve long runs, as in `Model.sample`.
    """
    options = BrmOptions(
        algorithm=algorithm,
        chains=chains,
        iter=iter,
        warmup=warmup,
        thin=thin,
        seed=seed,
        init=init,
        control=control,
        cores=cores,
        threads=threads,
        device=device,
        precision=precision,
        progress=progress,
        save_pars=save_pars,
    ).checked(further, opencl, backend, refresh, silent)
    model = ModelOptions(
        factors=factors,
        ordered=ordered,
        sample_prior=sample_prior,
        data2=data2,
        stanvars=stanvars,
        knots=knots,
        drop_unused_levels=drop_unused_levels,
    )
    stored = FitFile(
        file, file_refit, options, [lambda: build(formula, data, family, prior, **model)], save_model
    )
    resources = Resources(checkpoint, time_limit, stream, executor)
    return stored.reusable() or stored.finish(fit_formula(stored.models[0], options, resources))


def fit_changed(
    defaults: BrmOptions,
    /,
    *,
    save_model: FilePath | None = None,
    file: FilePath | None = None,
    file_refit: str = "on_change",
    **arguments: Any,
) -> FormulaFit:
    """For `update`. `arguments` are any others of `brm`."""
    resources = Resources(**{name: arguments.pop(name) for name in Resources._fields if name in arguments})
    of_model, options = _split(defaults, arguments)
    stored = FitFile(file, file_refit, options, [partial(build, **of_model)], save_model)
    return stored.reusable() or stored.finish(fit_formula(stored.models[0], options, resources))


def _split(defaults: BrmOptions, arguments: Mapping[str, Any]) -> tuple[dict[str, Any], BrmOptions]:
    names = {
        "formula",
        "data",
        "family",
        "prior",
        "unmatched_priors",
        "learned",
        *ModelOptions.__annotations__,
    }
    options = defaults.changed(**{name: value for name, value in arguments.items() if name not in names})
    return {name: value for name, value in arguments.items() if name in names}, options


def brm_multiple(
    formula: AnyFormula,
    data: Sequence[object],
    family: Families = None,
    prior: Prior | Sequence[Prior] | None = None,
    *,
    data2: Sequence[Mapping[str, Any]] | None = None,
    combine: bool = True,
    executor: Executor | None = None,
    file: FilePath | None = None,
    file_refit: str = "on_change",
    **arguments: Any,
) -> Any:
    """Fit one model to each table in `data`, as after multiple imputation, and pool the chains in one fit.

    Without `combine`, the result is a list of fits. They run on `executor` if there is one. `data2` has a dict
    for each table, and the other arguments are those of `brm`.
    """
    if not (isinstance(data, list | tuple) and data):
        raise DataError("`data` must be a list of tables.", hint="For one table, use `brm`.")
    if not (data2 is None or (isinstance(data2, list | tuple) and len(data2) == len(data))):
        raise DataError(f"`data2` must be a list with a dict for each of the {len(data)} tables.")
    if file is not None and not combine:
        raise SamplingError("`brm_multiple` takes `file` only with `combine=True`.")
    refits.check_executor(executor)
    if given := sorted(arguments.keys() & Resources._fields):
        raise SamplingError(f"`brm_multiple` takes no `{given[0]}`.", hint="Call `brm` for each table.")
    of_model, options = _split(
        BrmOptions(), {"formula": formula, "family": family, "prior": prior, **arguments}
    )
    tables = [{"data": one, "data2": two} for one, two in zip(data, data2 or [None] * len(data), strict=True)]
    stored = FitFile(file, file_refit, options, [partial(build, **of_model | table) for table in tables])
    if saved := stored.reusable():
        return saved
    if combine:
        # Coefficients can be pooled only if they belong to one basis.
        of_model["learned"] = build(**of_model | tables[0]).learned("bases")
    seeds = refits.seeds_from(options.seed, len(data))
    jobs = [
        refits.Refit(of_model | table, replace(options, seed=seed), warns=number == 0)
        for number, (table, seed) in enumerate(zip(tables, seeds, strict=True))
    ]
    fits: list[Any] = [result.fit for result in refits.run_all(jobs, executor)]
    if combine:
        return stored.finish(_pooled(fits, options.seed))
    for fit in fits:
        warn_after_run(fit)
    return fits


def _pooled(fits: Sequence[FormulaFit], seed: int | None) -> FormulaFit:
    first, parts = fits[0], [contents_of(fit) for fit in fits]
    for number, fit in enumerate(fits[1:], 2):
        if different := set(fit._model.names) ^ set(first._model.names):
            raise DataError(
                f"Tables 1 and {number} give different parameters: only one has `{min(different)}`.",
                hint="Give factors the same levels in all, or use `combine=False`.",
            )
        if fit._model.names != first._model.names or fit._shape != first._shape:
            raise DataError(
                f"Tables 1 and {number} differ in the order of their levels, or in their number of draws."
            )
        if variable := _coded_differently(first._model, fit._model):
            raise DataError(
                f"Tables 1 and {number} give `{variable}` different levels, so its coefficients differ in meaning.",
                hint="Declare its levels with `factors=` and `drop_unused_levels=False`, or use `combine=False`.",
            )

    def joined(key: str) -> dict[str, Any]:
        groups: list[Any] = [part[key] for part in parts]  # type: ignore[literal-required]
        return {name: np.concatenate([group[name] for group in groups]) for name in groups[0]}

    infos = [fit.info for fit in fits]
    contents = Contents(
        variables=joined("variables"),
        statistics=joined("statistics"),
        labels=parts[0]["labels"],
        stancode=first.stancode(),
        outputs=[text for part in parts for text in part["outputs"]],
        notes=[
            f"Table {number}: {message}" for number, fit in enumerate(fits, 1) for message in fit.warnings
        ],
        info=replace(
            first.info,
            seed=first.info.seed if seed is None else seed,
            superchains=None,
            divergences=sum(info.divergences for info in infos),
            gradient_evaluations=sum(info.gradient_evaluations or 0 for info in infos),
            seconds={
                phase: sum(info.seconds.get(phase, 0) for info in infos) for phase in first.info.seconds
            },
        ),
    )
    pooled = formula_fit(first._model, first._program, first._settings, contents, len(fits))
    pooled._later_models = [fit._model for fit in fits[1:]]
    return pooled


def _coded_differently(first: FormulaModel, other: FormulaModel) -> str | None:
    """Names can agree where levels do not, as when only the reference level differs."""
    ours, theirs = (model.learned("ranges")["ranges"] for model in (first, other))
    for subset, ranges in ours.items():
        for key, known in ranges.items():
            role, _, variable = key.partition(": ")
            # The ends of a baseline hazard follow each table, as a scale does.
            if role != "times" and not are_same(known, theirs[subset].get(key, known)):
                return str(variable)
    return None
