"""The plain values that a fit is made of."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray

from stannite.results.draws import Labels, Variable
from stannite.results.info import Info


class Contents(TypedDict):
    """`variables` are `(chains, draws, *dims)`, in program order; `labels` may name their places.

    `statistics` are `lp`, `accept_stat`, `step_size`, `tree_depth`, `steps`, `divergent` and `energy`,
    each `(chains, draws)`. `outputs`, `step_size` and `inv_metric` have one entry for each chain.
    """

    variables: Mapping[str, NDArray[Any]]
    statistics: Mapping[str, NDArray[Any]]
    info: Info
    stancode: str
    outputs: Sequence[str]
    step_size: NDArray[np.float64]
    inv_metric: NDArray[np.float64]
    labels: NotRequired[Mapping[str, Labels]]


class Attachment(NamedTuple):
    """What a special kind of fit saves besides: values that JSON can hold, and Stan data."""

    description: dict[str, Any]
    data: Mapping[str, Any]


def variables_of(contents: Contents) -> list[Variable]:
    labels = contents.get("labels", {})
    return [Variable(name, values, labels.get(name, ())) for name, values in contents["variables"].items()]
