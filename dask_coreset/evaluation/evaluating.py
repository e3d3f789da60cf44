"""Measures a coreset against the data, on queries that its build never saw."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np

from dask_coreset import results, runtime
from dask_coreset.core.batch import Array, Batch, Query
from dask_coreset.core.errors import InputError
from dask_coreset.core.randomness import keyed_rng, resolve_seed
from dask_coreset.core.settings import check_count
from dask_coreset.core.steps import Done, Pass, Progress, Step
from dask_coreset.data import DataSource, open_source, origin_of
from dask_coreset.data.features import TableEncoding
from dask_coreset.evaluation.baselines import stratified_sample, uniform_sample
from dask_coreset.evaluation.result import Evaluation, Score
from dask_coreset.evaluation.scans import Drawn, DrawScan, TotalScan
from dask_coreset.loop.calibrated.pooling import PoolScan, calibrated_rows
from dask_coreset.loop.paper.queries import own_queries
from dask_coreset.loop.sizing import POOL_ROWS
from dask_coreset.loop.survey import View
from dask_coreset.problems.capabilities import sample_fits
from dask_coreset.problems.expansion import Expansion
from dask_coreset.problems.objective import Objective, excess_unit

# Data of up to this many values, targets and weights counted, is kept from the first read and needs no second.
HELD_VALUES = 1 << 23


def evaluate(
    coreset: results.Coreset | str | PathLike[str],
    data: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    queries: int | Iterable[Query] = 30,
    trials: int = 5,
    client: Any = None,
    progress: Callable[[Progress], None] | None = None,
    random_state: Any = None,
    **reading: Any,
) -> Evaluation:
    """How well a coreset stands for `data`, beside `trials` uniform and stratified samples of its size.

    It measures the error of the total loss at unseen `queries` (a count of fits to fresh random samples, or your
    own), and the objective on all rows of each fitted model. `data`, `y`, `sample_weight` and the reading options
    are those of `build`; the columns' roles default to the build's. Data of up to about 8 million
    values is read once. Larger data is read twice: to draw the samples, then to measure all models in one pass.
    """
    if isinstance(coreset, str | PathLike):
        coreset = results.load(coreset)
    if not isinstance(coreset, results.Coreset):
        raise InputError(f"coreset must be a Coreset or the path of a saved one, got {type(coreset).__name__}")
    check_count("trials", trials)
    if isinstance(queries, Iterable) and not isinstance(queries, str):
        queries = own_queries("queries", queries, coreset.solution)
    else:
        check_count("queries", queries)
    objective = coreset.objective
    source = _open_like(coreset, data, y, sample_weight, reading)
    view, seed = View(coreset.encoding, objective.facts.classes), resolve_seed(random_state)
    held = HELD_VALUES // (view.encoding.width + 2)
    capacity = max(held if (source.rows or coreset.input_rows) <= held else 0, POOL_ROWS, 8 * len(coreset))
    rows = replace(coreset.prepared, table=None)
    expansion = objective.expand(rows, coreset.solution, keyed_rng(seed, "evaluation expansion"), len(rows))
    scan = DrawScan(PoolScan(view, expansion, capacity, seed=seed))
    plan = Plan(view, objective, rows, expansion, queries, trials, seed)
    evaluation: Evaluation = runtime.run(source, Pass("sample", scan, plan.measure), client=client, progress=progress)
    return evaluation


def _open_like(coreset: results.Coreset, data: Any, y: Any, sample_weight: Any, reading: dict[str, Any]) -> DataSource:
    """The data, whose columns mean what they did in the build unless the caller says otherwise."""
    encoding = coreset.encoding
    spec = encoding.spec.for_origin(origin_of(data)).for_problem(
        coreset.objective.needs_target, coreset.objective.classifies
    )
    if isinstance(encoding, TableEncoding):
        spec = replace(
            spec, features=encoding.inputs, target=spec.target if spec.predicts or spec.drop_missing_target else None
        )
    return open_source(data, y, sample_weight=sample_weight, spec=spec.with_options(**reading))


@dataclass(frozen=True, eq=False)
class Entrant:
    """A coreset or a sample, reduced to what its score needs."""

    rows: int
    estimates: Array  # of the unseen queries' total losses
    solution: Query | None  # None if it lacks a class


@dataclass(frozen=True, eq=False)
class Plan:
    view: View
    objective: Objective
    rows: Batch  # the coreset's, prepared
    expansion: Expansion  # at the coreset's solution
    queries: Any  # a count, or a list of queries
    trials: int
    seed: int

    def measure(self, drawn: Drawn) -> Step:
        """Fit every model, then total all their losses: at once if every row was kept, otherwise in a pass."""
        if not drawn.present:
            raise InputError("every row has weight zero" if drawn.rows else "the input has no rows")
        objective, size, rng = self.objective, len(self.rows), keyed_rng(self.seed, "evaluation")
        solution, mass = self.expansion.query, drawn.totals.masses.sum()
        pool = replace(calibrated_rows(objective, self.view, self.expansion, drawn.totals), table=None)
        whole = len(pool) == drawn.present
        unseen = self.queries if isinstance(self.queries, list) else sample_fits(objective, pool, self.queries, rng)
        classes = len(np.unique(objective.facts.strata(pool)))

        def enter(rows: Batch, solution: Query | None = None) -> Entrant:
            if solution is None and len(np.unique(objective.facts.strata(rows))) == classes:
                solution = objective.solve(rows, rng)
            return Entrant(len(rows), rows.weights @ objective.losses(rows, unseen), solution)

        groups = (
            [enter(self.rows.with_weights(self.rows.weights * (mass / self.rows.weights.sum())), solution)],
            [enter(uniform_sample(pool, size, rng)) for _ in range(self.trials)],
            [enter(stratified_sample(objective, pool, size, rng)) for _ in range(self.trials)],
        )
        fitted = [entrant.solution for group in groups for entrant in group if entrant.solution is not None]
        # The pool has the data's gradient, so its solution is all but optimal. A problem with no gradient may be any
        # black box, and far too slow to fit to so many rows.
        if objective.traits.parameters:
            fitted.append(objective.solve(pool, rng, solution))
        scan = TotalScan(self.view, objective, (*unseen, *fitted))
        notes = self._notes(mass, groups[1])
        finish = partial(self._finish, groups, fitted, drawn.rows, 1 if whole else 2, notes)
        return finish(scan.totals(pool)) if whole else Pass("measure", scan, finish)

    def _notes(self, mass: float, uniform: list[Entrant]) -> tuple[str, ...]:
        notes = []
        if not (self.objective.traits.parameters and self.objective.traits.convex):
            notes.append("Excess is over the best model found, which may not be the optimum.")
        if lacking := sum(entrant.solution is None for entrant in uniform):
            notes.append(
                f"{lacking} of {len(uniform)} uniform samples lack a class; their objective counts as infinite."
            )
        own = self.rows.weights.sum()
        if not np.isclose(own, mass, rtol=1e-6, atol=0):
            notes.append(f"The coreset's total weight of {own:,.10g} was scaled to this data's {mass:,.10g}.")
        return tuple(notes)

    def _finish(
        self,
        groups: tuple[list[Entrant], ...],
        fitted: list[Query],
        input_rows: int,
        passes: int,
        notes: tuple[str, ...],
        totals: Array,
    ) -> Done:
        objective, truths = self.objective, totals[: -len(fitted)]
        values = totals[len(truths) :] + [objective.penalty(query) for query in fitted]
        reference, in_order = float(values.min()), iter(values.tolist())
        scales = np.array([excess_unit(objective, truth) for truth in truths])

        @np.errstate(over="ignore")  # any miss of a total of zero is an infinite error
        def figures(entrant: Entrant) -> tuple[float, ...]:
            value = np.inf if entrant.solution is None else next(in_order)
            errors = np.abs(entrant.estimates - truths) / scales
            return value, objective.excess(value, reference), errors.max(), np.median(errors)

        coreset, uniform, stratified = (
            Score(group[0].rows, *np.median([figures(entrant) for entrant in group], axis=0).tolist())
            for group in groups
        )
        return Done(
            Evaluation(coreset, uniform, stratified, reference, input_rows, len(truths), self.trials, passes, notes)
        )
