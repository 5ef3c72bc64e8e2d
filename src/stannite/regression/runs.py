"""Runs a formula's program with the sampling arguments of `brm`, and names its draws."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Final

from stannite.compiler.interface import outputs as declared_outputs
from stannite.errors import SamplingError, StartError
from stannite.formula import FormulaModel, Output
from stannite.formula.codegen.starts import data_scale_starts
from stannite.formula.stan.naming import reported_variables
from stannite.model import GeneratedModel, Model
from stannite.postfit.options import one_of, whole_number
from stannite.postfit.programs import OUTPUTS_SCHEMA, SampledProgram
from stannite.regression import settings
from stannite.regression.fit import FormulaFit, formula_fit
from stannite.regression.origins import compared, origin_of, stored_model, stored_part
from stannite.results import Fit, Mode
from stannite.results.contents import Attachment
from stannite.results.fit import contents_of
from stannite.sampling import run
from stannite.sampling.guesses import Guess
from stannite.sampling.nuts import Drawn
from stannite.support.notices import warn
from stannite.support.wording import did_you_mean

_APPROXIMATIONS: Final[dict[str, Any]] = {
    "pathfinder": Model.pathfinder,
    "laplace": Model.laplace_sample,
    "meanfield": Model.variational,
    "fullrank": Model.variational,
}
_SET_BY_BRM: Final = {"self", "data", "mode", "inits", "opencl_ids", "unsupported"}


@dataclass(frozen=True)
class Run:
    """The arguments of `brm` that say how to draw. `further` are those of an approximation."""

    algorithm: str = "sampling"
    chains: int = 4
    iter: int = 2000
    warmup: int | None = None
    thin: int = 1
    seed: int | None = None
    init: Any = "random"
    control: Mapping[str, object] | None = None
    cores: int | None = None
    threads: int | None = None
    device: Any = "auto"
    precision: str = "auto"
    progress: bool = True
    save_pars: Mapping[str, object] | None = None
    further: Mapping[str, Any] = field(default_factory=dict)

    def changed(self, **given: Any) -> "Run":
        """With any more of `brm`'s sampling arguments. They are checked, and made plain so that they can be saved."""
        algorithm = given.get("algorithm", self.algorithm)
        one_of("algorithm", algorithm, ["sampling", *_APPROXIMATIONS, "fixed_param"], SamplingError)
        settings.check_backend(given.pop("backend", None))
        given["progress"] = settings.shows_progress(
            given.get("progress", self.progress), given.pop("refresh", None), given.pop("silent", 1)
        )
        if (opencl := given.pop("opencl", None)) is not None:
            given["device"] = settings.device_of(given.get("device", "auto"), opencl)
        if "iter" in given:
            given.setdefault("warmup", None)
        own = {name: given.pop(name) for name in _NAMES if name in given}
        accepted = (
            set(inspect.signature(_APPROXIMATIONS[algorithm]).parameters) - _SET_BY_BRM
            if algorithm in _APPROXIMATIONS
            else set()
        )
        further = {name: given.pop(name) for name in sorted(accepted) if name in given}
        settings.refuse_unsupported(given, supported=[*_NAMES, *accepted])
        new = replace(
            self, **own, further={**(self.further if algorithm == self.algorithm else {}), **further}
        )
        new = replace(
            new,
            init=settings.initial_values(
                new.init, settings.tuning(new.control).get("superchains") or new.chains
            ),
            threads=new.threads.threads if isinstance(new.threads, settings.Threading) else new.threads,
            device=_ids_of(new.device),
            save_pars=settings.what_to_save(new.save_pars),
        )
        if unused := [name for name in own if name in new._unused() and own[name] != getattr(Run, name)]:
            warn(f'`algorithm="{algorithm}"` does not use {", ".join(f"`{name}`" for name in unused)}.')
        new._arguments()
        return new

    def _unused(self) -> set[str]:
        used = {
            "pathfinder": {"chains"},
            "laplace": set(),
            "fixed_param": {"chains", "iter", "warmup", "thin"},
        }
        all_of_chains = {"chains", "iter", "warmup", "thin", "control", "cores", "threads"}
        return set() if self.algorithm == "sampling" else all_of_chains - used.get(self.algorithm, {"iter"})

    def _arguments(self) -> dict[str, Any]:
        """Those of the method of `Model`."""
        common = {
            "seed": self.seed,
            "device": self.device,
            "precision": self.precision,
            "progress": self.progress,
        }
        init = self.init._of_parameters() if isinstance(self.init, FormulaFit) else self.init
        inits = {"inits": None if isinstance(init, str) and init == "random" else init}
        if self.algorithm == "laplace":
            return {**common, **self.further, "opt_args": inits | dict(self.further.get("opt_args") or {})}
        if self.algorithm == "pathfinder":
            return {**common, **inits, "num_paths": self.chains, **self.further}
        if self.algorithm in _APPROXIMATIONS:
            iterations = whole_number("iter", self.iter, 1, SamplingError)
            return {
                **common,
                **inits,
                "algorithm": self.algorithm,
                "iter": iterations,
                "require_converged": False,
                **self.further,
            }
        chains = {**common, **inits, "chains": self.chains, "thin": self.thin}
        if self.algorithm == "fixed_param":
            return {
                **chains,
                "fixed_param": True,
                "iter_sampling": settings.run_length(self.iter, self.warmup, adapts=False)["iter_sampling"],
            }
        return {
            **chains,
            **settings.run_length(self.iter, self.warmup),
            **settings.parallelism(self.cores, self.threads),
            **settings.tuning(self.control),
        }

    def fit(self, model: FormulaModel, *, warns: bool = True, **means: Any) -> FormulaFit:
        """An approximation raises its own warnings, but those of chains are left to the caller.

        `means` are `brm`'s arguments for long runs. Without them a fit is whole, or there is none. Unless
        it `warns`, the compiler's warnings are taken to be known from an earlier fit.
        """
        program = (Model if warns else GeneratedModel)(code=model.stancode)
        outputs, own_names = _to_save(model, program, settings.what_to_save(self.save_pars))
        if self.algorithm in _APPROXIMATIONS and (unused := [name for name, value in means.items() if value]):
            raise SamplingError(
                f'`algorithm="{self.algorithm}"` runs no chains, so it takes no `{unused[0]}`.'
            )
        if means.get("checkpoint") is not None:
            means["origin"] = origin_of(model, outputs, own_names, self._to_repeat())
        drawn, stored = self._draw(model, program, _to_keep(outputs, own_names), means or {"whole": True})
        if stored:
            return self._named(compared(stored_model(stored), model)[1], drawn, *_stored_program(stored))
        return self._named(model, drawn, model.standata, outputs, own_names)

    def _named(
        self, model: FormulaModel, drawn: Fit, data: Any, outputs: list[Output], own_names: list[str]
    ) -> FormulaFit:
        contents = contents_of(drawn)
        variables = contents["variables"]
        reported, contents["labels"] = reported_variables(outputs, variables)
        contents["variables"] = {
            **reported,
            **{name: variables[name] for name in own_names if name not in reported},
        }
        contents["notes"] = [*model.doubts, *contents.get("notes", ())]
        contents.pop("center", None)
        dims = {name: variables[name].shape[2:] for name in _to_keep(outputs, own_names)}
        return formula_fit(model, SampledProgram(data, outputs, dims), self._to_repeat(), contents)

    def _draw(self, model: FormulaModel, program: Model, keep: list[str], means: Mapping[str, Any]) -> Drawn:
        is_random = isinstance(self.init, str) and self.init == "random"
        starts = data_scale_starts(model.spec, model.priors, model.standata) if is_random else None
        arguments = (replace(self, init=Guess(starts)) if starts else self)._arguments()
        try:
            if self.algorithm in _APPROXIMATIONS:
                return Drawn(_APPROXIMATIONS[self.algorithm](program, model.standata, **arguments))
            return run(program, model.standata, keep=keep, **arguments, **means)
        except StartError as error:
            error.hint = " ".join(model.initialization_hints) or error.hint
            raise

    def _to_repeat(self) -> dict[str, Any]:
        """What a refit takes over. An earlier result that gave the starting points is not kept."""
        init = "random" if isinstance(self.init, Fit | Mode) else self.init
        return _without_paths(vars(replace(self, seed=None, init=init)))


_NAMES: Final = [each.name for each in fields(Run) if each.name != "further"]


def resumed(drawn: Fit, attachment: Attachment) -> FormulaFit:
    """From the draws and the origin of a checkpoint, whose run may have been lengthened."""
    run = Run(**stored_part(attachment, "settings"))
    warmup = run.iter // 2 if run.warmup is None else run.warmup
    if warmup + drawn.info.iter_sampling > run.iter:
        run = replace(run, iter=warmup + drawn.info.iter_sampling, warmup=warmup)
    return run._named(stored_model(attachment), drawn, *_stored_program(attachment))


def _stored_program(stored: Attachment) -> tuple[Any, list[Output], list[str]]:
    """Its data, what is reported, and the further variables that keep its own names."""
    return (
        stored.standata,
        OUTPUTS_SCHEMA.loaded(stored_part(stored, "outputs")),
        stored_part(stored, "own_names"),
    )


def _to_keep(outputs: list[Output], own_names: list[str]) -> list[str]:
    return list(dict.fromkeys([*(output.variable for output in outputs), *own_names]))


def _ids_of(device: Any) -> Any:
    return list(map(_ids_of, device)) if isinstance(device, list | tuple) else getattr(device, "id", device)


def _without_paths(value: Any) -> Any:
    """As text, which a saved fit can hold."""
    if isinstance(value, Mapping):
        return {name: _without_paths(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_without_paths, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _to_save(
    model: FormulaModel, program: Model, choices: Mapping[str, Any]
) -> tuple[list[Output], list[str]]:
    """What is reported, and the further variables that keep the program's own names."""
    declared = [each.name for each in declared_outputs(program._program)]
    groups = {group.name: {table for table, _ in group.effects.values()} for group in model.groups}
    latent = {
        name.partition("_")[2]
        for output in model.outputs
        if output.latent
        for name in output.reported_variables
    }
    for argument, known in (("group", groups), ("latent", latent), ("manual", declared)):
        for name in choices[argument] if isinstance(choices[argument], list) else ():
            if name not in known:
                hint = did_you_mean(name, known).strip() or None
                raise SamplingError(
                    f"`{argument}` of `save_pars` names `{name}`, which the model lacks.", hint=hint
                )

    def is_chosen(argument: str, name: str) -> bool:
        return choices[argument] is True or name in (choices[argument] or ())

    def is_saved(output: Output) -> bool:
        tables = {table.name for table in output.tables}
        owners = [name for name, names in groups.items() if names & tables]
        if choices["all"] or output.variable in choices["manual"] or not (owners or output.latent):
            return True
        if output.latent:
            return any(is_chosen("latent", name.partition("_")[2]) for name in output.reported_variables)
        return any(is_chosen("group", name) for name in owners)

    parameters = [each.name for each in program._program.parameters] * choices["all"]
    reported = {output.variable for output in model.outputs}
    own_names = [name for name in dict.fromkeys([*parameters, *choices["manual"]]) if name not in reported]
    return list(filter(is_saved, model.outputs)), own_names
