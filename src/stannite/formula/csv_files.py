"""A CSV file as a pandas frame."""

import os
import warnings
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Final

from stannite.errors import DataError

if TYPE_CHECKING:
    import pandas as pd

_MISSING_CELLS: Final = ["", "NA", "NaN", "nan"]


def read_csv(path: str | os.PathLike[str], text_columns: Collection[str]) -> "pd.DataFrame":
    """Spaces around names and cells are dropped, so that `"oats "` is no level of its own."""
    from pandas.api.types import infer_dtype

    frame = _parse(path, text_columns)
    if padded := [name for name in frame.columns if name != name.strip() and name.strip() in text_columns]:
        frame = _parse(path, [*text_columns, *padded])
    frame = frame.rename(columns=str.strip)
    if frame.columns.has_duplicates:
        name = frame.columns[frame.columns.duplicated()][0]
        raise DataError(f"Two columns of {os.fspath(path)!r} have the name `{name}`.")
    for name in frame.columns:
        if infer_dtype(frame[name]) == "string":
            frame[name] = _unpadded(frame[name], stays_text=name in text_columns)
    return frame


def _parse(path: str | os.PathLike[str], text_columns: Collection[str]) -> "pd.DataFrame":
    import pandas as pd

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)
            return pd.read_csv(
                # An absolute path is never taken for a web address.
                Path(path).expanduser().absolute(),
                dtype=dict.fromkeys(text_columns, str),
                # Otherwise a comma at the end of each row would shift all the columns by one.
                index_col=False,
                skipinitialspace=True,
                keep_default_na=False,
                na_values=_MISSING_CELLS,
                low_memory=False,
            )
    except pd.errors.ParserWarning:
        hint = "Give every column a name, that of row names too, and quote cells that hold a comma."
        raise DataError(
            f"The rows of {os.fspath(path)!r} have more cells than its header.", hint=hint
        ) from None
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) and error.strerror else str(error).strip()
        raise DataError(f"Cannot read {os.fspath(path)!r} as a CSV file: {reason}") from None


def _unpadded(column: "pd.Series", stays_text: bool) -> "pd.Series":
    import pandas as pd

    stripped = column.str.strip()
    cleaned = stripped.mask(stripped.isin(_MISSING_CELLS))
    if not stays_text:
        # A padded `NA` makes text of a column of numbers.
        with suppress(ValueError):
            return pd.to_numeric(cleaned)
    return cleaned
