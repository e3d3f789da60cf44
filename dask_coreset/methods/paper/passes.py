"""Algorithm 1 of the AutoCoreset paper: summarize the loss matrix, solve on the summary, add the solution's column."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dask_coreset.core.batch import Array, Batch, Query
from dask_coreset.core.randomness import keyed_rng
from dask_coreset.core.settings import Settings
from dask_coreset.core.steps import Chunk, Pass, Step
from dask_coreset.core.weights import present
from dask_coreset.methods.contents import conclude
from dask_coreset.methods.influence import TopLosses, merge_top_losses, top_losses
from dask_coreset.methods.paper.choice import Chooser, LossRows
from dask_coreset.methods.paper.queries import initial_queries
from dask_coreset.methods.paper.rounds import Rounds
from dask_coreset.methods.survey import Survey, View
from dask_coreset.problems.base import Objective
from dask_coreset.summarizers.methods import node_rows


def start(survey: Survey, sample: Batch, objective: Objective, settings: Settings) -> Step:
    queries = initial_queries(objective, sample, settings, keyed_rng(settings.seed, "paper queries"))
    shares = survey.view.encoding.category_shares
    chooser = Chooser(objective, tuple(sorted(filter(shares.__getitem__, shares), key=shares.__getitem__)))
    return _next_pass(survey, Rounds.begin(chooser, settings, queries))


@dataclass(frozen=True, eq=False)
class RoundSummary:
    pool: LossRows
    new_totals: Array  # of the new columns, over all the rows below
    top: TopLosses  # at the first new query


@dataclass(frozen=True, eq=False)
class RoundScan:
    """Writes the new columns, reads the others back, and summarizes them all."""

    view: View
    chooser: Chooser
    method: str
    capacity: int
    seed: int
    queries: tuple[Query, ...]
    blocks: tuple[range, ...]

    def summarize(self, chunk: Chunk) -> RoundSummary:
        batch = self.view.prepare(chunk.batch)
        losses = np.empty((len(batch), len(self.queries)))
        reusable = chunk.fixed_order or self._is_in_stored_order(chunk, batch)
        for block in self.blocks if len(batch) else ():
            stored = chunk.losses.read(block.start, len(block)) if reusable and block != self.blocks[-1] else None
            if stored is None:
                stored = self.chooser.objective.losses(batch, self.queries[block.start : block.stop])
                chunk.losses.write(block.start, stored)
            losses[:, block.start : block.stop] = stored
        rows = LossRows(present(batch), losses if batch.weights.all() else losses[batch.weights > 0])
        new = rows.losses[:, self.blocks[-1].start :]
        return RoundSummary(self._reduce(rows), rows.rows.weights @ new, top_losses(rows.rows, new[:, 0]))

    def _is_in_stored_order(self, chunk: Chunk, batch: Batch) -> bool:
        """All blocks are written anew when it is not, so the first speaks for them."""
        stored = chunk.losses.read(0, len(self.blocks[0]))
        if stored is None or not 0 < len(batch) == len(stored):
            return False
        return np.allclose(stored[:, :1], self.chooser.objective.losses(batch, self.queries[:1]), 1e-9, 0)

    def merge(self, summaries: Sequence[RoundSummary]) -> RoundSummary:
        return RoundSummary(
            self._reduce(LossRows.concat([summary.pool for summary in summaries])),
            np.sum([summary.new_totals for summary in summaries], axis=0),
            merge_top_losses([summary.top for summary in summaries]),
        )

    def _reduce(self, source: LossRows) -> LossRows:
        ids = source.rows.index
        if len(ids) <= self.capacity:
            return source
        rng = keyed_rng(self.seed, "paper node", len(self.blocks), ids[0], ids[-1], len(ids))
        # With this much room Frank-Wolfe would be exact too, but takes an iteration for every row that it keeps.
        method = "caratheodory" if self.method == "frank_wolfe" else self.method
        return self.chooser.reduce(method, source, self.capacity, rng)


def _next_pass(survey: Survey, rounds: Rounds) -> Pass:
    settings = rounds.settings
    capacity = settings.pool_rows or node_rows(settings.size)
    scan = RoundScan(
        survey.view,
        rounds.chooser,
        settings.method,
        max(capacity, settings.size),
        settings.seed,
        rounds.queries,
        rounds.blocks,
    )
    label = f"round {len(rounds.history) + 1}" if rounds.last else "initial queries"
    return Pass(label, scan, partial(_after_pass, survey, rounds), rounds.blocks[-1], rounds.history, reread=True)


def _after_pass(survey: Survey, rounds: Rounds, root: RoundSummary) -> Step:
    rounds = rounds.advance(root.pool, root.new_totals, root.top.rows)
    if not rounds.finished:
        return _next_pass(survey, rounds)
    kept, objective = rounds.kept, rounds.chooser.objective
    reason = "stopped at its limit of rounds" if rounds.cut_short else "stopped gaining"
    found = kept.rows, kept.solution, rounds.queries, rounds.history, kept.influential, rounds.cut_short
    return conclude(survey, objective, rounds.settings, *found, shortfalls=rounds.shortfalls, stop_reason=reason)
