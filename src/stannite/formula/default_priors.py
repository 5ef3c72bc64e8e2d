"""What can take a prior in a model, and brms's default for each."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stannite.formula.factors import collation_key
from stannite.formula.families import LINKS, Link
from stannite.formula.priors import Distribution, parse_distribution
from stannite.formula.spec import ModelSpec, Predictor
from stannite.formula.standata import StanData

if TYPE_CHECKING:
    import pandas as pd

PRIOR_DATA_MEANINGS: Final = {
    "prior_location": "default priors: center of the intercept",
    "prior_scale": "default priors: scale of the intercept and of group effects",
    "prior_residual_scale": "default priors: scale of the residuals",
}

_LEAST_SCALE: Final = 2.5
_MAD_TO_SD: Final = 1.4826


class Address(NamedTuple):
    class_: str
    dpar: str = ""
    group: str = ""
    coef: str = ""


@dataclass(frozen=True, slots=True)
class Slot:
    """`text` shows the numbers that `distribution` may read from the data."""

    text: str = ""
    distribution: Distribution | None = None
    lower: float = -math.inf


def dpar_field(dpar: str) -> str:
    return "" if dpar == "mu" else dpar


def prior_slots(spec: ModelSpec, standata: StanData) -> tuple[dict[Address, Slot], StanData]:
    """Each address with its default, and the data that those defaults read."""
    data = _prior_data(spec, standata)

    def student_t(location: str, scale: str, lower: float = -math.inf) -> Slot:
        text = f"student_t(3, {data.get(location, 0):.15g}, {data[scale]:.15g})"
        return Slot(text, Distribution("student_t", ("3", location, scale)), lower)

    def slot(text: str | None, lower: float = -math.inf) -> Slot:
        if text is None:
            return student_t("0", "prior_residual_scale", lower)
        return Slot(text, parse_distribution(text), lower)

    intercepts = {"mu": student_t("prior_location", "prior_scale")} | {
        dpar.name: slot(dpar.intercept_priors[spec.family.link_of(dpar.name).name])
        for dpar in spec.family.auxiliary
    }
    slots: dict[Address, Slot] = {}
    for predictor in spec.predictors:
        dpar = dpar_field(predictor.dpar)
        slots |= dict.fromkeys(_inheriting_addresses(spec, predictor), Slot())
        if predictor.design.intercept:
            slots[Address("Intercept", dpar)] = intercepts[predictor.dpar]
        if spec.group_effects(predictor):
            slots[Address("sd", dpar)] = student_t("0", "prior_scale", lower=0)
    for block in spec.blocks:
        if block.correlated:
            slots |= {Address("cor"): slot("lkj(1)"), Address("cor", group=block.grouping.name): Slot()}
    slots |= {Address(dpar.name): slot(dpar.prior, dpar.lower) for dpar in spec.constant_dpars}
    in_order = sorted(slots, key=lambda at: list(map(collation_key, (at.dpar, at.class_, at.group, at.coef))))
    return {address: slots[address] for address in in_order}, data


def _inheriting_addresses(spec: ModelSpec, predictor: Predictor) -> Iterator[Address]:
    dpar = dpar_field(predictor.dpar)
    if predictor.design.terms:
        yield from (Address("b", dpar, coef=name) for name in ("", *predictor.design.column_names))
    for block, part in spec.group_effects(predictor):
        names = ("", *part.design.coefficient_names)
        yield from (Address("sd", dpar, block.grouping.name, name) for name in names)


def _prior_data(spec: ModelSpec, standata: StanData) -> dict[str, float]:
    mean_link, residual_link = spec.family.link_of("mu"), LINKS["identity"]
    if spec.family.models_log_of_response:
        mean_link = residual_link = LINKS["log"]
    location, scale = _location_and_scale(standata["Y"], mean_link)
    if "offsets" in standata and mean_link.prior_scale:
        # In extended precision where there is any, so that all 15 printed digits are right.
        location -= float(np.mean(standata["offsets"], dtype=np.longdouble))
    data = {"prior_location": location, "prior_scale": scale}
    if any(dpar.prior is None for dpar in spec.family.auxiliary):
        is_same = residual_link is mean_link
        data["prior_residual_scale"] = (
            scale if is_same else _location_and_scale(standata["Y"], residual_link)[1]
        )
    return data


def _location_and_scale(response: NDArray[Any], link: Link) -> tuple[float, float]:
    """The median and the robust spread of the response, as seen through a link."""
    if link.prior_scale is None:
        return 0.0, _LEAST_SCALE
    with np.errstate(all="ignore"):
        linked = link.prior_scale(response.astype(np.float64, copy=False))
        median = float(np.median(linked))
        spread = _MAD_TO_SD * float(np.median(np.abs(linked - median)))
    if not math.isfinite(median + spread):
        return 0.0, _LEAST_SCALE
    # Adding zero turns -0.0 into 0.0.
    return round(median, 1) + 0.0, max(round(spread, 1), _LEAST_SCALE)


def prior_frame(slots: dict[Address, Slot]) -> "pd.DataFrame":
    import pandas as pd

    rows = [
        (
            slot.text,
            at.class_,
            at.coef,
            at.group,
            "",
            at.dpar,
            "",
            f"{slot.lower:g}" * math.isfinite(slot.lower),
            "",
        )
        for at, slot in slots.items()
    ]
    return pd.DataFrame(
        rows, columns=["prior", "class", "coef", "group", "resp", "dpar", "nlpar", "lb", "ub"]
    )
