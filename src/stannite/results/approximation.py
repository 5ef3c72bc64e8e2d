"""Draws from an approximation of the posterior."""

from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Final

import numpy as np
from numpy.typing import NDArray

from stannite.results import report
from stannite.results.contents import APPROXIMATIONS, Contents
from stannite.results.fit import Fit
from stannite.support.errors import DataError

if TYPE_CHECKING:
    import pandas as pd

_HIGHEST_PARETO_K: Final = 0.7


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
