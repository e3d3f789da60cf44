"""What the runtime needs from data: chunks that can be read again."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from dask_coreset.core.batch import Array, Batch, split_row_id
from dask_coreset.core.errors import BadRowError, InputError


@dataclass(frozen=True, eq=False)
class Part:
    """Where one chunk comes from. Parts follow from the data alone, never from the machine."""

    name: str  # the file or array, for messages
    payload: Any = None  # what the reader needs: a path and a range, or views of arrays in memory
    needs: tuple[Hashable, ...] = ()  # keys of `Source.graph` whose values the reader needs too
    rows: int | None = None  # None until it is read
    first_row: int | None = None  # where it starts within `name`, if known
    nbytes: int = 0  # an estimate of its size in memory
    follows_on: bool = False  # to reach it, the part before must be decoded


class Reader(Protocol):
    """Small and picklable."""

    def read(self, part: Part, chunk: int, needed: Sequence[Any], scratch: Path | None) -> Batch:
        """A raw batch with checked targets and weights, indexed by `row_ids(chunk, ...)`.

        `scratch` is a folder of this run on this machine, where parsed text may be kept for the next pass.
        """


@dataclass(frozen=True, eq=False)
class Source:
    parts: Sequence[Part]
    reader: Reader
    identity: Any  # a callable giving JSON that changes when the data does; only runs with a store pay for it
    graph: Mapping[Hashable, Any] = field(default_factory=dict)  # the Dask tasks behind `Part.needs`

    @property
    def rows(self) -> int | None:
        counts = [part.rows for part in self.parts if part.rows is not None]
        return sum(counts) if len(counts) == len(self.parts) else None

    def locate(self, error: BadRowError) -> InputError:
        """The same fault, with the row's place as the user knows it."""
        chunk, row = split_row_id(error.row_id)
        part = self.parts[chunk]
        if part.first_row is None:
            return InputError(f"{part.name}, chunk {chunk}, row {row} of that chunk: {error.fault}")
        return InputError(f"{part.name}, row {part.first_row + row}: {error.fault}")


def positions(ids: Array, chunk_rows: Array) -> Array:
    """Positions in the input's own order, from row ids and each chunk's row count."""
    chunk, row = split_row_id(ids)
    return (chunk_rows.cumsum() - chunk_rows)[chunk] + row
