"""Least squares through its second moments, which fix the loss at every query."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dask_coreset.core.batch import Array, Batch, Query
from dask_coreset.core.linalg import dense, second_moments, weighted_gram
from dask_coreset.problems.expansion import Expansion, Measurement, Minimum
from dask_coreset.problems.linear.basis import Basis
from dask_coreset.problems.linear.form import predict
from dask_coreset.problems.linear.gradient import GradientExpansion
from dask_coreset.problems.linear.taylor import TaylorExpansion


def moment_count(variables: int) -> int:
    """The second moments of this many variables and a constant."""
    return (variables + 1) * (variables + 2) // 2


@dataclass(frozen=True, eq=False)
class MomentExpansion(Expansion):
    """The products of whitened (x, 1, residual), two at a time."""

    query: Query
    probes: Array  # the query that residuals are taken at, then the directions that whiten (x, 1)
    residual_scale: float
    scant: Array  # the columns that are mostly zero
    rarities: Array  # what a row's score gains for each pair of them that it has both of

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
        # A few rows may carry the product of two such columns, though neither column is rare.
        scant = np.flatnonzero(np.einsum("n,nd->d", share, X != 0) < 0.5)
        rarities = np.triu(1e-3 / np.maximum(weighted_gram(1.0 * (X[:, scant] != 0), share), 1e-7), 1)
        return cls(query, np.asfortranarray(np.c_[query, basis.transform]), float(scale), scant, rarities)

    def _whitened(self, batch: Batch) -> Array:
        variables = predict(batch.X, self.probes)
        variables[0] -= batch.y
        variables[0] /= self.residual_scale
        return variables

    def measure(self, batch: Batch) -> Measurement:
        variables = self._whitened(batch)
        losses = np.square(variables[0] * self.residual_scale)
        scores = np.einsum("kn,kn->n", variables, variables) / len(variables)
        if len(self.scant) > 1:
            filled = dense(batch.X[:, self.scant] != 0)
            scores += np.einsum("nd,nd->n", filled @ self.rarities, filled)
        return Measurement(losses, scores, second_moments(variables, batch.weights)[np.triu_indices(len(variables))])

    def columns(self, batch: Batch, query: Query | None = None) -> Array:
        variables = self._whitened(batch)
        return np.concatenate([variable * variables[first:] for first, variable in enumerate(variables)]).T

    def minimize(self, objective: Any, pool: Batch, variances: Array, loss: float, totals: Array) -> Minimum:
        """Exactly, even if no weights give the pool all these moments. They hold the gradient and the Hessian."""
        moments, whitening = np.zeros((self.probes.shape[1],) * 2), self.probes[:, 1:]
        moments[np.triu_indices(len(moments))] = moments.T[np.triu_indices(len(moments))] = 2 * totals
        plain = GradientExpansion.fit(objective.form, pool, self.query, np.random.default_rng(0), 1)
        colouring, centre = np.linalg.inv(whitening), np.zeros(len(whitening) - 1)
        taylor = TaylorExpansion(**vars(plain), centre=centre, whitening=whitening, colouring=colouring)
        derivatives = np.append(self.residual_scale * moments[0, 1:] @ colouring, moments[1:, 1:])
        found = taylor.minimize(objective, pool, variances, loss, derivatives)
        return Minimum(replace(self, query=found.expansion.query), found.loss, totals, found.error)
