"""Least squares through its second moments, which fix the loss at every query."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dask_coreset.core.batch import Array, Batch, Query
from dask_coreset.core.linalg import second_moments
from dask_coreset.problems.expansion import Expansion, Measurement
from dask_coreset.problems.linear.basis import Basis
from dask_coreset.problems.linear.form import predict


def moment_count(variables: int) -> int:
    """The second moments of this many variables and a constant."""
    return (variables + 1) * (variables + 2) // 2


@dataclass(frozen=True, eq=False)
class MomentExpansion(Expansion):
    """The products of whitened (x, 1, residual), two at a time."""

    query: Query
    probes: Array  # the query, then the directions that whiten (x, 1)
    residual_scale: float

    complete = True

    @classmethod
    def fit(cls, batch: Batch, query: Query) -> MomentExpansion:
        assert batch.y is not None
        X = batch.X if isinstance(batch.X, np.ndarray) else batch.X.toarray()
        basis = Basis.fit(X, batch.weights, np.zeros(len(query)), intercept=True)
        share = batch.weights / batch.weights.sum()
        spread = share @ np.square(predict(X, query[:, None])[0] - batch.y)
        # An exact fit leaves only rounding noise, which must not be blown up into a column.
        scale = np.sqrt(max(spread, 1e-12 * (share @ np.square(batch.y)))) or 1.0
        return cls(query, np.asfortranarray(np.c_[query, basis.transform]), float(scale))

    def _whitened(self, batch: Batch) -> Array:
        variables = predict(batch.X, self.probes)
        variables[0] -= batch.y
        variables[0] /= self.residual_scale
        return variables

    def measure(self, batch: Batch) -> Measurement:
        variables = self._whitened(batch)
        losses = np.square(variables[0] * self.residual_scale)
        scores = np.einsum("kn,kn->n", variables, variables) / len(variables)
        return Measurement(losses, scores, second_moments(variables, batch.weights)[np.triu_indices(len(variables))])

    def columns(self, batch: Batch, query: Query | None = None) -> Array:
        variables = self._whitened(batch)
        return np.concatenate([variable * variables[first:] for first, variable in enumerate(variables)]).T
