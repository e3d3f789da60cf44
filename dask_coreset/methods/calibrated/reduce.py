"""From a pool to `size` rows, in memory: the paper's loop again, at no cost in passes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from dask_coreset.core.batch import Batch, Query
from dask_coreset.methods.calibrated.shortlist import Candidate, Shortlist
from dask_coreset.methods.categories import keep_categories, keep_rare_values
from dask_coreset.problems.base import Objective
from dask_coreset.problems.capabilities import restarts, reweigh
from dask_coreset.problems.estimator.pipeline import last_step, with_last_query

_REWEIGHTINGS = 3  # of one set of rows, before another is drawn
_NEGLIGIBLE = 2e-6  # an excess that is not worth another attempt


@dataclass(frozen=True, eq=False)
class Reduction:
    rows: Batch
    solution: Query  # on `rows`
    error: float | None = None  # its excess, where the value on the batch that was reduced would misjudge that
    cause: str = ""  # of a large error, as a clause that ends a sentence
    shortfalls: tuple[str, ...] = ()


def reduce_rows(
    objective: Objective,
    batch: Batch,
    size: int,
    rng: np.random.Generator,
    solution: Query,
    categories: Mapping[int, float],
) -> Reduction:
    """At most `size` of a prepared batch's rows that have its `solution`, and nearly its loss at other queries.

    `categories` has the share of each 0/1 column. A row is kept for each, the rarest first, while there is room.
    """
    if len(batch) <= size:
        return Reduction(batch, solution)
    traits = objective.traits
    pinned, shortfalls = keep_categories(objective.facts, batch, categories, size)
    pinned |= keep_rare_values(
        batch, pinned, (size - traits.parameters - len(objective.facts.masses) - pinned.sum()) // 2
    )
    shortlist = Shortlist.of(objective, batch, solution, size, pinned, rng).with_neighbours(rng)
    judge = _Judge(objective, batch, solution, objective.value(batch, solution))
    # The larger a coreset, the nearer its local optima are to the data's, and the more an attempt costs.
    attempts = 1 if traits.convex else int(np.clip(130 * (300 / size) ** 1.5 / max(traits.least_size, 10), 1, 8))
    candidate: Candidate | None = shortlist.draw(rng)
    if shortlist.loose and candidate and (rows := reweigh(objective, batch, candidate.rows, solution)):
        return replace(judge.mirrored(rows, rng), cause=candidate.cause, shortfalls=shortfalls)
    trials, reweightings = [], _REWEIGHTINGS
    while candidate is not None:
        trials.append(judge.trial(candidate, rng, restart=attempts > 1))
        if len(trials) == attempts or trials[-1].risk <= _NEGLIGIBLE:
            break
        # A solution that fools this coreset becomes a column of the next.
        candidate = candidate.hardened(trials[-1].found) if reweightings < _REWEIGHTINGS else None
        reweightings = 0 if candidate is None else reweightings + 1
        candidate = candidate or shortlist.clear_of_boundaries().draw(rng)
    return replace(min(trials, key=lambda trial: trial.risk).reduction, shortfalls=shortfalls)


@dataclass(frozen=True, eq=False)
class _Attempt:
    reduction: Reduction
    found: list[Query]  # what solvers find on the coreset
    risk: float  # the excess to expect from solving on it afresh


@dataclass(frozen=True, eq=False)
class _Judge:
    objective: Objective
    batch: Batch
    solution: Query
    best_value: float

    def trial(self, candidate: Candidate, rng: np.random.Generator, restart: bool) -> _Attempt:
        rows = candidate.rows
        own = self.objective.solve(rows, rng, self.solution)
        reduction = Reduction(rows, own, cause=candidate.cause)
        others = restarts(self.objective, rows, own, rng) if restart else []
        if not others:
            return _Attempt(reduction, [own], self._excess(own))
        # The first is the user's own fit. A more thorough solver would take whichever is lowest on the coreset.
        lowest = min([own, *others], key=lambda query: self.objective.value(rows, query))
        risk = max(self._excess(own), 0.8 * self._excess(others[0]) + 0.2 * self._excess(lowest))
        return _Attempt(reduction, [own, *others], risk)

    def mirrored(self, rows: Batch, rng: np.random.Generator) -> Reduction:
        """For a batch whose own gradient is not matched: its slope cancels between a step and its mirror image."""
        own = self.objective.solve(rows, rng, self.solution)
        centre, step = (last_step(self.objective, rows, query)[2] for query in (self.solution, own))
        values = [self.objective.value(self.batch, query) for query in (own, with_last_query(own, 2 * centre - step))]
        near = self.objective.excess(sum(values) / 2, self.best_value)
        return Reduction(rows, own, near if near < 0.01 else max(self._excess(own), min(near, 0.01)))

    def _excess(self, query: Query) -> float:
        return max(self.objective.excess(self.objective.value(self.batch, query), self.best_value), 0.0)
