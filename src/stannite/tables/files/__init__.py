"""Tables in files: delimited text, workbooks and Parquet."""

from stannite.tables.files.reading import is_parquet, read_parquet, read_table
from stannite.tables.files.sheet import Sheet

__all__ = ["Sheet", "is_parquet", "read_parquet", "read_table"]
