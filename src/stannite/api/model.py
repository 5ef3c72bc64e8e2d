"""A Stan program, checked and ready to take data."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, ParamSpec, TypeVar

from stannite import language
from stannite.support.collector import without_collections
from stannite.support.errors import CompileError, SamplingError, Source, warn
from stannite.support.spellings import OF_A_MODEL, missing_attribute
from stannite.support.wording import did_you_mean

if TYPE_CHECKING:
    from concurrent.futures import Executor

    import pandas as pd
    from numpy.typing import ArrayLike

    from stannite.api.target import Target
    from stannite.data import Values
    from stannite.postfit.program_fit import ProgramApproximation, ProgramFit
    from stannite.results import Fit, Mode
    from stannite.results.csv_reading import CsvPaths
    from stannite.runs.approximations import ApproximationOptions
    from stannite.runs.execution import Problem
    from stannite.runs.starts import Inits
    from stannite.runtime.selection import DeviceRequest

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_OPENCL_IDS: Final = ("OPENCL_PLATFORM_ID", "OPENCL_DEVICE_ID")
_INSTEAD: Final = {
    "output_dir": "Call `save_csvfiles(dir)` on the result. `sample` takes `checkpoint` and `stream`.",
    "timeout": "`sample` takes `time_limit`, and keeps the draws so far.",
    "refresh": "`progress=False` hides progress, where there is any.",
    "sig_figs": "Draws keep all their digits.",
    "output_samples": "It is now `draws`.",
    "mcmc_sample": "It is now `previous_fit`.",
}


def _algorithm(method: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """None stands for the default, as in CmdStanPy, and an unknown argument is refused with advice.

    Every algorithm takes `show_console`, which prints its result's `output()`.
    """
    known = list(inspect.signature(method).parameters)[1:-1]

    @functools.wraps(method)
    def checked(*positional: Arguments.args, **named: Arguments.kwargs) -> Result:
        from stannite.backends.transcript import errors_with_printed

        shows_console = named.pop("show_console", False)
        for name, value in list(named.items()):
            if name not in known:
                hint = _INSTEAD.get(name) or did_you_mean(name, known, cutoff=0.75).strip() or "Leave it out."
                raise SamplingError(f"The argument `{name}` is not supported.", hint=hint)
            if value is None:
                del named[name]
        with errors_with_printed():
            result = method(*positional, **named)
        if shows_console:
            _show_console(result)
        return result

    return checked


def _show_console(result: Any) -> None:
    for chain, text in enumerate(getattr(result, "_fit", result)._contents["outputs"], 1):
        print(*(f"Chain [{chain}] {line}\n" for line in text.splitlines()), sep="", end="")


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
        from stannite.api.target import Target
        from stannite.backends.transcript import errors_with_printed
        from stannite.runtime.model import BoundModel

        with errors_with_printed():
            bound = BoundModel(self._program, data, self._request(device, None, precision), seed)
            bound.compile()
        print(bound.printed, end="")
        return Target(bound)

    def log_prob(self, params: "Values", data: "Values" = None, *, jacobian: bool = True) -> "pd.DataFrame":
        """As in CmdStanPy: one row with `lp__` at these values, and its gradient on the unconstrained scale."""
        from stannite.api.gradients import log_prob

        return log_prob(self._program, self._request("cpu", None, "auto"), params, data, jacobian)

    def diagnose(
        self,
        inits: "Values" = None,
        data: "Values" = None,
        *,
        epsilon: float = 1e-6,
        error: float = 1e-6,
        require_gradients_ok: bool = True,
    ) -> "pd.DataFrame":
        """As in CmdStanPy: the gradient beside finite differences, at `inits` or else at a random point."""
        from stannite.api.gradients import diagnose

        request = self._request("cpu", None, "auto")
        return diagnose(self._program, request, inits, data, epsilon, error if require_gradients_ok else None)

    if not TYPE_CHECKING:  # or a type checker would accept any name

        def __getattr__(self, name: str) -> Any:
            return missing_attribute(self, name, OF_A_MODEL)

    def _request(self, device: Any, opencl_ids: Any, precision: str) -> "DeviceRequest":
        from stannite.backends.devices import requested_id
        from stannite.runtime.selection import DeviceRequest

        return DeviceRequest(self._device_for(requested_id(device, opencl_ids)), precision)

    def _problem(
        self, data: "Values", device: Any, ids: Any, precision: str, seed: int | None, inits: "Inits" = None
    ) -> "Problem":
        from stannite.runs.execution import Problem

        return Problem(self._program, data, self._request(device, ids, precision), seed, inits)

    def _device_for(self, request: str) -> str:
        return self._default_device if request == "auto" else request

    @_algorithm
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
    ) -> "ProgramFit":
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
        with without_collections():
            from stannite.backends.devices import requested_ids
            from stannite.inference.settings import Settings, seed_or_random
            from stannite.postfit.program_fit import program_fit
            from stannite.results import warn_after_run
            from stannite.runs.driver import Driver
            from stannite.runs.options import Resources, SampleOptions
            from stannite.runs.starts import initial_radius, radius_for_chains, read_metric

        metric_kind, first_metric = read_metric(metric, inv_metric)
        settings = Settings(
            chains=chains,
            chain_ids=Settings.chain_ids if chain_ids is None else chain_ids,
            seed=seed_or_random(seed),
            iter_warmup=iter_warmup,
            iter_sampling=iter_sampling,
            thin=thin,
            save_warmup=save_warmup,
            adapt_engaged=False if fixed_param else adapt_engaged,
            adapt_delta=adapt_delta,
            max_treedepth=max_treedepth,
            step_size=Settings.step_size if step_size is None else step_size,
            metric=metric_kind,
            inv_metric=first_metric,
            share_adaptation=share_adaptation,
            superchains=superchains,
            init_radius=initial_radius(inits, radius_for_chains(self._program)),
            parallel_chains=parallel_chains,
            progress=bool(progress and show_progress and refresh != 0),
        )
        devices = [self._device_for(each) for each in requested_ids(device, opencl_ids)]
        options = SampleOptions(
            settings, seed is not None, inits, variables, fixed_param, devices, precision, threads_per_chain
        )
        driver = Driver(Resources(checkpoint, time_limit, stream, executor))
        fit = program_fit(driver.sample(self._program, data, options).contents, self._program, data)
        warn_after_run(fit)
        return fit

    @_algorithm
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
        from stannite.runs.optimization import Optimizer, optimize, tolerances

        limits = tolerances(init_alpha, tol_obj, tol_rel_obj, tol_grad, tol_rel_grad, tol_param)
        optimizer = Optimizer.of(limits, history_size, iter, algorithm)
        problem = self._problem(data, device, opencl_ids, precision, seed, inits)
        return optimize(problem, optimizer, jacobian=jacobian, require_converged=require_converged)

    @_algorithm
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
    ) -> "ProgramApproximation":
        """Draw from the normal that matches the curvature at a mode, on the unconstrained scale.

        Without `mode`, it first finds one, with `opt_args` as the arguments of `optimize`.
        """
        from stannite.runs.approximations import LaplaceOptions

        options = LaplaceOptions(
            mode=mode, draws=draws, jacobian=jacobian, calculate_lp=calculate_lp, opt_args=opt_args
        )
        return _approximation(self._problem(data, device, opencl_ids, precision, seed), options, progress)

    @_algorithm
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
    ) -> "ProgramApproximation":
        """Draw from the best normal along each of several paths to a mode, and resample by importance.

        Each path makes `num_single_draws`, by default `draws`. Without resampling, all of those are returned.
        """
        from stannite.runs.approximations import PathfinderOptions
        from stannite.runs.optimization import tolerances

        options = PathfinderOptions(
            num_paths=num_paths,
            draws=draws,
            num_single_draws=num_single_draws,
            num_elbo_draws=num_elbo_draws,
            max_lbfgs_iters=max_lbfgs_iters,
            psis_resample=psis_resample,
            calculate_lp=calculate_lp,
            history_size=history_size,
            tolerances=tolerances(init_alpha, tol_obj, tol_rel_obj, tol_grad, tol_rel_grad, tol_param),
        )
        problem = self._problem(data, device, opencl_ids, precision, seed, inits)
        return _approximation(problem, options, progress)

    @_algorithm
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
    ) -> "ProgramApproximation":
        """Fit a `"meanfield"` or `"fullrank"` normal on the unconstrained scale with ADVI, and draw from it.

        `eta` scales the steps. Unless it is given, short trials choose it.
        """
        from stannite.runs.approximations import VariationalOptions

        options = VariationalOptions(
            algorithm=algorithm,
            iter=iter,
            grad_samples=grad_samples,
            elbo_samples=elbo_samples,
            eta=eta,
            adapt_engaged=adapt_engaged,
            adapt_iter=adapt_iter,
            tol_rel_obj=tol_rel_obj,
            eval_elbo=eval_elbo,
            draws=draws,
            require_converged=require_converged,
        )
        problem = self._problem(data, device, opencl_ids, precision, seed, inits)
        return _approximation(problem, options, progress)

    @_algorithm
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
    ) -> "ProgramFit":
        """A fit with the parameters of `previous_fit`, and the other variables as this program computes them."""
        from stannite.postfit.program_fit import program_fit
        from stannite.results.fit import contents_of
        from stannite.runs.quantities import generate_quantities

        fit = generate_quantities(self._problem(data, device, opencl_ids, precision, seed), previous_fit)
        return program_fit(contents_of(fit), self._program, data)


def _approximation(
    problem: "Problem", options: "ApproximationOptions", progress: bool
) -> "ProgramApproximation":
    from stannite.postfit.program_fit import ProgramApproximation, program_fit
    from stannite.results import warn_after_run
    from stannite.runs.approximations import approximate

    approximation = program_fit(approximate(problem, options, progress), problem.program, problem.data)
    assert isinstance(approximation, ProgramApproximation)
    warn_after_run(approximation)
    return approximation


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
