"""A few thousand of a pool's rows with every column that a coreset should match. Each attempt starts from it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dask_coreset.core.batch import Array, Batch, Matrix, Query
from dask_coreset.core.linalg import side_by_side, take_rows
from dask_coreset.core.weights import weighted_mean
from dask_coreset.methods.calibrated.constraints import Constraints
from dask_coreset.methods.calibrated.pooling import SCORE_FLOOR
from dask_coreset.problems.base import Objective
from dask_coreset.problems.capabilities import neighbours
from dask_coreset.problems.expansion import Expansion
from dask_coreset.summarizers.calibration import calibrate
from dask_coreset.summarizers.thinning import Thinned, thin

NEIGHBOURS = 240
_ROWS = 8000
# A column's noise is the variance of a row's relative loss that is left unexplained, and so need not be matched.
_NEIGHBOUR_NOISE = 1e-4
_RIVAL_NOISE = 1e-4
_AVOIDED_SHARE = 0.06


@dataclass(frozen=True, eq=False)
class Shortlist:
    objective: Objective
    expansion: Expansion
    size: int
    masses: Array
    rows: Batch
    columns: Matrix  # class masses, the loss, the gradient, then soft columns
    noise: Array
    scores: Array
    pinned: Array
    loose: bool  # the gradient is too long to match, so its leading columns are soft
    avoided: Array | None = None

    @classmethod
    def of(
        cls, objective: Objective, batch: Batch, solution: Query, size: int, pinned: Array, rng: np.random.Generator
    ) -> Shortlist:
        """All the batch's rows, with the columns that keep `solution`."""
        expansion = objective.expand(batch, solution, rng, size)
        losses, scores, _ = expansion.measure(batch)
        constraints = Constraints.of(objective.facts, batch, losses, expansion.columns(batch))
        columns, pinned = constraints.matrix, pinned.copy()
        pinned[expansion.pins(batch, max(0, size - columns.shape[1] - int(pinned.sum())) // 2)] = True
        noise = np.zeros(columns.shape[1])
        loose = expansion.partial or (columns.shape[1] > size and not expansion.complete)
        if loose:
            noise[constraints.classes + 1 :] = max(objective.traits.parameters - len(noise), 0.01 * len(noise))
        masses = objective.facts.masses_of(batch)
        return cls(objective, expansion, size, masses, batch, columns, noise, scores + SCORE_FLOOR, pinned, loose)

    def with_neighbours(self, rng: np.random.Generator) -> Shortlist:
        """Fewer rows, with their losses at queries around the solution."""
        if self.expansion.complete or self.loose:  # a gradient that does not fit needs every row that there is room for
            return self
        # Those losses are costly, and rows that match the gradient have nearly the same totals of them.
        rows = max(_ROWS, 2 * self.size, 4 * len(self.noise))
        short = self._take(self._thin(rows, rng)) if len(self.rows) > 1.5 * rows else self
        # A larger coreset is close at the neighbours without their help.
        count = int(NEIGHBOURS * min(1, 400 / self.size))
        queries = neighbours(self.objective, short.rows, self.expansion.query, max(count, 12), rng)
        if not queries:
            return short
        losses = short._losses(queries)
        swing = losses.std(axis=1)  # from here on, a row matters by how far its loss swings between them
        scores = 0.2 * short.scores + swing / weighted_mean(swing, short.rows.weights)
        return replace(short._with(losses, _NEIGHBOUR_NOISE * len(queries)), scores=scores)

    def clear_of_boundaries(self) -> Shortlist:
        """This shortlist set to avoid the rows that open the way to other local optima.

        Only those rows tell the solution's loss from its neighbours', so both are matched more loosely.
        """
        clearances = self.expansion.clearances(self.rows)
        if clearances is None:
            return self
        cut = np.quantile(clearances, _AVOIDED_SHARE, weights=self.rows.weights, method="inverted_cdf")
        noise = 15 * self.noise
        noise[np.count_nonzero(self.masses)] = noise[-1]
        return replace(self, noise=noise, avoided=clearances < cut)

    def draw(self, rng: np.random.Generator) -> Candidate:
        thinned = self._thin(self.size, rng)
        cramped = self.loose or thinned.matched < np.count_nonzero(self.noise == 0)
        cause = (
            f", as the gradient has {self.objective.traits.parameters} entries, too many to match with size={self.size}"
        )
        return Candidate(self, thinned.rows, thinned.weights, cause if cramped else "")

    def _thin(self, size: int, rng: np.random.Generator) -> Thinned:
        options = {"noise": self.noise, "scores": self.scores, "pinned": self.pinned}
        return thin(self.columns, self.rows.weights, size, rng, avoided=self.avoided, **options)

    def _take(self, thinned: Thinned) -> Shortlist:
        kept = thinned.rows
        rows = self.rows.take(kept).with_weights(thinned.weights)
        return replace(
            self, rows=rows, columns=take_rows(self.columns, kept), scores=self.scores[kept], pinned=self.pinned[kept]
        )

    def _with(self, columns: Matrix, noise: float) -> Shortlist:
        noises = np.r_[self.noise, np.full(columns.shape[1], noise)]
        return replace(self, columns=side_by_side([self.columns, columns]), noise=noises)

    def _losses(self, queries: Sequence[Query]) -> Array:
        """Loss columns in units of their mean size."""
        losses = self.objective.losses(self.rows, queries)
        means = self.rows.weights @ np.abs(losses) / self.rows.weights.sum()
        losses /= np.where(means > 0, means, 1.0)
        return losses


@dataclass(frozen=True, eq=False)
class Candidate:
    """A coreset drawn from a shortlist."""

    shortlist: Shortlist
    kept: Array
    weights: Array
    cause: str  # why it may be far off

    @property
    def rows(self) -> Batch:
        short = self.shortlist
        return short.objective.facts.rescale(short.rows.take(self.kept).with_weights(self.weights), short.masses)

    def hardened(self, rivals: Sequence[Query]) -> Candidate | None:
        """The same rows, weighted to see through the rivals that fool them. None if none does, or no weights can."""
        short = self.shortlist
        total = short.rows.weights.sum()
        shares, weights = short.rows.weights / total, self.weights / total
        losses = short.objective.losses(short.rows, [short.expansion.query, *rivals])
        regrets = (losses[:, 1:] - losses[:, :1]) / weighted_mean(np.abs(losses[:, 0]), shares)
        true = shares @ regrets
        fooling = (true > 1e-9) & (weights @ regrets[self.kept] < 0.5 * true)
        if not fooling.any():
            return None
        short = short._with(regrets[:, fooling], _RIVAL_NOISE)
        freedom = weights / short.scores[self.kept]
        fit = calibrate(
            short.columns[self.kept],
            weights,
            shares @ short.columns,
            freedom=freedom / freedom.sum(),
            floor=0.1 * weights,
            softness=short.noise / len(weights),
        )
        return replace(self, shortlist=short, weights=fit.weights * total) if fit.met else None
