"""The plain values that a fit is made of."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray

from stannite.results.draws import Labels, Variable
from stannite.results.info import Info
from stannite.results.tuples import OuterAxes


class Draws(NamedTuple):
    variables: Mapping[str, NDArray[Any]]
    statistics: Mapping[str, NDArray[Any]]


class Contents(TypedDict):
    """`variables` are `(chains, draws, *dims)`, in program order; `labels` may name their places.

    `statistics` are those that the algorithm has of `lp`, `lp_approx`, `accept_stat`, `step_size`, `tree_depth`,
    `steps`, `divergent` and `energy`, each `(chains, draws)`.
    `outputs`, `step_size` and `inv_metric` have one entry for each chain.
    """

    variables: Mapping[str, NDArray[Any]]
    statistics: Mapping[str, NDArray[Any]]
    info: Info
    stancode: str
    outputs: Sequence[str]
    step_size: NotRequired[NDArray[np.float64]]
    inv_metric: NotRequired[NDArray[np.float64]]
    labels: NotRequired[Mapping[str, Labels]]
    outer_axes: NotRequired[OuterAxes]
    warmup: NotRequired[Draws]
    center: NotRequired[Mapping[str, float]]  # each scalar at the mean of a variational approximation
    notes: NotRequired[Sequence[str]]  # warnings that cannot be told from the draws
    interrupted: NotRequired[bool]  # a signal has just stopped the run, so time is short; never saved


class Attachment(NamedTuple):
    """What a special kind of fit saves besides: values that JSON can hold, and the arrays that they name."""

    description: dict[str, Any]
    data: Mapping[str, Any]
    standata: Mapping[str, Any] | None = None  # of a checkpoint's program, which its call holds


def variables_of(contents: Contents) -> list[Variable]:
    labels = contents.get("labels", {})
    return [Variable(name, values, labels.get(name, ())) for name, values in contents["variables"].items()]


def warmup_of(contents: Contents) -> Contents:
    """The same, with the draws of warm-up in place of those that followed."""
    warmup = contents.copy()
    warmup["variables"], warmup["statistics"] = warmup.pop("warmup")
    return warmup
