"""The result of optimization."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stannite.results import report
from stannite.results.contents import Contents
from stannite.results.draws import LOG_DENSITY, scalars_of
from stannite.results.files import FilePath
from stannite.results.fit import Fit

if TYPE_CHECKING:
    import pandas as pd


class Mode:
    """What `optimize` returns. `info.algorithm` names the optimizer, and `jacobian` is as it was asked for."""

    def __init__(self, contents: Contents, *, converged: bool, jacobian: bool) -> None:
        """`contents` has one chain of one draw."""
        self.converged = converged
        self.jacobian = jacobian
        self.info = contents["info"]
        self._fit = Fit(**contents)

    @property
    def optimized_params_dict(self) -> dict[str, float]:
        """`lp__`, then each scalar by name."""
        scalars = scalars_of({name: variable.values for name, variable in self._fit._variables.items()})
        return {LOG_DENSITY: scalars[LOG_DENSITY]} | scalars

    @property
    def optimized_params_np(self) -> NDArray[np.float64]:
        return np.array(list(self.optimized_params_dict.values()))

    @property
    def optimized_params_pd(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame([self.optimized_params_dict])

    @property
    def column_names(self) -> tuple[str, ...]:
        return tuple(self.optimized_params_dict)

    def stan_variable(self, var: str) -> Any:
        """A number, or an array of the declared shape."""
        return self._fit.stan_variable(var)[0]

    def stan_variables(self) -> dict[str, Any]:
        return {name: values[0] for name, values in self._fit.stan_variables().items()}

    def output(self) -> str:
        """What the program printed."""
        return self._fit.output()

    def save_csvfiles(self, dir: FilePath = ".", *, name: str = "mode") -> list[Path]:
        """Write `NAME_1.csv` in Stan's CSV format."""
        from stannite.results.csv_writing import chain_paths, write_mode

        (path,) = chain_paths(dir, name, 1)
        write_mode(path, self._fit._contents, converged=self.converged, jacobian=self.jacobian)
        return [path]

    def __repr__(self) -> str:
        how = f"{self.info.algorithm}, {'with' if self.jacobian else 'without'} the Jacobian"
        fields = [("Mode", how + "; NOT CONVERGED" * (not self.converged)), report.device_field(self.info)]
        return f"{report.Header(fields)}\n\n{report.value_table(list(self._fit._variables.values()))}"
