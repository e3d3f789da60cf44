"""The two reads that an evaluation may need: one draws rows, and one totals the losses of queries."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dask_coreset.core.batch import Array, Batch, Query
from dask_coreset.core.randomness import keyed_rng
from dask_coreset.core.steps import Chunk
from dask_coreset.methods.calibrated.pooling import PoolScan, Totals
from dask_coreset.methods.survey import View
from dask_coreset.problems.base import Objective


@dataclass(frozen=True, eq=False)
class DrawScan:
    """A pass of the default method at the coreset's solution, which also counts all rows and the present ones."""

    pooling: PoolScan

    def summarize(self, chunk: Chunk) -> tuple[Totals, Array]:
        _, totals = self.pooling.measure(chunk.batch, keyed_rng(self.pooling.seed, "evaluation rows", chunk.number))
        return totals, np.array([len(chunk.batch), np.count_nonzero(chunk.batch.weights)])

    def merge(self, summaries: Sequence[tuple[Totals, Array]]) -> tuple[Totals, Array]:
        totals, counts = zip(*summaries, strict=True)
        return self.pooling.merge(totals), np.sum(counts, axis=0)


@dataclass(frozen=True, eq=False)
class TotalScan:
    """Its summary is the total loss at each query, and then that of each class and each category at the first."""

    view: View
    objective: Objective
    queries: tuple[Query, ...]

    def summarize(self, chunk: Chunk) -> Array:
        groups = len(self.objective.facts.masses) + len(self.view.encoding.category_shares)
        return sum(map(self.totals, self.view.blocks(chunk.batch)), np.zeros(len(self.queries) + groups))

    def merge(self, summaries: Sequence[Array]) -> Array:
        return np.sum(summaries, axis=0)

    def totals(self, prepared: Batch) -> Array:
        facts, categories, totals = self.objective.facts, list(self.view.encoding.category_shares), []
        for block in prepared.blocks(self.view.block_rows):
            losses = self.objective.losses(block, self.queries)
            first = block.with_weights(block.weights * losses[:, 0])
            totals.append(np.r_[block.weights @ losses, facts.masses_of(first), first.weights @ block.X[:, categories]])
        return self.merge(totals)
