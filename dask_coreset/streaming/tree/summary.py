"""Raw weighted rows that stand for a stretch of a stream."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dask_coreset.core.batch import Array, Batch
from dask_coreset.streaming.tree.timing import LIFETIME, Timing


@dataclass(frozen=True)
class Extent:
    """Which rows of the stream something stands for."""

    count: int
    start: int  # the first position
    stop: int  # one past the last position
    first: float  # the earliest reading of the clock
    last: float

    @staticmethod
    def union(extents: Iterable[Extent]) -> Extent:
        counts, starts, stops, firsts, lasts = zip(*(vars(extent).values() for extent in extents), strict=True)
        return Extent(sum(counts), min(starts), max(stops), min(firsts), max(lasts))

    def holds(self, positions: range) -> bool:
        """Whether some of these positions may be among the rows."""
        return self.start < positions.stop and positions.start < self.stop

    def meets(self, start: float, end: float) -> bool:
        return self.first < end and start <= self.last

    def within(self, start: float, end: float) -> bool:
        return start <= self.first and self.last < end


@dataclass(frozen=True, eq=False)
class Summary:
    """Never empty. Its rows stay raw, so that they can be encoded again when a category or a class first appears."""

    rows: Batch  # positive weights; positions in the stream as index
    clock: Array  # for each row, the moment at which its weight holds
    extent: Extent
    whole: bool = True  # it has every row that it stands for, as it came, so it can be cut anywhere
    profile: Any = None  # of the rows that it stands for, unless it is whole

    @classmethod
    def of(cls, rows: Batch, clock: Array) -> Summary:
        """The rows themselves."""
        start, stop = int(rows.index.min()), int(rows.index.max()) + 1
        return cls(rows, clock, Extent(len(rows), start, stop, float(clock.min()), float(clock.max())))

    @staticmethod
    def join(summaries: Sequence[Summary]) -> Summary:
        """One summary for several whole ones."""
        if len(summaries) == 1:
            return summaries[0]
        rows = Batch.concat([summary.rows for summary in summaries])
        return Summary(
            rows if rows.table is None else replace(rows, table=rows.table.combine_chunks()),
            np.concatenate([summary.clock for summary in summaries]),
            Extent.union(summary.extent for summary in summaries),
        )

    def where(self, chosen: Array) -> list[Summary]:
        """The chosen rows of a whole summary: one summary, or none."""
        if chosen.all():
            return [self]
        return [self._take(np.flatnonzero(chosen))] if chosen.any() else []

    def without(self, positions: range) -> list[Summary]:
        """What is left when a batch goes. A piece that is not whole belongs to one batch only."""
        if not self.extent.holds(positions):
            return [self]
        return (
            self.where((self.rows.index < positions.start) | (self.rows.index >= positions.stop)) if self.whole else []
        )

    def between(self, start: float, end: float) -> list[Summary]:
        """As much as can be told to lie in this range of the clock."""
        if self.extent.within(start, end):
            return [self]
        return self.where((start <= self.clock) & (self.clock < end)) if self.whole else []

    def split(self, labels: Array) -> list[Summary]:
        """A whole summary's rows, label by label."""
        if labels.min() == labels.max():
            return [self]
        order = np.argsort(labels, kind="stable")
        return [self._take(rows) for rows in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)]

    def weighted(self, timing: Timing, now: float) -> Batch:
        """The rows with their weights as of `now`."""
        if timing.half_life is None:
            return self.rows
        age = np.maximum(now - self.clock, -LIFETIME * timing.half_life)
        rows = self.rows.with_weights(self.rows.weights * timing.decay(age))
        alive = age <= LIFETIME * timing.half_life
        return rows if alive.all() else rows.take(np.flatnonzero(alive))

    def _take(self, rows: Array) -> Summary:
        return Summary.of(self.rows.take(rows), self.clock[rows])
