"""What a build's loop hands back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dask_coreset.core.batch import Array, Batch, Query
from dask_coreset.core.settings import Settings
from dask_coreset.core.source import positions
from dask_coreset.core.steps import Round
from dask_coreset.data import Encoding
from dask_coreset.loop.survey import Survey
from dask_coreset.problems.objective import Objective


@dataclass(frozen=True, eq=False)
class Outcome:
    rows: Batch  # encoded X, the input's own labels, positions as index, in the input's order
    objective: Objective  # bound
    encoding: Encoding
    settings: Settings
    solution: Query  # the solution on `rows`
    queries: tuple[Query, ...]  # one for each column of the loss matrix
    history: tuple[Round, ...]
    input_rows: int
    passes: int
    error: float | None = None  # estimated relative excess of `solution`
    shortfalls: tuple[str, ...] = ()  # whatever fell short, in words for the user
    influential: Batch | None = None  # like `rows`, with the input's weights: the rows of highest weighted loss
    chunk_rows: Array | None = None  # rows in each of the input's chunks
    refit_error: float | None = None
    stop_reason: str | None = None
    statistics: dict[str, Any] | None = None


def as_input_rows(survey: Survey, batch: Batch) -> Batch:
    """A prepared batch as users see it: their labels, their positions, their order."""
    batch = survey.view.encoding.shown(survey.view.restore(batch.take(np.argsort(batch.index))))
    index: Array = positions(batch.index, survey.chunk_rows)
    return replace(batch, index=index)


def conclude(
    survey: Survey,
    objective: Objective,
    settings: Settings,
    rows: Batch,
    solution: Query,
    *,
    queries: Sequence[Query],
    history: Sequence[Round],
    error: float | None = None,
    shortfalls: Sequence[str] = (),
    influential: Batch | None = None,
    **rest: Any,
) -> Outcome:
    """The outcome of a loop that chose the prepared `rows`."""
    return Outcome(
        as_input_rows(survey, rows),
        objective,
        survey.view.encoding,
        settings,
        solution,
        tuple(queries),
        tuple(history),
        int(survey.chunk_rows.sum()),
        (history[-1].passes if history else 1) + survey.passes - 1,
        error,
        tuple(shortfalls),
        None if influential is None else as_input_rows(survey, influential),
        survey.chunk_rows,
        **rest,
    )
