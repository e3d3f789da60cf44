"""The latest rows, which wait until they fill a leaf."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from dask_coreset.streaming.tree.budget import Budget
from dask_coreset.streaming.tree.summary import Summary
from dask_coreset.streaming.tree.timing import Timing

LOOSE_BLOCKS = 256  # tiny blocks cost more memory than their rows, so this many are joined


@dataclass
class Buffer:
    position: int = 0  # of the next row to come
    now: float = -np.inf
    start: int = 0  # the position at which the leaf starts
    opened: float | None = None  # the clock when it started
    blocks: list[Summary] = field(default_factory=list)
    edges: list[int] = field(default_factory=list)  # positions at which batches meet
    loose: int = 0  # the last blocks, which have not been joined

    def copy(self) -> Buffer:
        return replace(self, blocks=list(self.blocks), edges=list(self.edges))

    def add(self, length: int, rows: Summary | None, timing: Timing) -> None:
        """Take the next `length` rows of the stream, of which `rows` are those that have weight."""
        self.position += length
        if not timing.timed:
            self.now = self.position - 1.0
        if rows is None:
            return
        self.now = max(self.now, rows.extent.last)
        if self.opened is None:
            self.opened = rows.extent.first
        self.blocks.append(rows)
        self.loose = self.loose + 1 if len(rows.rows) < LOOSE_BLOCKS else 0
        if self.loose == LOOSE_BLOCKS:
            self.blocks[-self.loose :], self.loose = [Summary.join(self.blocks[-self.loose :])], 0

    def leaf_end(self, budget: Budget, timing: Timing) -> int | None:
        """The position at which the leaf ends, once it is complete."""
        end = self.start + budget.leaf_rows(self.start, timing)
        if end <= self.position:
            return end
        aged = timing.timed and self.opened is not None and self.now - self.opened > timing.reach / 4
        return self.position if aged else None

    def leaf(self, end: int) -> Summary | None:
        """The rows before this position."""
        parts = [part for block in self.blocks for part in block.without(range(end, self.position))]
        return Summary.join(parts) if parts else None

    def move_on(self, end: int) -> None:
        """Let go of the rows before this position."""
        self.blocks = [block for block in self.blocks if block.extent.stop > end]
        self.forget(range(self.start, end))
        self.start, self.edges = end, [edge for edge in self.edges if edge > end]
        self.opened = self.now if self.blocks else None

    def forget(self, positions: range) -> None:
        self.blocks, self.loose = [rest for block in self.blocks for rest in block.without(positions)], 0

    def compact(self) -> None:
        """Join blocks until each is over twice as long as the next: few files, and no row is written often."""
        blocks: list[Summary] = []
        while self.blocks:
            run = [self.blocks.pop()]
            rows = len(run[0].rows)
            while self.blocks and len(self.blocks[-1].rows) <= 2 * rows:
                run.append(self.blocks.pop())
                rows += len(run[-1].rows)
            blocks.append(Summary.join(run[::-1]))
        self.blocks, self.loose = blocks[::-1], 0
