"""The gradient of a clustering: each cluster's weight, and its rows' pull on the centre."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from dask_coreset.core.batch import Array, Batch, Matrix, Query
from dask_coreset.core.linalg import dense
from dask_coreset.core.weights import weighted_mean
from dask_coreset.problems.clustering.centres import assign, cluster_sums, distances
from dask_coreset.problems.expansion import Expansion, Measurement, Minimum

_STEPS = 3


@dataclass(frozen=True, eq=False)
class ClusterExpansion(Expansion):
    """For squared distances, under which a row pulls with its offset from the centre."""

    query: Query
    shares: Array
    mean_loss: float
    kept: Array  # the columns whose sums are matched
    partial: bool

    loss_share: ClassVar[float] = 0.5  # of a row's score; the rest is its share of its cluster

    @classmethod
    def fit(cls, batch: Batch, query: Query, budget: int) -> Self:
        losses, labels = cls.assign(batch.X, query)
        shares = np.bincount(labels, batch.weights, len(query)) / batch.weights.sum()
        # Where the sums do not all fit, keep those of the columns in which the centres differ most.
        kept = np.sort(np.argsort(-query.var(axis=0))[: max(0, budget // len(query) - 1)])
        mean_loss = weighted_mean(losses, batch.weights)
        return cls(query, np.maximum(shares, 1e-6), mean_loss, kept, len(kept) < query.shape[1])

    @staticmethod
    def assign(X: Matrix, centres: Array) -> tuple[Array, Array]:
        """Each row's loss and its nearest centre."""
        return assign(X, centres)

    @property
    def dispersion(self) -> float:  # type: ignore[override]
        return 2 * self.mean_loss / self.query.shape[1]

    def stretch(self, losses: Array) -> Array | float:
        """What turns the offsets of rows with these losses into pulls of about 1 a column."""
        return float(np.sqrt(self.query.shape[1] / self.mean_loss))

    def measure(self, batch: Batch) -> Measurement:
        batch = replace(batch, X=batch.X.astype(np.float64, copy=False))
        losses, labels = self.assign(batch.X, self.query)
        scores = ((1 - self.loss_share) / len(self.query) / self.shares).take(labels)
        scores += (self.loss_share / self.mean_loss) * losses
        return Measurement(losses, scores, self._totals(batch, losses, labels))

    def _totals(self, batch: Batch, losses: Array, labels: Array) -> Array:
        X, clusters = batch.X, len(self.query)
        pulls, sums = cluster_sums(X, labels[:, None], (batch.weights * self.stretch(losses))[:, None], clusters)
        totals = np.vstack([np.bincount(labels, batch.weights, clusters), (sums - pulls * self.query).T[self.kept]])
        return (totals / np.sqrt(self.shares)).ravel()

    def columns(self, batch: Batch, query: Query | None = None) -> Matrix:
        """Sparse, since a row fills only the columns of its own cluster."""
        centres, clusters = self.query if query is None else query, len(self.query)
        losses, labels = self.assign(batch.X, centres)
        offsets = dense(batch.X[:, self.kept]) - centres[:, self.kept][labels]
        offsets *= np.reshape(self.stretch(losses), (-1, 1))
        own = np.c_[np.ones(len(labels)), offsets] / np.sqrt(self.shares)[labels, None]
        places = labels[:, None].astype(np.int32) + clusters * np.arange(own.shape[1], dtype=np.int32)
        starts = np.arange(0, own.size + 1, own.shape[1], dtype=np.int32)
        return sparse.csr_array((own.ravel(), places.ravel(), starts), shape=(len(own), clusters * own.shape[1]))

    def clearances(self, batch: Batch) -> Array | None:
        """How far each row lies from its cluster's nearest boundary: 0 on it, 1 as far as the centre."""
        offsets = distances(batch.X, self.query)[0]
        apart = cdist(self.query, self.query, "sqeuclidean")[:, offsets.argmin(axis=0)]
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(np.where(apart > 0, (offsets - offsets.min(axis=0)) / apart, np.inf).min(axis=0))


@dataclass(frozen=True, eq=False)
class SumExpansion(ClusterExpansion):
    """For more sums than calibration can match. Lloyd's steps on the pool are shifted by what it misses of them."""

    def _totals(self, batch: Batch, losses: Array, labels: Array) -> Array:
        return self._sums(batch, labels).ravel()

    def minimize(self, objective: Any, pool: Batch, variances: Array, loss: float, totals: Array) -> Minimum:
        centres, (before, first) = self.query, assign(pool.X, self.query)
        missed, labels = totals.reshape(len(centres), -1) - self._sums(pool, first), first
        for _ in range(_STEPS):
            sums = self._sums(pool, labels) + missed
            # A cluster that has lost most of the rows that its shift was measured on stays where it is.
            moves = sums[:, :1] > np.abs(missed[:, :1])
            centres = np.where(moves, sums[:, 1:] / np.where(moves, sums[:, :1], 1.0), centres)
            losses, labels = assign(pool.X, centres)
        step = centres - self.query
        shift = np.vdot(step, missed[:, :1] * (centres + self.query) - 2 * missed[:, 1:])
        # Only the rows that changed sides rest on the sample. Each moves two centres.
        switched = (variances * losses) @ (labels != first) / pool.weights.sum()
        there = ClusterExpansion(centres, self.shares, self.mean_loss, self.kept, self.partial)
        after = loss + float(pool.weights @ (losses - before) + shift)
        return Minimum(there, after, there.measure(pool).totals, 2 * len(centres) * float(switched))

    def _sums(self, batch: Batch, labels: Array) -> Array:
        """Each cluster's weight, and then its weighted sum."""
        X = batch.X.astype(np.float64, copy=False)
        return np.hstack(cluster_sums(X, labels[:, None], batch.weights[:, None], len(self.query)))
