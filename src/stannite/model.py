"""A Stan program, checked and ready to take data."""

import difflib
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, TypeVar

from stannite import language
from stannite.errors import CompileError, SamplingError, Source
from stannite.support.notices import warn

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from numpy.typing import ArrayLike

    from stannite.bound.model import BoundModel
    from stannite.data import Values
    from stannite.results import Approximation, Fit, Mode
    from stannite.results.csv_reading import CsvPaths
    from stannite.sampling.starts import Inits
    from stannite.target import Target

Result = TypeVar("Result")

_OPENCL_IDS: Final = ("OPENCL_PLATFORM_ID", "OPENCL_DEVICE_ID")
_INSTEAD: Final = {
    "output_dir": "Call `save_csvfiles(dir)` on the result. `sample` takes `checkpoint` and `stream`.",
    "timeout": "`sample` takes `time_limit`, and keeps the draws so far.",
    "refresh": "`progress=False` hides progress, where there is any.",
    "sig_figs": "Draws keep all their digits.",
    "show_console": "The result's `output()` has what the program printed.",
    "output_samples": "It is now `draws`.",
    "mcmc_sample": "It is now `previous_fit`.",
}


class Model:
    """Parses a program and checks its types. Code is compiled when there are data, and is cached on disk.

    `#include` looks in `include_paths`, then beside `file`. `stan_file` is CmdStanPy's name for `file`.
    The OpenCL settings in its `cpp_options` choose the device that `"auto"` stands for.
    """

    def __init__(
        self,
        file: str | PathLike[str] | None = None,
        *,
        code: str | None = None,
        stan_file: str | PathLike[str] | None = None,
        include_paths: Sequence[str | PathLike[str]] = (),
        cpp_options: Mapping[str, Any] | None = None,
        force_recompile: bool = False,
    ) -> None:
        if [file, code, stan_file].count(None) != 2:
            raise CompileError("Give a model either as `file=` or as `code=`.")
        file = stan_file if file is None else file
        folders = [include_paths] if isinstance(include_paths, str | PathLike) else list(include_paths)
        if file is not None:
            code, folders = _read(Path(file)), [*folders, Path(file).parent]
        if not isinstance(code, str):
            raise CompileError(
                f"`code` must be Stan text, not a {type(code).__name__}.", hint="Give a path as `file=`."
            )
        self._program = language.load(Source("the program" if file is None else str(file), code), folders)
        self._default_device = _device_from(cpp_options or {}, force_recompile)
        self._warn()

    def _warn(self) -> None:
        for message in self.warnings:
            warn(message)

    @property
    def warnings(self) -> tuple[str, ...]:
        """What is legal in the program, but probably not meant."""
        return tuple(f"{label.text}\n{label.span.excerpt()}" for label in self._program.warnings)

    def code(self) -> str:
        return self._program.sources[0].text

    def bind(
        self, data: "Values" = None, *, device: str = "auto", precision: str = "auto", seed: int = 0
    ) -> "Target":
        """Check the data, and compile the log density for a device. `seed` serves `transformed data`."""
        from stannite.backends.transcript import errors_with_printed
        from stannite.target import Target

        with errors_with_printed():
            bound = self._bind(data, device, None, precision, seed)
            bound.gradient  # noqa: B018  (loading it finds any index out of range)
        print(bound.binding.printed, end="")
        return Target(bound)

    def _bind(
        self,
        data: "Values",
        device: Any,
        opencl_ids: Any,
        precision: str,
        seed: int,
        jacobian: bool = True,
        chains: int = 4,
        sampling: bool = True,
    ) -> "BoundModel":
        from stannite.backends.devices import requested_id
        from stannite.bound.model import bind

        request = requested_id(device, opencl_ids)
        return bind(
            self._program,
            data,
            self._default_device if request == "auto" else request,
            precision,
            seed,
            jacobian,
            chains,
            sampling,
        )

    def sample(
        self,
        data: "Values" = None,
        *,
        chains: int = 4,
        parallel_chains: int | None = None,
        threads_per_chain: int | None = None,
        seed: int | None = None,
        chain_ids: Sequence[int] | int | None = None,
        inits: "Inits" = None,
        iter_warmup: int = 1000,
        iter_sampling: int = 1000,
        save_warmup: bool = False,
        thin: int = 1,
        max_treedepth: int = 10,
        metric: "Values | Sequence[Values]" = None,
        inv_metric: "ArrayLike | Values | Sequence[Values]" = None,
        step_size: float | None = None,
        adapt_engaged: bool = True,
        adapt_delta: float = 0.8,
        share_adaptation: bool = False,
        superchains: int | None = None,
        fixed_param: bool = False,
        progress: bool = True,
        show_progress: bool = True,
        refresh: int | None = None,
        device: str | Sequence[str] = "auto",
        opencl_ids: Sequence[int] | None = None,
        precision: str = "auto",
        variables: str | Sequence[str] | None = None,
        checkpoint: str | PathLike[str] | None = None,
        time_limit: float | None = None,
        stream: bool | str | PathLike[str] = False,
        executor: "Executor | None" = None,
        **unsupported: object,
    ) -> "Fit":
        """Draw from the posterior with NUTS. Here and in the other algorithms, arguments are named as in CmdStanPy.

        `inits` is a radius on the unconstrained scale, values for some parameters, a list of those with one entry
        for each chain, or the result of any algorithm. With `fixed_param`, the parameters stay at their initial
        values. `progress=False`, `show_progress=False` or `refresh=0` hides progress.

        For many short chains, `share_adaptation` gives all of them one metric and step size. `superchains` divides
        them into that many groups, each with one start, and has convergence judged by nested R-hat.

        For long runs, `checkpoint` names a folder from which the same call goes on, or makes more draws. Ctrl-C,
        SIGTERM and `time_limit`, in seconds, end a run with a partial fit. `variables` names those to keep, and
        `stream` keeps them on disk. Chains are spread over a list of devices, or over the workers of `executor`.
        """
        arguments = _arguments(Model.sample, locals())
        from stannite.results import warn_after_run
        from stannite.sampling import run

        hidden = [not progress, not arguments.pop("show_progress"), arguments.pop("refresh") == 0]
        arguments["progress"] = not any(hidden)
        fit = run(self, keep=arguments.pop("variables"), **arguments).fit
        warn_after_run(fit)
        return fit

    def optimize(
        self,
        data: "Values" = None,
        *,
        seed: int | None = None,
        inits: "Inits" = None,
        algorithm: str = "lbfgs",
        jacobian: bool = False,
        iter: int = 2000,
        require_converged: bool = True,
        init_alpha: float | None = None,
        tol_obj: float | None = None,
        tol_rel_obj: float | None = None,
        tol_grad: float | None = None,
        tol_rel_grad: float | None = None,
        tol_param: float | None = None,
        history_size: int | None = None,
        device: str = "auto",
        opencl_ids: Sequence[int] | None = None,
        precision: str = "auto",
        **unsupported: object,
    ) -> "Mode":
        """Find a mode with `"lbfgs"`, `"bfgs"` or `"newton"`.

        It is the mode of the parameters as declared, or with `jacobian` that on the unconstrained scale.
        """
        arguments = _arguments(Model.optimize, locals())
        from stannite.sampling.optimization import optimize

        return self._run(optimize, **arguments)

    def laplace_sample(
        self,
        data: "Values" = None,
        mode: "Mode | str | PathLike[str] | None" = None,
        *,
        draws: int = 1000,
        jacobian: bool = True,
        calculate_lp: bool = True,
        seed: int | None = None,
        opt_args: Mapping[str, Any] | None = None,
        progress: bool = True,
        device: str = "auto",
        opencl_ids: Sequence[int] | None = None,
        precision: str = "auto",
        **unsupported: object,
    ) -> "Approximation":
        """Draw from the normal that matches the curvature at a mode, on the unconstrained scale.

        Without `mode`, it first finds one, with `opt_args` as the arguments of `optimize`.
        """
        arguments = _arguments(Model.laplace_sample, locals())
        from stannite.sampling.approximations import laplace_sample

        return self._approximate(laplace_sample, arguments)

    def pathfinder(
        self,
        data: "Values" = None,
        *,
        seed: int | None = None,
        inits: "Inits" = None,
        num_paths: int = 4,
        draws: int = 1000,
        num_single_draws: int | None = None,
        num_elbo_draws: int = 25,
        max_lbfgs_iters: int = 1000,
        psis_resample: bool = True,
        calculate_lp: bool = True,
        init_alpha: float | None = None,
        tol_obj: float | None = None,
        tol_rel_obj: float | None = None,
        tol_grad: float | None = None,
        tol_rel_grad: float | None = None,
        tol_param: float | None = None,
        history_size: int | None = None,
        progress: bool = True,
        device: str = "auto",
        opencl_ids: Sequence[int] | None = None,
        precision: str = "auto",
        **unsupported: object,
    ) -> "Approximation":
        """Draw from the best normal along each of several climbs to a mode, and resample by importance.

        Each path makes `num_single_draws`, by default `draws`. Without resampling, all of those are returned.
        """
        arguments = _arguments(Model.pathfinder, locals())
        from stannite.sampling.approximations import pathfinder

        return self._approximate(pathfinder, arguments)

    def variational(
        self,
        data: "Values" = None,
        *,
        seed: int | None = None,
        inits: "Inits" = None,
        algorithm: str = "meanfield",
        iter: int = 10_000,
        grad_samples: int = 1,
        elbo_samples: int = 100,
        eta: float | None = None,
        adapt_engaged: bool = True,
        adapt_iter: int = 50,
        tol_rel_obj: float = 0.01,
        eval_elbo: int = 100,
        draws: int = 1000,
        require_converged: bool = True,
        progress: bool = True,
        device: str = "auto",
        opencl_ids: Sequence[int] | None = None,
        precision: str = "auto",
        **unsupported: object,
    ) -> "Approximation":
        """Fit a `"meanfield"` or `"fullrank"` normal on the unconstrained scale with ADVI, and draw from it.

        `eta` scales the steps. Unless it is given, short trials choose it.
        """
        arguments = _arguments(Model.variational, locals())
        from stannite.sampling.approximations import variational

        return self._approximate(variational, arguments)

    def generate_quantities(
        self,
        data: "Values" = None,
        previous_fit: "Fit | Mode | CsvPaths | None" = None,
        *,
        seed: int | None = None,
        device: str = "auto",
        opencl_ids: Sequence[int] | None = None,
        precision: str = "auto",
        **unsupported: object,
    ) -> "Fit":
        """A fit with the parameters of `previous_fit`, and the other variables as this program computes them."""
        arguments = _arguments(Model.generate_quantities, locals())
        from stannite.sampling.quantities import generate_quantities

        return self._run(generate_quantities, **arguments)

    def _run(
        self,
        algorithm: Callable[..., Result],
        /,
        device: Any,
        opencl_ids: Any,
        precision: str,
        **arguments: Any,
    ) -> Result:
        from stannite.backends.transcript import errors_with_printed
        from stannite.sampling.execution import Where

        with errors_with_printed():
            return algorithm(self, where=Where(device, opencl_ids, precision), **arguments)

    def _approximate(
        self, algorithm: "Callable[..., Approximation]", arguments: dict[str, Any]
    ) -> "Approximation":
        from stannite.inference.arguments import switch
        from stannite.results import warn_after_run
        from stannite.sampling.progress import show_gradients

        with show_gradients(algorithm.__name__, switch("progress", arguments.pop("progress"))) as watch:
            approximation = self._run(algorithm, watch=watch, **arguments)
        warn_after_run(approximation)
        return approximation


class GeneratedModel(Model):
    """A program of a formula. Refits and predictions repeat the user's snippets, so only `brm` raises its warnings."""

    def _warn(self) -> None:
        pass


def _arguments(method: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """A method's `locals()` on entry. None stands for the default, as in CmdStanPy."""
    defaults = method.__kwdefaults__ or {}
    arguments = {
        name: defaults.get(name) if value is None else value
        for name, value in given.items()
        if name not in ("self", "unsupported")
    }
    for name in given["unsupported"]:
        close = difflib.get_close_matches(name, list(arguments), n=1, cutoff=0.75)
        hint = _INSTEAD.get(name) or (f"Did you mean `{close[0]}`?" if close else "Leave it out.")
        raise SamplingError(f"The argument `{name}` is not supported.", hint=hint)
    return arguments


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except (OSError, ValueError) as error:
        hint = "Give Stan text as `code=`." if "{" in str(path) else None
        raise CompileError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.", hint=hint) from None


def _device_from(cpp_options: Mapping[str, Any], force_recompile: bool) -> str:
    options = {str(name).upper(): value for name, value in cpp_options.items()}
    ids = [options.pop(name, None) for name in _OPENCL_IDS]
    wanted = str(options.pop("STAN_OPENCL", False)).lower() not in ("false", "0", "none", "")
    if unneeded := [*options, *["force_recompile"] * force_recompile]:
        warn(
            f"stannite builds no C++ and keeps its cache up to date, so it does not need {', '.join(unneeded)}."
        )
    if ids != [None, None]:
        return "opencl:{}:{}".format(*[number or 0 for number in ids])
    return "gpu" if wanted else "auto"
