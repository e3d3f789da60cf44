"""PCA and truncated SVD. A row's loss is its squared distance from the subspace.

A query has the orthonormal components as its rows, and then the mean, which is zero for truncated SVD.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh
from sklearn.base import clone

from dask_coreset.core.batch import Array, Batch, Matrix, Query
from dask_coreset.core.errors import InputError
from dask_coreset.core.facts import Facts
from dask_coreset.core.linalg import over_rows, row_squares, second_moments
from dask_coreset.core.settings import check_count
from dask_coreset.core.weights import weighted_mean
from dask_coreset.problems.base import Traits, finite_losses
from dask_coreset.problems.expansion import MAX_COLUMNS, Expansion, Measurement, Minimum, column_budget, sample_sizes
from dask_coreset.problems.linear.basis import DENSE_COLUMNS, project
from dask_coreset.problems.linear.moments import moment_count
from dask_coreset.problems.parameters import EstimatorObjective

_SPARE_AXES = 64  # of wide data, past the components: the axes with which they are most easily confused


def pca(estimator: Any) -> SubspaceObjective:
    count = estimator.n_components
    if not (count is None or (isinstance(count, Real) and 0 < float(count) < 1)):
        check_count("n_components", count)
    return SubspaceObjective(estimator=estimator, centred=True)


def truncated_svd(estimator: Any) -> SubspaceObjective:
    check_count("n_components", estimator.n_components)
    return SubspaceObjective(estimator=estimator, centred=False)


@dataclass(frozen=True, eq=False, kw_only=True)
class SubspaceObjective(EstimatorObjective):
    centred: bool

    @property
    def _count(self) -> int:
        """The most components that a solution has."""
        asked = self.estimator.n_components
        return int(asked) if isinstance(asked, Integral) else self.facts.width

    @property
    def traits(self) -> Traits:
        width, count = self.facts.width, self._count
        held = moment_count(width) - moment_count(width - count - 1)  # the moments that hold the components in place
        return Traits(
            parameters=held,
            least_size=count if isinstance(self.estimator.n_components, Integral) else 1,
            ample_size=3 * min(held, MAX_COLUMNS),
            moments=moment_count(width),
            row_values=(width if width <= DENSE_COLUMNS else count + _SPARE_AXES) // 6,
        )

    def bind(self, facts: Facts, sample: Batch | None = None) -> Self:
        if self._count > facts.width and isinstance(self.estimator.n_components, Integral):
            raise InputError(f"n_components={self._count} is more than the data's {facts.width} columns")
        return super().bind(facts)

    def losses(self, batch: Batch, queries: Sequence[Query]) -> Array:
        X, losses = batch.X.astype(np.float64, copy=False), np.empty((len(queries), len(batch)))
        for row, query in zip(losses, map(np.asarray, queries), strict=True):
            if query.shape[1:] != (X.shape[1],):
                raise InputError(f"a query must be a matrix with {X.shape[1]} columns: the components, then the mean")
            row[:] = _project(X, query[:-1], query[-1])[1]
        return finite_losses(losses.T, batch)

    def solve(self, batch: Batch, rng: np.random.Generator, start: Query | None = None, rough: bool = False) -> Query:
        mean, variances, axes = self._axes(batch, self._count)
        count, asked = self._count, self.estimator.n_components
        if not isinstance(asked, Integral | None):
            count = 1 + int(np.searchsorted(variances.cumsum(), asked * variances.sum(), side="right"))
        return np.vstack([axes[:count], mean])

    def _axes(self, batch: Batch, count: int) -> tuple[Array, Array, Array]:
        """The mean, and at least `count` principal variances and axes, largest first."""
        X, share = batch.X.astype(np.float64, copy=False), batch.weights / batch.weights.sum()
        width = X.shape[1]
        mean = share @ X if self.centred else np.zeros(width)
        X, left = (X, mean) if sparse.issparse(X) else (X - mean, np.zeros(width))
        if width <= max(DENSE_COLUMNS, 3 * count):
            rooted = X * np.sqrt(share)[:, None]
            variances, axes = np.linalg.eigh(rooted.T @ rooted - np.outer(left, left))
        else:
            # The shift keeps ARPACK going where the rows span fewer directions than are asked for.
            shift = 1e-12 * weighted_mean(row_squares(X), share)
            spread = LinearOperator((width, width), lambda v: (share * (X @ v)) @ X - left * (left @ v) + shift * v)
            variances, axes = eigsh(spread, count, v0=np.cos(np.arange(width)), tol=1e-10)
        axes = axes.T[::-1]
        signs = np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])  # as scikit-learn chooses them
        return mean, np.maximum(variances[::-1], 0), axes * signs[:, None]

    def expand(self, batch: Batch, query: Query, rng: np.random.Generator, size: int, full: bool = False) -> Expansion:
        width, count = self.facts.width, len(query) - 1
        mean, variances, axes = self._axes(batch, min(width, count + _SPARE_AXES))
        floored = np.maximum(variances, 1e-14 * variances[0] + 1e-24 * (mean @ mean) + 1e-200)
        # Variable 0 is the constant. Each pair is ranked by the loss that an error in its moment would cost.
        variances = np.r_[1.0, floored]
        first, second = np.triu_indices(len(variances))
        gap = np.maximum(variances[first] - variances[second], 1e-3 * variances[first])
        cost = np.where(first == 0, 1, np.where(first == second, 1e3, variances[first] / gap)) * variances[second]
        needed = (first <= count) & ((first > 0) | self.centred)
        cost[(first > 0) & (first < second) & (second <= count)] *= (
            1e-2  # these only turn the components among themselves
        )
        order = np.lexsort((-cost, ~needed))
        complete = len(axes) == width and moment_count(width) <= min(size, MAX_COLUMNS)
        kept = (
            order if complete else order[: column_budget(max(int(needed.sum()), min(size // 4, 512, len(order))), size)]
        )
        exact = full and len(axes) == width
        last = width if exact else max(count, second[kept].max())
        return PairExpansion(
            query=query,
            mean=mean,
            axes=axes[:last] / np.sqrt(variances[1 : last + 1, None]),
            first=first[kept],
            second=second[kept],
            mean_loss=weighted_mean(self.losses(batch, [query])[:, 0], batch.weights),
            complete=complete,
            partial=len(kept) < needed.sum() or len(axes) < width,
            left_out=floored[count:] if last == width and np.array_equal(query, np.r_[axes[:count], [mean]]) else None,
            exact_for=size if exact else None,
        )

    def neighbours(self, batch: Batch, query: Query, count: int, rng: np.random.Generator) -> list[Query]:
        fits = min(count // 4, int(1e9 / self.facts.width**3))
        return [self.solve(self.facts.subsample(batch, size, rng), rng) for size in sample_sizes(fits, len(query))]

    def model(self, batch: Batch, query: Query) -> Any:
        model = clone(self.estimator)
        vars(model).update(self.statistics(batch, query), components_=query[:-1].copy(), n_features_in_=query.shape[1])
        if self.centred:
            model.mean_, model.n_components_, model.n_samples_ = (
                query[-1].copy(),
                len(query) - 1,
                round(batch.weights.sum()),
            )
        return model

    def statistics(self, batch: Batch, query: Query) -> dict[str, Any]:
        X, total = batch.X.astype(np.float64, copy=False), batch.weights.sum()
        share, (along, rest) = batch.weights / total, _project(X, query[:-1], query[-1])
        squares, offset = np.square(along) @ share, share @ X - query[-1]
        spread, variances = squares.sum() + rest @ share - offset @ offset, squares - np.square(along @ share)
        unbiased = total / (total - 1) if self.centred and total >= 2 else 1.0
        found = {
            "singular_values_": np.sqrt(total * squares),
            "explained_variance_ratio_": variances / (spread or 1.0),
            "explained_variance_": variances * unbiased,
        }
        noise = unbiased * float(rest @ share) / max(X.shape[1] - len(along), 1)
        return {**found, "noise_variance_": noise} if self.centred else found


@dataclass(frozen=True, eq=False)
class PairExpansion(Expansion):
    """Products of a constant and the whitened principal coordinates, two at a time."""

    query: Query
    mean: Array
    axes: Array  # scaled to whiten
    first: Array
    second: Array
    mean_loss: float
    complete: bool
    partial: bool
    left_out: Array | None = None  # the variances along the axes past the components, if these span all the rest
    exact_for: int | None = None  # given a coreset's size, the totals are all the moments, however few it can match

    def _variables(self, X: Matrix) -> Array:
        probes = np.c_[np.r_[np.zeros(len(self.mean)), 1.0], np.c_[self.axes, -self.axes @ self.mean].T]
        return project(X, probes).T

    def measure(self, batch: Batch) -> Measurement:
        X, count = batch.X.astype(np.float64, copy=False), len(self.query)
        variables = self._variables(X)
        if self.left_out is None:
            losses = _project(X, self.query[:-1], self.query[-1])[1]
        else:
            losses = self.left_out @ np.square(variables[count:])
        leading = variables if self.complete or self.exact_for else variables[:count]
        scores = (0.7 / len(leading)) * np.einsum("kn,kn->n", leading, leading) + (0.3 / self.mean_loss) * losses
        if self.exact_for:
            return Measurement(losses, scores, second_moments(variables, batch.weights).ravel())
        if self.complete:
            moments = second_moments(variables, batch.weights)
        else:
            moments = over_rows(variables[: self.first.max() + 1] * batch.weights, variables.T)
        return Measurement(losses, scores, moments[self.first, self.second])

    def columns(self, batch: Batch, query: Query | None = None) -> Array:
        variables = self._variables(batch.X.astype(np.float64, copy=False))
        return (variables[self.first] * variables[self.second]).T

    def minimize(self, objective: Any, pool: Batch, variances: Array, loss: float, totals: Array) -> Minimum | None:
        """Exactly, on two made-up rows for each axis that have the mean and the covariance of all the rows."""
        if self.exact_for is None:
            return None
        size, width, rng = self.exact_for, len(self.mean), np.random.default_rng(0)
        moments = totals.reshape(width + 1, -1) / totals[0]
        covariance = moments[1:, 1:] - np.outer(moments[0, 1:], moments[0, 1:])
        scales = np.sqrt(np.maximum(covariance.diagonal(), 1e-200))
        squares, directions = np.linalg.eigh(covariance / np.outer(scales, scales))
        offsets = (directions * np.sqrt(width * np.maximum(squares, 0))).T * scales
        X = (moments[0, 1:] + np.r_[offsets, -offsets]) @ (self.axes / row_squares(self.axes)[:, None]) + self.mean
        rows = Batch.of(X, None, np.full(len(X), totals[0] / len(X)))
        there = objective.expand(rows, objective.solve(rows, rng), rng, size)
        losses, _, totals = there.measure(rows)
        return Minimum(there, float(rows.weights @ losses), totals, 0.0, rows)


def _coordinates(X: Matrix, axes: Array, mean: Array) -> Array:
    """Axes x rows."""
    return ((X @ axes.T).T if sparse.issparse(X) else axes @ X.T) - (axes @ mean)[:, None]


def _project(X: Matrix, components: Array, mean: Array) -> tuple[Array, Array]:
    """The coordinates along the components, and each row's squared distance from their span."""
    if len(components) == X.shape[1]:  # the distances would be rounding noise
        return _coordinates(X, components, mean), np.zeros(X.shape[0])
    if sparse.issparse(X):
        along = _coordinates(X, components, mean)
        squares = row_squares(X) - 2 * (X @ mean) + mean @ mean
        return along, np.maximum(squares - np.einsum("kn,kn->n", along, along), 0)
    offsets = X - mean
    along = components @ offsets.T
    offsets -= along.T @ components
    return along, np.einsum("nd,nd->n", offsets, offsets)
