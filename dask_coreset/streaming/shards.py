"""One of several builds that share an input between them, and whose coresets `merge` joins.

A shard takes chunks from all over the input, so that it looks like the whole even if the rows are sorted. Its
solution is then near the whole's, which is what makes the merged coreset accurate.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from dask_coreset.core.batch import Array, Batch, row_ids, split_row_id
from dask_coreset.core.errors import BadRowError, InputError
from dask_coreset.core.randomness import keyed_rng
from dask_coreset.core.settings import Settings
from dask_coreset.core.source import Part, Reader
from dask_coreset.data import DataSource
from dask_coreset.problems.base import Objective
from dask_coreset.results import Coreset
from dask_coreset.streaming.finishing import Build, build_even_unsolved

SMALL_BYTES = 256 << 20  # every shard reads all of an input that is no larger, and takes its share of the rows


@dataclass(frozen=True, eq=False)
class _ShardReader:
    """Of each chunk it keeps one of `ways` random shares of the rows. The others stay in place, with no weight."""

    whole: Reader
    shares: Sequence[tuple[int, int]]  # for each of the shard's chunks, its number in the input and which share
    ways: int

    def read(self, part: Part, chunk: int, needed: Sequence[Any], scratch: Path | None) -> Batch:
        batch = self.whole.read(part, chunk, needed, scratch)
        if self.ways == 1:
            return batch
        number, share = self.shares[chunk]
        # Not the build's seed: shards must agree on the split whatever seeds they have.
        mine = keyed_rng(0, "shard", number).permutation(len(batch)) % self.ways == share
        return batch.with_weights(batch.weights * mine)


@dataclass(frozen=True, eq=False, kw_only=True)
class _ShardSource(DataSource):
    whole: DataSource
    chunks: Sequence[int]

    def locate(self, error: BadRowError) -> InputError:
        chunk, row = split_row_id(error.row_id)
        return self.whole.locate(BadRowError(error.fault, int(row_ids(self.chunks[chunk], 1)[0]) + row))


def build_shard(
    source: DataSource,
    objective: Objective,
    settings: Settings,
    *,
    shard: tuple[int, int],
    run: Build,
) -> Coreset:
    """The coreset of shard `i` of `n`, counted from 0. `run` is the ordinary build."""
    number, count = _checked(shard)
    # A Dask collection may give each shard its rows in another order, so its blocks stay whole if they can.
    small = not source.graph and sum(part.nbytes for part in source.parts) <= SMALL_BYTES
    ways = count if small else -(-count // len(source.parts))
    shares = [divmod(unit, ways) for unit in range(number, len(source.parts) * ways, count)]
    chunks = [chunk for chunk, _ in shares]
    reader, identity = _ShardReader(source.reader, shares, ways), partial(_identity, source, number, count)
    own: dict[str, Any] = {"parts": [source.parts[chunk] for chunk in chunks], "reader": reader, "identity": identity}
    mine = _ShardSource(**vars(source) | own, whole=source, chunks=chunks)
    coreset = build_even_unsolved(run, mine, objective, settings)
    assert coreset.chunk_rows is not None
    record = {"number": number, "count": count, "input": _fingerprint(source), "chunks": chunks}
    record |= {"chunk_rows": coreset.chunk_rows.tolist(), "placed": source.rows is not None}
    coreset = replace(coreset, ranking=None, provenance={**coreset.provenance, "shard": record})
    if source.rows is None:  # until the shards meet, nobody knows how many rows the others' chunks have
        return coreset
    index = _place(coreset.indices, record, np.array([part.rows for part in source.parts]))
    return replace(coreset, rows=replace(coreset.rows, index=index))


def place_shards(coresets: Sequence[Coreset]) -> tuple[list[Array], int]:
    """Each shard's positions in the whole input, and that input's rows. Refuses all but one complete set."""
    records = [coreset.provenance.get("shard") for coreset in coresets]
    shards: list[dict[str, Any]] = [record for record in records if record is not None]
    if len(shards) < len(records):
        raise InputError("some of the coresets are shards and some are not; merge the shards first")
    counts = sorted({shard["count"] for shard in shards})
    if len(counts) > 1:
        raise InputError(f"the shards come from different splits: into {' and '.join(map(str, counts))}")
    if len({shard["input"] for shard in shards}) > 1:
        raise InputError(
            "the shards were built from different inputs, from one that changed or was read otherwise, or by different "
            "releases"
        )
    given = np.bincount([shard["number"] for shard in shards], minlength=counts[0])
    for fault, numbers in (("given twice", np.flatnonzero(given > 1)), ("missing", np.flatnonzero(given == 0))):
        if len(numbers):
            names = ", ".join(f"{number}/{counts[0]}" for number in numbers[:20])
            raise InputError(f"shard {names} is {fault}" if len(numbers) == 1 else f"shards {names} are {fault}")
    rows_of = {chunk: rows for s in shards for chunk, rows in zip(s["chunks"], s["chunk_rows"], strict=True)}
    chunk_rows = np.array([rows_of[chunk] for chunk in range(len(rows_of))])
    placed = [
        coreset.indices if shard["placed"] else _place(coreset.indices, shard, chunk_rows)
        for coreset, shard in zip(coresets, shards, strict=True)
    ]
    return placed, int(chunk_rows.sum())


def _place(index: Array, shard: dict[str, Any], chunk_rows: Array) -> Array:
    """Positions in the input, from positions in the shard's own chunks."""
    ends = np.cumsum(shard["chunk_rows"])
    own = np.searchsorted(ends, index, side="right")
    starts = (chunk_rows.cumsum() - chunk_rows)[shard["chunks"]]
    return index + (starts - (ends - shard["chunk_rows"]))[own]


def _checked(shard: Any) -> tuple[int, int]:
    pair = isinstance(shard, tuple | list) and len(shard) == 2 and all(isinstance(part, Integral) for part in shard)
    if not (pair and 0 <= shard[0] < shard[1]):
        raise InputError(f"shard must be (i, n) with i from 0 to n - 1; got {shard!r}")
    return int(shard[0]), int(shard[1])


def _identity(source: DataSource, number: int, count: int) -> dict[str, Any]:
    return {**source.identity(), "shard": f"{number}/{count}"}


def _fingerprint(source: DataSource) -> str:
    return hashlib.sha256(json.dumps([source.identity(), len(source.parts)], sort_keys=True).encode()).hexdigest()
