"""What a coreset consists of: as a method hands it back, in memory and in a file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from dask_coreset.core.batch import Array, Batch, Query
from dask_coreset.core.settings import Settings
from dask_coreset.core.source import positions
from dask_coreset.core.steps import Done, Round
from dask_coreset.data import Encoding
from dask_coreset.methods.labels import label_codes
from dask_coreset.methods.survey import Survey
from dask_coreset.problems.base import Objective

UNCHECKED_TOL = "tol could not be checked, as there is no gradient to estimate an excess from; leave it out"


@dataclass(frozen=True, eq=False, repr=False)
class Contents:
    rows: Batch  # encoded X, the input's own labels, positions as index, in the input's order
    objective: Objective  # bound
    encoding: Encoding
    settings: Settings  # with the size that was chosen
    solution: Query  # the best that was found for all the rows; None if there is none yet, which `shortfalls` explains
    queries: tuple[Query, ...]  # one for each column of the loss matrix
    history: tuple[Round, ...]
    input_rows: int
    passes: int
    error: float | None = None  # estimated excess of `solution` on all rows
    refit_error: float | None = None  # and that of a fit to `rows` alone
    shortfalls: tuple[str, ...] = ()  # whatever fell short, in words
    stop_reason: str | None = None  # why the rounds ended
    statistics: dict[str, Any] = field(default_factory=dict)  # the model's attributes that follow from all the rows
    worst_rows: Batch | None = None  # like `rows`: those of highest weighted loss, until they are made into `ranking`
    ranking: pa.Table | None = None  # those rows as `influential` gives them
    provenance: dict[str, Any] = field(default_factory=dict)  # JSON: the files, shard or stream behind the rows
    chunk_rows: Array | None = None  # rows in each of the input's chunks

    @property
    def prepared(self) -> Batch:
        """The rows as `objective` takes them, with class codes for labels."""
        return self.coded(self.rows)

    def coded(self, rows: Batch) -> Batch:
        classes = self.objective.facts.classes
        return rows if classes is None or rows.y is None else replace(rows, y=label_codes(rows.y, classes))


def conclude(
    survey: Survey,
    objective: Objective,
    settings: Settings,
    rows: Batch,
    solution: Query,
    queries: Sequence[Query],
    history: Sequence[Round],
    worst: Batch | None,
    at_limit: bool = False,
    **findings: Any,
) -> Done:
    """The last step of a method that chose the prepared `rows`, and found that the prepared `worst` add most loss."""
    history = tuple(replace(line, passes=line.passes + survey.passes - 1) for line in history)
    contents = Contents(
        _as_input_rows(survey, rows),
        objective,
        survey.view.encoding,
        settings,
        solution,
        tuple(queries),
        history,
        int(survey.chunk_rows.sum()),
        history[-1].passes,
        worst_rows=None if worst is None else _as_input_rows(survey, worst),
        chunk_rows=survey.chunk_rows,
        **findings,
    )
    return Done(contents, cut_short=at_limit and settings.max_rounds is not None)


def _as_input_rows(survey: Survey, batch: Batch) -> Batch:
    """A prepared batch as users see it: their labels, their positions, their order."""
    batch = survey.view.encoding.shown(survey.view.restore(batch.take(np.argsort(batch.index))))
    return replace(batch, index=positions(batch.index, survey.chunk_rows))
