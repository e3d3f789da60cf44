"""The last step of a stream or a merge: an ordinary build on the weighted rows that it holds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from dask_coreset import runtime
from dask_coreset.core.batch import Batch
from dask_coreset.core.errors import TooFewRowsError
from dask_coreset.core.settings import Settings
from dask_coreset.data import DataSource, Encoding
from dask_coreset.methods.plan import plan_build
from dask_coreset.methods.sizing import choose_size
from dask_coreset.problems.base import SMOOTH, Objective
from dask_coreset.results import Coreset
from dask_coreset.streaming.tree.moments import Unsolved
from dask_coreset.streaming.tree.reference import class_masses

QUICK_POOL_ROWS = 8192
ROWS_A_PARAMETER = 200

Build: TypeAlias = Callable[[DataSource, Objective, Settings], Coreset]


def finish(
    rows: Batch, encoding: Encoding, objective: Objective, settings: Settings, count: int, provenance: dict[str, Any]
) -> Coreset:
    """The coreset of raw `rows` that stand for `count` rows and have their positions as index."""
    if (np.diff(rows.index) < 0).any():
        rows = rows.take(np.argsort(rows.index))
    source = DataSource.of_rows(rows, encoding)

    def run(source: DataSource, objective: Objective, settings: Settings) -> Coreset:
        return Coreset.of(runtime.run(source, plan_build(source, objective, settings), client=False))

    whole, settings = len(rows) == count, replace(settings, size=choose_size(objective, settings.size, count))
    coreset = build_even_unsolved(
        run, source, objective, settings if whole else _quick(settings, objective, rows, encoding)
    )
    return replace(
        coreset,
        rows=replace(coreset.rows, index=rows.index[coreset.indices]),
        settings=settings,
        input_rows=count,
        passes=1,
        error=coreset.error if whole else None,  # it was measured on the held rows only
        refit_error=coreset.refit_error if whole else None,
        ranking=None,
        chunk_rows=None,
        provenance=provenance,
    )


def build_even_unsolved(run: Build, source: DataSource, objective: Objective, settings: Settings) -> Coreset:
    """`run`, but rows of one class, or too few for the clusters, give a coreset that has no model."""
    try:
        return run(source, objective, settings)
    except TooFewRowsError as error:
        reason = f"there is no model yet: {error}"
    coreset = run(source, Unsolved(classes=objective.classifies), replace(settings, method="calibrated"))
    objective = replace(objective, facts=coreset.objective.facts)
    blank: dict[str, Any] = dict.fromkeys(("solution", "error", "refit_error", "stop_reason", "ranking"))
    settings = replace(settings, size=coreset.settings.size)
    return replace(
        coreset, objective=objective, settings=settings, shortfalls=(reason,), queries=(), history=(), **blank
    )


def _quick(settings: Settings, objective: Objective, rows: Batch, encoding: Encoding) -> Settings:
    """Passes over rows in memory are cheap, so a model with few parameters is better off with a small pool.

    A smooth one is not: it stops after one round, whose accuracy follows the pool.
    """
    if objective.traits.tolerance == SMOOTH:
        return settings
    outputs = max(1, len(class_masses(objective, rows)[2]) - 1)
    if settings.pool_rows or ROWS_A_PARAMETER * outputs * (encoding.width + 1) > QUICK_POOL_ROWS:
        return settings
    return replace(settings, pool_rows=max(QUICK_POOL_ROWS, 8 * settings.size))
