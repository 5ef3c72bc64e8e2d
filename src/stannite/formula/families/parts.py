"""One family applied to one response: its parameters by name, its law in a row, and that row's statements."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial

from stannite.formula.components import Drawn, Purpose
from stannite.formula.families.baseline import Baseline
from stannite.formula.families.dpars import MEAN, Dpars, Named, category_suffixes, named
from stannite.formula.families.laws import Law, Truncated, UnavailableError, Values, operand
from stannite.formula.families.links import Link, Value
from stannite.formula.families.records import (
    Dpar,
    Family,
    Layout,
    LinearPredictor,
    Piece,
    PredictorPlan,
    ResponseContext,
)
from stannite.formula.families.row_data import CENSORING, RowData
from stannite.formula.families.thresholds import Thresholds
from stannite.formula.priors.parameters import Parameters
from stannite.formula.priors.slots import Slot, slot
from stannite.formula.stan.outputs import FURTHER, Output, correlations
from stannite.formula.stan.text import Address, Code, block


class Part:
    """A response has one, or under a mixture several, whose parameters end in `suffix`."""

    def __init__(
        self, family: Family, suffix: str, row_data: RowData, predictors: Mapping[str, LinearPredictor]
    ) -> None:
        self.family, self.suffix, outcome = family, suffix, row_data.outcome
        self._has_categories = family.layout in (Layout.UNORDERED, Layout.COLUMNS)
        self._suffixes: list[str | None] = (
            category_suffixes(family, outcome) if self._has_categories else [suffix]
        )
        self._by_category = (MEAN, *family.category_dpars)
        self.named = [
            *(
                self._named(dpar, each)
                for dpar in self._by_category
                for each in self._suffixes
                if each is not None
            ),
            *(named(family, dpar, suffix) for dpar in family.auxiliary),
        ]
        self.pieces: list[Piece] = []
        self.thresholds: Thresholds | None = None
        if family.layout is Layout.ORDERED:
            self.thresholds = Thresholds(outcome, family, f"mu{suffix}", lambda: predictors[f"mu{suffix}"])
            self.pieces.append(self.thresholds)
        if "bhaz" in family.additions:
            self.pieces.append(Baseline(row_data))
        if family.correlated_categories:
            self.pieces.append(_Correlations(row_data.context, self._suffixes))

    def _named(self, dpar: Dpar, suffix: str) -> Named:
        one = named(self.family, dpar, suffix)
        is_softmax = self._has_categories and one.link.name == "logit"
        return replace(one, link=Link(one.link.name, "{0}")) if is_softmax else one

    def plan(self, one: Named, has_ordered_intercept: bool) -> PredictorPlan:
        if one.is_mean and self.thresholds:
            link = Link(one.link.name, "{0}")
            return PredictorPlan(link, one.default_link, "absent", self.thresholds.centers_predictors)
        return PredictorPlan(
            one.link, one.default_link, "declared" if one.is_mean and has_ordered_intercept else "own"
        )

    def law(self, dpars: Dpars, shared: Values, purpose: Purpose, on_link_scale: Collection[str]) -> Law:
        values = dict(shared)
        for dpar in self.family.auxiliary:
            values[dpar.name] = dpars.value(dpar.name + self.suffix, on_link_scale)
        for dpar in self._by_category:
            each = [
                Value("0") if one is None else dpars.value(dpar.name + one, on_link_scale)
                for one in self._suffixes
            ]
            values[dpar.name] = Value(f"[{', '.join(map(str, each))}]'") if self._has_categories else each[0]
        for piece in self.pieces:
            values |= piece.values(purpose)
        if "widening" in values:
            values["sigma"] = Value(f"({values['sigma']} * {values['widening']})")
        if "se" in values and self.family.se_joins_sigma:
            is_alone = dpars.fixed.get(f"sigma{self.suffix}") == 0
            values["sigma"] = values["se"] if is_alone else Value(f"hypot({values['sigma']}, {values['se']})")
        assert self.family.law
        law = self.family.law(values)
        lowest, highest = (str(values[end]) if end in values else None for end in ("lb", "ub"))
        return Truncated(law, lowest, highest) if lowest or highest else law


class _Correlations(Piece):
    """Between the log ratios of the categories to the reference."""

    def __init__(self, context: ResponseContext, suffixes: list[str | None]) -> None:
        super().__init__(context)
        self._reference = suffixes.index(None) + 1
        self._labels = [suffix for suffix in suffixes if suffix]
        self._factor, self._matrix = self.scope.name("Llncor"), self.scope.name("lncor")
        self._type = f"matrix[{len(self._labels)}, {len(self._labels)}]"

    def slots(self) -> dict[Address, Slot]:
        return {self.scope.address("lncor"): slot("lkj(1)", shape="correlation")}

    def code(self, parameters: Parameters) -> Code:
        code = parameters.correlation(self._factor, str(len(self._labels)), self.scope.address("lncor"))
        product = f"{self._type} {self._matrix} = multiply_lower_tri_self_transpose({self._factor});"
        return code + Code(generated_quantities=[product])

    def outputs(self) -> Iterator[Output]:
        yield correlations(self._matrix, "lncor", self.scope.reported("lncor"), self._labels, FURTHER)
        yield Output(self._factor, "other")

    def draws(self) -> list[Drawn]:
        return [Drawn(self._factor, self._type)]

    def values(self, purpose: Purpose) -> dict[str, Value]:
        return {"Llncor": Value(self._factor), "refcat": Value(str(self._reference))}


def log_chance(
    law: Law, y: str, values: Values, kinds: Collection[int] | None, is_open: bool, start: str
) -> list[str]:
    """`kinds` are the codes of censoring in the training rows. If `is_open`, rows may have others too."""

    def statement(text: str) -> str:
        return f"{start}{values['weights']} * {operand(text)};" if "weights" in values else f"{start}{text};"

    if kinds is None:
        return [statement(law.log_density(y))]
    before = []
    if isinstance(law, Truncated):
        before.append(f"real log_within = {law.log_normalizer};")
        law = replace(law, log_within="log_within")
    chances: dict[str, Callable[[], str]] = {"none": lambda: law.log_density(y)}
    chances |= {kind: partial(law.log_mass, *ends) for kind, ends in _censored_ranges(y, values).items()}
    lines: list[str] = []
    for kind, chance in chances.items():
        if CENSORING[kind] in kinds or is_open:
            try:
                text = statement(chance())
            except UnavailableError:
                if CENSORING[kind] in kinds:
                    raise
                text = f'reject("The family has no function for {kind} censoring.");'
            heading = f"{'} else ' * bool(lines)}if ({values['cens']} == {CENSORING[kind]}) {{"
            lines += [heading + f"  // {kind}-censored" * (kind != "none"), f"  {text}"]
    return [*before, *lines, "}"]


def _censored_ranges(y: str, values: Values) -> dict[str, tuple[str | None, str | None]]:
    intervals = {"interval": (y, str(values["rcens"]))} if "rcens" in values else {}
    return {"right": (y, None), "left": (None, y), **intervals} if "cens" in values else {}


def uncensoring(law: Law, y: str, values: Values, into: str) -> list[str]:
    """The response, or where that is censored a draw from its range."""
    lines = [f"{into} = {y};"]
    for kind, ends in _censored_ranges(y, values).items():
        lines += block(f"if ({values['cens']} == {CENSORING[kind]})", law.draw_between(into, *ends, "redraw"))
    return lines


def unless_missing(y: str, into: str, lines: list[str]) -> list[str]:
    return [f"if (is_nan({y})) {into} = not_a_number();", *block("else", lines)]


def mean_statements(law: Law, into: str, width: int) -> list[str]:
    """A `width` of 0 is a real, and any other a row of a matrix."""
    return [f"{into} = ({law.mean()})';" if width else f"{into} = {law.mean()};"]


def draw_statements(law: Law, into: str, width: int) -> list[str]:
    return [f"vector[{width}] drawn;", *law.draw("drawn"), f"{into} = drawn';"] if width else law.draw(into)
