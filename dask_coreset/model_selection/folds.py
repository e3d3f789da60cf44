"""Cross-validation's splits as atoms: groups of rows that play the same part in each split.

A pass summarizes each atom once, and the training or test side of any split is a union of atoms.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from dask_coreset.core.batch import Array, Batch
from dask_coreset.core.errors import InputError
from dask_coreset.core.steps import Chunk, Done, Pass, Scan, Step
from dask_coreset.core.tables import decoded
from dask_coreset.methods.labels import label_codes
from dask_coreset.methods.survey import Survey, View

# Overlapping splits, such as ShuffleSplit's, multiply the atoms. Past this many, a new layer of atoms begins.
LAYER_ATOMS = 32
_TRAIN, _TEST = 1, 2


@dataclass(frozen=True, eq=False)
class Folds(ABC):
    train: Array  # splits x atoms: whether the split trains on the atom
    test: Array
    everything: Array  # a mask of atoms that together hold each row once
    shares: Array  # each atom's share of the rows

    @abstractmethod
    def layers(self, chunk: Chunk, view: View) -> Iterable[Array]:
        """For each layer, the atom of each of the chunk's rows."""

    def cut(self, chunk: Chunk, view: View) -> Iterator[tuple[int, Batch]]:
        """Each atom that has rows in the chunk, with those raw rows."""
        for atoms in self.layers(chunk, view):
            for atom in np.flatnonzero(np.bincount(atoms)):
                rows = np.flatnonzero(atoms == atom)
                yield int(atom), chunk.batch if len(rows) == len(atoms) else chunk.batch.take(rows)


@dataclass(frozen=True, eq=False)
class RankedFolds(Folds):
    """The folds of `KFold`, or for classes of `StratifiedKFold`, from counts alone."""

    bounds: Array  # classes x (folds + 1): the ranks within each class at which the folds start
    offsets: Array  # chunks x classes: the rows of each class before the chunk

    @classmethod
    def of(cls, count: int, found: Survey, listings: Sequence[ChunkLabels]) -> RankedFolds:
        if found.present < count:
            raise InputError(f"cv={count} needs at least {count} rows, but there are n_samples={found.present}")
        counts = np.zeros((len(listings), len(found.facts.masses)), np.int64)
        seen: list[int] = []
        for row, listing in zip(counts, listings, strict=True):
            classes = found.view.classes
            codes = np.arange(len(listing.counts)) if classes is None else label_codes(listing.labels, classes)
            row[codes] = listing.counts
            seen += codes.tolist()
        # scikit-learn lines the classes up in order of appearance and deals their rows out to the folds in turn.
        order = list(dict.fromkeys(seen))
        ends = np.r_[0, counts.sum(axis=0)[order].cumsum()]
        dealt = np.diff((ends[:, None] + count - 1 - np.arange(count)) // count, axis=0)[np.argsort(order)]
        test = np.eye(count, dtype=bool)
        bounds = np.pad(dealt.cumsum(axis=1), ((0, 0), (1, 0)))
        return cls(~test, test, np.ones(count, bool), np.full(count, 1 / count), bounds, counts.cumsum(axis=0) - counts)

    def layers(self, chunk: Chunk, view: View) -> Iterable[Array]:
        batch = chunk.batch
        codes = np.where(batch.weights > 0, 0 if view.classes is None else view.codes(batch), -1)
        atoms = np.zeros(len(batch), np.intp)
        for code, (bounds, offset) in enumerate(zip(self.bounds, self.offsets[chunk.number], strict=True)):
            rows = np.flatnonzero(codes == code)
            atoms[rows] = np.arange(len(bounds) - 1).repeat(np.diff(np.clip(bounds - offset, 0, len(rows))))
        return [atoms]


@dataclass(frozen=True, eq=False)
class ListedFolds(Folds):
    """Any splits, at the cost of a small integer for each row and layer."""

    atoms: Array  # layers x rows
    starts: Array  # each chunk's first position

    @classmethod
    def of(cls, splits: Iterable[tuple[Any, Any]], chunk_rows: Array) -> ListedFolds:
        rows = int(chunk_rows.sum())
        layers = [(np.zeros(rows, np.uint8), np.zeros((0, 1), np.uint8))]
        for number, (train, test) in enumerate(splits):
            roles = _roles(number, train, test, rows)
            refined = _refine(*layers[-1], roles)
            if refined[1].shape[1] > LAYER_ATOMS:
                layers.append(_refine(np.zeros(rows, np.uint8), np.zeros((0, 1), np.uint8), roles))
            else:
                layers[-1] = refined
        if not len(layers[0][1]):
            raise InputError("cv gave no splits")
        roles = block_diag(*(table for _, table in layers))
        firsts = np.cumsum([0, *(table.shape[1] for _, table in layers)])
        kind = np.min_scalar_type(firsts[-1])
        return cls(
            roles & _TRAIN > 0,
            roles & _TEST > 0,
            np.arange(firsts[-1]) < firsts[1],
            np.concatenate([np.bincount(atoms) for atoms, _ in layers]) / rows,
            np.array([(atoms + first).astype(kind) for (atoms, _), first in zip(layers, firsts, strict=False)]),
            chunk_rows.cumsum() - chunk_rows,
        )

    def layers(self, chunk: Chunk, view: View) -> Iterable[Array]:
        start = self.starts[chunk.number]
        return self.atoms[:, start : start + len(chunk.batch)]


def _roles(number: int, train: Any, test: Any, rows: int) -> Array:
    """Each row's part in one split."""
    roles = np.zeros(rows, np.uint8)
    for role, name, given in ((_TRAIN, "training", np.asarray(train)), (_TEST, "test", np.asarray(test))):
        positions = np.flatnonzero(given) if given.dtype == bool else given
        if not len(positions):
            raise InputError(f"split {number} has no {name} rows")
        if positions.max() >= rows:
            raise InputError(f"split {number} names row {positions.max()}, but the data has {rows} rows")
        roles[positions] |= role
        if np.count_nonzero(roles & role) < len(positions):
            raise InputError(f"split {number} repeats some of its {name} rows, which a search on coresets cannot do")
    return roles


def _refine(atoms: Array, table: Array, roles: Array) -> tuple[Array, Array]:
    """A layer's atoms, and its table of splits x atoms, with one more split."""
    keys = 4 * atoms + roles
    used = np.flatnonzero(np.bincount(keys))
    renumbered = np.zeros(used[-1] + 1, np.uint8)
    renumbered[used] = np.arange(len(used))
    return renumbered[keys], np.vstack([table[:, used // 4], (used % 4).astype(np.uint8)])


@dataclass(frozen=True, eq=False)
class ChunkLabels:
    """What the folds need to know of one chunk."""

    labels: Array  # its classes, in order of appearance
    counts: Array  # its present rows, by class
    y: Array | None  # every target and group, for a splitter only
    groups: Array | None


@dataclass(frozen=True, eq=False)
class LabelScan:
    """The survey, and beside it the labels of each chunk."""

    survey: Scan
    classifies: bool
    keep_targets: bool
    group_column: str | None

    def summarize(self, chunk: Chunk) -> tuple[Any, list[ChunkLabels]]:
        batch, groups = chunk.batch, None
        present = batch.weights > 0
        labels, counts = np.zeros(0), np.array([np.count_nonzero(present)])
        if self.classifies and batch.y is not None:
            codes, labels = pd.factorize(batch.y[present])
            counts = np.bincount(codes)
        if self.group_column is not None:
            if batch.table is None or self.group_column not in batch.table.column_names:
                raise InputError(f"groups={self.group_column!r} is not the name of a column")
            groups = decoded(batch.table[self.group_column]).to_pandas().to_numpy()
        y = np.array(batch.y) if self.keep_targets and batch.y is not None else None
        return self.survey.summarize(chunk), [ChunkLabels(labels, counts, y, groups)]

    def merge(self, summaries: Sequence[tuple[Any, list[ChunkLabels]]]) -> tuple[Any, list[ChunkLabels]]:
        listings = [listing for _, own in summaries for listing in own]
        return self.survey.merge([census for census, _ in summaries]), listings


def with_labels(survey: Pass, *, classifies: bool, keep_targets: bool, group_column: str | None) -> Pass:
    """A survey that ends in `Done(result)`, made to end in `Done((result, listings))`."""
    scan = LabelScan(survey.scan, classifies, keep_targets, group_column)
    return replace(survey, scan=scan, then=partial(_beside_labels, survey))


def _beside_labels(survey: Pass, summary: tuple[Any, list[ChunkLabels]]) -> Step:
    step = survey.then(summary[0])
    if isinstance(step, Done):
        return Done((step.result, summary[1]))
    return replace(step, then=lambda census: _beside_labels(step, (census, summary[1])))
