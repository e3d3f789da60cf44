"""Problems whose vertices are rows. An application declares one of these, and the working-set loop does the rest."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np

from dask_coreset.core.batch import Array, Batch
from dask_coreset.core.errors import InputError
from dask_coreset.frank_wolfe.engine.outcome import Controls
from dask_coreset.simplex import Curvature, Iteration, Point, solve

DENSE_SUPPORT = 4000  # the default `max_support` where a step factors a matrix of support x support
OVERFLOW = "the values are too large to square in float64; scale them down"


class Scorer(Protocol):
    def scores(self, X: Array, y: Array | None) -> Array:
        """How badly each row wants to join the support: the gradient at rows of weight zero."""


class Model(Scorer, Protocol):
    """What weights on a few rows amount to, such as a centre or a hyperplane."""

    @property
    def value(self) -> float: ...

    @property
    def slopes(self) -> Array:
        """The gradient at those few rows."""

    def curvature(self) -> Curvature: ...


S = TypeVar("S", bound=Scorer)
M = TypeVar("M", bound=Model)


@dataclass(frozen=True, eq=False)
class WorkingSolution(Generic[S]):
    """The solution on a working set."""

    model: S
    support: Batch  # in the input's order, with the solution's weights
    slopes: Array  # the support's own scores
    status: str
    history: tuple[Iteration, ...]


class RowProblem(ABC, Generic[S]):
    simplices = 1

    @property
    def default_support(self) -> int | None:
        return None

    def vertices(self, rows: Batch) -> Batch:
        return rows

    def groups(self, vertices: Batch) -> Array | None:
        """Each vertex's simplex, if there are several."""
        return None

    @abstractmethod
    def solve(self, vertices: Batch, previous: WorkingSolution[S] | None, controls: Controls) -> WorkingSolution[S]:
        """The solution on these vertices, which include all that `previous` was solved on."""

    @abstractmethod
    def gap(self, fit: WorkingSolution[S], tops: Array) -> float:
        """The certified relative error, if `tops` is the highest score in each simplex."""

    def ceiling(self, old: S, score: float, new: S) -> float:
        """A bound on the new score of any row whose old one was at most `score`. A finite one can save a pass."""
        return np.inf


class Dual(RowProblem[M]):
    """A concave function of the weights on the rows."""

    @abstractmethod
    def model(self, X: Array, y: Array | None, weights: Array) -> M: ...

    @abstractmethod
    def start(self, vertices: Batch) -> Array:
        """The positions of a few vertices, on which equal weights give a finite value."""

    @abstractmethod
    def error(self, value: float, gap: float) -> float:
        """The relative error that this Wolfe-dual gap allows."""

    def gap(self, fit: WorkingSolution[M], tops: Array) -> float:
        return self.error(fit.model.value, max(float(tops.sum() - fit.slopes @ fit.support.weights), 0.0))

    def solve(self, vertices: Batch, previous: WorkingSolution[M] | None, controls: Controls) -> WorkingSolution[M]:
        return self.ascend(vertices, previous, controls, self.error)

    def ascend(
        self,
        vertices: Batch,
        previous: WorkingSolution[M] | None,
        controls: Controls,
        error: Callable[[float, float], float],
    ) -> WorkingSolution[M]:
        groups = self.groups(vertices)
        if previous is not None:
            start = np.searchsorted(vertices.index, previous.support.index), previous.support.weights
        else:
            first = np.unique(self.start(vertices))
            members = np.zeros(len(first), np.intp) if groups is None else groups[first]
            start = first, 1 / np.bincount(members)[members]
        solution = solve(
            _OnRows(self, vertices.X, vertices.y),
            start,
            tol=controls.tol,
            error=error,
            groups=groups,
            variant=controls.variant,
            max_iter=controls.max_iter,
            max_support=controls.max_support,
        )
        support = vertices.take(solution.indices).with_weights(solution.weights)
        model = self.model(support.X, support.y, support.weights)
        return WorkingSolution(model, support, model.slopes, solution.status, solution.history)


@dataclass(frozen=True, eq=False)
class _OnRows:
    """A dual on rows in memory, as the solver sees it."""

    dual: Dual
    X: Array
    y: Array | None

    @property
    def vertices(self) -> int:
        return len(self.X)

    def at(self, indices: Array, weights: Array) -> Point:
        model = self.dual.model(self.X[indices], None if self.y is None else self.y[indices], weights)

        def gradient() -> Array:
            scores = model.scores(self.X, self.y)
            scores[indices] = model.slopes
            if not np.isfinite(scores.max()):
                raise InputError(OVERFLOW)
            return scores

        return Point(indices, weights, model.value, model.slopes, gradient, model.curvature)
