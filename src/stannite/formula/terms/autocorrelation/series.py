"""Rows as time series. They keep their order: index arrays say which row follows which."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stannite.errors import DataError
from stannite.formula.components import Datum, Scope
from stannite.formula.stan.text import block
from stannite.formula.syntax.expressions import Expr, Name, show
from stannite.formula.syntax.rows import Rows
from stannite.formula.terms.groups.levels import group_factor
from stannite.tables.factors import Factor

Integers = NDArray[Any]


class Layout(NamedTuple):
    """`order` sorts the rows by series and time. The next two are by row, and count from zero."""

    order: Integers
    series: Integers
    steps: Integers
    lengths: Integers

    @property
    def longest(self) -> int:
        return int(self.lengths.max(initial=0))

    def earlier(self, lags: int) -> Integers:
        """For each row and lag, the row so many steps back, counting from one; zero if there is none."""
        positions = np.empty_like(self.order)
        positions[self.order] = np.arange(len(self.order))
        back = np.arange(1, lags + 1)
        return np.where(
            self.steps[:, None] >= back, self.order[np.maximum(positions[:, None] - back, 0)] + 1, 0
        )

    def previous(self) -> Integers:
        return np.where(self.steps > 0, self.earlier(1)[:, 0], len(self.order) + 1)

    def grid(self, steps: Integers, width: int) -> Integers:
        """The row of each series and step, counting from one; one past the last row where there is none."""
        grid = np.full((len(self.lengths), width), len(self.order) + 1, dtype=np.int32)
        grid[self.series, steps] = np.arange(len(self.order)) + 1
        return grid


@dataclass(frozen=True, slots=True)
class Series:
    """Times only order the rows: as in brms, a gap between them counts as one step.

    Without `needs_order` any order gives the same model, so the times may be words.
    """

    time: Expr | None
    grouping: tuple[Name, ...]
    scope: Scope
    needs_order: bool = True

    def layout(self, rows: Rows) -> Layout:
        return rows.once(self, lambda: self._arrange(rows))

    def _arrange(self, rows: Rows) -> Layout:
        series = (
            group_factor(self.grouping, rows).codes if self.grouping else np.zeros(rows.count, dtype=np.int32)
        )
        times: NDArray[Any] = np.arange(rows.count)
        if self.time:
            is_word = not self.needs_order and rows.evaluator.training.ranked(self.time) is None
            if is_word and isinstance(rows.evaluator.training.variable(self.time), Factor):
                times = rows.evaluator.text(self.time).codes
            else:
                times = rows.evaluator.sort_keys(self.time)
        order = np.lexsort((times, series))
        repeats = (series[order][1:] == series[order][:-1]) & (times[order][1:] == times[order][:-1])
        if self.time and repeats.any():
            where = rows.evaluator.table.describe_rows(np.isin(np.arange(rows.count), order[1:][repeats]))
            hint = "Name the column that tells the series apart, as `gr`."
            raise DataError(f"`{show(self.time)}` repeats within a series, in {where}.", self.time.span, hint)
        lengths, steps = np.bincount(series), np.empty(rows.count, dtype=np.int32)
        steps[order] = np.arange(rows.count) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        return Layout(order, series, steps, lengths)

    @property
    def names(self) -> dict[str, str]:
        """For `str.format`: the Stan names of what `data` holds."""
        stems = {"G": "Nseries", "T": "Nsteps", "length": "Jlength", "series": "Jseries", "step": "Jstep"}
        stems |= {"row": "Jrow", "order": "Jorder", "previous": "Jprevious"}
        return {"N": self.scope.rows} | {key: self.scope.name(stem) for key, stem in stems.items()}

    def data(self) -> Iterator[Datum]:
        names, layout = self.names, self.layout

        def datum(key: str, stan_type: str, value: Any, about: str) -> Datum:
            return Datum(names[key], stan_type.format_map(names), lambda rows: value(layout(rows)), about)

        yield datum("G", "int<lower=0>", lambda own: len(own.lengths), "number of series")
        yield datum("T", "int<lower=0>", lambda own: own.longest, "length of the longest")
        yield datum("length", "array[{G}] int<lower=1>", lambda own: own.lengths, "length of each")
        yield datum(
            "series", "array[{N}] int<lower=1, upper={G}>", lambda own: own.series + 1, "each row's series"
        )
        yield datum(
            "step", "array[{N}] int<lower=1, upper={T}>", lambda own: own.steps + 1, "its place there"
        )
        yield datum(
            "order", "array[{N}] int<lower=1, upper={N}>", lambda own: own.order + 1, "rows in time order"
        )
        yield datum(
            "previous", "array[{N}] int<lower=1>", Layout.previous, "the row before, or one past the last row"
        )
        about = "row of each series and step; after the end, one past the last row"
        yield datum(
            "row", "array[{G}, {T}] int<lower=1>", lambda own: own.grid(own.steps, own.longest), about
        )


def filled(*templates: str, **names: str) -> list[str]:
    """Lines of Stan, with each `<name>` filled in."""
    lines = (
        line for template in templates for line in textwrap.dedent(template).splitlines() if line.strip()
    )
    return [re.sub(r"<(\w+)>", lambda found: names[found[1]], line) for line in lines]


def stan_block(*templates: str, **names: str) -> list[str]:
    """In braces, so that the variables stay their own."""
    return block("", filled(*templates, **names))
