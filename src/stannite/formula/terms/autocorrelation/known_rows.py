"""Which rows of a series are known, and Stan text for the law of each row given those."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final

import numpy as np
from numpy.typing import NDArray

from stannite.formula.components import Datum
from stannite.formula.stan.names import Scope
from stannite.formula.terms.autocorrelation.structures import Structure

MEASURES: Final = """
    vector[<G>] squares;
    vector[<G>] log_det;
"""
GAPS: Final = """
    vector[<N>] gap;
    vector[<N>] variance;
"""
COUNTS: Final = """
    vector[<G>] count = rep_vector(0, <G>);
    for (n in 1:<N>) {
      count[<series>[n]] += <known>[n];
    }
"""


@dataclass(frozen=True, slots=True, eq=False)
class KnownRows:
    """The others keep their places in their series, and are integrated out."""

    scope: Scope
    mask: NDArray[np.bool_]
    stem: str = ""

    @property
    def names(self) -> dict[str, str]:
        stems = {"known": "Xknown", "H": "Nhidden", "hidden": "Jhidden"}
        return {key: self.scope.name(stem + self.stem) for key, stem in stems.items()}

    def data(self) -> Iterator[Datum]:
        names, hidden = self.names, np.flatnonzero(~self.mask)
        yield Datum(
            names["known"], f"vector[{self.scope.rows}]", self.mask.astype(np.float64), "1 for a known row"
        )
        yield Datum(names["H"], "int<lower=0>", len(hidden), "number of the other rows")
        yield Datum(names["hidden"], f"array[{names['H']}] int<lower=1>", hidden + 1, "those rows")


def given_known(structure: Structure, scaled: str, conditions: bool = True) -> str:
    """A block that sets the `MEASURES`, and if it `conditions` the `GAPS`."""
    start = (
        f"vector[<N> + 1] scaled = append_row({scaled}, 0);\nvector[<N> + 1] known = append_row(<known>, 0);"
    )
    return "\n".join(["{", start, structure.measure_known, structure.condition * conditions, "}"])
