"""CSV, TSV and their like. chardet finds the encoding, and CleverCSV the separator."""

import csv
import fileinput
import io
import re
from pathlib import Path
from typing import Final

from stannite.support.errors import DataError, warn
from stannite.tables.files.grid import Grid, Row, data_rows, header_place, is_filled, is_word, option

# Among more encodings than these, a few accents in a table of numbers are taken for Chinese or Cyrillic.
_ENCODINGS: Final = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252")
_ACCENTED: Final = re.compile(r"[A-Za-z]{0,10}[^\0-\x7f]\w{0,10}")
_SNIFFED_LINES: Final = 200
_SNIFFED_CHARACTERS: Final = 10_000


def read_delimited(file: Path, separator: str | None, encoding: str | None, skip: int | None) -> Grid:
    lines = io.StringIO(_text(file, encoding).rstrip("\r\n"), newline=None).readlines()[skip:]
    if not is_filled(lines):
        raise DataError(f"{str(file)!r} is empty{f' after {skip} lines' if skip else ''}.")
    separator = separator or _sniff(file, "".join(lines[:_SNIFFED_LINES])[:_SNIFFED_CHARACTERS])
    # Only an open quote can keep the added empty line from being a row of its own.
    reader = csv.reader([*lines, "\n"], delimiter=separator, skipinitialspace=True)
    try:
        *rows, unclosed = map(tuple, reader)
    except csv.Error as error:
        raise DataError(f"Cannot read {str(file)!r}: {error}.", hint="Look for an unclosed quote.") from None
    if unclosed:
        raise DataError(
            f'A quote (") in row {(skip or 0) + len(rows) + 1:,} of {str(file)!r} is never closed.'
        )
    if len(rows) < len(lines):
        _warn_of_swallowed_rows(file, rows, separator)
    place = header_place(str(file), rows) if skip is None else next(n for n, row in enumerate(rows) if row)
    header, number = rows[place], (skip or 0) + place + 1
    body = data_rows(str(file), rows[place + 1 :])
    if _has_row_names(header, body, are_quoted=next(filter(str.strip, lines[::-1])).startswith('"')):
        header = ("", *header)
    layout = f"The names come from row {number}, split at {separator!r}; "
    layout += f"{option('skip')} and {option('separator')} change that."
    for offset, row in enumerate(rows[place:]):
        if len(row) > len(header) and is_filled(row[len(header) :]):
            raise DataError(
                f"Row {number + offset:,} of {str(file)!r} has more cells than its header.",
                hint=f"Give every column a name, and quote cells that hold the separator. {layout}",
            )
    return Grid(str(file), header, body, "," if separator == ";" else ".", layout)


def _text(file: Path, encoding: str | None) -> str:
    with fileinput.hook_compressed(file, "rb") as stream:
        content = stream.read()
    used = encoding or _detected(content)
    advice = f'Name the encoding with {option("encoding")}, such as "cp1250", "cp1251", "cp932" or "utf-8".'
    try:
        text = content.decode(used or "utf-8")
    except (UnicodeError, LookupError) as error:
        raise DataError(f"Cannot read {str(file)!r} as text: {error}.", hint=advice) from None
    if not encoding and used and not used.lower().startswith("utf") and (odd := _ACCENTED.search(text)):
        warn(f'{str(file)!r} is not UTF-8. Read as {used}, it holds "{odd[0]}". Is that garbled? {advice}')
    # Fixed-width exports pad their cells with NUL.
    return text.removeprefix("\ufeff").replace("\0", "")


def _detected(content: bytes) -> str | None:
    if content.isascii() and b"\0" not in content:
        return "utf-8"  # there is nothing to choose, and chardet takes a tenth of a second to load its models
    import chardet

    return chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)["encoding"]


def _sniff(file: Path, sample: str) -> str:
    # Spaces would split the labels of a file with one column.
    rivals = ";\t|" if {".csv", ".tsv"} & set(map(str.lower, file.suffixes)) else ";\t| "
    if set(rivals).isdisjoint(sample):
        return ","  # there is nothing to choose, and the import takes a tenth of a second
    import clevercsv

    dialect = clevercsv.Sniffer().sniff(sample, delimiters=[",", *rivals])
    return dialect.delimiter if dialect and dialect.delimiter else ","


def _warn_of_swallowed_rows(file: Path, rows: list[tuple[str, ...]], separator: str) -> None:
    """Two stray quotes make one valid cell of all the rows between them."""
    separators = max(map(len, rows)) - 1
    for cell in (cell for row in rows for cell in row if "\n" in cell):
        if any(line.count(separator) == separators > 0 for line in cell.split("\n")[1:]):
            warn(f'A cell of {str(file)!r} seems to hold whole rows: {cell[:40]!r}. Is a quote (") stray?')
            return


def _has_row_names(header: Row, rows: list[Row], are_quoted: bool) -> bool:
    """R's `write.table` gives them no cell in the header. Other numbers may be data that lack a name."""
    if any(len(row) != len(header) + 1 for row in rows) or not is_filled([row[-1] for row in rows]):
        return False
    names = [row[0] for row in rows]
    counts_rows = len(header) > 1 and names == [str(row + 1) for row in range(len(names))]
    return len(set(names)) == len(names) and (are_quoted or counts_rows or all(map(is_word, names)))
