"""k-median. A query is the matrix of centres, and a row's loss is its Euclidean distance to the nearest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClusterMixin, clone
from sklearn.cluster import KMeans
from sklearn.utils.validation import check_is_fitted, validate_data

from dask_coreset.core.batch import Array, Batch, Matrix, Query
from dask_coreset.core.errors import InputError
from dask_coreset.core.facts import Facts
from dask_coreset.core.randomness import keyed_rng, resolve_seed
from dask_coreset.core.settings import check_count
from dask_coreset.core.weights import weighted_mean
from dask_coreset.problems.base import Traits
from dask_coreset.problems.clustering.alternating import AlternatingObjective
from dask_coreset.problems.clustering.centres import assign, cluster_means, lloyd_runs, seed_runs
from dask_coreset.problems.clustering.gradient import ClusterExpansion
from dask_coreset.problems.clustering.kmeans import KMeansObjective
from dask_coreset.problems.expansion import Expansion, column_budget

# Distances are rounded off below this share of their mean, as a row that lies on its centre has no direction.
_SOFTNESS = 1e-5


class KMedian(ClusterMixin, BaseEstimator):
    """Centres that minimize the weighted sum of Euclidean distances, which outliers move less than those of k-means."""

    def __init__(self, n_clusters: int = 8, *, random_state: Any = None) -> None:
        self.n_clusters = n_clusters
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        batch = Batch.of(self._validated(X, reset=True), None, sample_weight)
        if batch.weights.shape != batch.X.shape[:1] or not (batch.weights.min() >= 0 and batch.weights.sum() > 0):
            raise InputError("sample_weight must hold a weight of 0 or more for each row, and not all zero")
        objective = kmedian(self).bind(Facts(self.n_features_in_, batch.weights.sum(keepdims=True)))
        rng = keyed_rng(resolve_seed(self.random_state), "k-median")
        self.cluster_centers_ = objective.search(batch, rng, objective.solve(batch, rng))
        self.labels_ = self.predict(X)
        return self

    def predict(self, X: Any) -> Array:
        check_is_fitted(self)
        return assign(self._validated(X), self.cluster_centers_)[1]

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The negative of the objective, as for `KMeans`."""
        check_is_fitted(self)
        lengths = DirectionExpansion.assign(self._validated(X), self.cluster_centers_)[0]
        return -float(lengths.sum() if sample_weight is None else lengths @ np.asarray(sample_weight))

    def _validated(self, X: Any, reset: bool = False) -> Matrix:
        X = validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=reset)
        return sparse.csr_array(X) if sparse.issparse(X) else X


def kmedian(estimator: Any) -> KMedianObjective:
    check_count("n_clusters", estimator.n_clusters)
    return KMedianObjective(estimator=estimator)


@dataclass(frozen=True, eq=False, kw_only=True)
class KMedianObjective(AlternatingObjective):
    @property
    def traits(self) -> Traits:
        return self._squared.traits

    @property
    def _squared(self) -> KMeansObjective:
        return KMeansObjective(estimator=KMeans(self.estimator.n_clusters), facts=self.facts)

    def losses(self, batch: Batch, queries: Sequence[Query]) -> Array:
        return np.sqrt(self._squared.losses(batch, queries))

    def seed(self, batch: Batch, rng: np.random.Generator) -> Query:
        # A step of k-means moves the centres off the rows, where Weiszfeld's steps are slowest.
        centres = seed_runs(batch.X, batch.weights, self.traits.least_size, 1, rng, squared=False)
        return lloyd_runs(batch.X, batch.weights, centres, 1)[0][0]

    def assign(self, batch: Batch, query: Query) -> Array:
        return assign(batch.X, query)[1]

    def moved(self, groups: Query, centres: Array) -> Query:
        return centres

    def sweep(self, batch: Batch, query: Query) -> tuple[float, Query]:
        """One of Weiszfeld's steps towards each cluster's geometric median."""
        lengths, labels = DirectionExpansion.assign(batch.X, query)
        pulls = batch.weights / (lengths + _SOFTNESS * weighted_mean(lengths, batch.weights))
        return float(batch.weights @ lengths), cluster_means(batch.X, labels[:, None], pulls[:, None], query)

    def expand(self, batch: Batch, query: Query, rng: np.random.Generator, size: int, full: bool = False) -> Expansion:
        return DirectionExpansion.fit(batch, query, column_budget(self.traits.parameters, size, full))

    def model(self, batch: Batch, query: Query) -> Any:
        model = clone(self.estimator)
        model.cluster_centers_, model.n_features_in_ = query.copy(), self.facts.width
        model.labels_ = model.predict(batch.X)
        return model


@dataclass(frozen=True, eq=False)
class DirectionExpansion(ClusterExpansion):
    """Each cluster's weight, and its sum of unit vectors from the centre."""

    loss_share = 0.3

    @staticmethod
    def assign(X: Matrix, centres: Array) -> tuple[Array, Array]:
        squares, labels = assign(X, centres)
        return np.sqrt(squares), labels

    def stretch(self, losses: Array) -> Array | float:
        return np.sqrt(self.query.shape[1]) / (losses + _SOFTNESS * self.mean_loss)

    def clearances(self, batch: Batch) -> Array | None:
        return None  # a k-median coreset is never solved afresh, so no row needs to be avoided
