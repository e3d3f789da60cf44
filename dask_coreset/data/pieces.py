"""Runs of rows that can be loaded, and how they are cut and packed into chunks."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from dask_coreset.core.tables import with_plain_types
from dask_coreset.data.cursors import Cursors
from dask_coreset.data.files import File, file_identity, reading
from dask_coreset.data.spec import DataSpec, distinct_names

CHUNK_BYTES = 48 << 20
TEXT_CHUNK_BYTES = 32 << 20
MAX_PIECES = 100  # opening a file takes as long as reading a few thousand rows
MAX_CHUNK_ROWS = 1 << 18  # narrow rows still have a loss for every query


def default_chunk_rows(row_bytes: float) -> int:
    return int(max(1, min(MAX_CHUNK_ROWS, CHUNK_BYTES // max(row_bytes, 1))))


@dataclass(frozen=True, eq=False)
class Context:
    """What the task that loads a piece has at hand."""

    needed: Mapping[Hashable, Any] = field(default_factory=dict)
    scratch: Path | None = None
    cursors: Cursors = field(default_factory=Cursors)


@dataclass(frozen=True, eq=False, kw_only=True)
class Piece(ABC):
    """Consecutive rows of one file, array or collection."""

    name: str
    rows: int | None  # None until it is read
    nbytes: int = 0
    first_row: int | None = 0  # within `name`
    skip: int = 0  # rows to pass over in the block behind this piece
    whole: int | None = None  # the rows in that block
    files: tuple[File, ...] = ()  # that hold its rows
    constants: Mapping[str, pa.Scalar] = field(default_factory=dict)  # columns that its file's place gives
    needs: tuple[Hashable, ...] = ()  # keys of a Dask graph

    @property
    def follows_on(self) -> bool:
        """Whether the rows before it must be decoded to reach it."""
        return False

    @property
    def span(self) -> slice:
        return slice(self.skip, None if self.rows is None else self.skip + self.rows)

    @abstractmethod
    def load(self, context: Context) -> Any:
        """An array, a sparse matrix or an Arrow table."""

    def read(self, context: Context) -> Any:
        """What `load` gives, whatever the format: from unchanged files, with plain types and distinct names."""
        with reading(self.name):
            try:
                values = self.load(context)
            finally:  # a change is also the cause of any fault in what was read
                for file in self.files:
                    file.check_unchanged()
            return tidy_table(values, self.constants) if isinstance(values, pa.Table) else values

    def cut(self, start: int, stop: int) -> Self:
        if start == 0 and stop == self.rows:
            return self
        return replace(
            self,
            rows=stop - start,
            nbytes=self.nbytes * (stop - start) // (self.rows or 1),
            first_row=None if self.first_row is None else self.first_row + start,
            skip=self.skip + start,
        )


def tidy_table(table: pa.Table, constants: Mapping[str, pa.Scalar]) -> pa.Table:
    names = table.schema.names
    if len(set(names)) < len(names):
        table = table.rename_columns(distinct_names(names))
    for name, value in constants.items():
        if name not in names:
            table = table.append_column(name, pa.repeat(value, len(table)))
    return with_plain_types(table)


@dataclass(frozen=True, eq=False)
class Input:
    """One opened input: the data, the targets or the weights."""

    name: str
    pieces: Sequence[Piece]
    shape: tuple[int | None, ...]  # of one row: () for a vector, (None,) for a matrix whose width is not known yet
    identity: Callable[[], Any]
    columns: tuple[str, ...] | None = None  # of a table; a name may come twice
    carried: tuple[str, ...] = ()  # columns that are features only on request, such as a stored index
    named: bool = True  # the column names are the user's, not numbers
    lacking: Mapping[str, str] = field(default_factory=dict)  # columns that some file lacks, with that file
    ragged: bool = False  # a piece may lack columns, which are then null, or have more
    member: Callable[[str], Input] | None = None  # opens the vector of this name that is stored beside a matrix
    decimal: str | None = None  # the decimal mark that text was found to have
    weighted_by: frozenset[str | None] = frozenset([None])  # the columns that its coreset weights were made from
    skipped: tuple[str, ...] = ()  # the files beside it that are no data
    chunk_rows: int | None = None  # overrules the default, which follows from the size of a row
    graph: Mapping[Hashable, Any] = field(default_factory=dict)

    @classmethod
    def of_files(
        cls,
        name: str,
        pieces: Sequence[Piece],
        files: Sequence[File],
        headers: Mapping[File, Sequence[str]],
        **rest: Any,
    ) -> Input:
        """A table with the columns of all the `headers`, which are those of the files that have rows."""
        layouts: dict[tuple[str, ...], str] = {}
        for file, header in headers.items():
            layouts.setdefault((*header, *(key for key, _ in file.keys if key not in header)), file.name)
        columns = [*{key: name for own in layouts for key, name in zip(distinct_names(own), own, strict=True)}.values()]
        lacking = {column: file for own, file in layouts.items() for column in set(columns) - set(own)}
        return cls(
            name, pieces, (len(columns),), partial(file_identity, files), tuple(columns), lacking=lacking, **rest
        )

    @property
    def rows(self) -> int | None:
        return total_rows(self.pieces)

    def counted(self, counts: Sequence[int] | None = None) -> Input:
        """With each piece's rows known. Without `counts`, that may cost a read."""
        if self.rows is not None:
            return self
        context = Context()
        pieces: list[Piece] = []
        first = 0
        for piece, rows in zip(self.pieces, counts or [len(piece.read(context)) for piece in self.pieces], strict=True):
            first = 0 if piece.first_row == 0 else first
            nbytes = 8 * int(rows) * math.prod(width or 1 for width in self.shape) if piece.needs else piece.nbytes
            pieces.append(replace(piece, rows=int(rows), whole=int(rows), nbytes=nbytes, first_row=first))
            first += int(rows)
        return replace(self, pieces=pieces)

    def chunks(self, chunk_rows: int | None) -> list[tuple[Piece, ...]]:
        """The pieces of each chunk. Small pieces share a chunk, so how rows are spread over files hardly matters."""
        rows = self.rows
        if rows is None:
            # Nothing is known of a Dask block's length, and text is already cut to `chunk_rows`.
            limit = -1 if self.graph or chunk_rows else TEXT_CHUNK_BYTES
            return list(pack(self.pieces, [max(piece.nbytes, limit // MAX_PIECES) for piece in self.pieces], limit))
        if chunk_rows is not None:
            return self.split([min(chunk_rows, rows - start) for start in range(0, rows, chunk_rows)])
        limit = self.chunk_rows or default_chunk_rows(sum(piece.nbytes for piece in self.pieces) / (rows or 1))
        # A Dask block is computed whole for each chunk that has a share in it, so it stays in one.
        pieces = [part for piece in self.pieces for part in ([piece] if piece.needs else _even_cuts(piece, limit))]
        pieces = [piece for piece in pieces if piece.rows]
        return list(pack(pieces, [max(piece.rows or 0, limit // MAX_PIECES) for piece in pieces], limit))

    def split(self, lengths: Sequence[int]) -> list[tuple[Piece, ...]]:
        """The rows of a counted input, in runs of these lengths."""
        pieces = iter(self.pieces)
        runs, used, left = [], 0, 0
        for length in lengths:
            run = []
            while length:
                while not left:
                    piece = next(pieces)
                    used, left = 0, piece.rows or 0
                step = min(length, left)
                run.append(piece.cut(used, used + step))
                used, left, length = used + step, left - step, length - step
            runs.append(tuple(run))
        return runs


@dataclass(frozen=True)
class Format:
    """A way to store rows. It is known by a file's name, by its first bytes, or by what a folder holds."""

    name: str
    open: Callable[[Any, str, DataSpec], Input]  # takes the files, or for a folder its path, and their name
    suffixes: tuple[str, ...] = ()
    signature: bytes | None = None  # a pattern
    resembles: Callable[[bytes, bytes], bool] | None = None  # whether two files start like parts of one table
    markers: tuple[str, ...] = ()  # patterns for a folder's own files
    syntax: Callable[..., Any] | None = None  # of text: finds out how it is written, from its first bytes


def total_rows(pieces: Sequence[Piece]) -> int | None:
    return None if any(piece.rows is None for piece in pieces) else sum(piece.rows or 0 for piece in pieces)


def pack(items: Sequence[Any], sizes: Sequence[int], limit: int) -> Iterator[tuple[Any, ...]]:
    """Runs of neighbours whose sizes add up to at most `limit`. A larger item stands alone."""
    start, total = 0, 0
    for position, size in enumerate(sizes):
        if position > start and total + size > limit:
            yield tuple(items[start:position])
            start, total = position, 0
        total += size
    if items:
        yield tuple(items[start:])


def _even_cuts(piece: Piece, limit: int) -> list[Piece]:
    """All but the last are of one length, so that a reader's batches need no joining."""
    rows = piece.rows or 0
    step = math.ceil(rows / math.ceil(rows / limit)) if rows else 1
    return [piece.cut(start, min(start + step, rows)) for start in range(0, rows, step)]
