"""What some problems offer beyond `Objective`, and what stands in for it where they do not.

A pipeline offers whatever its last step does.
"""

from __future__ import annotations

from typing import Any, Protocol, cast, runtime_checkable

import numpy as np

from dask_coreset.core.batch import Batch, Query
from dask_coreset.core.randomness import keyed_rng
from dask_coreset.problems.base import Objective
from dask_coreset.problems.estimator.pipeline import PipelineObjective, last_step, with_last_query
from dask_coreset.problems.expansion import sample_sizes


@runtime_checkable
class HasLocalOptima(Protocol):
    def search(self, batch: Batch, rng: np.random.Generator, start: Query) -> Query:
        """The best solution that can be found on these rows, which may lie far from `start`."""

    def restarts(self, batch: Batch, rng: np.random.Generator) -> list[Query]:
        """The optima in which other solvers may end on these rows, that of the user's own estimator first."""


@runtime_checkable
class HasNeighbours(Protocol):
    def neighbours(self, batch: Batch, query: Query, count: int, rng: np.random.Generator) -> list[Query]:
        """Up to `count` queries that a user might plausibly ask about, besides the solution `query`."""


@runtime_checkable
class ChecksSolutions(Protocol):
    def shortfalls(self, batch: Batch, query: Query) -> tuple[str, ...]:
        """In words for the user, how `query` falls short of solving the problem on this batch."""


@runtime_checkable
class ChecksTargets(Protocol):
    def check_targets(self, batch: Batch) -> None:
        """Raise `BadRowError` for a target that the loss is not defined for. Needs no facts and no encoding."""


@runtime_checkable
class MatrixFree(Protocol):
    def reweigh(self, batch: Batch, rows: Batch, query: Query) -> Batch:
        """Some of `batch`'s `rows`, weighted so that `query` nearly solves them, however many parameters it has."""


@runtime_checkable
class HasStatistics(Protocol):
    def statistics(self, batch: Batch, query: Query) -> dict[str, Any]:
        """The fitted attributes of the model that follow from the rows, and that the query does not hold."""


@runtime_checkable
class Penalized(Protocol):
    def describe_penalty(self) -> str:
        """The penalty in words, with the estimator's parameters that set it."""


def search(objective: Objective, batch: Batch, rng: np.random.Generator, start: Query | None = None) -> Query:
    """The best solution that can be found, be there local optima or not."""
    query = objective.solve(batch, rng, start)
    if objective.traits.convex:
        return query
    last, rows, own = last_step(objective, batch, query)
    return with_last_query(query, last.search(rows, rng, own)) if isinstance(last, HasLocalOptima) else query


def fresh_fit(objective: Objective, rows: Batch, seed: int) -> Query:
    """The solution on these rows alone, which is the same whenever it is asked for."""
    return search(objective, rows, keyed_rng(seed, "refit"))


def restarts(objective: Objective, batch: Batch, query: Query, rng: np.random.Generator) -> list[Query]:
    last, rows, _ = last_step(objective, batch, query)
    found = last.restarts(rows, rng) if isinstance(last, HasLocalOptima) else []
    return [with_last_query(query, each) for each in found]


def neighbours(objective: Objective, batch: Batch, query: Query, count: int, rng: np.random.Generator) -> list[Query]:
    last, rows, own = last_step(objective, batch, query)
    found = last.neighbours(rows, own, count, rng) if isinstance(last, HasNeighbours) else []
    return [with_last_query(query, each) for each in found]


def solver_shortfalls(objective: Objective, batch: Batch, query: Query) -> tuple[str, ...]:
    last, rows, own = last_step(objective, batch, query)
    return last.shortfalls(rows, own) if isinstance(last, ChecksSolutions) else ()


def statistics(objective: Objective, batch: Batch, query: Query) -> dict[str, Any]:
    if not isinstance(_last(objective), HasStatistics):
        return {}
    last, rows, own = last_step(objective, batch, query)
    return cast(HasStatistics, last).statistics(rows, own)


def penalty_in_force(objective: Objective) -> str | None:
    last = _last(objective)
    return last.describe_penalty() if isinstance(last, Penalized) else None


def check_targets(objective: Objective, batch: Batch) -> None:
    last = _last(objective)
    if isinstance(last, ChecksTargets):
        last.check_targets(batch)


def reweigh(objective: Objective, batch: Batch, rows: Batch, query: Query) -> Batch | None:
    last, staged, own = last_step(objective, batch, query)
    if not isinstance(last, MatrixFree):
        return None
    return rows.with_weights(last.reweigh(staged, last_step(objective, rows, query)[1], own).weights)


def sample_fits(objective: Any, batch: Batch, count: int, rng: np.random.Generator) -> list[Query]:
    """Solutions on small random samples of the batch, each with every class in it."""
    draw = getattr(objective, "subsample", objective.facts.subsample)  # a `Problem` may have classes that it alone sees
    return [objective.solve(draw(batch, size, rng), rng) for size in sample_sizes(count, objective.traits.least_size)]


def _last(objective: Objective) -> Objective:
    return objective.last if isinstance(objective, PipelineObjective) else objective
