"""`conditional_effects` and `conditional_smooths`: predictions along one or two columns, with the others held still."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Final, Unpack

from stannite.formula.model import ResponseInfo
from stannite.postfit.grids import Grids
from stannite.postfit.predictions import METHODS
from stannite.postfit.requests import (
    Options,
    listed,
    one_of,
    predicting,
    probability,
    responses_of,
    whole_number,
)
from stannite.postfit.summaries import Summary
from stannite.support.arrays import Floats
from stannite.support.errors import DataError, warn

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from stannite.postfit.fit import FormulaFit

_SUMMARY: Final = ["estimate__", "se__", "lower__", "upper__"]


@dataclass(frozen=True, eq=False)
class Effect:
    """`points` gives the observed rows that meet a condition."""

    table: "pd.DataFrame"
    variables: tuple[str, ...]
    quantity: str
    surface: bool
    points: Callable[[str], "pd.DataFrame"]

    def __reduce__(self) -> tuple[Any, ...]:
        """The observed rows go in place of the model that finds them."""
        try:
            points: Any = {str(each): self.points(str(each)) for each in self.table["cond__"].unique()}.get
        except DataError as error:
            points = partial(_refuse, error)
        return Effect, (self.table, self.variables, self.quantity, self.surface, points)


def _refuse(error: DataError, _condition: str) -> None:
    raise error


class ConditionalEffects(Mapping[str, "pd.DataFrame"]):
    """A table for each effect, such as `"x"` or `"x:group"`. `plot()` draws them."""

    def __init__(self, effects: Mapping[str, Effect]) -> None:
        self._effects = effects

    def __getitem__(self, name: str) -> "pd.DataFrame":
        return self._effects[name].table

    def __iter__(self) -> Iterator[str]:
        return iter(self._effects)

    def __len__(self) -> int:
        return len(self._effects)

    def __repr__(self) -> str:
        return (
            f"<Conditional effects of {', '.join(self)}. `plot()` draws them, and each name gives a table.>"
        )

    def plot(self, *, points: bool = False, ax: Any = None) -> "Figure":
        """A panel for each effect and condition. `points` adds the observed rows."""
        from stannite.postfit.effect_plots import figure_of

        return figure_of(list(self._effects.values()), points, ax)


def conditional_effects(
    fit: "FormulaFit",
    effects: str | Sequence[str] | None = None,
    conditions: object = None,
    int_conditions: Mapping[str, Any] | None = None,
    *,
    re_formula: object = "NA",
    prob: float = 0.95,
    robust: bool = True,
    method: str = "posterior_epred",
    surface: bool = False,
    categorical: bool = False,
    resolution: int = 100,
    **options: Any,
) -> ConditionalEffects:
    """Summaries of predictions along each main effect and each interaction of two, or along `effects`.

    Other numbers are at their mean and factors at their first level, unless `conditions` sets them: a table with a
    row for each panel. `int_conditions` gives a column's values, or a function of the column that does.
    `categorical` shows the probability of each category. `options` are those of `posterior_epred`.
    """
    tail = (1 - probability("prob", prob)) / 2
    summary, kind = Summary([tail, 1 - tail], robust), METHODS[one_of("method", method, METHODS)]
    options = {"allow_new_levels": True, "incl_autocor": False, **options, "re_formula": re_formula}
    resolution, found = whole_number("resolution", resolution, least=2), {}
    parameter, responses = options.get("dpar") or options.get("nlpar"), responses_of(fit, options.get("resp"))
    for response in responses:
        numbers, by_category = _view(response, "dpar" if parameter else kind, categorical)
        quantity = parameter or ("probability" if by_category else response.label)
        own = {}
        if response.has_baseline and kind == "epred" and not parameter:
            quantity, own = "relative hazard", {"dpar": "mu"}
        grids = Grids(fit._model, response, conditions, int_conditions or {}, resolution)
        options["resp"], prefix = response.name, f"{response.name}." * (len(responses) > 1)
        for variables in grids.effects(effects, 1 if by_category else 2):
            is_surface = surface and len(variables) == 2 and not any(map(grids.is_discrete, variables))
            table, name = grids.rows(variables, is_surface), prefix + ":".join(variables)
            points = grids.points(variables, quantity == response.label and kind != "linpred")
            with predicting(
                fit, "conditional_effects", kind, table, options | own, held=grids.held(variables)
            ) as blocks:
                statistics = blocks.by_piece(partial(_summarize, summary, numbers))
            if blocks.labels and numbers is None:
                table = _for_each_category(table, blocks.labels, len(variables))
                name, variables = f"{name}:cats__", (*variables, response.name)
            table[_SUMMARY] = statistics.reshape(-1, len(_SUMMARY))
            found[name] = Effect(table, variables, quantity, is_surface, points)
    if not found:
        raise DataError("The model has no population-level effect to show.")
    return ConditionalEffects(found)


def conditional_smooths(
    fit: "FormulaFit",
    smooths: str | Sequence[str] | None = None,
    int_conditions: Mapping[str, Any] | None = None,
    *,
    prob: float = 0.95,
    surface: bool = True,
    resolution: int = 100,
    **options: Unpack[Options],
) -> ConditionalEffects:
    """Summaries of each smooth term by itself, or of `smooths`, under names such as `"mu: s(x)"`.

    A term of over two columns has a panel for each value of the others, which `int_conditions` may give.
    """
    tail = (1 - probability("prob", prob)) / 2
    summary, resolution = (
        Summary([tail, 1 - tail], robust=True),
        whole_number("resolution", resolution, least=2),
    )
    present = [(one, smooth) for one in responses_of(fit, options.get("resp")) for smooth in one.smooths]
    if not present:
        raise DataError("The model has no smooth term.")
    known = dict.fromkeys(_unspaced(smooth.text) for _, smooth in present)
    wanted = (
        known if smooths is None else [one_of("smooths", _unspaced(one), known) for one in listed(smooths)]
    )
    found = {}
    for response, smooth in present:
        if _unspaced(smooth.text) not in wanted:
            continue
        grids = Grids(fit._model, response, None, int_conditions or {}, resolution)
        columns = tuple(sorted(smooth.columns, key=grids.is_discrete))
        variables = columns[:2]
        grids.split_by(columns[2:])
        is_surface = surface and len(variables) == 2 and not any(map(grids.is_discrete, variables))
        table = grids.rows(variables, is_surface)
        chosen = {
            **options,
            "resp": response.name,
            "dpar": smooth.dpar or None,
            "nlpar": smooth.nlpar or None,
        }
        with predicting(fit, "conditional_smooths", "linpred", table, chosen, smooth.text) as blocks:
            table[_SUMMARY] = blocks.by_piece(partial(_summarize, summary, None))
        owner = (smooth.dpar or smooth.nlpar) + f"_{response.name}" * (len(fit._model.responses) > 1)
        name = f"{owner}: {smooth.text}"
        found[name] = Effect(table, variables, name, is_surface, grids.points(variables, on_its_scale=False))
    return ConditionalEffects(found)


def _unspaced(text: object) -> str:
    return "".join(str(text).split()).replace("'", '"')


def _view(response: ResponseInfo, kind: str, categorical: bool) -> tuple[range | None, bool]:
    """The numbers by which to average over categories, if any; and whether each category is shown."""
    if not response.categories or kind != "epred":
        if categorical:
            raise DataError("`categorical=True` shows the probabilities of a response that has categories.")
        if response.categories and kind == "predict" and not response.is_ordinal:
            raise DataError("Drawn categories have no order to summarize.", hint="Leave `method` out.")
        return None, False
    if categorical or not response.is_ordinal:
        return None, True
    warn(
        f"This shows the mean number of the category of `{response.name}`. "
        "For each one's probability, use `categorical=True`."
    )
    return response.category_numbers, False


def _summarize(summary: Summary, numbers: range | None, _rows: slice, values: Floats) -> Floats:
    return summary.of(values if numbers is None else values @ numbers)


def _for_each_category(table: "pd.DataFrame", labels: Sequence[str], variables: int) -> "pd.DataFrame":
    import pandas as pd

    if variables > 1:
        raise DataError(
            "An interaction cannot be shown for each category.", hint="Put one column in `conditions`."
        )
    categories = pd.Categorical(list(labels), list(labels))
    return table.merge(pd.DataFrame({"cats__": categories, "effect2__": categories}), how="cross")
