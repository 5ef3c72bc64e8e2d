"""brms's sampling arguments, checked under their own names and turned into those of `Model.sample`."""

import builtins
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Final

from stannite.backends.devices import requested_id
from stannite.errors import DeviceError, SamplingError
from stannite.formula import ModelOptions
from stannite.postfit.options import listed, whole_number
from stannite.support.notices import warn
from stannite.support.wording import did_you_mean, quoted

_whole_number = partial(whole_number, error=SamplingError)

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
    return Threading(None if threads is None else _whole_number("threads", threads, least=1))


def run_length(iterations: object, warmup: object, adapts: bool = True) -> dict[str, int]:
    total = _whole_number("iter", iterations, least=1)
    discarded = total // 2 if warmup is None else _whole_number("warmup", warmup, least=0)
    if discarded >= total:
        hint = "`iter` counts all iterations, those of warm-up included."
        raise SamplingError(f"`iter={total}` leaves no draws after `warmup={discarded}`.", hint=hint)
    if adapts and not discarded:
        hint = "Give `iter` and `warmup` a few hundred iterations at least."
        raise SamplingError("There is no warm-up, so the step size cannot be adapted.", hint=hint)
    return {"iter_warmup": discarded, "iter_sampling": total - discarded}


def parallelism(cores: object, threads: object) -> dict[str, int]:
    settings = {}
    if cores is not None:
        settings["parallel_chains"] = _whole_number("cores", cores, least=1)
    if threads is not None:
        settings["threads_per_chain"] = _whole_number("threads", threads, least=1)
    return settings


def tuning(control: object) -> dict[str, Any]:
    given = _as_mapping("control", control, example='{"adapt_delta": 0.95}')
    for name in given:
        if name not in _CONTROL_NAMES:
            hint = f"{did_you_mean(str(name), _CONTROL_NAMES)}It takes {quoted(_CONTROL_NAMES)}."
            raise SamplingError(f"`control` has no setting `{name}`.", hint=hint)
    return {_CONTROL_NAMES[name]: value for name, value in given.items()}


def initial_values(init: object, chains: object) -> object:
    if callable(init):
        ids = range(1, _whole_number("chains", chains, least=1) + 1)
        takes_id = "chain_id" in inspect.signature(init).parameters
        return [init(chain_id=chain_id) if takes_id else init() for chain_id in ids]
    return "random" if init is None else 0 if isinstance(init, str) and init == "0" else init


def device_of(device: object, opencl: object) -> str:
    ids = getattr(opencl, "ids", opencl)
    if not isinstance(ids, tuple | list):
        raise DeviceError(f"`opencl` must be like `stannite.opencl(0, 0)`, not {opencl!r}.")
    return requested_id(device, tuple(ids))


def shows_progress(progress: bool, refresh: object, silent: object) -> bool:
    if silent not in (0, 1, 2):
        raise SamplingError(f"`silent` must be 0, 1 or 2, not {silent!r}.")
    refreshes = refresh is None or _whole_number("refresh", refresh, least=0) > 0
    return bool(progress) and refreshes and silent != 2


def check_backend(backend: object) -> None:
    if backend not in _BACKENDS:
        hint = "Leave it out: stannite always samples by itself. `device=` chooses where."
        raise SamplingError(f"There is no backend {backend!r}.", hint=hint)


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


def refuse_unsupported(arguments: Mapping[str, object], supported: list[str]) -> None:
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
