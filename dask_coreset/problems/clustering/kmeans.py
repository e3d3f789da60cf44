"""k-means. A query is the matrix of centres, and a row's loss is its squared distance to the nearest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.cluster import KMeans

from dask_coreset.core.batch import Array, Batch, Query
from dask_coreset.core.errors import InputError
from dask_coreset.core.weights import importance_sample
from dask_coreset.problems.base import LOCAL, Traits, finite_losses
from dask_coreset.problems.clustering.centres import (
    assign,
    breathe,
    distances,
    lloyd_runs,
    seed_runs,
)
from dask_coreset.problems.clustering.gradient import ClusterExpansion, SumExpansion
from dask_coreset.problems.estimator.fitting import as_input
from dask_coreset.problems.expansion import Expansion, column_budget
from dask_coreset.problems.parameters import EstimatorObjective

_BLOCK_VALUES = 1 << 17
_BREATHS = 4
_BREATH_VALUES = 1 << 21  # distances that it holds
_NEIGHBOUR_WORK = 3_000_000  # queries x clusters x rows
_RESTART_WORK = 400_000  # runs x clusters x rows


@dataclass(frozen=True, eq=False, kw_only=True)
class KMeansObjective(EstimatorObjective):
    @property
    def traits(self) -> Traits:
        # A centre that is fitted to m rows has an excess of about 1 / m.
        count = int(self.estimator.n_clusters)
        parameters = count * (self.facts.width + 1)
        return Traits(None, parameters, count, 80 * count, row_values=count // 12, tolerance=LOCAL, convex=False)

    def losses(self, batch: Batch, queries: Sequence[Query]) -> Array:
        centres = np.asarray(queries, np.float64)
        if centres.shape[2:] != (batch.X.shape[1],):
            raise InputError(f"a query must be a matrix of centres with {batch.X.shape[1]} columns")
        count, clusters, width = centres.shape
        step = max(256, _BLOCK_VALUES // (count * clusters))
        losses = np.empty((count, len(batch)))
        for start in range(0, len(batch), step):
            offsets, squares = distances(batch.X[start : start + step], centres.reshape(-1, width))
            np.maximum(
                offsets.reshape(count, clusters, -1).min(axis=1) + squares, 0, out=losses[:, start : start + step]
            )
        return finite_losses(losses.T, batch)

    def solve(self, batch: Batch, rng: np.random.Generator, start: Query | None = None, rough: bool = False) -> Query:
        if start is None:
            return self._best_runs(self._sketch(batch, 500 + 50 * self.traits.least_size, None, rng), rng)[0]
        return self._converge(batch, start, 1e-4 if rough else 1e-10)

    def search(self, batch: Batch, rng: np.random.Generator, start: Query) -> Query:
        """Restarts are cheap on a sample, and all the rows then judge them. The best has its worst centres moved."""
        finalists = self._best_runs(self._sketch(batch, 1500 + 25 * self.traits.least_size, start, rng), rng)
        centres, costs = lloyd_runs(batch.X, batch.weights, np.array([start, *finalists]), 3)
        centres = self._converge(batch, centres[np.argmin(costs)], 1e-4)
        cost = self.value(batch, centres)
        for _ in range(_BREATHS if 1 < len(centres) < len(batch) // 4 else 0):
            rows = self._sketch(batch, max(_BREATH_VALUES // len(centres), 20 * len(centres)), centres, rng)
            trial = self._converge(batch, breathe(rows.X, rows.weights, centres, rng), 1e-4)
            gain = 1 - self.value(batch, trial) / (cost or 1.0)
            if gain > 0:
                centres, cost = trial, cost * (1 - gain)
            if gain < 2e-4:
                break
        return self._converge(batch, centres, 1e-10)

    def _best_runs(self, batch: Batch, rng: np.random.Generator) -> Array:
        """The best few of many runs, best first. Only those that start well are run to the end."""
        runs = int(np.clip(_RESTART_WORK // (self.traits.least_size * len(batch)), 2, 24))
        centres = seed_runs(batch.X, batch.weights, self.traits.least_size, runs, rng)
        centres, costs = lloyd_runs(batch.X, batch.weights, centres, 5)
        centres, costs = lloyd_runs(batch.X, batch.weights, centres[np.argsort(costs)[: 2 + runs // 4]], 25)
        return centres[np.argsort(costs)[:3]]

    def _sketch(self, batch: Batch, rows: int, centres: Query | None, rng: np.random.Generator) -> Batch:
        """A sample that keeps the outliers, which may deserve centres of their own."""
        if len(batch) <= 2 * rows:
            return batch
        if centres is None:
            centres = (batch.weights @ batch.X / batch.weights.sum())[None, :]
        scores = self.expand(batch, centres, rng, rows).measure(batch).scores
        return importance_sample(batch, scores, rows, rng)

    def restarts(self, batch: Batch, rng: np.random.Generator) -> list[Query]:
        """The user's estimator as it stands, and single restarts."""
        own = clone(self.estimator).set_params(verbose=0)
        if own.random_state is None:
            own.set_params(random_state=int(rng.integers(2**31)))
        fits = list(self._runs(batch, batch.weights, 8, rng))
        return [_fit(own, batch), *fits] if _has_distinct(batch, own.n_clusters) else fits

    def _runs(self, batch: Batch, weights: Array, count: int, rng: np.random.Generator) -> Array:
        return lloyd_runs(batch.X, weights, seed_runs(batch.X, batch.weights, self.traits.least_size, count, rng), 15)[
            0
        ]

    def _converge(self, batch: Batch, start: Query, tol: float) -> Query:
        if not _has_distinct(batch, 2 * len(start)):
            return lloyd_runs(batch.X, batch.weights, np.array([start], np.float64), 100)[0][0]
        return _fit(KMeans(self.traits.least_size, init=start, n_init=1, tol=tol), batch)

    def neighbours(self, batch: Batch, query: Query, count: int, rng: np.random.Generator) -> list[Query]:
        """Fits to samples, which find the other local optima, and those fits shaken by their sampling error."""
        most, rows = int(np.clip(2000 // len(query), 12, 240)), 300 + 10 * len(query)
        count = min(count, most)
        sample = self.facts.subsample(
            batch, int(np.clip(_NEIGHBOUR_WORK / (most * len(query)), 2 * rows, 10 * rows)), rng
        )
        resampled = rng.poisson(sample.weights * (1.5 * rows / sample.weights.sum()), (count, len(sample))) * 1.0
        fits = self._runs(sample, resampled[: count // 6], count // 6, rng) if count >= 6 else [query]
        starts = np.resize([query, query, *fits], (count, *query.shape))
        return list(lloyd_runs(sample.X, np.roll(resampled, 2, axis=0), starts, 2)[0])

    def expand(self, batch: Batch, query: Query, rng: np.random.Generator, size: int, full: bool = False) -> Expansion:
        return (SumExpansion if full else ClusterExpansion).fit(
            batch, query, column_budget(self.traits.parameters, size, full)
        )

    def model(self, batch: Batch, query: Query) -> Any:
        if np.shape(self.estimator.init) == query.shape:  # each cluster keeps the number of its initial centre
            query = query[linear_sum_assignment(cdist(self.estimator.init, query, "sqeuclidean"))[1]]
        model = KMeans(1, n_init=1).fit(query[:1])  # predict needs what only fitting sets up
        losses, labels = assign(batch.X, query)
        model.cluster_centers_ = query.astype(batch.X.dtype)  # predict wants the data's own type
        model.labels_, model.inertia_ = labels.astype(np.int32), float(batch.weights @ losses)
        model._n_features_out = len(query)
        shared = model.get_params().keys() & self.estimator.get_params().keys()
        return model.set_params(**{name: getattr(self.estimator, name) for name in shared})


def _fit(estimator: Any, batch: Batch) -> Query:
    return estimator.fit(as_input(batch.X.astype(np.float64, copy=False)), sample_weight=batch.weights).cluster_centers_


def _has_distinct(batch: Batch, count: int) -> bool:
    """Whether it has `count` different rows. With fewer, which is ordinary here, scikit-learn warns."""
    direction = np.cos(np.arange(batch.X.shape[1]))
    return any(len(np.unique((X * direction).sum(axis=1))) >= count for X in (batch.X[: 10 * count], batch.X))
