"""The first pass of every loop: count rows and classes, profile the columns and draw a sample."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dask_coreset.core.batch import Array, Batch
from dask_coreset.core.errors import BadRowError, InputError
from dask_coreset.core.facts import Facts
from dask_coreset.core.randomness import keyed_rng
from dask_coreset.core.steps import Chunk, Pass, Step
from dask_coreset.core.weights import present
from dask_coreset.data import DataSource, DataSpec, Encoding, fit_encoding, merge_profiles, profile_rows
from dask_coreset.data.features.verdict import StrayWordError
from dask_coreset.methods.labels import factorize, label_codes, settle_classes
from dask_coreset.summarizers.pool import Pool, chunk_capacity

BLOCK_VALUES = 1 << 19


@dataclass(frozen=True, eq=False)
class View:
    """Prepares raw rows for a problem. Small enough to broadcast."""

    encoding: Encoding
    classes: Array | None

    @property
    def block_rows(self) -> int:
        """Rows to prepare at a time: few enough for the CPU's cache, enough to hide Python's overhead."""
        by_columns = max(2048, min(BLOCK_VALUES // max(self.encoding.width, 1), 16384))
        return by_columns if self.classes is None else max(64, min(by_columns, BLOCK_VALUES // len(self.classes)))

    def prepare(self, batch: Batch) -> Batch:
        batch = self.encoding.encode(batch)
        if self.classes is None or batch.y is None:
            return batch
        return replace(batch, y=self.codes(batch))

    def blocks(self, batch: Batch) -> Iterator[Batch]:
        """A raw batch, prepared a block at a time."""
        if self.classes is not None and batch.y is not None:
            batch = replace(batch, y=self.codes(batch))
        return map(self.encoding.encode, batch.blocks(self.block_rows))

    def codes(self, batch: Batch) -> Array:
        """The class codes of a raw batch. An absent row's label is free to be anything."""
        assert self.classes is not None and batch.y is not None
        codes = label_codes(batch.y, self.classes)
        if len(codes) and codes.min() < 0:
            unknown = np.flatnonzero((codes < 0) & (batch.weights > 0))
            if len(unknown):
                label = batch.y[unknown[:1]].tolist()[0]
                raise BadRowError(f"the label {label!r} is not one of the known classes", int(batch.index[unknown[0]]))
            codes = np.maximum(codes, 0)
        return codes

    def restore(self, batch: Batch) -> Batch:
        """A prepared batch with the input's labels in place of their codes."""
        return batch if self.classes is None or batch.y is None else replace(batch, y=self.classes[batch.y])


@dataclass(frozen=True, eq=False)
class Survey:
    view: View
    facts: Facts
    chunk_rows: Array  # rows in each chunk, absent ones included
    present: int  # rows of positive weight
    passes: int = 1  # that it took by itself; 0 if it shared one with the first round


@dataclass(frozen=True, eq=False)
class Census:
    """The survey's summary of some chunks."""

    chunk_rows: Array
    classes: Array | None
    sizes: Array  # each class's weight and its rows
    profile: Any
    pool: Pool

    @property
    def present(self) -> int:
        return int(self.sizes[:, 1].sum())


@dataclass(frozen=True, eq=False)
class SurveyScan:
    spec: DataSpec
    encoding: Encoding | None  # if it is known already
    classifies: bool
    capacity: int
    seed: int
    total_rows: int | None = None
    as_words: tuple[str, ...] = ()

    def summarize(self, chunk: Chunk) -> Census:
        batch = chunk.batch
        profile = None if self.encoding else profile_rows(self.spec, batch, self.as_words)
        batch = present(batch)
        codes, classes, sizes = None, None, np.array([[batch.weights.sum(), len(batch)]])
        if self.classifies and batch.y is not None:
            codes, classes = factorize(batch.y)
            sizes = np.column_stack([np.bincount(codes, each, len(classes)) for each in (batch.weights, None)])
        capacity = chunk_capacity(self.capacity, len(chunk.batch), self.total_rows)
        # Rare classes tell a first fit the most, so they are drawn more often.
        scores = (
            None if codes is None or not len(batch) else (1 / (sizes[:, 0] / sizes[:, 0].sum() + 0.005)).take(codes)
        )
        pool = Pool.draw(batch, scores, codes, capacity, keyed_rng(self.seed, "survey", chunk.number))
        return Census(np.array([len(chunk.batch)]), classes, sizes, profile, pool)

    def merge(self, summaries: Sequence[Census]) -> Census:
        pool = Pool.concat([summary.pool for summary in summaries])
        filled = [summary for summary in summaries if summary.present] or summaries[:1]
        sizes = np.concatenate([summary.sizes for summary in filled])
        classes, strata = None, None
        if self.classifies and pool.rows.y is not None:
            codes, classes = factorize(np.concatenate([s.classes for s in filled if s.classes is not None]))
            sizes = np.column_stack([np.bincount(codes, each, len(classes)) for each in sizes.T])
            strata = label_codes(pool.rows.y, classes)
        else:
            sizes = sizes.sum(axis=0, keepdims=True)
        return Census(
            np.concatenate([summary.chunk_rows for summary in summaries]),
            classes,
            sizes,
            None if self.encoding else merge_profiles(self.spec, [summary.profile for summary in summaries]),
            pool.trim(self.capacity, strata),
        )


def survey(
    source: DataSource, then: Callable[[Survey, Batch], Step], *, classifies: bool, sample_rows: int, seed: int
) -> Pass:
    """The survey pass. `then` gets its findings and a prepared, weighted sample that holds every class."""
    scan = SurveyScan(source.spec, source.encoding, classifies, sample_rows, seed, source.rows)
    return survey_pass(scan, source.no_rows, then)


def survey_pass(scan: SurveyScan, no_rows: str, then: Callable[[Survey, Batch], Step]) -> Pass:
    return Pass("survey of categories" if scan.as_words else "survey", scan, partial(_conclude, scan, no_rows, then))


def _conclude(scan: SurveyScan, no_rows: str, then: Callable[[Survey, Batch], Step], census: Census) -> Step:
    try:
        found, sample = findings(scan, no_rows, census)
    except StrayWordError as error:
        if scan.as_words or not error.uncounted:
            raise
        return survey_pass(replace(scan, as_words=error.uncounted), no_rows, then)
    return then(found, sample)


def findings(scan: SurveyScan, no_rows: str, census: Census) -> tuple[Survey, Batch]:
    """What a census says, and its sample. `no_rows` is the cause to name if none of the rows counts."""
    if not census.present:
        raise InputError(no_rows if census.chunk_rows.sum() else "the input has no rows")
    encoding = scan.encoding or fit_encoding(scan.spec, census.profile)
    classes, (masses, counts) = census.classes, census.sizes.T.copy()
    if census.classes is not None:
        (classes, masses), (_, counts) = (settle_classes(encoding, census.classes, each) for each in (masses, counts))
    # Rows that come with their encoding stand for others, so their number means nothing.
    view, facts = View(encoding, classes), Facts(encoding.width, masses, classes, None if scan.encoding else counts)
    found = Survey(view, facts, census.chunk_rows, census.present, 2 if scan.as_words else 1)
    sample = view.prepare(census.pool.weighted())
    return found, sample if len(sample) == census.present else facts.rescale(sample, masses)
