"""Objectives that are solved by assigning rows to groups and refitting the groups, in turn."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial

import numpy as np

from dask_coreset.core.batch import Array, Batch, Query
from dask_coreset.core.weights import importance_sample, weighted_mean
from dask_coreset.problems.clustering.centres import assign, lloyd_runs, seed_runs
from dask_coreset.problems.expansion import sample_sizes
from dask_coreset.problems.parameters import EstimatorObjective

_RESTART_GROUPS = 36
_AGREEING = 3
_SAME_OPTIMUM = 1e-3  # a difference in excess
_TRIAL_SWEEPS = 4
_MOST_TRIED = 16  # groups that a move tries to split, or to do without
_MAX_CYCLES = 150
_STATIONARY = 1e-7  # the gain of one sweep


@dataclass(frozen=True, eq=False, kw_only=True)
class AlternatingObjective(EstimatorObjective):
    @abstractmethod
    def seed(self, batch: Batch, rng: np.random.Generator) -> Query:
        """A random query to start from."""

    @abstractmethod
    def sweep(self, batch: Batch, query: Query) -> tuple[float, Query]:
        """The objective at `query`, infinite if that is no valid query, and a better query."""

    @abstractmethod
    def assign(self, batch: Batch, query: Query) -> Array:
        """Each row's group."""

    @abstractmethod
    def moved(self, groups: Query, centres: Array) -> Query:
        """Copies of one group, which share its rows between them, at these centres."""

    def is_spurious(self, batch: Batch, query: Query) -> bool:
        """Whether the query owes its value to a group that would not hold up on other rows."""
        return False

    def units(self, query: Query) -> Array | float:
        """The scale of each of a query's entries."""
        return 1.0

    def solve(self, batch: Batch, rng: np.random.Generator, start: Query | None = None, rough: bool = False) -> Query:
        if start is not None:
            # On few rows the data's optimum can be a saddle, from which more sweeps slide into an overfit.
            value, once = self.sweep(batch, start)
            stationary = abs(self.excess(value, self.value(batch, once))) <= _STATIONARY
            return once if stationary else self.converge(batch, once, 1e-4 if rough else 1e-9)
        sample = self._sample(batch, None, rng)
        found = [self.converge(sample, self.seed(sample, rng), 1e-4) for _ in range(min(2, self.traits.least_size))]
        return min(found, key=partial(self._rank, batch))

    def search(self, batch: Batch, rng: np.random.Generator, start: Query) -> Query:
        """Restarts, each improved by moves, until they agree on the best. They run on a sample; all the rows judge."""
        best = self.sweep(batch, start)[1]
        rank, agreeing = self._rank(batch, best), 0
        # The more groups, the more a restart costs, and the more is left to its moves.
        for trial in range(np.clip(_RESTART_GROUPS // len(best), _AGREEING, 12) if len(best) > 1 else 0):
            sample = self._sample(batch, best, rng)
            query = self._improved(sample, sample, self.seed(sample, rng) if trial else best, rng)
            # Sweeps over all the rows undo what the sample's noise did.
            query = self.converge(batch, query, 3e-4, 2)
            reached = self._rank(batch, query)
            if reached[0] == rank[0] and abs(self.excess(reached[1], rank[1])) < _SAME_OPTIMUM:
                agreeing += 1
            elif reached < rank:
                agreeing = 1
            if reached < rank:
                best, rank = query, reached
            if agreeing == _AGREEING:
                break
        if len(best) > 1:  # a sample's noise can outweigh what a small group gains, so all the rows judge last moves
            last = self.converge(batch, self._improved(self._sample(batch, best, rng), batch, best, rng), 3e-4, 2)
            best = last if self._rank(batch, last) < rank else best
        return self.converge(batch, best, 1e-7)

    def _improved(self, batch: Batch, judge: Batch, query: Query, rng: np.random.Generator) -> Query:
        """The optimum near `query`, then better ones for as long as a move leads to one on `judge`."""
        query = self.converge(batch, query, 3e-4)
        rank = self._rank(judge, query)
        for _ in query:
            moved = self.converge(batch, self._move(batch, judge, query, rng), 3e-4)
            reached = self._rank(judge, moved)
            if reached >= rank or (reached[0] == rank[0] and self.excess(rank[1], reached[1]) < _SAME_OPTIMUM):
                break
            query, rank = moved, reached
        return query

    def _rank(self, batch: Batch, query: Query) -> tuple[bool, float]:
        return self.is_spurious(batch, query), self.value(batch, query)

    def _move(self, batch: Batch, judge: Batch, query: Query, rng: np.random.Generator) -> Query:
        """Split the group that gains most by it, and drop the one that is then least missed."""
        labels, splits = self.assign(batch, query), []
        for group in rng.permutation(np.unique(labels))[:_MOST_TRIED]:
            X, weights = batch.X[labels == group], batch.weights[labels == group]
            halves, costs = lloyd_runs(X, weights, seed_runs(X, weights, 2, 3, rng), 3)
            splits.append(np.r_[np.delete(query, group, 0), self.moved(query[[group, group]], halves[costs.argmin()])])
        larger = self._ranked(batch, judge, splits, _TRIAL_SWEEPS)[0]
        lightest = np.argsort(np.bincount(self.assign(batch, larger), batch.weights, len(larger))[:-2])
        return self._ranked(batch, judge, [np.delete(larger, group, 0) for group in lightest[:_MOST_TRIED]], 2)[0]

    def _ranked(self, batch: Batch, judge: Batch, queries: list[Query], sweeps: int) -> list[Query]:
        for _ in range(sweeps):
            queries = [self.sweep(batch, query)[1] for query in queries]
        return sorted(queries, key=partial(self._rank, judge))

    def _sample(self, batch: Batch, query: Query | None, rng: np.random.Generator) -> Batch:
        """It favours far rows and the query's small groups, which a sample by weight would leave a few rows of."""
        rows = 1500 + min(5 * self.traits.parameters, 5000)
        if len(batch) <= 2 * rows:
            return batch
        spread = assign(batch.X, (batch.weights @ batch.X / batch.weights.sum())[None, :])[0]
        scores = 1 + spread / weighted_mean(spread, batch.weights)
        if query is not None:
            scores += 2 * self.expand(batch, query, rng, 1).measure(batch).scores
        return importance_sample(batch, scores, rows, rng)

    def converge(self, batch: Batch, query: Query, tolerance: float, cycles: int = _MAX_CYCLES) -> Query:
        """Sweeps, with the squared extrapolation of Varadhan and Roland (SQUAREM), until they stop paying."""
        value, once = self.sweep(batch, query)
        limit = 4.0
        for _ in range(cycles):
            between, twice = self.sweep(batch, once)
            move, turn, units = once - query, twice - 2 * once + query, self.units(query)
            length = float(np.clip(np.linalg.norm(move / units) / (np.linalg.norm(turn / units) + 1e-100), 1, limit))
            leap = query + 2 * length * move + length**2 * turn
            reached, onward = self.sweep(batch, leap)
            if reached <= between:
                limit *= 4 if length == limit else 1
            else:
                leap, limit = twice, max(4.0, limit / 4)
                reached, onward = self.sweep(batch, leap)
            gain = self.excess(value, reached)
            query, value, once = leap, reached, onward
            if abs(gain) <= tolerance:
                break
        return once

    def shortfalls(self, batch: Batch, query: Query) -> tuple[str, ...]:
        gain = self.excess(self.value(batch, query), self.value(batch, self.converge(batch, query, 1e-9, 3)))
        return (f"the solver stopped short, with an excess of at least {gain:.1e}",) if gain > 1e-5 else ()

    def restarts(self, batch: Batch, rng: np.random.Generator) -> list[Query]:
        return []

    def neighbours(self, batch: Batch, query: Query, count: int, rng: np.random.Generator) -> list[Query]:
        """The solution as a sweep over a small sample would move it."""
        sizes = sample_sizes(count // 4, min(self.traits.parameters, 1000))
        return [0.9 * self.sweep(self.facts.subsample(batch, size, rng), query)[1] + 0.1 * query for size in sizes]
