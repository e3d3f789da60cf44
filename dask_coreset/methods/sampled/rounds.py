"""One pass draws a pool by the losses of a first fit, and the coreset is grown from that."""

from __future__ import annotations

from functools import partial
from typing import Any

from dask_coreset.core.batch import Batch
from dask_coreset.core.randomness import keyed_rng
from dask_coreset.core.settings import Settings
from dask_coreset.core.steps import Pass, Round, Step
from dask_coreset.methods.calibrated.pooling import PoolScan, Totals, calibrated_rows
from dask_coreset.methods.categories import keep_categories
from dask_coreset.methods.contents import UNCHECKED_TOL, conclude
from dask_coreset.methods.sampled.growing import grow_coreset
from dask_coreset.methods.survey import Survey
from dask_coreset.problems.base import Objective


def start(survey: Survey, sample: Batch, objective: Objective, settings: Settings) -> Step:
    rng = keyed_rng(settings.seed, "pilot")
    expansion = objective.expand(sample, objective.solve(sample, rng), rng, settings.size)
    scan = PoolScan.of(survey, objective, settings, expansion, 0)
    return Pass("round 1", scan, partial(_finish, survey, objective, settings, scan), range(1))


def _finish(survey: Survey, objective: Objective, settings: Settings, scan: PoolScan, totals: Totals) -> Step:
    view, solution = survey.view, scan.expansion.query
    rows = calibrated_rows(objective, view, scan.expansion, totals)
    # Only a fit to all the rows could tell how far another is from it.
    error = 0.0 if survey.present <= settings.size else None
    line = Round(1, 2, totals.loss + objective.penalty(solution), error, len(rows))
    notes: tuple[str, ...] = ()
    if len(rows) > settings.size:
        kept, notes = keep_categories(survey.facts, rows, view.encoding.category_shares, settings.size)
        rows, solution = grow_coreset(objective, rows, settings.size, kept, keyed_rng(settings.seed, "reduce"))
    elif error is None:
        solution = objective.solve(rows, keyed_rng(settings.seed, "reduce"))
    if error is None and settings.tol:
        notes += (UNCHECKED_TOL,)
    worst = None if totals.top is None else view.prepare(totals.top.rows)
    findings: dict[str, Any] = {
        "error": error,
        "refit_error": error,
        "shortfalls": notes,
        "stop_reason": "needs only one round",
    }
    return conclude(survey, objective, settings, rows, solution, [scan.expansion.query], [line], worst, **findings)
