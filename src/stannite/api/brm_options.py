"""The arguments of `brm` that say how to draw, checked under brms's names and turned into the options of a run."""

import builtins
import inspect
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Final

from stannite.backends.devices import AUTO, requested_id, requested_ids
from stannite.formula.building import ModelOptions
from stannite.inference import Settings
from stannite.inference.settings import seed_or_random
from stannite.postfit.requests import listed
from stannite.results import Fit, Mode
from stannite.runs.approximations import (
    ApproximationOptions,
    LaplaceOptions,
    PathfinderOptions,
    VariationalOptions,
)
from stannite.runs.optimization import TOLERANCES, tolerances
from stannite.runs.options import SampleOptions
from stannite.runs.starts import Inits, initial_radius, read_metric
from stannite.support.arguments import one_of, whole_number
from stannite.support.errors import DeviceError, SamplingError, warn
from stannite.support.wording import did_you_mean, quoted

_APPROXIMATIONS: Final[dict[str, type[ApproximationOptions]]] = {
    "pathfinder": PathfinderOptions,
    "laplace": LaplaceOptions,
    "meanfield": VariationalOptions,
    "fullrank": VariationalOptions,
}
_CONTROL_NAMES: Final = {
    "adapt_delta": "adapt_delta",
    "max_treedepth": "max_treedepth",
    "step_size": "step_size",
    "stepsize": "step_size",
    "metric": "metric",
    "share_adaptation": "share_adaptation",
    "superchains": "superchains",
}
_NOT_OF_A_RUN: Final = (
    "formula",
    "data",
    "family",
    "prior",
    "file",
    "file_refit",
    *ModelOptions.__annotations__,
)
_BACKENDS: Final = (None, "cmdstanr", "cmdstanpy", "rstan", "stannite")

# Arguments of brms that are accepted only with the value that they have there by default, and what to do instead.
_BRMS_DEFAULTS: Final[dict[str, tuple[object, str]]] = {
    "autocor": (None, "Write the term in the formula."),
    "cov_ranef": (None, "Write `gr(group, cov=A)` in the formula, with `A` in `data2`."),
    "empty": (False, "`make_stancode` and `make_standata` build a model without fitting it."),
    "file_compress": (True, "Leave it out."),
    "fit": (None, "Use `fit.update(...)`. Compiled code is cached in any case."),
    "future": (False, "Chains run in parallel already, and `kfold` and `brm_multiple` take `executor=`."),
    "normalize": (True, "Leave it out: constants cost nothing here."),
    "rename": (True, "Give `make_stancode` and `make_standata` to `Model` for the program's own names."),
    "save_all_pars": (None, 'Use `save_pars={"all": True}`.'),
    "save_mevars": (None, 'Use `save_pars={"latent": True}`.'),
    "save_ranef": (None, 'Use `save_pars={"group": ...}`.'),
    "sparse": (None, "Leave it out."),
    "stan_funs": (None, "Use `stanvars=`."),
    "stan_model_args": (None, "Leave it out: no C++ is built."),
}
_OTHER_SPELLINGS: Final = {
    "inits": "init=",
    "iter_sampling": "iter=",
    "iter_warmup": "warmup=",
    "opencl_ids": "opencl=",
    "parallel_chains": "cores=",
    "threads_per_chain": "threads=",
} | {name: f'control={{"{name}": ...}}' for name in _CONTROL_NAMES}


@dataclass(frozen=True, slots=True)
class Threading:
    threads: int | None


def threading(threads: int | None = None, *, grainsize: int | None = None, static: bool = False) -> Threading:
    """Threads for each chain, as in brms; `brm` also takes the bare number.

    Rows are always split in the same way, which is all that `static=True` asks for.
    """
    if grainsize is not None:
        warn("`grainsize` is not used: stannite chooses how to split the rows.")
    return Threading(None if threads is None else whole_number("threads", threads, least=1))


@dataclass(frozen=True)
class BrmOptions:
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
    threads: int | Threading | None = None
    device: Any = "auto"
    precision: str = "auto"
    progress: bool = True
    save_pars: Mapping[str, object] | None = None
    further: Mapping[str, Any] = field(default_factory=dict)

    def changed(self, **given: Any) -> "BrmOptions":
        """With some of `brm`'s arguments, for the calls that pass them on."""
        if "iter" in given:
            given.setdefault("warmup", None)
        if given.get("opencl") is not None:
            given.setdefault("device", AUTO)
        own = {name: given.pop(name) for name in _NAMES if name in given}
        further = self.further if own.get("algorithm", self.algorithm) == self.algorithm else {}
        of_brms = {
            name: given.pop(name) for name in ("opencl", "backend", "refresh", "silent") if name in given
        }
        return replace(self, **own, further=further).checked(given, named=own, **of_brms)

    def checked(
        self,
        others: Mapping[str, object],
        opencl: object = None,
        backend: str | None = None,
        refresh: int | None = None,
        silent: int = 1,
        named: Collection[str] | None = None,
    ) -> "BrmOptions":
        """Made plain, so that they can be saved. `others` must be an approximation's, and `named` were just given."""
        one_of("algorithm", self.algorithm, ["sampling", *_APPROXIMATIONS, "fixed_param"])
        if backend not in _BACKENDS:
            hint = "Leave it out: stannite always samples by itself. `device=` chooses where."
            raise SamplingError(f"There is no backend {backend!r}.", hint=hint)
        if silent not in (0, 1, 2):
            raise SamplingError(f"`silent` must be 0, 1 or 2, not {silent!r}.")
        refreshes = refresh is None or whole_number("refresh", refresh, least=0) > 0
        if not (opencl is None or isinstance(getattr(opencl, "ids", opencl), tuple | list)):
            raise DeviceError(f"`opencl` must be like `stannite.opencl(0, 0)`, not {opencl!r}.")
        accepted = _further_names(self.algorithm)
        _refuse_unsupported(
            {name: others[name] for name in others if name not in accepted}, [*_NAMES, *accepted]
        )
        new = replace(
            self,
            progress=bool(self.progress) and refreshes and silent != 2,
            init=_initial_values(self.init, _tuning(self.control).get("superchains") or self.chains),
            threads=self.threads.threads if isinstance(self.threads, Threading) else self.threads,
            device=_ids_of(self.device)
            if opencl is None
            else requested_id(self.device, getattr(opencl, "ids", opencl)),
            save_pars=what_to_save(self.save_pars),
            further={**self.further, **{name: others[name] for name in accepted if name in others}},
        )
        given = [name for name in (_NAMES if named is None else named) if name in self._unused()]
        if unused := [name for name in given if getattr(self, name) != getattr(BrmOptions, name)]:
            warn(f'`algorithm="{self.algorithm}"` does not use {", ".join(f"`{name}`" for name in unused)}.')
        new.of_algorithm()
        return new

    def _unused(self) -> set[str]:
        used = {
            "pathfinder": {"chains"},
            "laplace": set(),
            "fixed_param": {"chains", "iter", "warmup", "thin"},
        }
        all_of_chains = {"chains", "iter", "warmup", "thin", "control", "cores", "threads"}
        return set() if self.algorithm == "sampling" else all_of_chains - used.get(self.algorithm, {"iter"})

    def of_algorithm(self) -> dict[str, Any]:
        """What decides the draws, apart from the seed, the starts and the device, under the names of `Model`."""
        if self.algorithm == "laplace":
            return {**self.further, "opt_args": self.further.get("opt_args") or {}}
        if self.algorithm == "pathfinder":
            return {"num_paths": self.chains, **self.further}
        if self.algorithm in _APPROXIMATIONS:
            iterations = whole_number("iter", self.iter, 1)
            return {
                "algorithm": self.algorithm,
                "iter": iterations,
                "require_converged": False,
                **self.further,
            }
        adapts = self.algorithm == "sampling"
        warmup, sampling = _run_length(self.iter, self.warmup, adapts=adapts)
        tuned = {"iter_warmup": warmup, **_tuning(self.control)} if adapts else {}
        return {"chains": self.chains, "thin": self.thin, "iter_sampling": sampling, **tuned}

    def for_approximation(self) -> ApproximationOptions:
        """None stands for the default, as in `Model`."""
        given = {name: value for name, value in self.of_algorithm().items() if value is not None}
        if self.algorithm == "pathfinder":
            given["tolerances"] = tolerances(*(given.pop(name, None) for name in TOLERANCES))
        return _APPROXIMATIONS[self.algorithm](**given)

    def for_sampling(self, inits: Inits, keep: list[str]) -> SampleOptions:
        adapts = self.algorithm == "sampling"
        warmup, sampling = _run_length(self.iter, self.warmup, adapts=adapts)
        control = {
            name: value for name, value in _tuning(self.control).items() if adapts and value is not None
        }
        metric, first_metric = read_metric(control.pop("metric", None), None)
        cores, threads = (
            whole_number(name, value, 1) if adapts and value is not None else None
            for name, value in (("cores", self.cores), ("threads", self.threads))
        )
        settings = Settings(
            chains=Settings.chains if self.chains is None else self.chains,
            seed=seed_or_random(self.seed),
            iter_warmup=warmup if adapts else Settings.iter_warmup,
            iter_sampling=sampling,
            thin=Settings.thin if self.thin is None else self.thin,
            adapt_engaged=adapts,
            metric=metric,
            inv_metric=first_metric,
            init_radius=initial_radius(inits),
            parallel_chains=cores,
            progress=self.progress,
            **control,
        )
        devices = requested_ids(self.device, None)
        return SampleOptions(
            settings, self.seed is not None, inits, keep, not adapts, devices, self.precision, threads
        )

    def to_repeat(self) -> dict[str, Any]:
        """What a refit takes over. An earlier result that gave the starting points is not kept."""
        init = "random" if isinstance(self.init, Fit | Mode) else self.init
        return _without_paths(vars(replace(self, seed=None, init=init)))


_NAMES: Final = [each.name for each in fields(BrmOptions) if each.name != "further"]


def _further_names(algorithm: str) -> list[str]:
    """The arguments that `brm` takes only for this algorithm."""
    names = (
        {each.name for each in fields(_APPROXIMATIONS[algorithm])} if algorithm in _APPROXIMATIONS else set()
    )
    return sorted(names - {"mode", "tolerances"} | set(TOLERANCES if "tolerances" in names else ()))


def _run_length(iterations: object, warmup: object, *, adapts: bool) -> tuple[int, int]:
    total = whole_number("iter", iterations, least=1)
    discarded = total // 2 if warmup is None else whole_number("warmup", warmup, least=0)
    if discarded >= total:
        hint = "`iter` counts all iterations, those of warm-up included."
        raise SamplingError(f"`iter={total}` leaves no draws after `warmup={discarded}`.", hint=hint)
    if adapts and not discarded:
        hint = "Give `iter` and `warmup` a few hundred iterations at least."
        raise SamplingError("There is no warm-up, so the step size cannot be adapted.", hint=hint)
    return discarded, total - discarded


def _tuning(control: object) -> dict[str, Any]:
    given = _as_mapping("control", control, example='{"adapt_delta": 0.95}')
    for name in given:
        if name not in _CONTROL_NAMES:
            hint = f"{did_you_mean(str(name), _CONTROL_NAMES)}It takes {quoted(_CONTROL_NAMES)}."
            raise SamplingError(f"`control` has no setting `{name}`.", hint=hint)
    return {_CONTROL_NAMES[name]: value for name, value in given.items()}


def _initial_values(init: object, chains: object) -> object:
    if callable(init):
        ids = range(1, whole_number("chains", chains, least=1) + 1)
        takes_id = "chain_id" in inspect.signature(init).parameters
        return [init(chain_id=chain_id) if takes_id else init() for chain_id in ids]
    return "random" if init is None else 0 if isinstance(init, str) and init == "0" else init


def save_pars(
    *, group: Any = True, latent: Any = False, all: bool = False, manual: Any = None
) -> dict[str, Any]:
    """What `brm` keeps besides the main parameters; it also takes a dict of these.

    `group` is for group effects, or lists the grouping factors. `latent` is for the values behind `me()`. `all`
    is for every parameter of the Stan program, as moment matching needs. `manual` names any of its variables.
    """
    for name, value in (("group", group), ("latent", latent), ("all", all), ("manual", manual)):
        is_names = name != "all" and builtins.all(isinstance(each, str) for each in listed(value))
        if not (is_names or (value is None if name == "manual" else isinstance(value, bool))):
            raise SamplingError(f"`{name}` of `save_pars` cannot be {value!r}.")
    return {
        "group": group if isinstance(group, bool) else listed(group),
        "latent": latent if isinstance(latent, bool) else listed(latent),
        "all": all,
        "manual": [] if manual is None else listed(manual),
    }


def what_to_save(given: object) -> dict[str, Any]:
    choices, known = _as_mapping("save_pars", given, example='{"all": True}'), save_pars()
    for name in choices:
        if name not in known:
            raise SamplingError(f"`save_pars` has no setting `{name}`.", hint=f"It takes {quoted(known)}.")
    return save_pars(**choices)


def _refuse_unsupported(arguments: Mapping[str, object], supported: list[str]) -> None:
    for name, value in arguments.items():
        if name in _OTHER_SPELLINGS:
            raise SamplingError(f"`brm` has no argument `{name}`.", hint=f"Use `{_OTHER_SPELLINGS[name]}`.")
        if name not in _BRMS_DEFAULTS:
            hint = did_you_mean(name, [*supported, *_NOT_OF_A_RUN]).strip() or None
            raise SamplingError(f"`brm` has no argument `{name}`.", hint=hint)
        default, instead = _BRMS_DEFAULTS[name]
        if value is not default:
            shown = f"{name}={value!r}" if isinstance(value, str | bool) else name
            raise SamplingError(f"The argument `{shown}` of brms is not supported.", hint=instead)


def _as_mapping(name: str, given: object, example: str) -> Mapping[str, Any]:
    if not isinstance(given, Mapping | None):
        raise SamplingError(f"`{name}` must be a dict such as `{example}`, not {given!r}.")
    return given or {}


def _ids_of(device: Any) -> Any:
    return list(map(_ids_of, device)) if isinstance(device, list | tuple) else getattr(device, "id", device)


def _without_paths(value: Any) -> Any:
    """As text, which a saved fit can hold."""
    if isinstance(value, Mapping):
        return {name: _without_paths(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_without_paths, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value
