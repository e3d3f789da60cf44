"""Everything that a stream knows, and the changes that updates make to it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dask_coreset import runtime
from dask_coreset.core.settings import Settings
from dask_coreset.data import fit_encoding
from dask_coreset.problems.base import Objective
from dask_coreset.streaming.ingest.buffer import Buffer
from dask_coreset.streaming.ingest.intake import Layout
from dask_coreset.streaming.tree.budget import Budget
from dask_coreset.streaming.tree.nodes import NodeStore, Tree
from dask_coreset.streaming.tree.reducer import Reducer
from dask_coreset.streaming.tree.summary import Summary
from dask_coreset.streaming.tree.timing import Timing
from dask_coreset.streaming.tree.workers import Workers


class State:
    """The caller's thread fills the buffer and another grows the tree, which is read only after `settle`."""

    def __init__(self, objective: Objective, settings: Settings, timing: Timing, store: NodeStore | None, client: Any):
        self.objective, self.settings, self.timing = objective, settings, timing
        self.buffer = Buffer()
        self.batches: dict[str, tuple[int, int]] = {}  # by id, where each starts and stops
        self.layout: Layout | None = None  # None, like the tree, while there are no rows
        self.tree: Tree | None = None
        self._store = store
        self._workers = Workers(client)

    def __getstate__(self) -> dict[str, Any]:
        self.settle()
        return vars(self)

    def plant(self, layout: Layout, budget: Budget) -> Tree:
        reducer = Reducer(self.objective, self.settings, self.timing, layout.encoding.spec, budget)
        self.layout, self.tree = layout, Tree(reducer, self._store, self._workers)
        return self.tree

    def take(self, length: int, rows: Summary | None, layout: Layout | None) -> None:
        if self.tree is None and layout is not None:
            self.plant(layout, Budget.of(self.settings.size, layout.shape))
        self.layout = layout
        self.buffer.add(length, rows, self.timing)

    def mark(self, start: int, name: str | None) -> None:
        """Note that the rows from `start` on were one batch."""
        stop = self.buffer.position
        if name is not None:
            self.batches[name] = start, stop
        if (
            self._store is not None
            and self.tree
            and (name is not None or stop - start > self.tree.reducer.budget.piece)
        ):
            self.buffer.edges += [start, stop] if self.buffer.edges[-1:] != [start] else [stop]

    def seal(self) -> None:
        """Hand every complete leaf to the workers. Waiting for the one before keeps memory flat."""
        tree, buffer = self.tree, self.buffer
        while tree is not None and (end := buffer.leaf_end(tree.reducer.budget, self.timing)) is not None:
            leaf, edges = buffer.leaf(end), np.array(buffer.edges, np.int64)
            self._workers.wait()
            buffer.move_on(end)
            if leaf is not None:
                self._workers.grow(partial(tree.add, leaf, edges, buffer.now if self.timing.timed else end - 1.0))

    def settle(self) -> None:
        self._workers.wait()
        if self.tree is not None:
            with runtime.single_threaded():
                self.tree.finish()

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        self.settle()
        buffer, layout, tree = self.buffer.copy(), self.layout, self.tree
        growth = None if tree is None else tree.growth.copy()
        try:
            yield
        except BaseException:
            self._workers.abandon()
            self.buffer, self.layout, self.tree = buffer, layout, tree
            if tree is not None and growth is not None:
                tree.return_to(growth)
            raise

    def forget(self, positions: range) -> None:
        if self.tree is None or self.layout is None:
            return
        with self.all_or_nothing(), runtime.single_threaded():
            self.tree.forget(positions, self.buffer.now)
            self.buffer.forget(positions)
            left = [*self.tree.summaries(), *self.buffer.blocks]
            if left:  # the columns' statistics and categories must not tell of the batch either
                encoding = fit_encoding(self.layout.encoding.spec, self.tree.reducer.profile(left))
                self.layout = replace(self.layout, encoding=encoding)
            else:
                self.layout = self.tree = None

    def select(self, start: float | None, end: float | None) -> list[Summary]:
        """Summaries of the rows in a range of the clock, within the window."""
        self.settle()
        if self.tree is None:
            return []
        edge = self.tree.horizon(self.buffer.now) if self.timing.window else -np.inf
        span = edge if start is None else max(start, edge), np.inf if end is None else end
        # The window's own edge is not looked into on disk, so that a stream's coreset does not depend on its store.
        whole_window = start is None and end is None
        found = self.tree.summaries() if whole_window else list(self.tree.select(*span))
        waiting = [Summary.join(self.buffer.blocks)] if self.buffer.blocks else []
        return [part for summary in (*found, *waiting) for part in summary.between(*span)]

    def close(self) -> None:
        self._workers.close()
