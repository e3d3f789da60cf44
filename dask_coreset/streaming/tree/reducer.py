"""Turns summaries into smaller ones, by a reference that it keeps up to date."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dask_coreset.core.batch import Array, Batch
from dask_coreset.core.randomness import keyed_rng
from dask_coreset.core.settings import Settings
from dask_coreset.data import DataSpec, fit_encoding, merge_profiles, profile_rows
from dask_coreset.problems.base import Objective
from dask_coreset.streaming.tree.budget import Budget
from dask_coreset.streaming.tree.reference import ReferenceModel, ReferenceSample, class_masses, draw_sample
from dask_coreset.streaming.tree.summary import Extent, Summary
from dask_coreset.streaming.tree.timing import Timing

PIECE_SPAN = 8  # a long batch is stored in pieces of this many times `Budget.piece` rows, so that a range can cut it
DAY_SECONDS = 86_400
SETTLED_ROWS = 1 << 18  # past this a solution moves little, so a class may grow fourfold before the next


@dataclass(frozen=True, eq=False)
class Reducer:
    """What stays the same throughout a stream. Its methods depend on their arguments alone, so they run anywhere."""

    objective: Objective  # unbound
    settings: Settings
    timing: Timing
    spec: DataSpec
    budget: Budget

    def gather(self, summaries: Sequence[Summary], now: float) -> Batch:
        """Their rows, with weights as of `now`."""
        return Batch.concat([summary.weighted(self.timing, now) for summary in summaries])

    def profile(self, summaries: Sequence[Summary]) -> Any:
        return merge_profiles(
            self.spec,
            [profile_rows(self.spec, summary.rows) if summary.whole else summary.profile for summary in summaries],
        )

    def reference(self, sample: ReferenceSample) -> ReferenceModel:
        return ReferenceModel.fit(self.objective, self.settings, self.spec, sample)

    def shrink(
        self, summaries: Sequence[Summary], capacity: int, reference: ReferenceModel | None, now: float
    ) -> Summary:
        """One summary for several. It is whole if they all fit in `capacity` rows, and needs a reference if not."""
        extent = Extent.union(summary.extent for summary in summaries)
        if extent.count <= capacity and all(summary.whole for summary in summaries):
            return Summary.join(summaries)
        assert reference is not None
        rng = keyed_rng(self.settings.seed, "node", extent.start, extent.stop)
        rows = reference.reduce(self.gather(summaries, now), capacity, rng)
        return Summary(rows, np.full(len(rows), now), extent, False, self.profile(summaries))

    def summarize_leaf(
        self, leaf: Summary, capacity: int, reference: ReferenceModel | None, now: float, edges: Array | None
    ) -> list[Summary]:
        """The leaf's summary, and then its pieces if `edges` gives the positions at which batches meet.

        No piece that was reduced has rows of two batches, so a batch can be taken out exactly.
        """
        summary = self.shrink([leaf], capacity, reference, now)
        if edges is None or summary.whole:
            return [summary]
        batches = np.searchsorted(edges, leaf.rows.index, side="right")
        short = np.bincount(batches)[batches] <= self.budget.piece
        pieces = leaf.where(short)
        for rest in leaf.where(~short):
            for run in (run for batch in rest.split(batches[~short]) for run in self._runs(batch)):
                room = max(self.budget.piece, capacity * run.extent.count // leaf.extent.count)
                pieces.append(self.shrink([run], room, reference, now))
        return [summary, *pieces]

    def _runs(self, batch: Summary) -> list[Summary]:
        """A batch in short stretches of the clock, none of which passes midnight."""
        runs = []
        for day in batch.split(batch.clock // DAY_SECONDS) if self.timing.timed else [batch]:
            rank = np.argsort(np.argsort(day.clock, kind="stable"))
            runs += day.split(rank * -(-len(rank) // (PIECE_SPAN * self.budget.piece)) // len(rank))
        return runs


@dataclass
class ReferenceTracker:
    """The current reference, and how much has come since it was solved."""

    sample: ReferenceSample | None = None
    headroom: dict[Any, float] = field(default_factory=dict)  # by class, the weight that may come before a new solve
    reference: ReferenceModel | None = None

    def current(self, reducer: Reducer) -> ReferenceModel | None:
        if self.reference is None and self.sample is not None:
            self.reference = reducer.reference(self.sample)
        return self.reference

    def outdated_by(self, reducer: Reducer, leaf: Summary, now: float) -> bool:
        """Count a leaf in, and say whether a class has grown much, a class or column is new or the rows have aged."""
        if self.sample is None:
            return True
        arrived = _by_class(reducer.objective, leaf.rows)
        self.headroom = self.headroom | {label: self.headroom.get(label, 0) - mass for label, mass in arrived.items()}
        if min(self.headroom.values()) < 0 or now - self.sample.now >= reducer.timing.turnover:
            return True
        profile = merge_profiles(reducer.spec, [self.sample.profile, reducer.profile([leaf])])
        return not self._encodes(reducer, profile)

    def renew(self, reducer: Reducer, summaries: Sequence[Summary], now: float, position: int) -> None:
        """Solve on these summaries, which stand for the whole stream."""
        rows, profile = reducer.gather(summaries, now), reducer.profile(summaries)
        rng = keyed_rng(reducer.settings.seed, "sample", position)
        masses = _by_class(reducer.objective, rows)
        reference = self.current(reducer)
        same_classes = (
            self.sample is not None and _by_class(reducer.objective, self.sample.rows).keys() == masses.keys()
        )
        if reference is None or not (same_classes and self._encodes(reducer, profile)):
            rough = draw_sample(reducer.objective, rows, reducer.budget.node, rng)
            reference = reducer.reference(ReferenceSample(rough, profile, now, position))
        self.sample = ReferenceSample(reference.reduce(rows, reducer.budget.node, rng), profile, now, position)
        growth = 1 if position < SETTLED_ROWS else 3
        self.headroom, self.reference = {label: growth * mass for label, mass in masses.items()}, None

    def _encodes(self, reducer: Reducer, profile: Any) -> bool:
        """Whether the reference has every column that rows of this profile have."""
        reference = self.current(reducer)
        assert reference is not None
        old, new = reference.view.encoding, fit_encoding(reducer.spec, profile)
        return (old.width, old.feature_names) == (new.width, new.feature_names)


def _by_class(objective: Objective, rows: Batch) -> dict[Any, float]:
    classes, _, masses = class_masses(objective, rows)
    return dict(zip([None] if classes is None else classes.tolist(), masses.tolist(), strict=True))
