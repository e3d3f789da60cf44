"""A coreset for a model without a gradient, grown against the model's own mistakes.

Two teachers are fitted to halves of the pool. Then, in turn, a student is fitted to the rows chosen so far, and rows
are added on which it does worse than the teachers do: what it can still learn, as against noise, which no model can.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dask_coreset.core.batch import Array, Batch, Query
from dask_coreset.core.errors import InputError
from dask_coreset.core.weights import weighted_mean
from dask_coreset.problems.base import Objective

_ROUNDS = 10
_FIRST_SHARE = 0.2  # of the size, drawn before there is a student
_CLASS_ROWS = 4  # that every class starts with: early stopping splits off a stratified part
_FLOOR = 0.15  # of a row's importance, whose mean is 1 above it
_CANDIDATES = 8000  # the fewest rows that a student is tried on
_JUDGED_ROWS = 10_000
_DIVERGED = 3.0  # an excess over the teachers at which another uniform sample is tried
_UNIFORM_DRAWS = 5


class _Student(NamedTuple):
    rows: Array  # positions in the pool
    coreset: Batch
    model: Query
    value: float  # of the objective, as the reserved rows estimate it


def grow_coreset(
    objective: Objective, pool: Batch, size: int, kept: Array, rng: np.random.Generator
) -> tuple[Batch, Query]:
    """Of the grown coreset and two unbiased samples, the one whose model is best on rows that none could use.

    It has at most `size` of the pool's rows, those of the mask `kept` among them.
    """
    taught = _TaughtPool.of(objective, pool, size, kept, rng)
    # A bootstrap draws rows by weight, and would seldom see the light ones.
    even = bool(getattr(getattr(objective, "last", None), "bootstrap", False))
    students = [taught.grown(even), taught.sampled()]
    teachers = taught.judge(taught.unseen[taught.judged])
    for _ in range(_UNIFORM_DRAWS):
        with suppress(InputError):  # early stopping refuses a class of one row
            students.append(taught.stratified(kept))
        best = min(students, key=lambda student: student.value)
        if objective.excess(best.value, teachers) < _DIVERGED:
            break
    return best.coreset, best.model


@dataclass(frozen=True, eq=False)
class _TaughtPool:
    objective: Objective
    pool: Batch
    size: int
    rng: np.random.Generator
    certain: Array  # positions of the rows that every coreset has
    reserved: Array  # a mask of the rows that none has
    unseen: Array  # each row's loss under the teacher that was not fitted to it
    taught: Array  # the mean of its losses under both

    @classmethod
    def of(cls, objective: Objective, pool: Batch, size: int, kept: Array, rng: np.random.Generator) -> _TaughtPool:
        strata = objective.facts.strata(pool)
        order = np.lexsort((rng.random(len(pool)), strata))
        ranks = np.empty(len(pool), np.intp)  # random, within the class
        ranks[order] = np.arange(len(pool)) - np.searchsorted(strata[order], strata[order])
        counts = np.bincount(strata)
        least = int(np.clip((size - kept.sum()) // np.count_nonzero(counts), 1, _CLASS_ROWS))
        certain = np.flatnonzero(kept | (ranks < least))
        share = min(0.1, _JUDGED_ROWS / len(pool), 0.5 * (1 - size / len(pool)))
        reserved = (ranks >= np.maximum(counts - (share * counts).astype(int), _CLASS_ROWS)[strata]) & ~kept
        halves = [np.flatnonzero((ranks % 2 == half) | (counts[strata] < _CLASS_ROWS)) for half in (0, 1)]
        losses = objective.losses(pool, [objective.solve(pool.take(rows), rng) for rows in halves])
        unseen = losses[np.arange(len(pool)), 1 - ranks % 2]
        return cls(objective, pool, size, rng, certain, reserved, unseen, losses.mean(axis=1))

    @cached_property
    def judged(self) -> Array:
        return np.flatnonzero(self.reserved if self.reserved.any() else self.pool.weights)

    def judge(self, losses: Array) -> float:
        return float(np.average(losses, weights=self.pool.weights[self.judged]) * self.pool.weights.sum())

    @cached_property
    def importance(self) -> Array:
        """About the size of each row's gradient in the prediction."""
        losses = self.unseen - min(self.unseen.min(), 0)
        pull = -np.expm1(-losses) if self.objective.classifies else np.sqrt(losses)
        return pull / weighted_mean(pull, self.pool.weights) + _FLOOR

    def sampled(self) -> _Student:
        return self._train(self._extend(self.certain, self.importance, self.size), self.importance)

    def stratified(self, kept: Array) -> _Student:
        """A uniform sample. A rare class has a single row in it, on which boosting diverges less than on several."""
        strata, weights = self.objective.facts.strata(self.pool), self.pool.weights
        firsts = self.certain[np.unique(strata[self.certain], return_index=True)[1]]
        common = np.bincount(strata, weights) * self.size >= 1.5 * weights.sum()
        rows = self._extend(np.union1d(firsts, np.flatnonzero(kept)), common[strata], self.size)
        return self._train(rows, np.ones(len(weights)))

    def grown(self, even: bool) -> _Student:
        # Labels come from both sides of a boundary, so the rows near it are drawn more often and weigh less. A
        # regression can take the rows whose targets have the least noise, which then all weigh the same.
        if self.objective.classifies:
            density = scores = np.ones(len(self.pool)) if even else self.importance
        else:
            density, scores = np.ones(len(self.pool)), np.exp(-self._noise(self.taught) / 0.3) + 1e-3
        first = max(round(_FIRST_SHARE * self.size), min(self.size, 40), len(self.certain))
        goals = np.unique(np.linspace(first, self.size, _ROUNDS + 1).round().astype(int))
        student = self._train(self._extend(self.certain, scores, first), density)
        for goal in goals[1:]:
            successor = self._train(self._extend(student.rows, self._gains(student, goal), goal), density)
            # Boosting can diverge on a rare class. Rows that make it do so are not built on.
            if self.objective.excess(successor.value, student.value) < 1:
                student = successor
        return student

    def _noise(self, losses: Array) -> Array:
        """Losses as non-negative multiples of the teachers' typical one."""
        lowest = min(self.taught.min(), 0)
        return np.maximum(losses - lowest, 0) / weighted_mean(self.taught - lowest, self.pool.weights)

    def _gains(self, student: _Student, goal: int) -> Array:
        """How much the student has to learn from each row, for a random part of the rows."""
        tried = self._free(student.rows)
        count = min(len(tried), max(_CANDIDATES, 20 * (goal - len(student.rows))))
        tried = self.rng.choice(tried, count, replace=False)
        losses = self._noise(self.objective.losses(self.pool.take(tried), [student.model])[:, 0])
        noise, scores = self._noise(self.taught[tried]), np.full(len(self.pool), 1e-9)
        gains = np.maximum(losses - noise, 0)
        scores[tried] += (
            np.sqrt(gains) if self.objective.classifies else gains * np.exp(-noise / (0.05 + 0.15 * losses))
        )
        return scores

    def _free(self, rows: Array) -> Array:
        free = ~self.reserved
        free[rows] = False
        return np.flatnonzero(free)

    def _extend(self, rows: Array, scores: Array, goal: int) -> Array:
        """`rows` and others, up to `goal` in all, by priority sampling on weight x score."""
        free = self._free(rows)
        priorities = (self.pool.weights * scores)[free] / (1 - self.rng.random(len(free)))
        return np.sort(np.r_[rows, free[np.argsort(-priorities)[: max(goal - len(rows), 0)]]])

    def _train(self, rows: Array, density: Array) -> _Student:
        """A fit to rows that were drawn in proportion to weight x density. None stands for less than itself."""
        own, reach, total = self.pool.weights[rows], 1 / density[rows], self.pool.weights.sum()
        level = total / reach.sum()
        for _ in range(20):
            level *= total / np.maximum(own, level * reach).sum()
        facts, coreset = self.objective.facts, self.pool.take(rows).with_weights(np.maximum(own, level * reach))
        coreset = facts.rescale(coreset, facts.masses_of(self.pool))
        model = self.objective.solve(coreset, self.rng)
        return _Student(
            rows, coreset, model, self.judge(self.objective.losses(self.pool.take(self.judged), [model])[:, 0])
        )
