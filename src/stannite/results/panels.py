"""What all pictures share. Importing this imports matplotlib."""

from typing import Any, Final

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from stannite.support.arrays import Floats

DARK: Final = "#14283c"
LIGHT: Final = "#7fb2d9"

_MOST_COLUMNS: Final = 3


def panels(
    count: int, columns: int | None = None, height: float = 3.4, share: bool = False
) -> tuple[Figure, list[Any]]:
    columns = columns or min(count, _MOST_COLUMNS, 2 if count == 4 else count)
    rows = -(-count // columns)
    size = (max(6.0, 4.2 * columns), height * rows + 0.6)
    figure, grid = plt.subplots(
        rows, columns, figsize=size, squeeze=False, layout="constrained", sharex=share, sharey=share
    )
    for axis in grid.flat[count:]:
        axis.remove()
    for axis in grid.flat[:count]:
        axis.spines[["top", "right"]].set_visible(False)
        axis.tick_params(labelbottom=True)
    return figure, list(grid.flat[:count])


def density(values: NDArray[Any]) -> tuple[Floats, Floats]:
    """A grid, and ArviZ's kernel estimate on it. Equal values give a spike."""
    from arviz_stats.base import array_stats

    values = values[np.isfinite(values)].astype(np.float64)
    if not len(values) or values.min() == values.max():
        return np.repeat(values[:1], 2), np.arange(2.0)[: 2 * len(values)]
    grid, heights, _ = array_stats.kde(
        values, bw="scott" if np.ptp(np.quantile(values, [0.25, 0.75])) == 0 else "silverman"
    )
    return grid, heights
