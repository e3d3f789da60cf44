"""The loss matrix in Zarr. The block `<first column>/<first chunk>` is an array that one task writes in one pass."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import google_crc32c
import numpy as np

from dask_coreset.core.batch import Array
from dask_coreset.core.errors import StoreError
from dask_coreset.store.folder import Folder
from dask_coreset.store.manifest import LOSSES, METADATA, read_attributes, read_manifest, write_attributes

_DTYPES = {"float32": "<f4", "float64": "<f8"}
_CHUNK = "c.0.0"
_ARRAY = {
    "zarr_format": 3,
    "node_type": "array",
    "fill_value": "NaN",
    "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
    "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}],
}


def write_block(block: Folder, pieces: Sequence[Array]) -> None:
    """Store the losses of neighbouring chunks as a Zarr array of one chunk, in the precision that they come in.

    Zarr's own writer holds the GIL for milliseconds an array, which is a quarter of a pass.
    """
    losses = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
    values = losses.astype(_DTYPES[losses.dtype.name], copy=False).tobytes()
    rows, columns = losses.shape
    metadata = {
        **_ARRAY,
        "shape": [rows, columns],
        "data_type": losses.dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [max(rows, 1), columns]}},
        # xarray wants one length for each name in a group, whose arrays are different rows.
        "dimension_names": [f"row_{block.url.rpartition('/')[2]}", "query"],
        "attributes": {"chunk_rows": [len(piece) for piece in pieces]},
    }
    block.write(_CHUNK, values + google_crc32c.value(values).to_bytes(4, "little"))
    block.write(METADATA, json.dumps(metadata).encode())


def read_block(block: Folder, columns: int) -> list[Array] | None:
    """Each chunk's losses, or None if the block is missing or damaged.

    Zarr's own reader takes a lost file for fill values, and is too slow for a loop that reads each block every round.
    """
    metadata, content = block.read(METADATA), block.read(_CHUNK) or b""
    values, checksum = content[:-4], int.from_bytes(content[-4:], "little")
    if google_crc32c.value(values) != checksum:
        return None
    try:
        array = json.loads(metadata or b"")
        rows = array["attributes"]["chunk_rows"]
        losses = np.frombuffer(values, _DTYPES[array["data_type"]]).reshape(sum(rows), columns)
    except (ValueError, KeyError, TypeError):
        return None
    return [losses[end - count : end] for count, end in zip(rows, accumulate(rows), strict=True)]


@dataclass(eq=False)
class TaskLosses:
    """The rows of the loss matrix that belong to one task's chunks. Writes wait in memory until `flush`."""

    matrix: Folder
    chunks: range
    _written: dict[int, dict[int, Array]] = field(default_factory=dict)
    _stored: dict[int, list[Array] | None] = field(default_factory=dict)

    def write(self, chunk: int, first: int, losses: Array) -> None:
        self._written.setdefault(first, {})[chunk] = losses

    def read(self, chunk: int, first: int, count: int) -> Array | None:
        if first not in self._stored:
            self._stored[first] = read_block(self._block(first), count)
        pieces = self._stored[first]
        return None if pieces is None else pieces[chunk - self.chunks.start]

    def holds(self, columns: range) -> bool:
        return not columns or read_block(self._block(columns.start), len(columns)) is not None

    def flush(self) -> None:
        for first, pieces in self._written.items():
            no_rows = next(iter(pieces.values()))[:0]
            write_block(self._block(first), [pieces.get(chunk, no_rows) for chunk in self.chunks])

    def _block(self, first: int) -> Folder:
        return self.matrix / first / self.chunks.start


@dataclass(frozen=True, eq=False)
class ChunkLosses:
    """One chunk's part of its task's losses."""

    task: TaskLosses
    chunk: int

    def write(self, first: int, losses: Array) -> None:
        self.task.write(self.chunk, first, losses)

    def read(self, first: int, count: int) -> Array | None:
        return self.task.read(self.chunk, first, count)


def commit_matrix(matrix: Folder, bands: Sequence[tuple[int, int]], blocks: Sequence[range]) -> None:
    """Record each band's first chunk and rows, and each block's columns. Readers see no block before this."""
    for block in blocks[-1:]:
        write_attributes(matrix / block.start, {})
    write_attributes(matrix, {"bands": bands, "blocks": [(block.start, len(block)) for block in blocks]})


def is_intact(store: Folder, columns: int) -> bool:
    """Whether a store's loss matrix has this many columns, and no block that is missing or damaged."""
    record = read_attributes(store / LOSSES) or {"blocks": []}
    return sum(count for _, count in record["blocks"]) == columns and all(
        read_block(store / LOSSES / first / chunk, count) is not None
        for first, count in record["blocks"]
        for chunk, rows in record["bands"]
        if rows
    )


def open_loss_matrix(store: Any, storage_options: dict[str, Any] | None = None) -> Any:
    """The losses that a build stored, as a lazy Dask array of rows x queries.

    Rows are in the input's order, and column j holds the unweighted losses of `coreset.queries[j]`.
    """
    import dask.array as da

    folder = Folder.at(store, storage_options)
    if read_manifest(folder) is None:
        raise StoreError(f"there is no store at {folder}")
    record = read_attributes(folder / LOSSES)
    if record is None:
        raise StoreError(f"{folder} holds no finished pass; run its build again to go on")
    bands, blocks = record["bands"], record["blocks"]
    chunks = (tuple(rows for _, rows in bands), tuple(count for _, count in blocks))
    if not blocks:
        return da.zeros((sum(chunks[0]), 0))
    return da.map_blocks(_load, folder / LOSSES, record=record, chunks=chunks, meta=np.zeros((0, 0)))


def _load(matrix: Folder, record: dict[str, Any], block_id: tuple[int, int]) -> Array:
    (chunk, rows), (first, count) = record["bands"][block_id[0]], record["blocks"][block_id[1]]
    block = matrix / first / chunk
    pieces = read_block(block, count) if rows else [np.zeros((0, count))]
    if pieces is None or sum(map(len, pieces)) != rows:
        raise StoreError(f"the loss block {block} is missing or damaged; run the same build again to recompute it")
    return np.concatenate(pieces, dtype=np.float64)
