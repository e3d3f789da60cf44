"""The mathematics of a linear model: its loss, its outputs and its penalty."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from dask_coreset.core.batch import Array, Batch, Matrix
from dask_coreset.core.errors import BadRowError
from dask_coreset.problems.linear.basis import Basis, project
from dask_coreset.problems.linear.lasso import LassoFit
from dask_coreset.problems.linear.losses import KinkedLoss, Loss, Terms
from dask_coreset.problems.linear.newton import FINAL_WIDTH, Fit

_BLOCK_VALUES = 1 << 16


@dataclass(frozen=True, eq=False)
class LinearForm:
    """sum(weight * factor * loss(x . coef + intercept, y)) + ridge * |coef|^2 / 2 + lasso * |coef|_1, per output.

    Here a query is a matrix, outputs x (columns + 1), with the intercept last.
    """

    loss: Loss
    ridge: float = 0.0
    intercept: bool = True
    intercept_ridge: float = 0.0
    codebook: Array | None = None  # outputs x classes: each class's target; None for regression
    factors: Array | None = None  # (outputs or 1) x classes: how much each class's loss counts; None for 1
    lasso: float = 0.0
    intercept_lasso: float = 0.0

    @property
    def outputs(self) -> int:
        return 1 if self.codebook is None else len(self.codebook)

    def penalized(self, strength: float, l1_share: float | None) -> LinearForm:
        """With the penalty strength * (l1_share * |coef|_1 + (1 - l1_share) * |coef|^2 / 2), or none for None."""
        return self if l1_share is None else replace(self, ridge=strength * (1 - l1_share), lasso=strength * l1_share)

    def ridges(self, width: int) -> Array:
        return np.r_[np.full(width, self.ridge), self.intercept_ridge]

    def lassos(self, width: int) -> Array:
        return np.r_[np.full(width, self.lasso), self.intercept_lasso]

    def targets(self, batch: Batch) -> tuple[Array, Array | None]:
        """The targets and the factors of a batch's rows."""
        assert batch.y is not None
        if self.codebook is None:
            return self._admitted(batch)[None, :], None
        return self.codebook.take(batch.y, axis=1), None if self.factors is None else self.factors.take(batch.y, axis=1)

    def _admitted(self, batch: Batch) -> Array:
        assert batch.y is not None
        outside, rule = self.loss.refuses(batch.y) or (None, "")
        if outside is None or not outside.any():
            return batch.y
        for row in np.flatnonzero(outside & (batch.weights > 0)):
            raise BadRowError(f"{rule}, but it is {batch.y[row]:g}", int(batch.index[row]))
        return np.where(outside, 1.0, batch.y)  # an absent row's target is free to be anything

    def penalty(self, query: Array) -> float:
        width, size = query.shape[1] - 1, np.abs(query)
        return float(((0.5 * self.ridges(width) * size + self.lassos(width)) * size).sum())

    def losses(self, batch: Batch, queries: Array) -> Array:
        """Rows x queries, for a stack of queries."""
        count, outputs, _ = queries.shape
        stacked = queries.reshape(count * outputs, -1).T
        losses, start = np.empty((count, len(batch))), 0
        for block in Batch(batch.X, batch.y, batch.weights, batch.index).blocks(
            max(256, _BLOCK_VALUES // (count * outputs))
        ):
            y, factors = self.targets(block)
            values = self.loss.value(predict(block.X, stacked).reshape(count, outputs, -1), y)
            (values if factors is None else values * factors).sum(axis=1, out=losses[:, start : start + len(block)])
            start += len(block)
        return losses.T

    def terms(self, batch: Batch, z: Array, width: float) -> Terms:
        """The loss and its derivatives at the predictions `z`, factors included."""
        y, factors = self.targets(batch)
        terms = self.loss.terms(z, y, width)
        return terms if factors is None else Terms(*(term * factors for term in terms))

    def unit(self, batch: Batch) -> float:
        """The scale of a kinked loss's smoothing widths, and 0 for a smooth loss."""
        return self.loss.unit(self.targets(batch)[0], batch.weights) if isinstance(self.loss, KinkedLoss) else 0.0

    def final_width(self, batch: Batch) -> float:
        return FINAL_WIDTH * self.unit(batch)

    def solve(self, batch: Batch, start: Array | None, *, polish: bool = False, precision: float = 1e-15) -> Array:
        """The minimizer. With `polish`, `start` is a solution already, which only the last stage works on."""
        basis, fits = self.fits(batch)
        point = self.origin(batch, basis)
        if not point.size:
            return np.zeros((self.outputs, batch.X.shape[1] + 1))
        starts = None if start is None else basis.coordinates(start)
        for own, fit in fits:
            if starts is not None and polish:
                point[own] = fit.descend(starts[own], self.final_width(batch), 1e-7)
            # A fit to other rows can be wild on these, as when an outlier enters an exponential.
            elif starts is not None and fit.objective(starts[own]) <= 2 * fit.objective(point[own]):
                point[own] = fit.solve(starts[own], True, precision)
            else:
                point[own] = fit.solve(point[own], False, precision)
        return self.solution(basis, point)

    def solution(self, basis: Basis, point: Array) -> Array:
        query = basis.queries(point)
        if self.loss.coupled:  # a shift of all outputs changes no loss, and an L1 penalty has chosen its own
            query -= query.mean(axis=0) * (self.lassos(query.shape[1] - 1) == 0)
        return query

    def fits(self, batch: Batch) -> tuple[Basis, list[tuple[slice, Fit]]]:
        """Well-conditioned coordinates, and the problems in them."""
        total, width = batch.weights.sum(), batch.X.shape[1]
        make: Callable[..., Fit] = Fit
        if self.lasso:
            # The trace of ridge tells `by_column` that a penalized intercept cannot absorb the columns' centres.
            ridges = self.ridges(width) / total + 1e-200 * (self.lassos(width) > 0)
            basis = Basis.by_column(batch.X, batch.weights / total, ridges, self.intercept).live()
            make = partial(LassoFit, lasso=self.lassos(width) / total @ abs(basis.transform))
        else:
            basis = Basis.fit(batch.X, batch.weights, self.ridges(width), self.intercept).live()
        shares = batch.with_weights(batch.weights / total)
        return basis, self.problems(shares, project(batch.X, basis.transform), basis.penalty, make)

    def problems(
        self, batch: Batch, design: Matrix, ridge: Array, make: Callable[..., Fit] = Fit
    ) -> list[tuple[slice, Fit]]:
        """A problem for each output, or one for all if they are coupled, each with the outputs that it covers."""
        y, factors = self.targets(batch)
        weights = batch.weights[None, :] * (1.0 if factors is None else factors)
        if self.loss.coupled:
            return [(slice(None), make(self.loss, design, y, weights, ridge))]
        fits = []
        for k, own in enumerate(np.broadcast_to(weights, y.shape)):
            rows = slice(None) if own.all() else np.flatnonzero(own)
            fits.append((slice(k, k + 1), make(self.loss, design[rows], y[k][None, rows], own[None, rows], ridge)))
        return fits

    def origin(self, batch: Batch, basis: Basis) -> Array:
        """The coordinates from which a cold solve starts: a regression's best guess without the columns."""
        if self.codebook is not None or not self.intercept or self.intercept_ridge:
            return np.zeros((self.outputs, basis.transform.shape[1]))
        constant = self.loss.centre(self.targets(batch)[0], batch.weights)
        return basis.coordinates(np.r_[np.zeros(batch.X.shape[1]), constant][None])


def predict(X: Matrix, stacked: Array) -> Array:
    """Outputs x rows, for coefficients as columns with the intercept last."""
    return project(X if sparse.issparse(X) else X.astype(np.float64, copy=False), stacked).T
