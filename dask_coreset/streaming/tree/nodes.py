"""The merge-reduce tree. Its shape follows from the rows' counts and times alone, never from timing."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

import numpy as np

from dask_coreset.core.batch import Array
from dask_coreset.store.stream import new_key
from dask_coreset.streaming.tree.reducer import Reducer, ReferenceTracker
from dask_coreset.streaming.tree.summary import Extent, Summary
from dask_coreset.streaming.tree.workers import Workers

ARITY = 4


class NodeStore(Protocol):
    """Where a stored stream keeps summaries. What is put there never changes."""

    def put(self, key: str, summaries: Sequence[Summary]) -> None: ...

    def get(self, key: str) -> list[Summary]: ...


@dataclass(frozen=True, eq=False)
class Node:
    key: str  # of its summary, which for a stored leaf is followed by its pieces
    level: int
    extent: Extent
    capacity: int
    whole: bool
    children: tuple[Node, ...] = ()  # only on a stored stream

    def keys(self) -> Iterator[str]:
        yield self.key
        for child in self.children:
            yield from child.keys()


@dataclass
class Growth:
    """All that changes as a tree grows."""

    roots: dict[int, tuple[Node, ...]] = field(default_factory=dict)  # by bucket of the clock, oldest first
    summaries: dict[str, Summary] = field(default_factory=dict)  # of the roots
    tracker: ReferenceTracker = field(default_factory=ReferenceTracker)

    def copy(self) -> Growth:
        return Growth(dict(self.roots), dict(self.summaries), replace(self.tracker))


class Tree:
    """Nodes get their place at once and their rows later, so that leaves can be summarized in parallel meanwhile."""

    def __init__(self, reducer: Reducer, store: NodeStore | None, workers: Workers) -> None:
        self.reducer = reducer
        self.growth = Growth()
        self._store = store
        self._workers = workers
        self._unfinished: deque[tuple[str, Callable[[], list[Summary]], Sequence[Node]]] = deque()

    @property
    def roots(self) -> list[Node]:
        return [node for _, nodes in sorted(self.growth.roots.items()) for node in nodes]

    def add(self, rows: Summary, edges: Array, now: float) -> None:
        """Take in a whole summary of the latest rows. `edges` are the positions at which their batches meet."""
        timing = self.reducer.timing
        self.expire(now)
        for live in rows.between(self.horizon(now), np.inf):
            for leaf in live.split(timing.buckets(live.clock)) if timing.window else [live]:
                self._add_leaf(leaf, None if self._store is None else edges, now)
                self.finish(self._workers.ahead)

    def finish(self, but: int = 0) -> None:
        """Wait until all nodes but the last few have their rows."""
        while len(self._unfinished) > but:
            key, make, parts = self._unfinished[0]
            self.growth.summaries[key] = self._keep(key, make())
            self._unfinished.popleft()
            for part in parts:
                del self.growth.summaries[part.key]

    def return_to(self, growth: Growth) -> None:
        self._unfinished.clear()
        self.growth = growth

    def horizon(self, now: float) -> float:
        """The earliest reading of the clock that is still in the stream."""
        return float(np.nextafter(now - self.reducer.timing.reach, np.inf))

    def expire(self, now: float) -> None:
        expired = [node for node in self.roots if node.extent.last < self.horizon(now)]
        if expired:
            self.finish()
            self._replace(lambda node: None if node in expired else node)

    def select(self, start: float, end: float) -> Iterator[Summary]:
        """Summaries of the rows in this range of the clock, as far as they can be told from the others."""

        def descend(node: Node) -> Iterator[Summary]:
            if node.whole or node.extent.within(start, end):
                yield from self._summary(node).between(start, end)
            elif node.children:
                for child in node.children:
                    if child.extent.meets(start, end):
                        yield from descend(child)
            elif self._store is not None:
                for piece in self._pieces(node):
                    yield from piece.between(start, end)

        for node in self.roots:
            if node.extent.meets(start, end):
                yield from descend(node)

    def summaries(self) -> list[Summary]:
        return [self._summary(node) for node in self.roots]

    def forget(self, positions: range, now: float) -> None:
        """Rebuild the branches that hold one batch, from their other children and the other batches' pieces."""

        def remains(node: Node) -> list[Summary]:
            if not node.extent.holds(positions):
                return [self._summary(node)]
            if node.children:
                return [summary for child in node.children for summary in remains(child)]
            return [rest for piece in self._pieces(node) for rest in piece.without(positions)]

        def rebuild(node: Node) -> Node | None:
            if not node.extent.holds(positions):
                return node
            children = tuple(child for child in map(rebuild, node.children) if child is not None)
            parts = [self._summary(child) for child in children] if node.children else remains(node)
            parts = [part for part in parts if part.extent.last >= self.horizon(now)]
            if not parts:
                return None
            summary = self.reducer.shrink(parts, node.capacity, tracker.current(self.reducer), now)
            key = new_key()
            self.growth.summaries[key] = self._keep(key, [summary] if children or summary.whole else [summary, *parts])
            return Node(
                key, node.level, summary.extent, node.capacity, summary.whole, () if summary.whole else children
            )

        # The old reference was solved on the batch too, and its sample has rows of it.
        tracker = self.growth.tracker = ReferenceTracker()
        left = [summary for node in self.roots for summary in remains(node)]
        if not all(node.whole for node in self.roots) and any(s.extent.last >= self.horizon(now) for s in left):
            tracker.renew(self.reducer, left, now, positions.start)
        self._replace(rebuild)

    def _add_leaf(self, leaf: Summary, edges: Array | None, now: float) -> None:
        timing = self.reducer.timing
        extents = [leaf.extent, *(node.extent for node in self.roots)]
        total = sum(extent.count * timing.decay(now - extent.last) for extent in extents)

        def plant(level: int, parts: Sequence[Node], extent: Extent) -> Node:
            capacity = self.reducer.budget.capacity(extent.count * timing.decay(now - extent.last) / total)
            whole = extent.count <= capacity and all(part.whole for part in parts)
            children = () if whole or self._store is None else tuple(parts)
            return Node(new_key(), level, extent, capacity, whole, children)

        bucket = int(timing.buckets(leaf.extent.first))
        node = first = plant(0, (), leaf.extent)
        nodes, merges = (*self.growth.roots.get(bucket, ()), node), []
        while len(nodes) >= ARITY and nodes[-ARITY].level == node.level:
            parts = nodes[-ARITY:]
            node = plant(node.level + 1, parts, Extent.union(part.extent for part in parts))
            nodes = (*nodes[:-ARITY], node)
            merges.append((node, parts))

        tracker = self.growth.tracker
        if tracker.outdated_by(self.reducer, leaf, now):
            self.finish()
            if node.whole and first.whole:
                tracker = self.growth.tracker = ReferenceTracker()
            else:
                tracker.renew(self.reducer, [*self.summaries(), leaf], now, leaf.extent.stop)
        reference = tracker.current(self.reducer)

        def merge(parts: Sequence[Node], capacity: int) -> list[Summary]:
            return [self.reducer.shrink([self._summary(part) for part in parts], capacity, reference, now)]

        summarize = partial(self.reducer.summarize_leaf, leaf, first.capacity, reference, now, edges)
        self._unfinished.append((first.key, summarize if first.whole else self._workers.leaves.start(summarize), ()))
        self._unfinished.extend((parent.key, partial(merge, parts, parent.capacity), parts) for parent, parts in merges)
        self.growth.roots[bucket] = nodes

    def _replace(self, change: Callable[[Node], Node | None]) -> None:
        growth = self.growth
        changed = {bucket: tuple(filter(None, map(change, nodes))) for bucket, nodes in growth.roots.items()}
        growth.roots = {bucket: nodes for bucket, nodes in changed.items() if nodes}
        growth.summaries = {node.key: self._summary(node) for node in self.roots}

    def _keep(self, key: str, summaries: list[Summary]) -> Summary:
        if self._store is not None:
            self._store.put(key, summaries)
        return summaries[0]

    def _summary(self, node: Node) -> Summary:
        if node.key in self.growth.summaries:
            return self.growth.summaries[node.key]
        assert self._store is not None
        return self._store.get(node.key)[0]

    def _pieces(self, leaf: Node) -> list[Summary]:
        assert self._store is not None
        return [self._summary(leaf)] if leaf.whole else self._store.get(leaf.key)[1:]
