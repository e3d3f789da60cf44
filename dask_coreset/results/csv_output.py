"""A table as CSV in which text stays text when a spreadsheet opens it."""

from __future__ import annotations

from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from dask_coreset.core.tables import as_text, value_text

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"


def write_csv(file: IO[bytes], table: pa.Table, separator: str = ",") -> None:
    names = _disarm(pa.array(table.column_names, pa.string())).to_pylist()
    cells = pa.Table.from_arrays([_cells(column) for column in table.columns], names)
    csv.write_csv(cells, file, csv.WriteOptions(delimiter=separator))


def _cells(column: pa.ChunkedArray) -> pa.ChunkedArray:
    kind, types = column.type, pa.types
    if types.is_dictionary(kind):
        return _cells(column.cast(kind.value_type))
    if (types.is_primitive(kind) and not types.is_duration(kind)) or types.is_decimal(kind):
        return column
    binary = types.is_binary(kind) or types.is_large_binary(kind) or types.is_fixed_size_binary(kind)
    return _disarm(pa.array(map(value_text, column.to_pylist()), pa.string()) if binary else as_text(column))


def _disarm(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """The text, with an apostrophe before whatever a spreadsheet would run as a formula."""
    return pc.replace_substring_regex(text, _FORMULA, r"'\1", max_replacements=1)
