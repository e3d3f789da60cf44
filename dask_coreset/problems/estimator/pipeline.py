"""A pipeline that ends in a built-in problem: that problem, on the transformed rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.preprocessing import StandardScaler

from dask_coreset.core.batch import Array, Batch, Query
from dask_coreset.core.errors import BadRowError, InputError
from dask_coreset.core.facts import Facts
from dask_coreset.core.linalg import dense, side_by_side
from dask_coreset.core.weights import present
from dask_coreset.problems.base import Objective, Traits
from dask_coreset.problems.estimator.fitting import Steps, fit_steps, join_pipeline, split_pipeline, transform
from dask_coreset.problems.expansion import Expansion, Measurement, Minimum
from dask_coreset.problems.parameters import EstimatorObjective


class PipelineQuery(NamedTuple):
    steps: Steps  # fitted
    width: int  # of what they put out
    query: Query  # of the last step


def last_step(objective: Objective, batch: Batch, query: Query) -> tuple[Objective, Batch, Query]:
    """The objective, the rows and the query as a pipeline's last step sees them. Others are left as they are."""
    if not isinstance(objective, PipelineObjective):
        return objective, batch, query
    return objective.last_at(query.width), _transformed(batch, query.steps), query.query


def with_last_query(like: Query, query: Query) -> Query:
    """The way back from `last_step`."""
    return like._replace(query=query) if isinstance(like, PipelineQuery) else query


@dataclass(frozen=True, eq=False, kw_only=True)
class PipelineObjective(EstimatorObjective):
    last: Objective  # unbound
    width: int | None = None  # of the transformed rows, once a sample has shown it
    sampled_steps: bool = False

    @cached_property
    def traits(self) -> Traits:
        last = replace(self.last, facts=replace(self.facts, width=self.width or self.facts.width))
        return replace(last.traits, sampled_steps=self.sampled_steps)

    def bind(self, facts: Facts, sample: Batch | None = None) -> Self:
        bound = super().bind(facts)
        if self.classifies:
            self.last.bind(facts)
        if sample is None:
            return bound
        steps = bound._fit_steps(sample, np.random.default_rng(0), None)
        width = _transformed(sample.take(np.arange(1)), steps).X.shape[1]
        return replace(bound, width=width, sampled_steps=bound._depends_on_rows(sample, steps))

    def _depends_on_rows(self, sample: Batch, steps: Steps) -> bool:
        """Whether the steps after a leading scaler put out other values when they are fitted to fewer of the rows."""
        first, rng = int(_scales_first(steps)), np.random.default_rng(0)
        if first == len(steps):
            return False
        sample = _transformed(present(sample), steps[:first])
        fewer = sample.take(np.arange(0, len(sample), 8))
        try:
            others = fit_steps(steps[first:], fewer.X, self.facts.labels(fewer), fewer.weights, rng)
            one, other = (dense(transform(each, sample.X[:64])) for each in (steps[first:], others))
        except InputError:  # such as a category that those rows lack
            return True
        return one.shape != other.shape or not np.allclose(one, other, 1e-9, 0, equal_nan=True)

    def last_at(self, width: int) -> Objective:
        return self.last.bind(replace(self.facts, width=width))

    def _fit_steps(self, batch: Batch, rng: np.random.Generator, start: PipelineQuery | None) -> Steps:
        """The transformers stay as the first sample fitted them, so that the last step has one problem to solve.

        A leading scaler is the exception: the moments that it is made from are matched, so it becomes exact.
        """
        batch, steps = present(batch), split_pipeline(self.estimator)[0]
        fresh = len(steps) if start is None else int(_scales_first(steps))
        fitted = fit_steps(steps[:fresh], batch.X, self.facts.labels(batch), batch.weights, rng)
        return (*fitted, *(start.steps[fresh:] if start else ()))

    def losses(self, batch: Batch, queries: Sequence[Query]) -> Array:
        losses = np.zeros((len(batch), len(queries)))
        for first in {id(query.steps): query for query in queries if len(batch)}.values():
            last, rows, _ = last_step(self, batch, first)
            own = [number for number, query in enumerate(queries) if query.steps is first.steps]
            losses[:, own] = last.losses(rows, [queries[number].query for number in own])
        return losses

    def penalty(self, query: Query) -> float:
        return self.last_at(query.width).penalty(query.query)

    def solve(self, batch: Batch, rng: np.random.Generator, start: Query | None = None, rough: bool = False) -> Query:
        steps = self._fit_steps(batch, rng, start)
        rows = _transformed(batch, steps)
        width = rows.X.shape[1]
        return PipelineQuery(steps, width, self.last_at(width).solve(rows, rng, start and start.query, rough))

    def expand(self, batch: Batch, query: Query, rng: np.random.Generator, size: int, full: bool = False) -> Expansion:
        last, rows, own = last_step(self, batch, query)
        scales, columns = _scales_first(query.steps), last.traits.parameters + 2 * self.facts.width
        # A scaler that is fitted anew changes the last step's problem, which only a calibrated pool can follow.
        inner = last.expand(rows, own, rng, max(size, columns) if full and scales else size, full and not scales)
        implied = inner.complete and len(query.steps) == 1
        moments = scales and not implied and (full or columns <= 0.8 * size)
        return PipelineExpansion(query, inner, moments, inner.complete, inner.partial, inner.dispersion)

    def model(self, batch: Batch, query: Query) -> Any:
        last, rows, own = last_step(self, batch, query)
        return join_pipeline(self.estimator, query.steps, last.model(rows, own))


@dataclass(frozen=True, eq=False)
class PipelineExpansion(Expansion):
    query: Query
    inner: Expansion
    moments: bool  # the scaled columns and their squares are matched too
    complete: bool
    partial: bool
    dispersion: float | None

    def measure(self, batch: Batch) -> Measurement:
        losses, scores, totals = self.inner.measure(_transformed(batch, self.query.steps))
        return Measurement(losses, scores, np.r_[totals, batch.weights @ self._moments(batch)])

    def columns(self, batch: Batch, query: Query | None = None) -> Array:
        query = query or self.query
        return side_by_side([self.inner.columns(_transformed(batch, query.steps), query.query), self._moments(batch)])

    def minimize(self, objective: Any, pool: Batch, variances: Array, loss: float, totals: Array) -> Minimum | None:
        if _scales_first(self.query.steps):
            return None
        found = self.inner.minimize(*last_step(objective, pool, self.query)[:2], variances, loss, totals)
        if found is None:
            return None
        query = self.query._replace(query=found.expansion.query)
        return replace(found, expansion=replace(self, query=query, inner=found.expansion))

    def pins(self, batch: Batch, limit: int) -> Array:
        return self.inner.pins(_transformed(batch, self.query.steps), limit)

    def clearances(self, batch: Batch) -> Array | None:
        return self.inner.clearances(_transformed(batch, self.query.steps))

    def _moments(self, batch: Batch) -> Array:
        if not self.moments:
            return np.zeros((len(batch), 0))
        scaler = self.query.steps[0][1]
        scaled = (dense(batch.X) - scaler.mean_) / scaler.scale_
        return np.c_[scaled, np.square(scaled)]


def _scales_first(steps: Steps) -> bool:
    return bool(steps) and type(steps[0][1]) is StandardScaler and steps[0][1].with_std


def _transformed(batch: Batch, steps: Steps) -> Batch:
    X = transform(steps, batch.X.astype(np.float64, copy=False))
    X = sparse.csr_array(X, dtype=np.float64) if sparse.issparse(X) else np.asarray(X, np.float64)
    if not np.isfinite(X.sum()):
        for row in np.flatnonzero(~np.isfinite(X.sum(axis=1)) & (batch.weights > 0)):
            raise BadRowError("the pipeline's transformers give NaN or infinity", int(batch.index[row]))
        X = X if sparse.issparse(X) else np.nan_to_num(X, posinf=0.0, neginf=0.0)
    return Batch(X, batch.y, batch.weights, batch.index)
