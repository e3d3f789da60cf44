"""What to keep of rows while no query can be trusted, as when only one class has been seen."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from dask_coreset.core.batch import Array, Batch, Query
from dask_coreset.problems.base import Objective, Traits
from dask_coreset.problems.expansion import Expansion, Measurement

MAX_DIRECTIONS = 64
MAX_SQUARED = 12  # leading directions whose products are matched too


@dataclass(frozen=True, eq=False)
class MomentExpansion(Expansion):
    """Matches the rows' mean and covariance, and favours outlying rows: a later class will border on those."""

    basis: Array  # width x directions; it whitens
    centre: Array  # the mean, in that basis
    squared: int
    query: Query

    @classmethod
    def fit(cls, batch: Batch, size: int, rng: np.random.Generator) -> MomentExpansion:
        share = batch.weights / batch.weights.sum()
        X = batch.X.astype(np.float64)
        mean = share @ X
        # Centring would fill a sparse matrix, and there the mean costs only one more direction.
        spread = sparse.diags_array(np.sqrt(share)) @ (X if sparse.issparse(X) else X - mean)
        norms = np.sqrt((spread * spread).sum(axis=0))
        scale = np.divide(1, norms, out=np.zeros(len(norms)), where=norms > 1e-12 * np.abs(mean))
        count = max(1, min(MAX_DIRECTIONS, size // 4, *X.shape))
        _, values, directions = randomized_svd(
            spread @ sparse.diags_array(scale), count, n_iter=2, random_state=int(rng.integers(2**31))
        )
        kept = values > 1e-6
        basis = scale[:, None] * directions[kept].T / values[kept]
        return cls(basis, mean @ basis, min(MAX_SQUARED, basis.shape[1], int(np.sqrt(size / 2))), np.zeros(0))

    def measure(self, batch: Batch) -> Measurement:
        white = self._whiten(batch)
        leading = white[:, : self.squared]
        products = (leading.T * batch.weights) @ leading
        totals = np.r_[batch.weights @ white, products[np.triu_indices(self.squared)]]
        leverage = np.einsum("ij,ij->i", white, white) / max(white.shape[1], 1)
        return Measurement(np.zeros(len(batch)), 0.25 + 0.75 * leverage, totals)

    def columns(self, batch: Batch, query: Query | None = None) -> Array:
        white = self._whiten(batch)
        left, right = np.triu_indices(self.squared)
        return np.hstack([white, white[:, left] * white[:, right]])

    def _whiten(self, batch: Batch) -> Array:
        return batch.X @ self.basis - self.centre


@dataclass(frozen=True, eq=False, kw_only=True)
class Unsolved(Objective):
    """Stands in for a problem that cannot be solved yet. It has no query and no loss, only the rows' moments."""

    classes: bool

    @property
    def traits(self) -> Traits:
        return Traits("classes" if self.classes else None, least_size=len(self.facts.masses))

    def losses(self, batch: Batch, queries: Sequence[Query]) -> Array:
        return np.zeros((len(batch), len(queries)))

    def solve(self, batch: Batch, rng: np.random.Generator, start: Query | None = None, rough: bool = False) -> Query:
        return np.zeros(0)

    def expand(self, batch: Batch, query: Query, rng: np.random.Generator, size: int, full: bool = False) -> Expansion:
        return MomentExpansion.fit(batch, size, rng)

    def model(self, batch: Batch, query: Query) -> Any:
        return None

    def describe(self) -> dict[str, Any]:
        return {"name": "unsolved"}
