"""The state of the paper's loop from round to round, wherever its loss columns come from."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dask_coreset.core.batch import Array, Batch, Query
from dask_coreset.core.randomness import keyed_rng
from dask_coreset.core.settings import Settings
from dask_coreset.core.steps import Round
from dask_coreset.methods.paper.choice import Chooser, LossRows
from dask_coreset.methods.paper.queries import worst_query
from dask_coreset.problems.capabilities import solver_shortfalls

MAX_ROUNDS = 200
LEAST_GAIN = 1e-9  # a smaller relative gain does not renew the patience
EXACT = 1e-9


@dataclass(frozen=True, eq=False)
class RoundCoreset:
    """One round's coreset."""

    rows: Batch
    solution: Query
    column_error: float  # the largest relative miss on the columns that it was built on
    value: float = np.inf  # the objective of `solution` on all rows, known a pass later
    influential: Batch | None = None


@dataclass(frozen=True, eq=False)
class Rounds:
    chooser: Chooser
    settings: Settings
    queries: tuple[Query, ...]
    blocks: tuple[range, ...]  # the columns that each pass adds; the last are not evaluated yet
    last: RoundCoreset | None = None  # its solution is the first query of the last block
    best: RoundCoreset | None = None
    stale: int = 0  # rounds since the last gain
    history: tuple[Round, ...] = ()
    finished: bool = False
    cut_short: bool = False

    @classmethod
    def begin(cls, chooser: Chooser, settings: Settings, queries: list[Query]) -> Self:
        return cls(chooser, settings, tuple(queries), (range(len(queries)),))

    @property
    def new_queries(self) -> tuple[Query, ...]:
        return self.queries[self.blocks[-1].start :]

    def advance(self, pool: LossRows, new_totals: Array, influential: Batch | None = None) -> Rounds:
        """Score the last coreset by the totals of the new columns and, unless that ends the loop, choose the next."""
        if self.last is None:
            return self._choose(pool)
        value = float(new_totals[0]) + self.chooser.objective.penalty(self.last.solution)
        scored = self._score(replace(self.last, value=value, influential=influential))
        return scored if scored.finished else scored._choose(pool)

    def _score(self, trial: RoundCoreset) -> Rounds:
        settings, best = self.settings, self.best or trial
        gain = self.chooser.objective.excess(best.value, trial.value)
        gained = self.best is None or gain > (settings.tol or LEAST_GAIN)
        stale = 0 if gained else self.stale + 1
        number = len(self.history) + 1
        # The survey and the initial queries take a pass each.
        history = (*self.history, Round(number, number + 2, trial.value, rows=len(trial.rows)))
        settled = stale >= settings.patience or bool(settings.stop and settings.stop(history))
        at_limit = number >= (settings.max_rounds or MAX_ROUNDS)
        return replace(
            self,
            last=trial,
            best=trial if trial.value < best.value else best,
            stale=stale,
            history=history,
            finished=settled or at_limit,
            cut_short=at_limit and not settled,
        )

    def _choose(self, pool: LossRows) -> Rounds:
        objective, settings = self.chooser.objective, self.settings
        rng = keyed_rng(settings.seed, "paper round", len(self.blocks))
        chosen = self.chooser.reduce(settings.method, pool, settings.size, rng)
        # Users solve afresh, which on a non-convex problem may end elsewhere than a warm start.
        start = self.best.solution if self.best and objective.traits.convex else None
        added = [objective.solve(chosen.rows, rng, start)]
        if settings.next_query == "worst":
            added.append(worst_query(objective, chosen.rows, pool.rows, rng))
        column_error = float(np.max(np.abs(chosen.totals - pool.totals) / pool.scales))
        return replace(
            self,
            queries=(*self.queries, *added),
            blocks=(*self.blocks, range(len(self.queries), len(self.queries) + len(added))),
            last=RoundCoreset(chosen.rows, added[0], column_error),
        )

    @property
    def kept(self) -> RoundCoreset:
        trial = self.best if self.settings.keep == "best" else self.last
        assert trial is not None
        return trial

    @property
    def shortfalls(self) -> tuple[str, ...]:
        size, found = self.settings.size, []
        if self.cut_short:
            found.append(
                f"stopped at the limit of {len(self.history)} rounds, before the patience ran out; raise max_rounds"
            )
        if self.settings.method == "caratheodory" and self.kept.column_error > EXACT:
            found.append(
                f"the loss columns outgrew size={size}, so only their leading directions are matched; try a larger size"
            )
        if lost := self.chooser.lost_categories(self.kept.rows):
            found.append(f"size={size} leaves no room for {lost:,} of the categories; try size={size + lost}")
        return (*found, *solver_shortfalls(self.chooser.objective, self.kept.rows, self.kept.solution))
