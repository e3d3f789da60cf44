"""The pass of the working-set loop: score every row, and bring back the worst of each simplex."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dask_coreset.core.batch import Array, Batch
from dask_coreset.core.steps import Chunk
from dask_coreset.frank_wolfe.engine.duals import RowProblem, Scorer
from dask_coreset.frank_wolfe.engine.reading import prepared, prepared_blocks
from dask_coreset.methods.survey import View


@dataclass(frozen=True, eq=False)
class Violators:
    vertices: Batch  # in the input's order
    scores: Array
    finite: bool  # whether every row's score was a number


@dataclass(frozen=True, eq=False)
class ViolatorScan:
    problem: RowProblem
    model: Scorer
    support: Array  # the ids of the vertices that have weight, whose scores the loop knows better
    view: View | None
    count: int  # for each simplex

    def summarize(self, chunk: Chunk) -> Violators:
        return self.find(chunk.batch)

    def find(self, batch: Batch) -> Violators:
        floors = np.full(self.problem.simplices, -np.inf)  # each has `count` scores above it, so lower ones can go
        found = [(np.zeros(0, np.intp), np.zeros(0), np.zeros(0, np.intp))]  # positions, scores and simplices
        seen, finite = 0, True
        for block in prepared_blocks(batch, self.view):
            scores, groups = self._score(block)
            finite = finite and bool(scores.max() < np.inf)
            above = floors[0] if groups is None else floors[groups]
            near = (scores > above).nonzero()[0] if seen else self._worst(scores, groups)
            found.append((near + seen, scores[near], np.zeros(len(near), np.intp) if groups is None else groups[near]))
            if not seen or sum(len(part[0]) for part in found) > 3 * self.count * len(floors):
                found = [self._thin(found, floors)]
            seen += len(scores)
        kept, scores, _ = self._thin(found, floors)
        return Violators(self._vertices(batch, kept, seen // max(len(batch), 1)), scores, finite)

    def _thin(self, found: list[tuple[Array, Array, Array]], floors: Array) -> tuple[Array, Array, Array]:
        """The worst of what was found. The floors rise to match."""
        places, scores, groups = map(np.concatenate, zip(*found, strict=True))
        kept = self._worst(scores, groups if len(floors) > 1 else None)
        places, scores, groups = places[kept], scores[kept], groups[kept]
        for group in range(len(floors)):
            if len(own := scores[groups == group]) == self.count:
                floors[group] = own.min()
        return places, scores, groups

    def _vertices(self, batch: Batch, places: Array, copies: int) -> Batch:
        """The vertices at these positions, where each row has `copies` of them. Few rows are cheap to prepare again."""
        if copies <= 1:
            return self.problem.vertices(prepared(batch.take(places), self.view))
        rows, row = np.unique(places // copies, return_inverse=True)
        return self.problem.vertices(prepared(batch.take(rows), self.view)).take(row * copies + places % copies)

    def merge(self, summaries: Sequence[Violators]) -> Violators:
        vertices = Batch.concat([summary.vertices for summary in summaries])
        scores = np.concatenate([summary.scores for summary in summaries])
        kept = self._worst(scores, self.problem.groups(vertices))
        return Violators(vertices.take(kept), scores[kept], all(summary.finite for summary in summaries))

    def _score(self, block: Batch) -> tuple[Array, Array | None]:
        vertices = self.problem.vertices(block)
        scores = self.model.scores(vertices.X, vertices.y)
        if self.view is not None and not vertices.weights.all():
            scores[vertices.weights == 0] = -np.inf
        first, stop = self.support.searchsorted([vertices.index[0], vertices.index[-1] + 1])
        scores[vertices.index.searchsorted(self.support[first:stop])] = -np.inf
        return scores, self.problem.groups(vertices)

    def _worst(self, scores: Array, groups: Array | None) -> Array:
        if groups is None:
            return highest(scores, self.count)
        members = [np.flatnonzero(groups == group) for group in range(self.problem.simplices)]
        return np.sort(np.concatenate([each[highest(scores[each], self.count)] for each in members]))


def highest(scores: Array, count: int) -> Array:
    """The positions, in order, of the `count` highest scores above minus infinity."""
    floor = np.partition(scores, -count)[-count] if len(scores) > count else -np.inf
    chosen = scores > floor
    if floor > -np.inf:  # ties go to the first rows, so the choice does not depend on how rows are chunked
        chosen[(scores == floor).nonzero()[0][: count - np.count_nonzero(chosen)]] = True
    return chosen.nonzero()[0]
