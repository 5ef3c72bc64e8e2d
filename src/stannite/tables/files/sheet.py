"""A file's cells as named columns. A column gets its type only when a model says how it is used."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Final

import numpy as np
from numpy.typing import NDArray

from stannite.support.errors import DataError, warn
from stannite.tables.columns import RawColumn, as_pandas
from stannite.tables.dates import moment_of
from stannite.tables.factors import Factor, as_dates, label_of, moments_of
from stannite.tables.files.grid import MISSING_MARKERS, Grid, Row, option
from stannite.tables.numerals import MARKS, numbers_by_mark

if TYPE_CHECKING:
    import pandas as pd

# Among labels, these may well be answers.
_MISSING_NUMBERS: Final = ("n/a", "N/A", "na", "<NA>", "null", "NULL", ".")
_TRUE: Final = ("TRUE", "True", "true")
_FALSE: Final = ("FALSE", "False", "false")
_ROWS_OF_EVIDENCE: Final = 1_000


class Sheet:
    """A table from a file, which `data=` and `newdata=` accept. `to_pandas` shows how it was read."""

    def __init__(self, grid: Grid, decimal: str | None, missing: Sequence[str] | None) -> None:
        self._grid = grid
        self._header = [" ".join(map(_tidy, cell.strip().splitlines())) for cell in grid.header]
        self._allowed_marks = (decimal,) if decimal else MARKS
        self._missing = ["", *(MISSING_MARKERS if missing is None else map(_tidy, missing))]
        self._missing_numbers = [*self._missing, *(_MISSING_NUMBERS if missing is None else ())]

    @property
    def columns(self) -> tuple[str, ...]:
        """A column without a name, such as R's row names, is no part of the table."""
        return tuple(name for name in dict.fromkeys(self._header) if name)

    def __len__(self) -> int:
        return len(self._grid.rows)

    def __repr__(self) -> str:
        return f"<{self._grid.file!r}: {len(self):,} rows of {', '.join(self.columns)}>"

    def to_pandas(self, text: Sequence[str] = ()) -> "pd.DataFrame":
        """The columns named in `text` stay text, as a model's grouping ids do."""
        import pandas as pd

        if unknown := [name for name in text if name not in self.columns]:
            raise DataError(f"{self._grid.file!r} has no column `{unknown[0]}`.")
        frame = {}
        for name in self.columns:
            values, missing = self._column(name, as_text=name in text)
            if isinstance(values, Factor) and name not in text and (dates := _with_dates(values)) is not None:
                values = as_pandas(dates, as_categories=False)
            elif isinstance(values, Factor):
                values = np.array([*values.levels, None], dtype=object)[values.codes]
            frame[name] = pd.Series(values).mask(missing) if missing.any() else pd.Series(values)
        return pd.DataFrame(frame)

    def _column(self, name: str, as_text: bool) -> RawColumn:
        if self._header.count(name) > 1:
            raise DataError(f"Two columns of {self._grid.file!r} have the name `{name}`.")
        labels, codes = _coded(self._grid.rows, self._header.index(name))
        cells = np.array(labels, dtype=object)
        gaps = np.isin(cells, self._missing_numbers)
        numbers = self._numbers(name, np.where(gaps, "0", cells).tolist(), must_settle=not as_text)
        if numbers is None:
            if gaps.all() or not all(map(moment_of, cells[~gaps])):
                gaps = np.isin(cells, self._missing)
            if not as_text and set(cells[~gaps]) <= {*_TRUE, *_FALSE}:
                return RawColumn(np.isin(cells, _TRUE)[codes], gaps[codes])
            _warn_of_respellings(name, labels)
        else:
            for marker in self._missing:  # -999 also marks -999.0
                gaps |= np.isin(numbers, [*numbers_by_mark([marker], self._allowed_marks).values()])
            if not as_text:
                return RawColumn(numbers[codes], gaps[codes])
        factor = Factor(codes, tuple(labels)).with_levels_at(np.flatnonzero(~gaps))
        if numbers is not None:
            factor = replace(factor, numbers=numbers[~gaps].astype(np.float64))
        elif self._grid.has_dates and (dates := _with_dates(factor)) is not None:
            return RawColumn(as_dates(dates), gaps[codes])
        return RawColumn(factor.sorted(), gaps[codes])

    def _numbers(self, name: str, cells: list[str], must_settle: bool) -> NDArray[Any] | None:
        """Cells that are numbers with either decimal mark, but not the same ones, follow the rest of the file."""
        readings = numbers_by_mark(cells, self._allowed_marks)
        if len(readings) < 2 or not (differs := readings["."] != readings[","]).any():
            return next(iter(readings.values()), None)
        place, usual = int(differs.argmax()), self._grid.usual_decimal
        # Other columns may confirm a mark, but never turn the usual one into a thousands mark.
        if usual in cells[place] and self._sure_marks <= {usual}:
            return readings[usual]
        if usual not in cells[place] and len(self._sure_marks) == 1:
            return readings[min(self._sure_marks)]
        if not must_settle:
            return None
        meanings = " or ".join(label_of(numbers[place]) for numbers in readings.values())
        raise DataError(
            f'`{name}` in {self._grid.file!r} holds "{cells[place]}", which may mean {meanings}.',
            hint=f'Name the decimal mark, "." or ",", with {option("decimal")}.',
        )

    @cached_property
    def _sure_marks(self) -> set[str]:
        """The decimal marks of the columns that can be read in only one way."""
        columns = (
            _coded(self._grid.rows[:_ROWS_OF_EVIDENCE], place)[0] for place in range(len(self._header))
        )
        readings = (numbers_by_mark([*{*labels} - {*self._missing_numbers}], MARKS) for labels in columns)
        return {mark for marks in readings if len(marks) == 1 for mark in marks}


def _with_dates(factor: Factor) -> Factor | None:
    """With dates as its own values, if its labels are ISO text."""
    if (moments := moments_of(factor)) is None:
        return None
    import pandas as pd

    return replace(factor.relabelled(list(map(label_of, moments))), own=pd.Index(moments))


def _coded(rows: Sequence[Row], place: int) -> tuple[list[str], NDArray[np.int32]]:
    """A column's distinct cells, and each row's place among them. Importing pandas would delay a first fit."""
    code_of: dict[str, int] = {}
    codes = [code_of.setdefault(_tidy(row[place]) if place < len(row) else "", len(code_of)) for row in rows]
    return list(code_of), np.array(codes, dtype=np.int32)


def _tidy(text: str) -> str:
    """Spaces around a cell, and the way an accent is stored, make no level of their own."""
    return text.strip() if text.isascii() else unicodedata.normalize("NFC", text).replace("\xa0", " ").strip()


def _warn_of_respellings(name: str, levels: Sequence[str]) -> None:
    """Codes such as the genotypes `Aa` and `AA` differ in case on purpose; words seldom do."""
    seen: dict[str, str] = {}
    for level in levels:
        word = unicodedata.normalize("NFKC", level).rstrip(".")
        is_word_cased = len(word) > 2 and word.isalpha() and (word[1:].islower() or word.isupper())
        if is_word_cased and (other := seen.setdefault(word.casefold(), level)) != level:
            warn(f'`{name}` holds both "{other}" and "{level}", which are taken as different levels.')
            return
