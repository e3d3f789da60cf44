"""The point of the rows' convex hull that is nearest to a target, in an Lp norm."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dask_coreset.core.batch import Array, Batch
from dask_coreset.core.errors import InputError
from dask_coreset.frank_wolfe.engine.duals import Dual, WorkingSolution
from dask_coreset.frank_wolfe.engine.outcome import Certified, Controls, check_number
from dask_coreset.frank_wolfe.engine.working_set import optimize
from dask_coreset.methods.survey import Survey
from dask_coreset.simplex import Factored


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class HullPoint(Certified):
    """`point` is `weights @ X[indices]`. No point of the hull is nearer to the target than `distance * (1 - gap)`."""

    point: Array
    distance: float  # exactly 0 for a target inside the hull


def nearest_point(X: Any, point: Any, tol: float = 1e-6, *, p: float = 2, **options: Any) -> HullPoint:
    """The convex combination of rows nearest to `point` in the Lp norm, to a relative error of `tol` in distance."""
    check_number("p", p, above=1)
    target = np.asarray(point, np.float64)
    if not np.isfinite(target).all():
        raise InputError("point must be finite")
    outcome = optimize(partial(_declare, target, p), X, None, tol, options)
    model = outcome.model
    return HullPoint(point=target + model.residual, distance=model.distance, **outcome.common())


def _declare(target: Array, p: float, found: Survey, sample: Batch) -> HullDual:
    if target.shape != (found.facts.width,):
        raise InputError(f"point must hold {found.facts.width} values, one a column, but has shape {target.shape}")
    return HullDual(target, p)


class Residual:
    """From the target to a weighted mean of rows. The value is minus half its squared norm."""

    def __init__(self, X: Array, weights: Array, target: Array, p: float) -> None:
        self.target, self.p, self.offsets = target, p, X - target
        self.residual = weights @ self.offsets
        sizes = np.abs(self.residual)
        inside = sizes.max() <= 1e-12 * np.abs(self.offsets[weights > 0]).max() + 1e-15 * np.abs(target).max()
        self.distance = 0.0 if inside else float(sizes.max() * np.linalg.norm(sizes / sizes.max(), p))
        self.shares = sizes / (self.distance or np.inf)
        self.pull = -self.distance * np.sign(self.residual) * self.shares ** (p - 1)
        self.value, self.slopes = -(self.distance**2) / 2, self.offsets @ self.pull

    def scores(self, X: Array, y: Array | None) -> Array:
        return (X - self.target) @ self.pull

    def curvature(self) -> Factored:
        """The squared norm's Hessian is a diagonal matrix, bent along the residual."""
        p = self.p
        factor = self.offsets * np.sqrt((p - 1) * np.maximum(self.shares, 1e-14) ** (p - 2))
        along = np.sign(self.residual) * self.shares ** (p / 2)
        return Factored(factor + ((p - 1) ** -0.5 - 1) * np.outer(factor @ along, along))


@dataclass(frozen=True, eq=False)
class HullDual(Dual[Residual]):
    target: Array
    p: float

    def model(self, X: Array, y: Array | None, weights: Array) -> Residual:
        return Residual(X, weights, self.target, self.p)

    def start(self, vertices: Batch) -> Array:
        return np.linalg.norm(vertices.X - self.target, axis=1).argmin(keepdims=True)

    def error(self, value: float, gap: float) -> float:
        return min(gap / (-2 * value), 1.0) if value else 0.0

    def solve(
        self, vertices: Batch, previous: WorkingSolution[Residual] | None, controls: Controls
    ) -> WorkingSolution[Residual]:
        if self.p == 2:
            return super().solve(vertices, previous, controls)
        # The L2 problem is far better conditioned. It gives a start, and the answer for a target inside the hull.
        first = HullDual(self.target, 2).solve(vertices, previous, controls)
        return super().solve(vertices, first, controls)

    def ceiling(self, old: Residual, score: float, new: Residual) -> float:
        return np.inf if new.distance else 0.0
