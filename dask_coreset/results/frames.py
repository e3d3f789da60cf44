"""A batch as a table of the input's own columns."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from dask_coreset.core.batch import Array, Batch, Matrix
from dask_coreset.data.formats.memory import arrow_values
from dask_coreset.data.nonzeros import from_lists, to_lists, unscaled
from dask_coreset.data.spec import ROW_COLUMN, WEIGHT_COLUMN

TARGET_COLUMN = "target"
SPARSE_COLUMNS = ("x_columns", "x_values")
MAX_SPREAD_WIDTH = 2000  # wider sparse rows are lists of their non-zeros, as a column each would fill memory


def input_table(rows: Batch) -> pa.Table:
    """The rows as the input has them. Input without column names gets x0, x1, ... and target."""
    rows = unscaled(rows)
    if rows.table is not None:
        return rows.table
    if sparse.issparse(rows.X) and rows.X.shape[1] > MAX_SPREAD_WIDTH:
        columns = to_lists(rows.X, SPARSE_COLUMNS)
    else:
        dense = rows.X.toarray() if sparse.issparse(rows.X) else rows.X
        columns = {f"x{number}": column for number, column in enumerate(np.ascontiguousarray(dense.T))}
    return pa.table(columns if rows.y is None else {**columns, TARGET_COLUMN: arrow_values(rows.y)})


def weighted_table(rows: Batch) -> pa.Table:
    """The rows as the input has them, with their weights and positions."""
    return with_columns(input_table(rows), {WEIGHT_COLUMN: rows.weights, ROW_COLUMN: rows.index})


def matrix_of(table: pa.Table, width: int, is_sparse: bool) -> Matrix:
    """The matrix from which `input_table` made this table."""
    if table.column_names[:2] == list(SPARSE_COLUMNS):
        return from_lists(table, SPARSE_COLUMNS, width).copy()
    dense = np.column_stack([column.to_numpy() for column in table.columns[:width]])
    return sparse.csr_array(dense) if is_sparse else dense


def with_columns(table: pa.Table, added: Mapping[str, Array]) -> pa.Table:
    """The table with these columns at its end. A column of its own that has such a name gets the prefix `input_`."""
    names = table.column_names
    for position, name in enumerate(names):
        if name in added:
            while name in added or name in names:
                name = f"input_{name}"
            names[position] = name
    # The schema's metadata describes the input, such as the index of a pandas frame, and is wrong for these rows.
    return pa.Table.from_arrays([*table.columns, *map(pa.array, added.values())], [*names, *added])


def as_frame(table: pa.Table) -> pd.DataFrame:
    """The table in pandas. Integers with gaps become nullable ones, since floats would round long ids."""
    frame = table.to_pandas()
    for position, column in enumerate(table.columns):
        if pa.types.is_integer(column.type) and column.null_count:
            frame.isetitem(position, pd.array(column.to_pylist()))
    return frame
