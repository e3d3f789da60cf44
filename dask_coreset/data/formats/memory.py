"""Arrays, sparse matrices and data frames that are already in memory."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from dask_coreset.core.batch import Array
from dask_coreset.core.errors import InputError
from dask_coreset.core.tables import as_cells, with_plain_types
from dask_coreset.data.pieces import Context, Input, Piece
from dask_coreset.data.targets import native

BINS = ("interval", "period")
HASH_ROWS = 1 << 14


@dataclass(frozen=True, eq=False, kw_only=True)
class Held(Piece):
    """A view of the user's data. Only its own rows are pickled."""

    values: Any

    def load(self, context: Context) -> Any:
        values = self.values
        strided = isinstance(values, np.ndarray) and values.ndim == 2 and min(values.strides) != values.itemsize
        return values.copy(_order(values)) if strided else values

    def cut(self, start: int, stop: int) -> Self:
        piece = super().cut(start, stop)
        return piece if piece is self else replace(piece, values=row_range(self.values, start, stop))

    def __getstate__(self) -> dict[str, Any]:
        values = self.values
        if isinstance(values, pa.Table):  # a slice would take the whole table's buffers along
            values = with_plain_types(values).take(np.arange(len(values)))
        elif isinstance(values, np.ndarray) and values.ndim == 2:
            values = np.asarray(values, order=_order(values))  # BLAS rounds differently in the other order
        return {**self.__dict__, "values": values}


def _order(matrix: Array) -> Literal["C", "F"]:
    return "F" if abs(matrix.strides[0]) < abs(matrix.strides[1]) else "C"


def open_memory(data: Any, name: str) -> Input:
    values = as_values(data, name)
    identity = partial(content_hash, values)
    if isinstance(values, pa.Table):
        columns = tuple(values.schema.names)
        nbytes = 8 * len(values) * len(columns)
        named = not isinstance(data, pd.DataFrame) or has_names(data.columns)
        piece = Held(name=name, rows=len(values), nbytes=nbytes, values=values)
        return Input(name, [piece], (len(columns),), identity, columns, named=named)
    nbytes = 12 * values.nnz if sparse.issparse(values) else 8 * values.size
    return Input(
        name, [Held(name=name, rows=values.shape[0], nbytes=nbytes, values=values)], values.shape[1:], identity
    )


def has_names(columns: pd.Index) -> bool:
    return bool(columns.inferred_type == "string")


def as_values(data: Any, name: str) -> Any:
    """An array, a CSR array or an Arrow table with the same values, sharing their memory where it can."""
    if isinstance(data, pd.DataFrame):
        return _from_pandas(data)
    if sparse.issparse(data):
        return sparse.csr_array(data)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return _from_pandas(pd.DataFrame(data))
    if isinstance(data, np.ma.MaskedArray):
        return np.ma.filled(data.astype(np.float64), np.nan) if np.ma.is_masked(data) else np.asarray(data)
    if type(data).__module__.startswith("polars") and hasattr(data, "collect_schema"):
        too_long = {name: str for name, kind in data.collect_schema().items() if str(kind).endswith("Int128")}
        return data.lazy().cast(too_long).collect().to_arrow()
    if isinstance(data, pa.Table | pa.RecordBatch | dict) or (
        hasattr(data, "__arrow_c_stream__") and hasattr(data, "columns")
    ):
        try:
            return pa.table(data)
        except pa.ArrowException as error:
            raise InputError(f"{name} cannot be read as a table: {error}") from None
    if isinstance(data, list) and data and isinstance(data[0], dict):
        return _from_pandas(pd.DataFrame(data))
    if isinstance(data, list | tuple) and data and _is_batch(data[0]):
        raise InputError(f"{name} is a sequence of tables or matrices; pass X and y apart, or batches as iter(batches)")
    try:
        values = np.asarray(_named_bins(data) if isinstance(data, pd.Series) else data)
        if values.dtype.kind == "U" and not isinstance(data, np.ndarray):
            values = np.asarray(data, object)  # NumPy would turn a NaN among words into the word "nan"
    except ValueError as error:
        raise InputError(f"{name} cannot be read as an array: {error}") from None
    if values.ndim == 0:
        raise InputError(f"{name} must be an array, a data frame, a Dask collection or a path; got {data!r:.80}")
    return values


def _is_batch(item: Any) -> bool:
    """Whether this is a table or a matrix, or a pair that starts with one."""
    return len(getattr(item[0] if isinstance(item, tuple) and item else item, "shape", ())) == 2


def _from_pandas(frame: pd.DataFrame) -> Any:
    series = [column for _, column in frame.items()]
    if series and all(isinstance(column.dtype, pd.SparseDtype) and column.dtype.fill_value == 0 for column in series):
        return sparse.csr_array(frame.sparse.to_coo())
    return pa.Table.from_arrays([arrow_column(column) for column in series], list(map(str, frame.columns.tolist())))


def arrow_values(values: Array) -> Any:
    return arrow_column(pd.Series(native(values), copy=False))


def arrow_column(column: pd.Series) -> Any:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return pa.array(native(column.to_numpy()))
    if isinstance(column.dtype, pd.SparseDtype):
        return arrow_column(column.sparse.to_dense())
    try:
        return pa.array(_named_bins(column), from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError):  # objects of mixed types, such as numbers and a stray word
        text = column.astype(object).map(lambda value: str(value).encode(errors="backslashreplace"), na_action="ignore")
        return as_cells(pa.array(text, pa.string(), from_pandas=True))


def _named_bins(column: pd.Series) -> pd.Series:
    """Categories such as those of `pd.cut` as text, since Arrow cannot compute on them."""
    binned = isinstance(column.dtype, pd.CategoricalDtype) and column.cat.categories.inferred_type in BINS
    return column.cat.rename_categories(str) if binned else column


def row_range(values: Any, start: int, stop: int | None) -> Any:
    """A view of consecutive rows. Slicing a sparse matrix would copy them."""
    if not sparse.issparse(values):
        return values[start:stop]
    pointers = values.indptr[start : None if stop is None else stop + 1]
    view = sparse.csr_array((len(pointers) - 1, values.shape[1]), dtype=values.dtype)
    entries = slice(pointers[0], pointers[-1])
    view.data, view.indices, view.indptr = values.data[entries], values.indices[entries], pointers - pointers[0]
    return view


def content_hash(values: Any) -> str:
    digest = hashlib.sha256(repr(values.shape).encode())
    for start in range(0, values.shape[0], HASH_ROWS):
        block = row_range(values, start, start + HASH_ROWS)
        if isinstance(block, pa.Table):
            arrays = [np.array(block.schema.names), *(column.to_numpy() for column in with_plain_types(block).columns)]
        else:
            arrays = [block.data, block.indices, block.indptr] if sparse.issparse(block) else [block]
        for array in arrays:
            plain = array.dtype.kind in "biufUSMm"
            digest.update(array.tobytes() if plain else repr(array.tolist()).encode())
    return digest.hexdigest()
