"""What an inference algorithm needs of a model that is bound to its data and its device."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from stannite.backends.engine import Engine
from stannite.ir.program import Plan
from stannite.support.errors import SamplingError

Evaluate = Callable[[NDArray[np.float64]], tuple[NDArray[np.float64], NDArray[np.float64]]]


class Density(Protocol):
    """Points are on the unconstrained scale."""

    @property
    def dim(self) -> int: ...

    def data_size(self) -> int:
        """How many numbers the data hold, as a guide to the cost of a gradient."""

    def initial_point(
        self, given: Mapping[str, NDArray[Any]], random: NDArray[np.float64], /
    ) -> NDArray[np.float64]:
        """`random`, with the user's initial values in their places."""

    def evaluate(self, points: NDArray[np.float64], /) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The log density and the gradient for each row; the former is -inf where the model rejects."""

    def check_accuracy(self, draws: Callable[[], NDArray[np.float64]], /, *, settled: bool) -> None:
        """Checks that rounding leaves the sampler undisturbed at those rows, which are `settled` after warm-up.

        If not, it raises, and the run starts again on a more precise engine.
        In double precision the rows are never asked for.
        """

    def explain_failure(self, point: NDArray[np.float64], /) -> SamplingError:
        """Why the log density or its gradient is not finite there."""

    def engine(
        self, name: str, build_plan: Callable[[], Plan], arrays: Mapping[str, NDArray[Any]], chains: int, /
    ) -> Engine:
        """Compiled code is cached by `name`, so `build_plan` is called only on a miss."""
