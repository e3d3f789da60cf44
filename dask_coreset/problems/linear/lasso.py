"""Proximal Newton steps for a linear model with an L1 penalty. Coefficients that should be zero are exactly zero."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from dask_coreset.core.batch import Array
from dask_coreset.problems.linear.losses import Terms
from dask_coreset.problems.linear.newton import Fit, positive_inverse

_FIRST_COLUMNS = 64


@dataclass(frozen=True, eq=False)
class LassoFit(Fit):
    """Adds sum(lasso * |coordinates|), so each direction of the design must be one scaled column."""

    lasso: Array = field(default_factory=lambda: np.zeros(0))

    def _penalty(self, point: Array) -> float:
        return super()._penalty(point) + float((self.lasso * np.abs(point)).sum())

    def _direction(self, point: Array, terms: Terms, value: float) -> tuple[Array, float, bool]:
        gradient, goal = self._gradient(point, terms), point.copy()
        columns, whole = self._working_set(point, gradient)
        if len(columns):
            part = self if len(columns) == point.shape[1] else replace(self, design=self.design[:, columns])
            hessian = part._hessian(terms, len(point) * len(columns))[0]
            if self.correction and self.correction.hessian is not None:
                own = (np.arange(len(point))[:, None] * point.shape[1] + columns).ravel()
                hessian += self.correction.hessian[np.ix_(own, own)]
            ridge = np.tile(self.ridge[columns], len(point)) + self._damping(gradient)
            hessian += np.diag(ridge + 1e-13 * np.abs(hessian.diagonal()))
            slope, lasso = gradient[:, columns].ravel(), np.tile(self.lasso[columns], len(point))
            goal[:, columns] = _minimize_quadratic(hessian, slope, lasso, point[:, columns].ravel()).reshape(
                len(point), -1
            )
        decrease = np.vdot(gradient, point - goal) + (self.lasso * (np.abs(point) - np.abs(goal))).sum()
        return goal - point, float(decrease), whole

    def _working_set(self, point: Array, gradient: Array) -> tuple[Array, bool]:
        """The columns in use and those that most want to be, and whether that is all that want to."""
        urge = np.where(point.any(axis=0) | (self.lasso == 0), np.inf, np.abs(gradient).max(axis=0) - self.lasso)
        room = max(_FIRST_COLUMNS, 2 * int(np.isinf(urge).sum()))
        if len(urge) <= _FIRST_COLUMNS:
            return np.arange(len(urge)), True
        wanting = int((urge > 0).sum())
        return np.sort(np.argsort(-urge)[: min(room, wanting)]), wanting <= room


def _minimize_quadratic(hessian: Array, gradient: Array, lasso: Array, start: Array) -> Array:
    """The minimizer of a quadratic, given by its gradient at `start`, plus the L1 penalty: an active-set method."""

    def value(point: Array) -> float:
        move = point - start
        return float(move @ (gradient + 0.5 * hessian @ move) + lasso @ (np.abs(point) - np.abs(start)))

    point, settled = start, False  # settled: the best point with these signs
    for _ in range(50 + 2 * len(start)):
        slope = gradient + hessian @ (point - start)
        active = (point != 0) | (lasso == 0)
        entering = ~active & (np.abs(slope) > lasso * (1 + 1e-9)) & settled
        if settled and not entering.any():
            break
        signs = np.where(active, np.sign(point), -np.sign(slope))
        while True:
            moving, step = np.flatnonzero(active | entering), np.zeros(len(point))
            if len(moving):
                step[moving] = -positive_inverse(hessian[np.ix_(moving, moving)], 0.0)((slope + lasso * signs)[moving])
            backwards = entering & (step * signs <= 0)
            if not backwards.any():
                break
            entering &= ~backwards
        if settled and not entering.any():
            break
        crossing = (lasso > 0) & ((point + step) * signs < 0)
        settled = not crossing.any()
        if settled:
            point = point + step
            continue
        # Stopping at the first zero always gains; going further and clipping drops many entries at once.
        reach = np.full(len(point), np.inf)
        reach[crossing] = -point[crossing] / step[crossing]
        lengths = np.geomspace(max(reach.min(), 1e-300), 1, 6)
        point = min((np.where(reach <= t * (1 + 1e-12), 0.0, point + t * step) for t in lengths), key=value)
    return point
