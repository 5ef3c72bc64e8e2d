"""The result of sampling, and its variant for the draws of an approximation."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Final, Unpack

import numpy as np
from numpy.typing import NDArray

from stannite.results import plots, report
from stannite.results.checks import STAN_VOCABULARY, Vocabulary, find_problems
from stannite.results.contents import (
    APPROXIMATIONS,
    FIXED_PARAM,
    Attachment,
    Contents,
    Draws,
    variables_of,
    warmup_of,
)
from stannite.results.diagnostics import Statistics
from stannite.results.draws import (
    LOG_DENSITY,
    Scalars,
    Variable,
    joined,
    names_of,
    nest,
    no_such_variable,
    select,
    shape_of,
    whole_names,
)
from stannite.results.files import FilePath
from stannite.results.spreads import order_statistics
from stannite.results.storage import arviz_groups, write_fit
from stannite.support.arguments import one_of, probability, whole_number
from stannite.support.errors import DataError
from stannite.support.recycling import keep_freed_memory
from stannite.support.spellings import with_argument_hints

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

Names = str | Iterable[str] | None

_SAMPLER_TYPES: Final = {
    "lp": np.float64,
    "lp_approx": np.float64,
    "accept_stat": np.float64,
    "step_size": np.float64,
    "tree_depth": np.int64,
    "steps": np.int64,
    "divergent": np.bool_,
    "energy": np.float64,
}
_HIGHEST_PARETO_K: Final = 0.7


class Fit:
    """Posterior draws, with what is needed to judge them. `print(fit)` shows a summary.

    `step_size` and `inv_metric` hold what each chain had at the end of warm-up, or None if there was none.
    """

    _vocabulary: ClassVar[Vocabulary] = STAN_VOCABULARY
    _summary_columns: ClassVar[tuple[str, ...]] = (
        *("mean", "sd", "mcse_mean", "mcse_sd"),
        *("q2.5", "q50", "q97.5"),
        *("ess_bulk", "ess_tail", "rhat"),
    )

    def __init__(self, **contents: Unpack[Contents]) -> None:
        """Takes the arrays as they are, with no copy."""
        self.info = contents["info"]
        self.step_size = _read_only(contents["step_size"]) if "step_size" in contents else None
        self.inv_metric = _read_only(contents["inv_metric"]) if "inv_metric" in contents else None
        contents["statistics"] = self._sampler = _typed(contents["statistics"])
        if "warmup" in contents:
            contents["warmup"] = Draws(contents["warmup"].variables, _typed(contents["warmup"].statistics))
        contents["variables"] = {name: _read_only(values) for name, values in contents["variables"].items()}
        self._contents = contents
        self._shape = shape_of(self._sampler, contents["variables"])
        self._variables = {variable.name: variable for variable in variables_of(contents)}
        if "lp" in self._sampler:
            self._variables[LOG_DENSITY] = Variable(LOG_DENSITY, self._sampler["lp"])
        self._statistics = Statistics(self.info.superchains)
        keep_freed_memory()

    @with_argument_hints
    def summary(
        self, variables: Names = None, *, regex: bool = False, prob: float = 0.95, robust: bool = False
    ) -> "pd.DataFrame":
        """A row for each scalar. `variables` takes names such as `"beta"` or `"beta[2]"`, or with `regex` patterns.

        The outer quantiles enclose `prob`. With `robust`, `median` and `mad` replace the mean, the sd and their errors.
        """
        import pandas as pd

        selection = select(self._variables, variables, regex)
        if probability("prob", prob) == 0.95 and not robust:
            table = self._statistics.table(selection, self._summary_columns)
        else:
            moments = (
                [] if robust else [name for name in self._summary_columns if name.endswith(("mean", "sd"))]
            )
            diagnostics = [name for name in self._summary_columns if name.startswith(("ess", "rhat"))]
            table = self._statistics.table(selection, moments) | order_statistics(selection, prob, robust)
            table |= self._statistics.table(selection, diagnostics)
        return pd.DataFrame(table, index=pd.Index(names_of(selection), name="variable"))

    @with_argument_hints
    def draws(
        self, variables: Names = None, *, regex: bool = False, inc_warmup: bool = False, long: bool = False
    ) -> "pd.DataFrame":
        """A row for each draw and a column for each scalar, after `.chain` and `.iteration`.

        The iterations of warm-up count up to 0. With `long`, there is a row for each draw of each scalar: its name is
        in `variable`, its indexes or labels in `index1`, `index2` and so on, and the draw in `value`.
        """
        from stannite.results.frames import long_form

        variables = list(variables) if isinstance(variables, Iterator) else variables
        selection = select(self._variables, variables, regex)
        wide = (
            self._after_warmup(lambda fit: fit.draws(variables, regex=regex))
            if inc_warmup
            else self._wide_form(selection)
        )
        return long_form(wide, selection) if long else wide

    def _wide_form(self, selection: Sequence[Scalars]) -> "pd.DataFrame":
        import pandas as pd

        frames = [
            pd.DataFrame(
                scalars.values().reshape(len(scalars.positions), -1).T, columns=scalars.names(), copy=False
            )
            for scalars in selection
        ]
        return pd.concat([pd.DataFrame(self._draw_numbers()), *frames], axis=1)

    def variable(self, name: str) -> NDArray[Any]:
        """The draws of one variable, as a read-only array `(chains, draws, ...)`."""
        if isinstance(name, str) and name in self._variables:
            return self._variables[name].values
        if name in whole_names(self._contents["variables"]):
            return _read_only(joined(self._contents["variables"], name))
        selection = select(self._variables, [name])
        if "[" not in name:
            raise no_such_variable(name, [scalars.variable.name for scalars in selection])
        return _read_only(selection[0].values()[0])

    def stan_variable(self, var: str, inc_warmup: bool = False) -> NDArray[Any]:
        """Like `variable`, but `(draws, ...)` with one chain after another, as in CmdStanPy."""
        values = self.variable(var)
        if inc_warmup:
            values = np.concatenate([self._warmup.variable(var), values], axis=1)
        return values.reshape(values.shape[0] * values.shape[1], *values.shape[2:])

    def stan_variables(self) -> dict[str, NDArray[Any]]:
        return {name: self.stan_variable(name) for name in whole_names(self._contents["variables"])}

    def create_inits(self, seed: int | None = None, chains: int = 4) -> list[dict[str, Any]] | dict[str, Any]:
        """The values of a random draw for each chain, as Stan's JSON holds them; for one chain, not in a list."""
        draws, axes = random_draws(self, seed, chains), self._contents.get("outer_axes", {})
        inits = [nest({name: each[chain] for name, each in draws.items()}, axes) for chain in range(chains)]
        return inits[0] if chains == 1 else inits

    def sampler_diagnostics(self, *, inc_warmup: bool = False) -> "pd.DataFrame":
        """What the sampler did for each draw, in the row order of `draws()`."""
        import pandas as pd

        if inc_warmup:
            return self._after_warmup(Fit.sampler_diagnostics)
        return pd.DataFrame(
            self._draw_numbers() | {name: each.ravel() for name, each in self._sampler.items()}
        )

    def draws_pd(self, vars: Names = None, inc_warmup: bool = False) -> "pd.DataFrame":
        """`draws` with CmdStanPy's first columns: `chain__`, `iter__`, `draw__` and `method_variables`."""
        from stannite.results.frames import cmdstanpy_form

        method = self.method_variables()
        if inc_warmup:
            warmup = self._warmup.method_variables()
            method = {name: np.concatenate([warmup[name], values]) for name, values in method.items()}
        if vars is None:
            return cmdstanpy_form(self.draws(inc_warmup=inc_warmup), method)
        own = cmdstanpy_form(self.draws([], inc_warmup=inc_warmup), method)
        wanted = [vars] if isinstance(vars, str) else list(vars)
        frame = own.join(self.draws([name for name in wanted if name not in own], inc_warmup=inc_warmup))
        each = ([name] if name in own else names_of(select(self._variables, name)) for name in wanted)
        return frame[list(dict.fromkeys(column for columns in each for column in columns))]

    def draws_xr(self, vars: Names = None, inc_warmup: bool = False) -> "xr.Dataset":
        """ArviZ's `posterior`, with chains counted from 1 as in CmdStanPy."""
        import xarray as xr

        draws = xr.Dataset(*arviz_groups(self._contents)["posterior"])
        if inc_warmup:
            draws = xr.concat([xr.Dataset(*arviz_groups(self._warmup._contents)["posterior"]), draws], "draw")
        if vars is not None:
            names = [vars] if isinstance(vars, str) else list(vars)
            for name in set(names) - set(draws):
                raise no_such_variable(name, list(map(str, draws)))
            draws = draws[names]
        return draws.assign_coords(chain=draws["chain"] + 1, draw=np.arange(draws.sizes["draw"]))

    def method_variables(self) -> dict[str, NDArray[np.float64]]:
        """`sampler_diagnostics` as in CmdStanPy: arrays `(draws, chains)` under names such as `stepsize__`."""
        from stannite.results.frames import method_variables

        return method_variables(self.info.algorithm, self._sampler)

    def diagnose(self) -> str:
        """`warnings` as one text."""
        return (
            "\n\n".join(map(report.paragraph, self.warnings)) or "Processing complete, no problems detected."
        )

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        """Reasons to distrust the draws, each with what to do."""
        notes, variables = tuple(self._contents.get("notes", ())), list(self._variables.values())
        if self.info.algorithm == FIXED_PARAM:
            return notes
        return (
            *notes,
            *find_problems(variables, self._sampler, self._statistics, self.info, self._vocabulary),
        )

    def stancode(self) -> str:
        """The Stan program that was sampled."""
        return self._contents["stancode"]

    def output(self, chain: int = 1) -> str:
        """What a chain printed, and why it rejected proposals. Chains count from 1, as in `.chain`."""
        outputs = self._contents["outputs"]
        if not isinstance(chain, int | np.integer) or not 1 <= chain <= len(outputs):
            raise DataError(f"There is no chain {chain!r}: the chains are numbered 1 to {len(outputs)}.")
        return outputs[chain - 1]

    def to_arviz(self) -> "xr.DataTree":
        """The groups `posterior` and `sample_stats`, and those of any saved warm-up, in ArviZ's container."""
        import xarray as xr

        return xr.DataTree.from_dict(
            {name: xr.Dataset(*group) for name, group in arviz_groups(self._contents).items()}
        )

    def save(self, path: FilePath) -> None:
        """Write one netCDF file, for `stannite.load` or ArviZ. A failure leaves an earlier file whole.

        A partial fit never replaces a whole one: it is saved beside it, with a warning.
        """
        write_fit(path, self._contents, self._attachment())

    def save_csvfiles(self, dir: FilePath = ".", *, name: str = "chain") -> list[Path]:
        """Write `NAME_1.csv`, `NAME_2.csv` and so on in Stan's CSV format, replacing any such files."""
        from stannite.results.csv_writing import chain_paths, write_chains

        return write_chains(chain_paths(dir, name, self._shape[0]), self._contents)

    @with_argument_hints
    def plot(self, variables: Names = None, *, regex: bool = False, ax: Any = None) -> "Figure":
        """The density and the trace of each chain, for up to 20 scalars; by default the main ones."""
        return plots.traces(self._to_plot(variables, regex, plots.MOST_TRACES), self._sampler, ax)

    @with_argument_hints
    def pairs(self, variables: Names = None, *, regex: bool = False, ax: Any = None) -> "Figure":
        """The draws of each pair of up to 8 scalars, with divergent transitions in red."""
        return plots.pairs(self._to_plot(variables, regex, plots.MOST_PAIRED), self._sampler, ax)

    @with_argument_hints
    def mcmc_plot(
        self,
        variables: Names = None,
        type: str = "intervals",
        *,
        regex: bool = False,
        prob: float = 0.5,
        prob_outer: float = 0.95,
        transform: Callable[[NDArray[Any]], NDArray[Any]] | str | None = None,
        ax: Any = None,
    ) -> "Figure":
        """Each scalar's posterior, as `"intervals"`, `"areas"`, `"forest"`, `"hist"`, `"dens"` or `"trace"`.

        The first three mark the median, and the central intervals of `prob` and `prob_outer`. A forest plot adds the
        numbers; for group effects it shows each level's coefficient, and the population's below them. `transform`,
        such as `np.exp`, is applied to the draws.
        """
        from stannite.results.interval_plots import TYPES, figure_of

        selection = self._to_plot(variables, regex, plots.MOST_TRACES)
        is_forest = one_of("type", type, TYPES, DataError) == "forest"
        plots.require_count(selection, 1, TYPES[type].most_rows)
        rows = self._forest_rows(selection) if is_forest else plots.rows_of(selection)
        probs = probability("prob", prob), probability("prob_outer", prob_outer)
        return figure_of(TYPES[type], rows, probs, transform, ax)

    def _forest_rows(self, selection: Sequence[Scalars]) -> list[plots.Row]:
        return plots.rows_of(selection)

    def _to_plot(self, variables: Names, regex: bool, most: int) -> list[Scalars]:
        if variables is None:
            return plots.first_scalars(select(self._variables, self._main_variables()), most)
        return select(self._variables, variables, regex)

    def _main_variables(self) -> list[str]:
        return list(self._contents["variables"])

    def __str__(self) -> str:
        return "\n\n".join(map(str, self._report_with_warnings()))

    def _repr_html_(self) -> str:
        return report.as_html(self._report_with_warnings())

    def _report_with_warnings(self) -> list[report.Part]:
        return [*self._report(), *(report.Paragraph(f"Warning: {message}") for message in self.warnings)]

    def __repr__(self) -> str:
        return str(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """The contents alone: all else refers to the same draws, which a pickle would copy each time."""
        return partial(type(self), **self._contents), ()

    @cached_property
    def _warmup(self) -> "Fit":
        if "warmup" not in self._contents:
            raise DataError("The fit has no draws from warm-up.", hint="Sample with `save_warmup=True`.")
        return Fit(**warmup_of(self._contents))

    def _after_warmup(self, frame_of: "Callable[[Fit], pd.DataFrame]") -> "pd.DataFrame":
        import pandas as pd

        warmup = frame_of(self._warmup)
        warmup[".iteration"] -= self._warmup._shape[1]
        return pd.concat([warmup, frame_of(self)]).sort_values([".chain", ".iteration"], ignore_index=True)

    def _report(self) -> list[report.Part]:
        return [
            report.Header(self._run_fields()),
            report.variable_table(list(self._variables.values()), self._statistics, self._summary_columns),
        ]

    def _attachment(self) -> Attachment | None:
        return None

    def _run_fields(self) -> list[tuple[str, str]]:
        return report.run_fields(self.info, *self._shape)

    def _draw_numbers(self) -> dict[str, NDArray[np.intp]]:
        chains, iterations = np.indices(self._shape) + 1
        return {".chain": chains.ravel(), ".iteration": iterations.ravel()}


def contents_of(fit: Fit) -> Contents:
    return fit._contents.copy()


def save_fit(fit: Fit, path: FilePath, *, keep_replaced: bool) -> None:
    write_fit(path, fit._contents, fit._attachment(), keep_replaced=keep_replaced)


def random_draws(fit: Fit, seed: int | None, count: int) -> dict[str, NDArray[Any]]:
    """Each variable as `(count, ...)`. The draws differ as far as they can, though resampling repeats some."""
    count = whole_number("chains", count, 1, error=DataError)
    seed = None if seed is None else whole_number("seed", seed, 0, math.inf, DataError)
    if not (total := math.prod(fit._shape)):
        raise DataError("The fit has no draws to start from.")
    order = np.random.default_rng(seed).permutation(total)
    if "lp_approx" in fit._sampler:
        order = order[np.sort(np.unique(fit._sampler["lp_approx"].ravel()[order], return_index=True)[1])]
    places = np.unravel_index(np.resize(order, count), fit._shape)
    return {name: values[places] for name, values in fit._contents["variables"].items()}


def report_of(fit: Fit) -> str:
    """The printed summary without its warnings."""
    return "\n\n".join(map(str, fit._report()))


def _typed(statistics: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    return {
        name: _read_only(statistics[name], kind)
        for name, kind in _SAMPLER_TYPES.items()
        if name in statistics
    }


def _read_only(values: NDArray[Any], dtype: type | None = None) -> NDArray[Any]:
    """Statistics are remembered, so the draws behind them must not change."""
    view: NDArray[Any] = np.asarray(values, dtype=dtype).view()
    view.flags.writeable = False
    return view


class Approximation(Fit):
    """What `laplace_sample`, `pathfinder` and `variational` return: a fit with one chain.

    R-hat and effective sample sizes would say nothing of how good the approximation is, so there are none.
    """

    _summary_columns: ClassVar = ("mean", "sd", "q2.5", "q50", "q97.5")

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        """Reasons to distrust the draws, each with what to do."""
        messages = list(self._contents.get("notes", ()))
        if (pareto_k := self.info.pareto_k) is not None and pareto_k > _HIGHEST_PARETO_K:
            messages.append(
                f"The approximation is poor: Pareto k is {pareto_k:.2f}, and should be below "
                f"{_HIGHEST_PARETO_K}. Do not rely on its intervals. Use NUTS, which can start from these draws."
            )
        return tuple(messages)

    @property
    def variational_params_dict(self) -> dict[str, float]:
        """Each scalar at the mean that ADVI found on the unconstrained scale."""
        if "center" not in self._contents:
            raise DataError("Only the result of `variational` has variational parameters.")
        return dict(self._contents["center"])

    @property
    def variational_params_np(self) -> NDArray[np.float64]:
        return np.array(list(self.variational_params_dict.values()))

    @property
    def variational_params_pd(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame([self.variational_params_dict])

    def _run_fields(self) -> list[tuple[str, str]]:
        draws = f"{self._shape[1]}, approximate ({APPROXIMATIONS[self.info.algorithm]})"
        if self.info.pareto_k is not None:
            draws += f"; Pareto k = {self.info.pareto_k:.2f}"
        return [("Draws", draws), report.device_field(self.info)]


def fit_of(contents: Contents) -> Fit:
    return (Approximation if contents["info"].algorithm in APPROXIMATIONS else Fit)(**contents)
