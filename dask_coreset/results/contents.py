"""What a coreset consists of, in memory and in a file."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from dask_coreset.core.batch import Array, Batch, Query
from dask_coreset.core.settings import Settings
from dask_coreset.core.steps import Round
from dask_coreset.data import Encoding
from dask_coreset.loop.labels import label_codes
from dask_coreset.problems.objective import Objective
from dask_coreset.results.frames import weighted_table


@dataclass(frozen=True, eq=False, repr=False)
class Contents:
    rows: Batch  # encoded X, the input's own labels, positions as index
    objective: Objective  # bound
    encoding: Encoding
    settings: Settings
    solution: Query  # the solution on these rows; None if they cannot be solved, which `shortfalls` explains
    queries: tuple[Query, ...]  # one for each column of the loss matrix
    history: tuple[Round, ...]
    input_rows: int
    passes: int
    error: float | None = None  # estimated relative excess of `solution` on all rows
    shortfalls: tuple[str, ...] = ()  # whatever fell short, in words
    ranking: pa.Table | None = None  # the input's rows of highest weighted loss, as `influential` gives them
    provenance: dict[str, Any] = field(default_factory=dict)  # JSON: the files, shard or stream behind the rows
    chunk_rows: Array | None = None  # rows in each of the input's chunks
    refit_error: float | None = None
    stop_reason: str | None = None
    statistics: dict[str, Any] | None = None

    @property
    def prepared(self) -> Batch:
        """The rows as `objective` takes them, with class codes for labels."""
        return self.coded(self.rows)

    def coded(self, rows: Batch) -> Batch:
        classes = self.objective.facts.classes
        return rows if classes is None or rows.y is None else replace(rows, y=label_codes(rows.y, classes))

    def to_table(self) -> pa.Table:
        """The input's own columns and values, `coreset_weight` and `coreset_row`, as an Arrow table."""
        return weighted_table(self.rows.with_weights(self.encoding.row_weights(self.rows)))
