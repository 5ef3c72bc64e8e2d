"""A family whose distribution is in the user's own Stan functions."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Final

from stannite.formula.families.catalogue.common import USUAL_DPARS
from stannite.formula.families.laws import FAR_COUNT, Law, UnavailableError, Values
from stannite.formula.families.links import LINKS
from stannite.formula.families.records import REAL, WHOLE, Dpar, Family
from stannite.formula.stan.text import names_in
from stannite.support.errors import FormulaError
from stannite.support.wording import quoted

_ADDITIONS: Final = ("se", "cens", "trunc", "trials", "dec", "mi", "vreal", "vint")
_NAME: Final = r"[A-Za-z][A-Za-z0-9_]*"


def custom_family(
    name: str,
    dpars: str | Sequence[str] = "mu",
    links: str | Sequence[str] = "identity",
    *,
    type: str = "real",
    lb: float | Sequence[float | None] | None = None,
    ub: float | Sequence[float | None] | None = None,
    vars: str | Sequence[str] = (),
    loop: bool = True,
    posterior_epred: str | None = None,
    posterior_predict: str | None = None,
    **unsupported: object,
) -> Family:
    """A family whose density, `name_lpdf` or `name_lpmf`, is a Stan function given in `stanvars`.

    That function takes the response, then `dpars`, then `vars`, which is Stan text such as "vint1[n]". With
    `loop=False` it takes all rows at once. `name_lcdf` and `name_lccdf` serve `cens` and `trunc`. The mean and
    the random draw of one row are `name_mean` and `name_rng`, or the Stan functions that `posterior_epred` and
    `posterior_predict` name.
    """
    for option in unsupported:
        hint = "The pointwise log likelihood comes from the Stan density." if option == "log_lik" else None
        raise FormulaError(f"The option `{option}` of `custom_family` is not supported.", hint=hint)
    dpars, vars = _as_list(dpars), _as_list(vars)
    links, lb, ub = (
        _for_each(dpars, option, given) for option, given in (("links", links), ("lb", lb), ("ub", ub))
    )
    mean, draw = posterior_epred or f"{name}_mean", posterior_predict or f"{name}_rng"
    for function in (name, mean, draw):
        if not (isinstance(function, str) and re.fullmatch(_NAME, function)):
            raise FormulaError(f"{function!r} is not the name of a Stan function.")
    for dpar in dpars:
        if not (isinstance(dpar, str) and re.fullmatch("[A-Za-z][A-Za-z0-9]*(?<![0-9])", dpar)):
            raise FormulaError(
                f"A parameter's name has letters and digits and ends in a letter, unlike {dpar!r}."
            )
    if "mu" not in dpars or len(set(dpars)) < len(dpars):
        raise FormulaError(f'`dpars` must be distinct and include "mu", but they are {quoted(dpars)}.')
    if type not in ("real", "int"):
        raise FormulaError(f'`type` must be "real" or "int", not {type!r}.')
    if unknown := [link for link in links if link not in LINKS]:
        raise FormulaError(
            f"There is no link {unknown[0]!r}.", hint=f"Choose from {quoted(LINKS, len(LINKS))}."
        )
    lb, ub = ([_bound(end) for end in ends] for ends in (lb, ub))
    auxiliary = [
        _dpar(*described) for described in zip(dpars, links, lb, ub, strict=True) if described[0] != "mu"
    ]
    calls = _UserFunctions(name, tuple(dpars), tuple(vars), type == "int", bool(loop), mean, draw)
    made_from: dict[str, Any] = {
        "made_by": "custom_family",
        "name": name,
        "dpars": dpars,
        "links": links,
        "type": type,
        "lb": lb,
    }
    made_from |= {
        "ub": ub,
        "vars": vars,
        "loop": calls.loop,
        "posterior_epred": mean,
        "posterior_predict": draw,
    }
    return Family(
        name,
        WHOLE if calls.discrete else REAL,
        (links[dpars.index("mu")],),
        lambda values: CustomLaw(calls, values),
        tuple(auxiliary),
        _ADDITIONS if loop else tuple(term for term in _ADDITIONS if term not in ("cens", "trunc")),
        made_from=made_from,
    )


def _as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _for_each(dpars: Sequence[str], option: str, given: Any) -> list[Any]:
    values = _as_list(given)
    if len(values) not in (1, len(dpars)):
        raise FormulaError(f"`{option}` has {len(values)} values for {len(dpars)} parameters.")
    return values * (len(dpars) // len(values))


def _bound(given: Any) -> float | None:
    try:
        return None if given is None or not math.isfinite(float(given)) else float(given)
    except (TypeError, ValueError):
        raise FormulaError(f"A bound of a custom family is a number or None, not {given!r}.") from None


def _dpar(name: str, link: str, lower: float | None, upper: float | None) -> Dpar:
    return replace(
        USUAL_DPARS.get(name, Dpar(name, "", prior="", intercept_prior="")),
        meaning="",
        links=(link,),
        lower=-math.inf if lower is None else lower,
        upper=math.inf if upper is None else upper,
        fixed=None,
    )


@dataclass(frozen=True, slots=True)
class _UserFunctions:
    name: str
    dpars: tuple[str, ...]
    extras: tuple[str, ...]
    discrete: bool
    loop: bool
    mean: str
    draw: str


class CustomLaw(Law):
    """The value `user_functions` holds the text of the user's functions."""

    functions = ""
    floor = -FAR_COUNT

    def __init__(self, calls: _UserFunctions, values: Values) -> None:
        self.calls, self.values, self.discrete = calls, values, calls.discrete

    def _arguments(self) -> str:
        def scoped(found: re.Match[str]) -> str:
            """An addition term's data may have the response's name appended."""
            value = str(self.values.get(found[0], found[0]))
            return value.removesuffix("[n]") if re.fullmatch(rf"{found[0]}\w*\[n]", value) else found[0]

        extras = (re.sub(_NAME, scoped, text) for text in self.calls.extras)
        return ", ".join([*(str(self.values[dpar]) for dpar in self.calls.dpars), *extras])

    def _call(self, function: str, what: str, y: str | None = None) -> str:
        if function not in names_in(str(self.values["user_functions"]).split("\n")):
            raise UnavailableError(
                what, f'Define the Stan function `{function}` in `stanvars`, block "functions".'
            )
        return f"{function}({f'{y} | ' if y else ''}{self._arguments()})"

    def log_density(self, y: str) -> str:
        call = self._call(f"{self.calls.name}_{'lpmf' if self.discrete else 'lpdf'}", "density", y)
        return call if self.calls.loop else self._sliced(call).replace("[n]", "[n:n]")

    def log_density_of_all(self, y: str) -> str | None:
        return None if self.calls.loop else self.log_density(y).replace("[n:n]", "")

    def _sliced(self, call: str) -> str:
        """Without a loop the user names an addition term's data whole, though one row needs just its own."""
        by_row = [
            str(value).removesuffix("[n]") for value in self.values.values() if str(value).endswith("[n]")
        ]
        return re.sub(rf"\b({_NAME})\b(?![\[(])", lambda found: found[0] + "[n]" * (found[0] in by_row), call)

    def log_cdf(self, y: str) -> str:
        return self._call(f"{self.calls.name}_lcdf", "distribution function", y)

    def log_ccdf(self, y: str) -> str:
        return self._call(f"{self.calls.name}_lccdf", "distribution function", y)

    def mean(self) -> str:
        return self._sliced(self._call(self.calls.mean, "mean"))

    def draw(self, into: str) -> list[str]:
        return [f"{into} = {self._sliced(self._call(self.calls.draw, 'random draw'))};"]
