"""The two reads that an evaluation may need: one draws rows, and one totals the losses of queries."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dask_coreset.core.batch import Array, Batch, Query
from dask_coreset.core.randomness import keyed_rng
from dask_coreset.core.steps import Chunk
from dask_coreset.loop.calibrated.pooling import PoolScan, Totals
from dask_coreset.loop.survey import View
from dask_coreset.problems.objective import Objective


@dataclass(frozen=True, eq=False)
class Drawn:
    totals: Totals
    rows: int
    present: int


@dataclass(frozen=True, eq=False)
class DrawScan:
    """A pass of the default method at the coreset's solution, which counts rows and classes as well."""

    pooling: PoolScan

    def summarize(self, chunk: Chunk) -> Drawn:
        batch = chunk.batch
        _, totals = self.pooling.measure(batch, keyed_rng(self.pooling.seed, "evaluation rows", chunk.number))
        return Drawn(totals, len(batch), int(np.count_nonzero(batch.weights)))

    def merge(self, summaries: Sequence[Drawn]) -> Drawn:
        return Drawn(
            self.pooling.merge([summary.totals for summary in summaries]),
            sum(summary.rows for summary in summaries),
            sum(summary.present for summary in summaries),
        )


@dataclass(frozen=True, eq=False)
class TotalScan:
    view: View
    objective: Objective
    queries: tuple[Query, ...]

    def summarize(self, chunk: Chunk) -> Array:
        totals = np.zeros(len(self.queries))
        for block in chunk.batch.blocks(self.view.block_rows):
            totals += self.totals(self.view.prepare(block))
        return totals

    def merge(self, summaries: Sequence[Array]) -> Array:
        return np.sum(summaries, axis=0)

    def totals(self, prepared: Batch) -> Array:
        blocks = prepared.blocks(self.view.block_rows)
        return self.merge([block.weights @ self.objective.losses(block, self.queries) for block in blocks])
