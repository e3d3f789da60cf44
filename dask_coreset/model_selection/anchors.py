"""Anchors: the few queries at which a search's pools match the data's gradient, chosen to cover the whole grid."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dask_coreset.core.batch import Array, Batch, Query
from dask_coreset.core.linalg import side_by_side
from dask_coreset.core.randomness import keyed_rng
from dask_coreset.problems.base import Objective
from dask_coreset.problems.expansion import Expansion, Measurement

# The gap between two queries is how much their losses differ, row by row, as a share of the loss.
ANCHOR_GAP = 0.15  # a solution this near to an anchor needs none of its own
DRIFT_GAP = 0.3  # a fold's solution this far from the sample's is worth a second pass
FIRST_ANCHORS, SECOND_ANCHORS = 3, 6
_PROBE_ROWS = 2000
_COLUMNS = 600  # of all anchors together, as calibration is quadratic in them


def can_follow(previous: Objective | None, objective: Objective) -> bool:
    """Whether `objective` may start from a solution of `previous`, as only its penalty's strength is another."""
    convex = previous is not None and objective.traits.convex and objective.traits.parameters > 0
    return convex and _but_strength(previous) == _but_strength(objective)


def _but_strength(objective: Any) -> Any:
    estimator = objective.estimator
    last = f"{estimator.steps[-1][0]}__" if hasattr(estimator, "steps") else ""
    return type(estimator), {
        name: type(value) if hasattr(value, "get_params") else repr(value)
        for name, value in estimator.get_params().items()
        if name not in ("steps", f"{last}C", f"{last}alpha")
    }


@dataclass(frozen=True, eq=False)
class Unanchored(Expansion):
    """For models without a gradient, whose losses tell little about each other's. Only rare classes are favoured."""

    query: Query
    masses: Array

    def measure(self, batch: Batch) -> Measurement:
        scores = 1 / (self.masses / self.masses.sum() + 0.01)
        scores *= self.masses.sum() / (scores @ self.masses)
        return Measurement(
            np.zeros(len(batch)), scores[batch.y] if len(scores) > 1 else np.ones(len(batch)), np.zeros(0)
        )

    def columns(self, batch: Batch, query: Query | None = None) -> Array:
        return np.zeros((len(batch), 0))


@dataclass(frozen=True, eq=False)
class JointExpansion(Expansion):
    """The gradients at several anchors, side by side. They nearly span those at the solutions between them."""

    query: Query
    parts: Sequence[Expansion]

    def measure(self, batch: Batch) -> Measurement:
        losses, scores, totals = zip(*(part.measure(batch) for part in self.parts), strict=True)
        return Measurement(losses[0], np.mean(scores, axis=0), np.concatenate(totals))

    def columns(self, batch: Batch, query: Query | None = None) -> Array:
        return side_by_side([part.columns(batch) for part in self.parts])


@dataclass(frozen=True, eq=False)
class Pilot:
    """The grid's solutions on the survey's sample, and the anchors that follow from them."""

    objectives: Sequence[Objective]  # bound
    sample: Batch
    solutions: Sequence[Query]  # none unless every objective has a gradient
    objective: Objective  # the first anchor's
    expansion: Expansion

    @classmethod
    def fit(cls, objectives: Sequence[Objective], sample: Batch, seed: int) -> Pilot:
        rng = keyed_rng(seed, "anchors")
        if not all(objective.traits.parameters for objective in objectives):
            return cls(objectives, sample, (), objectives[0], Unanchored(None, objectives[0].facts.masses))
        solutions: list[Query] = []
        for previous, objective in zip([None, *objectives], objectives, strict=False):
            solutions.append(objective.solve(sample, rng, solutions[-1] if can_follow(previous, objective) else None))
        pairs = list(zip(objectives, solutions, strict=True))
        return cls(objectives, sample, solutions, *_cover(pairs, sample, FIRST_ANCHORS, rng))

    def revise(self, found: Sequence[tuple[int, Query]], seed: int) -> tuple[Objective, Expansion] | None:
        """New anchors, if the folds' solutions, each with its candidate's position, lie far from the sample's.

        They do when the rows are sorted or drift, so that the folds differ, or when the sample was too small.
        """
        found = [(at, query) for at, query in found if self.solutions and self.objectives[at].traits.convex]
        if not found or self.expansion.complete:
            return None
        rng = keyed_rng(seed, "revised anchors")
        pairs = [(self.objectives[at], query) for at, query in found]
        before, after = _losses([list(zip(self.objectives, self.solutions, strict=True)), pairs], self.sample, rng)
        if _gaps(before[[at for at, _ in found]], after).max() <= DRIFT_GAP:
            return None
        return _cover(pairs, self.sample, SECOND_ANCHORS, rng)


def _cover(
    pairs: Sequence[tuple[Objective, Query]], sample: Batch, limit: int, rng: np.random.Generator
) -> tuple[Objective, Expansion]:
    """The most typical solution's objective, and an expansion around it and around those that are least like it."""
    (losses,) = _losses([pairs], sample, rng)
    chosen = [int(_gaps(np.median(losses, axis=0), losses).argmin())]
    gaps = _gaps(losses[chosen[0]], losses)
    limit = min(limit, max(2, _COLUMNS // pairs[0][0].traits.parameters))
    while len(chosen) < limit and gaps.max() > ANCHOR_GAP:
        chosen.append(int(gaps.argmax()))
        gaps = np.minimum(gaps, _gaps(losses[chosen[-1]], losses))
    anchors = [pairs[at] for at in chosen]
    parts = [
        objective.expand(sample, query, rng, max(256, objective.traits.parameters)) for objective, query in anchors
    ]
    return anchors[0][0], parts[0] if parts[0].complete else JointExpansion(parts[0].query, parts)


def _losses(lists: Sequence[Sequence[tuple[Objective, Query]]], sample: Batch, rng: np.random.Generator) -> list[Array]:
    """For each list, solutions x rows: the weighted losses of the same few rows of the sample."""
    probe = lists[0][0][0].facts.subsample(sample, _PROBE_ROWS, rng)
    return [
        probe.weights * np.array([objective.losses(probe, [query])[:, 0] for objective, query in pairs])
        for pairs in lists
    ]


def _gaps(anchors: Array, losses: Array) -> Array:
    return np.abs(losses - anchors).sum(axis=1) / np.maximum(np.abs(losses).sum(axis=1), 1e-300)
