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
from dask_coreset.evaluation.scans import DrawScan, TotalScan
from dask_coreset.methods.calibrated.pooling import CalibratedPool, PoolScan, Totals
from dask_coreset.methods.calibrated.proposing import propose
from dask_coreset.methods.paper.queries import own_queries
from dask_coreset.methods.sizing import POOL_ROWS
from dask_coreset.methods.survey import View
from dask_coreset.problems.base import Objective, excess_unit
from dask_coreset.problems.capabilities import fresh_fit, sample_fits
from dask_coreset.problems.expansion import Expansion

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
    own), and the objective on all rows of a fresh fit to each and of `coreset.model`.
    `data`, `y`, `sample_weight` and the reading options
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
    rows = replace(coreset.prepared, table=None)
    objective = coreset.objective.bind(coreset.objective.facts, rows)
    source = _open_like(coreset, data, y, sample_weight, reading)
    view, seed = View(coreset.encoding, objective.facts.classes), resolve_seed(random_state)
    held = HELD_VALUES // (view.encoding.width + 2)
    count = source.rows or coreset.input_rows
    capacity = max(held if count <= held else 0, POOL_ROWS, 8 * len(coreset))
    rng = keyed_rng(seed, "evaluation expansion")
    expansion = objective.expand(rows, coreset.solution, rng, len(rows), full=count > capacity)
    scan = DrawScan(PoolScan(view, expansion, capacity, seed=seed))
    plan = _Comparison(view, objective, rows, expansion, queries, trials, seed, coreset.settings.seed)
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
class _FittedRows:
    """A coreset or a sample, reduced to what its score needs."""

    rows: int
    estimates: Array  # of the totals at the coreset's model and the unseen queries, as `TotalScan` lays them out
    solution: Query | None  # None if it lacks a class


@dataclass(frozen=True, eq=False)
class _Comparison:
    view: View
    objective: Objective
    rows: Batch  # the coreset's, prepared
    expansion: Expansion  # at the coreset's model
    queries: Any  # a count, or a list of queries
    trials: int
    seed: int
    refit_seed: int

    def measure(self, drawn: tuple[Totals, Array]) -> Step:
        """Fit every model, then total all their losses: at once if every row was kept, otherwise in a pass."""
        totals, (count, present) = drawn[0], drawn[1].tolist()
        if not present:
            raise InputError("every row has weight zero" if count else "the input has no rows")
        objective, facts, rng = self.objective, self.objective.facts, keyed_rng(self.seed, "evaluation")
        pool, traits, mass = CalibratedPool.drawn(facts, self.view, totals), objective.traits, totals.masses.sum()
        sample, size = replace(pool.rows, table=None), len(self.rows)
        unseen = self.queries if isinstance(self.queries, list) else sample_fits(objective, sample, self.queries, rng)
        scan = TotalScan(self.view, objective, (self.expansion.query, *unseen))

        def fit(rows: Batch) -> _FittedRows:
            has_all = np.array_equal(facts.masses_of(rows) > 0, totals.masses > 0)
            return _FittedRows(
                len(rows), scan.totals(rows), fresh_fit(objective, rows, self.refit_seed) if has_all else None
            )

        groups = (
            [fit(self.rows.with_weights(self.rows.weights * (mass / self.rows.weights.sum())))],
            [fit(uniform_sample(sample, size, rng)) for _ in range(self.trials)],
            [fit(stratified_sample(objective, sample, size, rng)) for _ in range(self.trials)],
        )
        fitted = [each.solution for group in groups for each in group if each.solution is not None]
        # A pool that is corrected by the gradient gives all but the optimum. A black box may be far too slow for it.
        referenced = not traits.black_box and (traits.parameters > 0 or not pool.sampled)
        if referenced:
            fitted.append(propose(objective, pool, self.expansion, totals, rng, lambda rows, losses: True).solution)
        scan = replace(scan, queries=(*scan.queries, *fitted))
        passes, notes = 2 if pool.sampled else 1, self._notes(mass, groups[1], referenced)
        finish = partial(self._finish, groups, scan.queries, len(unseen), referenced, count, passes, notes)
        return Pass("measure", scan, finish) if pool.sampled else finish(scan.totals(sample))

    def _notes(self, mass: float, uniform: list[_FittedRows], referenced: bool) -> tuple[str, ...]:
        notes = []
        if not referenced:
            notes.append("There is no excess, as no model was fitted to all the rows; compare the objectives.")
        elif not self.objective.traits.convex:
            notes.append("Excess is over the best model found, which may not be the optimum.")
        if lacking := sum(each.solution is None for each in uniform):
            notes.append(
                f"{lacking} of {len(uniform)} uniform samples lack a class; their objective counts as infinite."
            )
        own = self.rows.weights.sum()
        if not np.isclose(own, mass, rtol=1e-6, atol=0):
            notes.append(f"The coreset's total weight of {own:,.10g} was scaled to this data's {mass:,.10g}.")
        return tuple(notes)

    @np.errstate(over="ignore")  # any miss of a total of zero is an infinite error
    def _finish(
        self,
        groups: tuple[list[_FittedRows], ...],
        queries: tuple[Query, ...],
        unseen: int,
        referenced: bool,
        input_rows: int,
        passes: int,
        notes: tuple[str, ...],
        totals: Array,
    ) -> Done:
        objective, encoding, classes = self.objective, self.view.encoding, self.objective.facts.classes
        values = totals[: len(queries)] + [objective.penalty(query) for query in queries]
        reference, in_order = float(min(values[0], *values[1 + unseen :])), iter(values[1 + unseen :].tolist())
        truths, by_group = totals[1 : 1 + unseen], totals[len(queries) :]
        units, count = np.array([excess_unit(objective, truth) for truth in truths]), len(objective.facts.masses)

        def group_errors(fitted: _FittedRows) -> list[Array]:
            errors = np.abs(fitted.estimates[1 + unseen :] - by_group) / np.maximum(np.abs(by_group), 1e-300)
            return [errors[: 0 if classes is None else count], errors[count:]]

        def figures(fitted: _FittedRows) -> list[float]:
            value = np.inf if fitted.solution is None else next(in_order)
            errors = np.abs(fitted.estimates[1 : 1 + unseen] - truths) / units
            worst = [each.max() if len(each) else np.nan for each in group_errors(fitted)]
            return [
                value,
                objective.excess(value, reference) if referenced else np.nan,
                errors.max(),
                np.median(errors),
                *worst,
            ]

        def score(group: list[_FittedRows]) -> Score:
            value, *rest = np.median([figures(fitted) for fitted in group], axis=0).tolist()
            return Score(group[0].rows, value, *(None if np.isnan(figure) else figure for figure in rest))

        coreset, uniform, stratified = map(score, groups)
        model = Score(input_rows, float(values[0]), objective.excess(values[0], reference) if referenced else None)
        names = classes, [(encoding.feature_names or ())[column] for column in encoding.category_shares]
        worst = [
            str(own[errors.argmax()]) if own is not None and len(errors) else None
            for own, errors in zip(names, group_errors(groups[0][0]), strict=True)
        ]
        sizes = input_rows, unseen, self.trials, passes
        return Done(
            Evaluation(
                coreset,
                uniform,
                stratified,
                model,
                reference if referenced else None,
                *sizes,
                worst[0],
                worst[1],
                notes,
            )
        )
