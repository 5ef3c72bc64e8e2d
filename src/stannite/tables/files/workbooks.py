"""Excel and OpenDocument workbooks, read by calamine."""

from pathlib import Path

from stannite.errors import DataError
from stannite.support.wording import quoted
from stannite.tables.factors import label_of
from stannite.tables.files.grid import Grid, data_rows, header_place, option


def read_workbook(file: Path, wanted: str | int | None, skip: int | None, decimal: str) -> Grid:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with file.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
            names = book.sheet_names
            shown = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
            chosen = shown or names if wanted is None else [_sheet_name(wanted, names, file)]
            # Notes fill one column or one row, and charts none.
            sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in chosen)
            sheet = max(sheets, key=lambda one: min(one.height, one.width, 2))
            cells = sheet.to_python(skip_empty_area=False)[skip:]
    except CalamineError as error:
        hint = "If it is text under a workbook's name, rename it to end in .csv."
        raise DataError(f"Cannot read {str(file)!r} as a workbook: {error}.", hint=hint) from None
    if not (rows := [[_text(cell, decimal) for cell in row] for row in cells]):
        raise DataError(f"{str(file)!r} has no table on the sheet {sheet.name!r}.")
    place = header_place(str(file), rows) if skip is None else 0
    layout = f"The names come from row {(skip or 0) + place + 1} of the sheet {sheet.name!r}; "
    layout += f"{option('skip')} changes the row, and {option('sheet')} chooses among {quoted(names)}."
    return Grid(
        str(file), rows[place], data_rows(str(file), rows[place + 1 :]), decimal, layout, has_dates=True
    )


def _sheet_name(wanted: str | int, names: list[str], file: Path) -> str:
    by_place = {str(place + 1): name for place, name in enumerate(names)}
    if (name := str(wanted) if wanted in names else by_place.get(str(wanted))) is None:
        hint = f"Its sheets, counting from 1, are {quoted(names)}."
        raise DataError(f"{str(file)!r} has no sheet {wanted!r}.", hint=hint)
    return name


def _text(cell: object, decimal: str) -> str:
    """Numbers are spelled in full, and with the mark by which they will be read."""
    return repr(cell).replace(".", decimal) if isinstance(cell, float) and cell % 1 else label_of(cell)
