"""Vector summarization alone: a few weighted rows of a matrix with about the same column totals."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from os import PathLike
from typing import Any

import numpy as np

from dask_coreset import runtime
from dask_coreset.core.batch import Array, Batch
from dask_coreset.core.errors import BadRowError, InputError
from dask_coreset.core.linalg import dense, over_rows
from dask_coreset.core.randomness import keyed_rng, resolve_seed
from dask_coreset.core.settings import SUMMARIZERS, check_choice, check_count
from dask_coreset.core.source import positions
from dask_coreset.core.steps import Chunk, Done, Pass
from dask_coreset.core.weights import present
from dask_coreset.data import DataSpec, open_source
from dask_coreset.summarizers.caratheodory import caratheodory
from dask_coreset.summarizers.methods import node_rows, reduce_matrix, size_for
from dask_coreset.summarizers.sampling import DEFAULT_DELTA

EXACT_CHUNK_VALUES = 1 << 25


def summarize(
    matrix: Any,
    size: int | None = None,
    *,
    method: str,
    epsilon: float | None = None,
    delta: float | None = None,
    sample_weight: Any = None,
    chunk_rows: int | None = None,
    client: Any = None,
    random_state: Any = None,
) -> tuple[Array, Array]:
    """Ascending `indices` and positive `weights` such that `weights @ matrix[indices]` is near the column totals.

    `matrix` is a NumPy, SciPy or Dask matrix, and is read once. The weights add up to the input's total weight.
    Give either `size`, the most rows to return, or `epsilon`: the squared error of the mean, as a share of the rows'
    mean squared distance from it, that may be exceeded with probability `delta` (0.01 by default).
    `method` is "caratheodory", "frank_wolfe", "median_of_means", "sensitivity" or "uniform". Caratheodory is exact
    and needs neither option: it then returns at most rank + 1 rows, and it refuses a `size` below that.
    """
    check_choice("method", method, SUMMARIZERS)
    delta = DEFAULT_DELTA if delta is None else _check_fraction("delta", delta)
    if size is not None and epsilon is not None:
        raise InputError("give size or epsilon, not both")
    if size is not None:
        check_count("size", size)
    elif method != "caratheodory":
        if epsilon is None:
            raise InputError(f"method {method!r} needs a size or an epsilon")
        size = size_for(method, _check_fraction("epsilon", epsilon), delta)
    elif epsilon is not None and epsilon != 0:
        _check_fraction("epsilon", epsilon)
    scan = MatrixScan(method, size, epsilon is not None, delta, resolve_seed(random_state))
    if chunk_rows is None and method == "caratheodory" and isinstance(matrix, np.ndarray):
        # Every chunk costs the same eliminations, which hold the GIL, and a view of an array costs no memory.
        chunk_rows = max(1, EXACT_CHUNK_VALUES // max(matrix[:1].size, 16)) if matrix.ndim == 2 else None
    source = open_source(_as_matrix(matrix), sample_weight=sample_weight, spec=DataSpec(chunk_rows=chunk_rows))
    indices, weights = runtime.run(source, Pass("summarize", scan, scan.finish), client=client)
    return indices, weights


def _check_fraction(name: str, value: Any) -> float:
    if not (isinstance(value, Real) and 0 < float(value) <= 1):
        raise InputError(f"{name} must be a number above 0 and at most 1, got {value!r}")
    return float(value)


def _as_matrix(matrix: Any) -> Any:
    if isinstance(matrix, str | PathLike):
        raise InputError("summarize takes a NumPy, SciPy or Dask matrix, not a path; build reads files")
    # Frames are taken as plain numbers: encoding or imputing them would change the totals.
    return matrix.values if hasattr(matrix, "columns") and hasattr(matrix, "values") else matrix


@dataclass(frozen=True, eq=False)
class MatrixSummary:
    chunk_rows: Array
    rows: Batch


@dataclass(frozen=True, eq=False)
class MatrixScan:
    method: str
    size: int | None
    by_error: bool
    delta: float
    seed: int

    def summarize(self, chunk: Chunk) -> MatrixSummary:
        return MatrixSummary(np.array([len(chunk.batch)]), self._reduce_node(_present_rows(chunk.batch)))

    def merge(self, summaries: Sequence[MatrixSummary]) -> MatrixSummary:
        return MatrixSummary(
            np.concatenate([summary.chunk_rows for summary in summaries]),
            self._reduce_node(Batch.concat([summary.rows for summary in summaries])),
        )

    def finish(self, root: MatrixSummary) -> Done:
        if not len(root.rows):
            raise InputError("every row has weight zero" if root.chunk_rows.sum() else "the matrix has no rows")
        rows = self._reduce(root.rows, self.size)
        if self.size is not None and len(rows) > self.size:
            raise InputError(
                f"size={self.size} is too small for caratheodory to keep this matrix's totals; "
                f"the smallest size that works is {len(rows)}"
            )
        return Done((positions(rows.index, root.chunk_rows), rows.weights))

    def _reduce_node(self, rows: Batch) -> Batch:
        if self.method == "caratheodory":
            return self._reduce(rows, max(self.size or 0, rows.X.shape[1] + 1))
        assert self.size is not None
        return self._reduce(rows, 4 * self.size if self.method == "frank_wolfe" else node_rows(self.size))

    def _reduce(self, rows: Batch, size: int | None) -> Batch:
        if size and self.by_error and self.method == "frank_wolfe":
            size = min(size, rows.X.shape[1] + 3)  # it is exact by then, however small epsilon is
        if len(rows) <= (size or 1):
            return rows
        rng = keyed_rng(self.seed, "summarize", rows.index[0], rows.index[-1], len(rows))
        if self.method == "caratheodory":
            kept, weights = caratheodory(rows.X, rows.weights, size, rng)
        else:
            assert size is not None
            options = {"delta": self.delta} if self.method == "median_of_means" else {}
            kept, weights = reduce_matrix(self.method, rows.X, rows.weights, size, rng, **options)
        return rows.take(kept).with_weights(weights)


def _present_rows(batch: Batch) -> Batch:
    """The rows of positive weight, dense and checked."""
    batch = present(batch)
    if np.iscomplexobj(batch.X):
        raise InputError("the matrix must hold real numbers, not complex ones")
    try:
        matrix = dense(batch.X)
    except (TypeError, ValueError) as error:
        raise InputError(f"the matrix must hold numbers only: {error}") from None
    # One product finds a bad value several times faster than a test of each.
    with np.errstate(all="ignore"):
        totals = over_rows(batch.weights, matrix)
    if not np.isfinite(totals).all():
        rows, columns = np.nonzero(~np.isfinite(matrix))
        if not len(rows):
            raise InputError("the matrix's column totals overflow; scale it down")
        fault = "NaN" if np.isnan(matrix[rows[0], columns[0]]) else "infinity"
        raise BadRowError(f"column {columns[0]} holds {fault}", int(batch.index[rows[0]]))
    return replace(batch, X=matrix)
