"""k-center by the ball's coreset: guess the cluster of each farthest row, and bound each guess by its balls."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import Any, TypeAlias

import numpy as np
from scipy.spatial.distance import cdist

from dask_coreset.core.batch import Array, Batch
from dask_coreset.core.settings import check_count
from dask_coreset.frank_wolfe.applications.ball import Spread, enclose
from dask_coreset.frank_wolfe.engine.duals import RowProblem, WorkingSolution
from dask_coreset.frank_wolfe.engine.outcome import Certified, Controls
from dask_coreset.frank_wolfe.engine.reading import encode
from dask_coreset.frank_wolfe.engine.working_set import optimize
from dask_coreset.simplex import Iteration

Guess: TypeAlias = tuple[frozenset[int], ...]  # a few rows of each cluster
_REFINEMENTS = 20


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Centers(Certified):
    """Balls of one radius that cover every row. No k balls with a radius under `radius / (1 + gap)` do.

    The support is the rows that fix the centres, with weights that add up to 1 for each.
    """

    centers: Array  # fewer than k if fewer will do
    radius: float

    def predict(self, X: Any) -> Array:
        return cdist(encode(X, self.encoding, self.centers.shape[1]), self.centers).argmin(axis=1)


def k_center(X: Any, k: int, tol: float = 0.05, **options: Any) -> Centers:
    """The k centres that bring the farthest row nearest, to a relative error of `tol` in that distance.

    The guesses can number k^(k / tol), and `max_iter` limits them. The gap is at most 1 even then.
    """
    check_count("k", k)
    outcome = optimize(lambda found, sample: Covering(k), X, None, tol, options)
    return Centers(centers=outcome.model.centers, radius=float(outcome.tops[0]), **outcome.common())


@dataclass(frozen=True, eq=False)
class Cover:
    centers: Array
    lower: float  # no cover has a smaller radius

    def scores(self, X: Array, y: Array | None = None) -> Array:
        return np.sqrt(cdist(self.centers, X, "sqeuclidean").min(axis=0))


@dataclass(frozen=True)
class Covering(RowProblem[Cover]):
    k: int

    def gap(self, fit: WorkingSolution[Cover], tops: Array) -> float:
        return max(float(tops[0]) / fit.model.lower - 1, 0.0) if fit.model.lower else np.inf if tops[0] else 0.0

    def solve(
        self, vertices: Batch, previous: WorkingSolution[Cover] | None, controls: Controls
    ) -> WorkingSolution[Cover]:
        origin = vertices.X[0]
        X = vertices.X - origin
        best, lower = _farthest_first(X, self.k)
        best = _refine(X, best.centers)
        if previous is not None:
            best, lower = min(best, _refine(X, previous.model.centers - origin)), max(lower, previous.model.lower)
        history, status = [Iteration(lower, best.radius - lower, 0)], "converged"
        for bound, centers, radius in _guesses(X, self.k):
            lower = max(lower, min(bound, best.radius))
            if radius < best.radius:
                best = _refine(X, centers)
            history.append(Iteration(lower, best.radius - lower, int(np.count_nonzero(best.weights))))
            if best.radius <= (1 + controls.tol) * lower:
                break
            if 2 * len(history) > controls.max_iter:  # the other half is for the rows that later passes find
                status = "max_iter"
                break
        support = vertices.with_weights(best.weights).take(best.weights.nonzero()[0])
        cover = Cover(origin + best.centers, lower)
        return WorkingSolution(cover, support, cover.scores(support.X), status, tuple(history))


@dataclass(frozen=True, eq=False)
class _Clustering:
    centers: Array
    radius: float
    weights: Array

    def __lt__(self, other: _Clustering) -> bool:
        return self.radius < other.radius


def _farthest_first(X: Array, k: int) -> tuple[_Clustering, float]:
    """Gonzalez's centres. With the farthest row they are k + 1 rows, two of which share a ball: hence the bound."""
    chosen, distances = [0], cdist(X[:1], X)[0]
    while len(chosen) < k and distances.max() > 0:
        chosen.append(int(distances.argmax()))
        distances = np.minimum(distances, cdist(X[chosen[-1:]], X)[0])
    return _Clustering(X[chosen], float(distances.max()), np.zeros(0)), float(distances.max()) / 2


def _refine(X: Array, centers: Array) -> _Clustering:
    """Move each centre to that of its cluster's ball, for as long as the radius falls."""
    best = _Clustering(centers, np.inf, np.zeros(0))
    nearest = cdist(centers, X).argmin(axis=0)
    for _ in range(_REFINEMENTS):
        weights, found = np.zeros(len(X)), []
        for cluster in np.unique(nearest):
            members = np.flatnonzero(nearest == cluster)
            fit = enclose(X[members])
            weights[members[fit.support.index]] = fit.support.weights
            found.append(fit.model.center)
        distances = cdist(np.array(found), X)
        nearest, radius = distances.argmin(axis=0), float(distances.min(axis=0).max())
        if radius >= best.radius:
            break
        best = _Clustering(np.array(found), radius, weights)
    return best


def _guesses(X: Array, k: int) -> Iterator[tuple[float, Array, float]]:
    """Each guess's lower bound, centres and radius, lowest bound first, so that the bound holds for every cover."""

    @cache
    def ball(rows: frozenset[int]) -> Spread:
        points = X[sorted(rows)]
        return Spread(points, np.full(len(rows), 1 / len(rows))) if len(rows) < 3 else enclose(points).model

    order = count(0, -1)  # the newest first among equals, to reach full guesses soon
    heap: list[tuple[float, int, Guess]] = [(0.0, next(order), (frozenset([0]),))]
    while heap:
        bound, _, guess = heapq.heappop(heap)
        balls = [ball(rows) for rows in guess]
        if (exact := max(each.value for each in balls) ** 0.5) > bound:
            heapq.heappush(heap, (exact, next(order), guess))
            continue
        centers = np.array([each.center for each in balls])
        distances = cdist(centers, X, "sqeuclidean")
        far = int(distances.min(axis=0).argmax())
        yield bound, centers, float(distances[:, far].min()) ** 0.5
        for cluster, (each, square) in enumerate(zip(balls, distances[:, far], strict=True)):
            # One line search towards the new row bounds its ball, so most balls are never solved.
            grown = (each.value + square) / (2 * square**0.5) if square > each.value else 0.0
            joined = (*guess[:cluster], guess[cluster] | {far}, *guess[cluster + 1 :])
            heapq.heappush(heap, (max(bound, grown), next(order), joined))
        if len(guess) < k:
            heapq.heappush(heap, (bound, next(order), (*guess, frozenset([far]))))
