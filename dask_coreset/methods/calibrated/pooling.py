"""One pass of the calibrated method: exact totals, and a pool whose weights are made to match them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dask_coreset.core.batch import Array, Batch, Matrix
from dask_coreset.core.facts import Facts
from dask_coreset.core.randomness import keyed_rng
from dask_coreset.core.settings import Settings
from dask_coreset.core.steps import Chunk
from dask_coreset.core.weights import rescaled
from dask_coreset.methods.calibrated.constraints import Constraints
from dask_coreset.methods.influence import TopLosses, merge_top_losses, top_losses
from dask_coreset.methods.sizing import CATEGORY_ROWS, pool_size
from dask_coreset.methods.survey import Survey, View
from dask_coreset.problems.base import Objective
from dask_coreset.problems.expansion import Expansion
from dask_coreset.summarizers.calibration import calibrate
from dask_coreset.summarizers.pool import Pool

SCORE_FLOOR = 0.15  # every row keeps a chance, whatever the query makes of it


def pool_rows(survey: Survey, objective: Objective, settings: Settings) -> int:
    categories = len(survey.view.encoding.category_shares)
    return pool_size(objective, settings.size, survey.present, settings.pool_rows, categories)


@dataclass(frozen=True, eq=False)
class Totals:
    """The summary of some chunks."""

    loss: float
    columns: Array
    pool: Pool  # raw rows
    masses: Array  # of the classes
    top: TopLosses | None = None


@dataclass(frozen=True, eq=False)
class PoolScan:
    view: View
    expansion: Expansion
    capacity: int
    total_weight: float | None = None  # given, a chunk draws only about its share of the pool
    seed: int = 0
    column: int = 0  # of the loss matrix

    @classmethod
    def of(
        cls, survey: Survey, objective: Objective, settings: Settings, expansion: Expansion, column: int
    ) -> PoolScan:
        capacity = pool_rows(survey, objective, settings)
        total_weight = None if capacity == survey.present else survey.facts.total_weight
        return cls(survey.view, expansion, capacity, total_weight, settings.seed, column)

    def summarize(self, chunk: Chunk) -> Totals:
        losses, totals = self.measure(chunk.batch, keyed_rng(self.seed, "pool", self.column, chunk.number))
        chunk.losses.write(self.column, _stored(losses))
        return replace(totals, top=top_losses(chunk.batch, losses))

    def measure(self, batch: Batch, rng: np.random.Generator) -> tuple[Array, Totals]:
        """A raw batch's losses and its summary."""
        losses, scores, columns = np.empty(len(batch)), np.empty(len(batch)), np.zeros(0)
        boost, start = self._category_boost(), 0
        for block in self.view.blocks(batch):
            span = slice(start, start + len(block))
            losses[span], scores[span], totals = self.expansion.measure(block)
            if boost is not None:
                scores[span] += block.X @ boost
            columns = _added([columns, totals])
            start = span.stop
        scores += SCORE_FLOOR
        capacity = self.capacity
        if self.total_weight:
            share = max(float(batch.weights @ scores), 0.5 * batch.weights.sum()) / self.total_weight
            capacity = min(capacity, 64 + int(share * capacity))
        strata, classes = self._strata(batch), self.view.classes
        masses = batch.weights.sum(keepdims=True)
        if strata is not None and classes is not None:
            masses = np.bincount(strata, batch.weights, len(classes))
        pool = Pool.draw(batch, scores, strata, capacity, rng)
        return losses, Totals(float(batch.weights @ losses), columns, pool, masses)

    def merge(self, summaries: Sequence[Totals]) -> Totals:
        pool = Pool.concat([summary.pool for summary in summaries])
        tops = [summary.top for summary in summaries if summary.top is not None]
        return Totals(
            sum(summary.loss for summary in summaries),
            _added([summary.columns for summary in summaries]),
            pool.trim(self.capacity, self._strata(pool.rows)),
            np.sum([summary.masses for summary in summaries], axis=0),
            merge_top_losses(tops) if tops else None,
        )

    def _strata(self, batch: Batch) -> Array | None:
        return None if self.view.classes is None or batch.y is None else self.view.codes(batch)

    def _category_boost(self) -> Array | None:
        shares = self.view.encoding.category_shares
        rare = {
            column: share for column, share in shares.items() if 0 < share * SCORE_FLOOR * self.capacity < CATEGORY_ROWS
        }
        if not rare:
            return None
        boost = np.zeros(self.view.encoding.width)
        boost[list(rare)] = min(CATEGORY_ROWS / self.capacity, 1 / len(rare)) / np.array(list(rare.values()))
        return boost


@np.errstate(invalid="ignore")  # the totals at a wild query may overflow, and are then not used
def _added(totals: Sequence[Array]) -> Array:
    """The sum of column totals, of which an empty chunk has none."""
    filled = [vector for vector in totals if len(vector)]
    return np.sum(filled, axis=0) if filled else np.zeros(0)


def _stored(losses: Array) -> Array:
    """A column of the loss matrix, in single precision if its range allows."""
    largest = max(losses.max(initial=0), -losses.min(initial=0))
    return (losses.astype(np.float32) if 1e-30 < largest < 1e38 else losses)[:, None]


@dataclass(frozen=True, eq=False)
class CalibratedPool:
    rows: Batch  # prepared, with the class masses of all the rows
    absences: Array  # each row's chance of not having been drawn
    columns: Matrix | None = None  # those that it was calibrated to, if any
    miss: float = 0.0  # the squared distance of their means from those of all the rows

    @classmethod
    def drawn(cls, facts: Facts, view: View, totals: Totals) -> CalibratedPool:
        """The pool of a pass, calibrated to the class masses alone."""
        rows, absences = view.prepare(totals.pool.weighted()), 1 - totals.pool.chance
        if not absences.any():
            return cls(rows, absences)
        # A row's own weight is certain. Only the weight with which it stands in for others is scaled.
        own, lent, strata = totals.pool.rows.weights, rows.weights * absences, facts.strata(rows)
        missing = np.maximum(totals.masses - np.bincount(strata, own, len(totals.masses)), 0)
        rows = rows.with_weights(own + rescaled(lent + 1e-15 * own, strata, missing))
        return cls(rows, absences)

    @property
    def sampled(self) -> bool:
        return bool(self.absences.any())

    @property
    def met(self) -> bool:
        return not self.miss

    @property
    def variances(self) -> Array:
        """Of each row's weight, over draws of the pool."""
        return np.square(self.rows.weights) * self.absences


def calibrate_pool(
    objective: Objective,
    pool: CalibratedPool,
    expansion: Expansion,
    loss: float,
    totals: Array,
    losses: Array | None = None,
) -> CalibratedPool:
    """The pool with weights under which it also has this loss and these totals of the expansion's columns.

    `losses` are its own at the expansion's query, if they are at hand.
    """
    if not pool.sampled:
        return pool
    rows, facts = pool.rows, objective.facts
    columns, masses = expansion.columns(rows), facts.masses_of(rows)
    losses = objective.losses(rows, [expansion.query])[:, 0] if losses is None else losses
    constraints = Constraints.of(facts, rows, losses, columns)
    weights, targets = rows.weights / masses.sum(), constraints.targets(masses, loss, totals) / masses.sum()
    freedom = np.square(weights) * (pool.absences + 0.01)
    freedom /= freedom.sum()
    # Totals that no weights can meet are met as nearly as may be, and the next round starts from nearer.
    for slack in (0.0, 1e-4, 1e-2, 1.0):
        softness = np.where(np.arange(len(targets)) < constraints.classes, 0.0, slack)
        fit = calibrate(constraints.matrix, weights, targets, freedom=freedom, floor=1e-3 * weights, softness=softness)
        if fit.met:
            rows = facts.rescale(rows.with_weights(fit.weights), masses)
            break
    miss = 0.0 if fit.met and not slack else float(np.square((rows.weights @ columns - totals) / masses.sum()).sum())
    return CalibratedPool(rows, pool.absences, columns, miss)


def calibrated_rows(objective: Objective, view: View, expansion: Expansion, totals: Totals) -> Batch:
    """The prepared rows of a pass's pool, with weights under which they have the totals of all the rows."""
    pool = CalibratedPool.drawn(objective.facts, view, totals)
    return calibrate_pool(objective, pool, expansion, totals.loss, totals.columns).rows


def condense(
    objective: Objective, batch: Batch, view: View, expansion: Expansion, capacity: int, rng: np.random.Generator
) -> Batch:
    """One pass over a raw batch in memory: about `capacity` of its raw rows, with calibrated weights."""
    totals = PoolScan(view, expansion, capacity).measure(batch, rng)[1]
    rows = totals.pool.rows
    return rows.with_weights(calibrated_rows(objective, view, expansion, totals).weights) if len(rows) else rows
