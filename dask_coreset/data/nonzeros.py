"""Sparse rows as two columns of lists, which a table can hold: where the non-zeros are, and their values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from scipy import sparse

from dask_coreset.core.batch import Array, Batch, Matrix

# LIBSVM files do not state their width, so their raw rows have this one until all have been seen.
OPEN_WIDTH = 1 << 26
_UNSCALED = ["unscaled columns", "unscaled values"]


def to_lists(X: Matrix, names: Sequence[str]) -> dict[str, pa.Array]:
    offsets = X.indptr.astype(np.int64)
    lists = (pa.LargeListArray.from_arrays(offsets, values) for values in (X.indices, X.data))
    return dict(zip(names, lists, strict=True))


def from_lists(table: pa.Table, names: Sequence[str], width: int) -> Matrix:
    """The matrix, which shares the table's read-only memory."""
    columns, values = (table[name].combine_chunks() for name in names)
    indices, offsets = columns.flatten().to_numpy(), columns.offsets.to_numpy()
    pointers = (offsets - offsets[0]).astype(indices.dtype)
    return sparse.csr_array((values.flatten().to_numpy(), indices, pointers), (len(table), width))


def scaled(batch: Batch, scale: Array) -> Batch:
    """The rows divided by `scale`. They carry their own values, which multiplying would not restore exactly."""
    X = batch.X
    divided = sparse.csr_array(((X.data / scale[X.indices]).astype(X.dtype), X.indices, X.indptr), X.shape)
    return replace(batch, X=divided, table=pa.table(to_lists(X, _UNSCALED)))


def unscaled(batch: Batch) -> Batch:
    """The rows as they were before `scaled`, if they went through it."""
    if batch.table is None or batch.table.schema.names != _UNSCALED:
        return batch
    return replace(batch, X=from_lists(batch.table, _UNSCALED, batch.X.shape[1]).copy(), table=None)
