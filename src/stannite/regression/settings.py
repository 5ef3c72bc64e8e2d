"""brms's sampling arguments, checked under their own names and turned into those of `Model.sample`."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Final

from stannite.errors import DeviceError, SamplingError
from stannite.formula.factors import did_you_mean, quoted
from stannite.notices import warn

_CONTROL_NAMES: Final = {
    "adapt_delta": "adapt_delta",
    "max_treedepth": "max_treedepth",
    "step_size": "step_size",
    "stepsize": "step_size",
    "metric": "metric",
}
_SAVE_PARS_DEFAULTS: Final = {"group": True, "all": False, "manual": None}
_BACKENDS: Final = (None, "cmdstanr", "cmdstanpy", "rstan", "stannite")

# Arguments of brms that are accepted only with the value that they have there by default.
_BRMS_DEFAULTS: Final = {
    "algorithm": "sampling",
    "drop_unused_levels": True,
    "empty": False,
    "future": False,
    "normalize": True,
    "rename": True,
} | dict.fromkeys(
    (
        *("autocor", "cov_ranef", "data2", "file", "file_compress", "file_refit", "fit", "knots"),
        *("save_all_pars", "save_mevars", "save_model", "save_ranef", "sparse", "stan_funs"),
        *("stan_model_args", "stanvars"),
    )
)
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


def threading(threads: int | None = None, grainsize: int | None = None, static: bool = False) -> Threading:
    """Threads for each chain, as in brms; `brm` also takes the bare number.

    Rows are always split in the same way, which is all that `static=True` asks for.
    """
    if grainsize is not None:
        warn("`grainsize` is not used: stannite chooses how to split the rows.")
    return Threading(None if threads is None else _whole_number("threads", threads, least=1))


def run_length(iterations: object, warmup: object) -> dict[str, int]:
    total = _whole_number("iter", iterations, least=1)
    discarded = total // 2 if warmup is None else _whole_number("warmup", warmup, least=0)
    if discarded >= total:
        hint = "`iter` counts all iterations, those of warm-up included."
        raise SamplingError(f"`iter={total}` leaves no draws after `warmup={discarded}`.", hint=hint)
    if not discarded:
        hint = "Give `iter` and `warmup` a few hundred iterations at least."
        raise SamplingError("There is no warm-up, so the step size cannot be adapted.", hint=hint)
    return {"iter_warmup": discarded, "iter_sampling": total - discarded}


def parallelism(cores: object, threads: object) -> dict[str, int]:
    settings = {}
    if cores is not None:
        settings["parallel_chains"] = _whole_number("cores", cores, least=1)
    if (count := threads.threads if isinstance(threads, Threading) else threads) is not None:
        settings["threads_per_chain"] = _whole_number("threads", count, least=1)
    return settings


def tuning(control: object) -> dict[str, Any]:
    given = _as_mapping("control", control, example='{"adapt_delta": 0.95}')
    for name in given:
        if name not in _CONTROL_NAMES:
            hint = f"{did_you_mean(str(name), _CONTROL_NAMES)}It takes {quoted(_CONTROL_NAMES)}."
            raise SamplingError(f"`control` has no setting `{name}`.", hint=hint)
    return {_CONTROL_NAMES[name]: value for name, value in given.items()}


def initial_values(init: object, chains: object) -> dict[str, Any]:
    if init is None or (isinstance(init, str) and init == "random"):
        return {}
    if callable(init):
        ids = range(1, _whole_number("chains", chains, least=1) + 1)
        takes_id = "chain_id" in inspect.signature(init).parameters
        return {"inits": [init(chain_id=chain_id) if takes_id else init() for chain_id in ids]}
    return {"inits": 0 if isinstance(init, str) and init == "0" else init}


def opencl_ids(opencl: object) -> dict[str, Any]:
    if opencl is None:
        return {}
    ids = getattr(opencl, "ids", opencl)
    if not isinstance(ids, tuple | list):
        raise DeviceError(f"`opencl` must be like `stannite.opencl(0, 0)`, not {opencl!r}.")
    return {"opencl_ids": tuple(ids)}


def shows_progress(progress: bool, refresh: object, silent: object) -> bool:
    if silent not in (0, 1, 2):
        raise SamplingError(f"`silent` must be 0, 1 or 2, not {silent!r}.")
    refreshes = refresh is None or _whole_number("refresh", refresh, least=0) > 0
    return bool(progress) and refreshes and silent != 2


def check_backend(backend: object) -> None:
    if backend not in _BACKENDS:
        hint = "Leave it out: stannite always samples by itself. `device=` chooses where."
        raise SamplingError(f"There is no backend {backend!r}.", hint=hint)


def check_save_pars(save_pars: object) -> None:
    # No supported term has latent variables, so either choice for them is met.
    for name, value in _as_mapping("save_pars", save_pars, example='{"latent": True}').items():
        if name != "latent" and name not in _SAVE_PARS_DEFAULTS:
            hint = f"It takes {quoted(['latent', *_SAVE_PARS_DEFAULTS])}."
            raise SamplingError(f"`save_pars` has no setting `{name}`.", hint=hint)
        if name != "latent" and value != _SAVE_PARS_DEFAULTS[name]:
            hint = "For every variable of the program, give `make_stancode` and `make_standata` to `Model`."
            raise SamplingError(f'`save_pars={{"{name}": {value!r}}}` is not supported yet.', hint=hint)


def refuse_unsupported(arguments: Mapping[str, object], supported: list[str]) -> None:
    for name, value in arguments.items():
        if name in _OTHER_SPELLINGS:
            raise SamplingError(f"`brm` has no argument `{name}`.", hint=f"Use `{_OTHER_SPELLINGS[name]}`.")
        if name not in _BRMS_DEFAULTS:
            hint = did_you_mean(name, supported).strip() or None
            raise SamplingError(f"`brm` has no argument `{name}`.", hint=hint)
        default = _BRMS_DEFAULTS[name]
        if type(value) is not type(default) or value != default:
            shown = f"{name}={value!r}" if isinstance(value, str | bool) else name
            raise SamplingError(f"The argument `{shown}` of brms is not supported yet.")


def _as_mapping(name: str, given: object, example: str) -> Mapping[str, Any]:
    if not isinstance(given, Mapping | None):
        raise SamplingError(f"`{name}` must be a dict such as `{example}`, not {given!r}.")
    return given or {}


def _whole_number(name: str, value: object, least: int) -> int:
    """A float such as `1e4` passes, as it does in R."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else None
    if number is None or not number.is_integer() or number < least:
        raise SamplingError(f"`{name}` must be a whole number of at least {least}, not {value!r}.")
    return int(number)
