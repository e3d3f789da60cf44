"""One vector summarization in the paper's loop: from rows and their loss columns to fewer rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dask_coreset.core.batch import Array, Batch
from dask_coreset.core.linalg import live_whitening
from dask_coreset.methods.categories import cover_categories
from dask_coreset.problems.base import Objective
from dask_coreset.summarizers.classes import reduce_classes


@dataclass(frozen=True, eq=False)
class LossRows:
    """Prepared rows of positive weight with their part of the loss matrix."""

    rows: Batch
    losses: Array

    @staticmethod
    def concat(parts: Sequence[LossRows]) -> LossRows:
        return LossRows(Batch.concat([part.rows for part in parts]), np.concatenate([part.losses for part in parts]))

    def take(self, kept: Array) -> LossRows:
        return LossRows(self.rows.take(kept), self.losses[kept])

    @property
    def totals(self) -> Array:
        return self.rows.weights @ self.losses

    @property
    def scales(self) -> Array:
        """What to divide each column by, so that errors in its total are relative ones."""
        magnitudes = self.rows.weights @ np.abs(self.losses)
        return np.where(magnitudes > 0, magnitudes, 1.0)


@dataclass(frozen=True, eq=False)
class Chooser:
    objective: Objective  # bound
    categories: tuple[int, ...] = ()  # their 0/1 columns, the rarest first

    def reduce(self, method: str, source: LossRows, size: int, rng: np.random.Generator) -> LossRows:
        """At most `size` rows with every class's mass, and with every category if they all fit."""
        if self.categories:
            # After a first cut, most categories have a row of full weight, and pinning that one wastes nothing.
            source = self._cut(method, source, size + min(len(self.categories), size), rng)
        return self._cut(method, source, size, rng)

    def lost_categories(self, rows: Batch) -> int:
        return int(np.count_nonzero(rows.X[:, list(self.categories)].sum(axis=0) == 0))

    def _cut(self, method: str, source: LossRows, size: int, rng: np.random.Generator) -> LossRows:
        rows = source.rows
        if len(rows) <= size:
            return source
        room = size - self.objective.traits.least_size
        pinned, missed = cover_categories(rows, self.categories, room)
        if missed:
            pinned, _ = cover_categories(rows, self.categories[::-1], min(room, size // 4))
        # A pinned row keeps its own weight and stays out of the summarization, so totals are none the worse.
        free = np.flatnonzero(~pinned)
        matrix, strata = source.losses[free], self.objective.facts.strata(rows)[free]
        matrix /= source.scales
        if method in ("median_of_means", "sensitivity"):
            # Losses at nearby queries are nearly collinear. What sets the solution is their small differences, to which
            # plain distances between rows are blind.
            matrix -= np.average(matrix, axis=0, weights=rows.weights[free])
            matrix = matrix @ live_whitening(matrix, rows.weights[free])
        kept, kept_weights = reduce_classes(method, matrix, rows.weights[free], strata, size - int(pinned.sum()), rng)
        weights = np.where(pinned, rows.weights, 0.0)
        weights[free[kept]] = kept_weights
        return LossRows(rows.with_weights(weights), source.losses).take(np.flatnonzero(weights))
