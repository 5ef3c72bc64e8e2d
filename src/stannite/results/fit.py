"""The result of sampling."""

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Final, Unpack

import numpy as np
from numpy.typing import NDArray

from stannite.errors import DataError
from stannite.notices import warn
from stannite.results import report
from stannite.results.checks import STAN_VOCABULARY, Vocabulary, find_problems
from stannite.results.containers import arviz_groups
from stannite.results.contents import Attachment, Contents, variables_of
from stannite.results.diagnostics import Statistics
from stannite.results.draws import LOG_DENSITY, Variable, names_of, no_such_variable, select
from stannite.results.storage import FilePath, write_fit

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

_SUMMARY_COLUMNS: Final = (
    *("mean", "sd", "mcse_mean", "mcse_sd"),
    *("q2.5", "q50", "q97.5"),
    *("ess_bulk", "ess_tail", "rhat"),
)
_SAMPLER_TYPES: Final = {
    "lp": np.float64,
    "accept_stat": np.float64,
    "step_size": np.float64,
    "tree_depth": np.int64,
    "steps": np.int64,
    "divergent": np.bool_,
    "energy": np.float64,
}


class Fit:
    """Posterior draws, with what is needed to judge them. `print(fit)` shows a summary.

    `step_size` and `inv_metric` hold what each chain had at the end of warm-up.
    """

    _vocabulary: ClassVar[Vocabulary] = STAN_VOCABULARY

    def __init__(self, **contents: Unpack[Contents]) -> None:
        """Takes the arrays as they are, with no copy."""
        self.info = contents["info"]
        self.step_size = _read_only(contents["step_size"])
        self.inv_metric = _read_only(contents["inv_metric"])
        statistics = contents["statistics"]
        self._sampler = {name: _read_only(statistics[name], kind) for name, kind in _SAMPLER_TYPES.items()}
        contents["statistics"] = self._sampler
        contents["variables"] = {name: _read_only(values) for name, values in contents["variables"].items()}
        self._contents = contents
        variables = [*variables_of(contents), Variable(LOG_DENSITY, self._sampler["lp"])]
        self._variables = {variable.name: variable for variable in variables}
        self._statistics = Statistics()

    def summary(self, variables: str | Iterable[str] | None = None) -> "pd.DataFrame":
        """A row for each scalar. `variables` takes names such as `"beta"` or `"beta[2]"`."""
        import pandas as pd

        selection = select(self._variables, variables)
        index = pd.Index(names_of(selection), name="variable")
        return pd.DataFrame(self._statistics.table(selection, _SUMMARY_COLUMNS), index=index)

    def draws(self, variables: str | Iterable[str] | None = None) -> "pd.DataFrame":
        """A row for each draw and a column for each scalar, after `.chain` and `.iteration`."""
        import pandas as pd

        frames = [
            pd.DataFrame(
                scalars.values().reshape(len(scalars.positions), -1).T, columns=scalars.names(), copy=False
            )
            for scalars in select(self._variables, variables)
        ]
        return pd.concat([pd.DataFrame(self._draw_numbers()), *frames], axis=1)

    def variable(self, name: str) -> NDArray[Any]:
        """The draws of one variable, as a read-only array `(chains, draws, ...)`."""
        if isinstance(name, str) and name in self._variables:
            return self._variables[name].values
        selection = select(self._variables, [name])
        if "[" not in name:
            raise no_such_variable(name, [scalars.variable.name for scalars in selection])
        return _read_only(selection[0].values()[0])

    def sampler_diagnostics(self) -> "pd.DataFrame":
        """What the sampler did for each draw, in the row order of `draws()`."""
        import pandas as pd

        return pd.DataFrame(
            self._draw_numbers() | {name: each.ravel() for name, each in self._sampler.items()}
        )

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        """Reasons to distrust the draws, each with what to do."""
        variables = list(self._variables.values())
        return tuple(find_problems(variables, self._sampler, self._statistics, self.info, self._vocabulary))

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
        """The groups `posterior` and `sample_stats`, in ArviZ's container."""
        import xarray as xr

        return xr.DataTree.from_dict(arviz_groups(variables_of(self._contents), self._sampler, self.info))

    def save(self, path: FilePath) -> None:
        """Write one netCDF file, for `stannite.load` or ArviZ. A failure leaves an earlier file whole."""
        write_fit(path, self._contents, self._attachment())

    def __str__(self) -> str:
        warnings = [report.paragraph(f"Warning: {message}") for message in self.warnings]
        return "\n\n".join([report_of(self), *warnings])

    def __repr__(self) -> str:
        return str(self)

    def _warn_of_problems(self) -> None:
        for message in self.warnings:
            warn(message)

    def _report(self) -> list[str]:
        return [
            report.header(self._run_fields()),
            report.variable_table(list(self._variables.values()), self._statistics),
        ]

    def _attachment(self) -> Attachment | None:
        return None

    def _run_fields(self) -> list[tuple[str, str]]:
        return report.run_fields(self.info, *self._sampler["lp"].shape)

    def _draw_numbers(self) -> dict[str, NDArray[np.intp]]:
        chains, iterations = np.indices(self._sampler["lp"].shape) + 1
        return {".chain": chains.ravel(), ".iteration": iterations.ravel()}


def contents_of(fit: Fit) -> Contents:
    return fit._contents.copy()


def report_of(fit: Fit) -> str:
    """The printed summary without its warnings."""
    return "\n\n".join(fit._report())


def _read_only(values: NDArray[Any], dtype: type | None = None) -> NDArray[Any]:
    """Statistics are remembered, so the draws behind them must not change."""
    view: NDArray[Any] = np.asarray(values, dtype=dtype).view()
    view.flags.writeable = False
    return view
