"""The functions with which users choose a family: `family`, `mixture` and `custom_family`."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Final

from stannite.formula.families.catalogue import FAMILIES
from stannite.formula.families.catalogue.common import USUAL_DPARS
from stannite.formula.families.custom import custom_family
from stannite.formula.families.links import LINKS
from stannite.formula.families.records import Family, Layout
from stannite.support.errors import FormulaError
from stannite.support.wording import did_you_mean, quoted
from stannite.tables.factors import label_of

_ALIASES: Final = {"normal": "gaussian", "inverse_gaussian": "inverse.gaussian"}
_THRESHOLDS: Final = ("flexible", "equidistant", "sum_to_zero")


# These only bring data, which the other parts of a mixture need not read.
_OF_ONE_PART: Final = ("trials", "dec", "vint", "vreal")


def family(
    name: str, link: str | None = None, *, threshold: str | None = None, refcat: object = None, **links: str
) -> Family:
    """A family by its brms name, in any letter case. `link_sigma=` and the like set further links.

    An ordinal family's `threshold` is "flexible", "equidistant" or "sum_to_zero". Among categories in no
    order, `refcat` is the reference: by default the first, and none if it is NaN or False.
    """
    record = _look_up(name)
    chosen = {} if link is None else {"mu": link}
    has_refcat = record.layout in (Layout.UNORDERED, Layout.COLUMNS) and record.has_reference
    options = ["link", *(f"link_{dpar}" for dpar in list(record.allowed_links)[1:])]
    options += ["threshold"] * (record.layout is Layout.ORDERED) + ["refcat"] * has_refcat
    others = {"threshold": threshold, "refcat": refcat}
    for option in (*links, *(option for option, value in others.items() if value is not None)):
        if option not in options and option != "link_mu":
            message = f"The {record.name} family has no option `{option}`."
            raise FormulaError(message, hint=f"It takes {quoted(options)}.")
    chosen |= {option.removeprefix("link_"): value for option, value in links.items()}
    for dpar, value in chosen.items():
        if value not in record.allowed_links[dpar]:
            raise FormulaError(
                f"{value!r} is not a link for `{dpar}` of the {record.name} family.",
                hint=f"Choose from {quoted(record.allowed_links[dpar], limit=len(LINKS))}.",
            )
    if threshold not in (None, *_THRESHOLDS):
        raise FormulaError(f"`threshold` must be one of {quoted(_THRESHOLDS)}, not {threshold!r}.")
    without_reference = refcat is False or (isinstance(refcat, float) and math.isnan(refcat))
    if without_reference and record.correlated_categories:
        raise FormulaError(f"The {record.name} family needs a reference category.")
    label = None if refcat is None or without_reference else label_of(refcat)
    made_from = {
        "name": record.name,
        **{f"link_{dpar}": value for dpar, value in chosen.items() if value != record.allowed_links[dpar][0]},
        "threshold": None if threshold == _THRESHOLDS[0] else threshold,
        "refcat": False if without_reference else label,
    }
    return replace(
        record,
        chosen_links=chosen,
        threshold=threshold or record.threshold,
        refcat=label,
        has_reference=record.has_reference and not without_reference,
        made_from={option: value for option, value in made_from.items() if value is not None},
    )


def mixture(
    *families: str | Family,
    flist: Sequence[str | Family] = (),
    nmix: int | Sequence[int] = 1,
    order: str | bool | None = None,
) -> Family:
    """A mixture of families, each repeated `nmix` times. Their parameters are `mu1`, `sigma1`, `theta1`, ...

    With `order="mu"` the intercepts increase from part to part, which tells the parts apart. That is the default
    where all have one family that is not ordinal; otherwise it is "none".
    """
    given = [as_family(one) for one in (*families, *flist)]
    repeats = list(nmix) if isinstance(nmix, Sequence) else [nmix] * len(given)
    if len(repeats) != len(given) or not all(isinstance(count, int) and count > 0 for count in repeats):
        raise FormulaError(f"`nmix` must be a positive whole number, or one for each family, not {nmix!r}.")
    parts = [one for one, count in zip(given, repeats, strict=True) for _ in range(count)]
    if len(parts) < 2:
        raise FormulaError("A mixture needs two parts or more.", hint='Write `mixture("gaussian", nmix=2)`.')
    first = parts[0]
    for part in parts:
        if part.parts or part.layout in (Layout.UNORDERED, Layout.COLUMNS) or "bhaz" in part.additions:
            raise FormulaError(f"The {part.name} family cannot be part of a mixture.")
        kinds = [
            (one.support.integer, one.layout, one.layout is Layout.ORDERED and one.support)
            for one in (first, part)
        ]
        if kinds[0] != kinds[1]:
            raise FormulaError(f"The {first.name} and {part.name} families differ in their kind of response.")
    if order not in (None, "mu", "none", True, False):
        raise FormulaError(f'`order` must be "mu" or "none", not {order!r}.')
    offered = dict.fromkeys(name for part in parts for name in part.additions)
    is_alike = len({part.name for part in parts}) == 1 and first.layout is not Layout.ORDERED
    is_ordered = is_alike if order is None else order in ("mu", True)
    return Family(
        f"mixture({', '.join(part.name for part in parts)})",
        first.support,
        first.mean_links,
        law=None,
        additions=tuple(
            name for name in offered if name in _OF_ONE_PART or all(name in part.additions for part in parts)
        ),
        required_additions=tuple(dict.fromkeys(name for part in parts for name in part.required_additions)),
        layout=first.layout,
        parts=tuple(map(_with_usual_priors, parts)),
        ordered_parts=is_ordered,
        made_from={"made_by": "mixture", "flist": [part.made_from for part in parts], "order": is_ordered},
    )


def _with_usual_priors(part: Family) -> Family:
    dpars = (replace(dpar, prior=USUAL_DPARS.get(dpar.name, dpar).prior) for dpar in part.auxiliary)
    return replace(part, auxiliary=tuple(dpars))


def as_family(given: str | Family | None) -> Family:
    return given if isinstance(given, Family) else family("gaussian" if given is None else given)


def family_from_json(saved: Mapping[str, Any]) -> Family:
    arguments = dict(saved)
    if "flist" in arguments:
        arguments["flist"] = list(map(family_from_json, arguments["flist"]))
    makers: dict[str, Callable[..., Family]] = {"mixture": mixture, "custom_family": custom_family}
    return makers.get(arguments.pop("made_by", ""), family)(**arguments)


def _look_up(name: object) -> Family:
    if not isinstance(name, str):
        raise FormulaError(f'A family is a name such as "poisson", or `family(...)`, not {name!r}.')
    bare = name.lower().removesuffix("()")
    key = _ALIASES.get(bare, bare)
    if key in FAMILIES:
        return FAMILIES[key]
    if key.startswith(("mixture", "custom")):
        advice = 'Call the function, as in `family=mixture("gaussian", "gaussian")` or `custom_family(...)`. '
    elif "(" in key:
        advice = 'Give a link as `family("bernoulli", link="probit")`. '
    else:
        advice = did_you_mean(key, FAMILIES)
    hint = f"{advice}The families are {quoted(sorted(FAMILIES), len(FAMILIES))}."
    raise FormulaError(f"There is no family {name!r}.", hint=hint)
