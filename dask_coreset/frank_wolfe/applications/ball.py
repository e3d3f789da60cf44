"""The minimum enclosing ball."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from dask_coreset.core.batch import Array, Batch
from dask_coreset.core.errors import InputError
from dask_coreset.frank_wolfe.engine.duals import Dual, WorkingSolution
from dask_coreset.frank_wolfe.engine.outcome import Certified, Controls
from dask_coreset.frank_wolfe.engine.working_set import Outcome, optimize, optimize_array
from dask_coreset.simplex import Factored


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Ball(Certified):
    """A ball that holds every row. No ball with a radius under `radius / (1 + gap)` holds even the support."""

    center: Array
    radius: float


def minimum_enclosing_ball(X: Any, tol: float = 1e-6, **options: Any) -> Ball:
    """The smallest ball around the rows, to a relative error of `tol` in the radius."""
    outcome = _on_array(X, tol, options) or optimize(lambda found, sample: BallDual(), X, None, tol, options)
    return Ball(center=outcome.model.center, radius=float(outcome.tops[0] ** 0.5), **outcome.common())


def _on_array(X: Any, tol: float, options: dict[str, Any]) -> Outcome[Spread] | None:
    controls, rest = Controls.split(tol, options)
    plain = type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "fiu"
    if plain and all(value is None for value in rest.values()):
        with suppress(InputError), np.errstate(all="ignore"):  # the general path will name the row at fault
            return optimize_array(BallDual(), X, controls)
    return None


def squared_distances(center: Array, X: Array) -> Array:
    """From differences, so rows far from the origin lose nothing."""
    return cdist(center[None], X, "sqeuclidean")[0]


class Spread:
    """The weighted mean of some rows, and their mean squared distance from it."""

    def __init__(self, X: Array, weights: Array) -> None:
        offsets = X - X[0]
        mean = weights @ offsets
        self.center, self.offsets = X[0] + mean, offsets - mean
        self.slopes = np.einsum("ij,ij->i", self.offsets, self.offsets)
        self.value = float(weights @ self.slopes)
        if self.center @ self.center > 1e4 * self.value:  # so far out that the centre's rounding shows
            self.slopes = self.scores(X, None)

    def scores(self, X: Array, y: Array | None) -> Array:
        return squared_distances(self.center, X)

    def curvature(self) -> Factored:
        return Factored(2**0.5 * self.offsets)


class BallDual(Dual[Spread]):
    def model(self, X: Array, y: Array | None, weights: Array) -> Spread:
        return Spread(X, weights)

    def start(self, vertices: Batch) -> Array:
        return squared_distances(vertices.X[0], vertices.X).argmax(axis=0, keepdims=True)

    def error(self, value: float, gap: float) -> float:
        return (1 + gap / value) ** 0.5 - 1 if value > 0 else np.inf if gap else 0.0

    def ceiling(self, old: Spread, score: float, new: Spread) -> float:
        return (score**0.5 + float(np.linalg.norm(new.center - old.center))) ** 2 * (1 + 1e-12)


def enclose(X: Array) -> WorkingSolution[Spread]:
    """The ball of a few finite rows near the origin, all but exactly."""
    return BallDual().solve(Batch.of(X), None, Controls(tol=1e-10))
