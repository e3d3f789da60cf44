"""Parquet files, read a few row groups at a time."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dask_coreset.core.tables import with_column
from dask_coreset.data.files import File, each_file, hive_columns, reading
from dask_coreset.data.pieces import Context, Format, Input, Piece, default_chunk_rows, pack
from dask_coreset.data.spec import WEIGHT_COLUMN, DataSpec
from dask_coreset.data.values import as_numbers

PAGE_BUFFER_BYTES = 1 << 18
LONG_BYTES = 256  # of a value that is not written out for each row that has it
_CUT_BYTES = 60  # some writers cut the values in their statistics to 64 bytes
RECORD_KEY = b"dask_coreset.record"  # in the footer of a saved coreset


@dataclass(frozen=True, eq=False, kw_only=True)
class RowGroups(Piece):
    groups: range
    exposure: str | None  # the column by which a saved coreset of format 1 multiplied its weights
    repeated: Mapping[str, pa.DataType]  # columns that may repeat long values, and so are read as dictionaries

    @property
    def follows_on(self) -> bool:
        return self.skip > 0

    def load(self, context: Context) -> pa.Table:
        (file,) = self.files
        with reading(self.name, "Parquet"):
            if self.rows == self.whole:
                with file.open() as stream:
                    # A page that is decoded while it is still in the CPU's cache is a fifth quicker.
                    buffer = PAGE_BUFFER_BYTES * file.local
                    parquet = _open(stream, self.repeated, pre_buffer=not file.local, buffer_size=buffer)
                    table = parquet.read_row_groups(self.groups, use_threads=False)
            else:
                begin = partial(_Batches, file, self.groups, self.rows or 0, self.repeated)
                table = context.cursors.read(
                    (file.path, self.groups), self.skip, self.span.stop, self.whole or 0, begin
                )
        for name, kind in self.repeated.items():
            if not any(chunk.dictionary.nbytes > LONG_BYTES * len(chunk.dictionary) for chunk in table[name].chunks):
                table = with_column(table, name, table[name].cast(kind))
        if self.exposure is not None:
            exposure = as_numbers(table[self.exposure], DataSpec(), "the exposure", np.arange(len(table)))
            table = with_column(table, WEIGHT_COLUMN, pa.array(table[WEIGHT_COLUMN].to_numpy() / exposure))
        return table.drop_columns([name for name in table.schema.names if _is_unnamed_index(name)])


class _Batches:
    """Decodes row groups page by page, so that memory follows the chunk and not the group."""

    def __init__(self, file: File, groups: range, rows: int, repeated: Iterable[str]) -> None:
        buffer = PAGE_BUFFER_BYTES * (1 if file.local else 8)
        parquet = _open(file.open(), repeated, pre_buffer=False, buffer_size=buffer)
        self._batches = parquet.iter_batches(max(rows, 1024), groups, use_threads=False)
        self._held = parquet.schema_arrow.empty_table()
        self._position = 0  # of the first held row

    def read(self, start: int, stop: int) -> pa.Table:
        while self._position + len(self._held) < stop:
            batch = pa.Table.from_batches([next(self._batches)])
            if self._position + len(self._held) <= start:
                self._position, self._held = self._position + len(self._held), batch
            else:
                self._held = pa.concat_tables([self._held, batch])
        table = self._held[start - self._position : stop - self._position]
        rest = self._held[stop - self._position :]
        self._position, self._held = stop, rest if len(rest) else rest.schema.empty_table()
        return table


def _open(stream: Any, repeated: Iterable[str], **options: Any) -> pq.ParquetFile:
    options["read_dictionary"] = list(repeated)
    # Spark's INT96 times reach the year 9999, which nanoseconds do not.
    return pq.ParquetFile(stream, page_checksum_verification=True, coerce_int96_timestamp_unit="us", **options)


def _is_unnamed_index(name: str) -> bool:
    return name.startswith(("__index_level_", "__null_dask_index__"))


@dataclass(frozen=True)
class _Footer:
    columns: tuple[str, ...]
    index: tuple[str, ...]  # columns that pandas stored its index in
    rows: list[int]  # of each row group
    nbytes: int
    weight: str | None  # for a saved coreset, the column that its build took weights from
    exposure: str | None
    repeated: dict[str, pa.DataType]


def _read_footer(layouts: list[tuple[Any, ...]], file: File) -> _Footer:
    """`layouts` keeps the last schema, since converting one takes longer than reading it."""
    with reading(file.name, "Parquet"), file.open() as stream:
        metadata = pq.read_metadata(stream)
        layout = layouts[-1] if layouts else None
        if layout is None or not layout[0].equals(metadata.schema):
            schema = metadata.schema.to_arrow_schema()
            index = [name for name in (schema.pandas_metadata or {}).get("index_columns", ()) if isinstance(name, str)]
            names = tuple(name for name in schema.names if not _is_unnamed_index(name))
            layout = metadata.schema, names, tuple(index), _text_columns(metadata.schema, schema)
            layouts[:] = [layout]
        groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
        record = (metadata.metadata or {}).get(RECORD_KEY, b"{}") if WEIGHT_COLUMN in layout[1] else b"{}"
        encoding = json.loads(record).get("encoding", {})
    old_roles = {role: name for name, role in encoding.get("roles", {}).items()}
    plain = 8 * len(layout[1]) * metadata.num_rows
    stored = sum(group.total_byte_size for group in groups)
    return _Footer(
        layout[1],
        layout[2],
        [group.num_rows for group in groups],
        # Page headers make numbers a little larger than they are in memory; only long text counts.
        stored if stored > 1.5 * plain else plain,
        encoding.get("spec", old_roles).get("weight"),
        old_roles.get("exposure"),
        {field.name: field.type for position, field in layout[3] if groups and _may_swell(groups[0].column(position))},
    )


def _text_columns(stored: pq.ParquetSchema, schema: pa.Schema) -> list[tuple[int, pa.Field]]:
    """The columns of text or bytes, by their positions among the stored ones."""
    kinds = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
    fields = {field.name: field for field in schema if field.type in kinds and schema.get_field_index(field.name) >= 0}
    paths = [stored.column(position).path for position in range(len(stored))] if fields else []
    return [(position, fields[path]) for position, path in enumerate(paths) if path in fields]


def _may_swell(column: pq.ColumnChunkMetaData) -> bool:
    """A footer gives the size of a dictionary and its codes, and not that of the values that they stand for."""
    if not column.has_dictionary_page or column.total_uncompressed_size > LONG_BYTES * column.num_values:
        return False
    found = column.statistics
    return not (found and found.has_min_max) or max(len(found.min_raw), len(found.max_raw)) > _CUT_BYTES


def open_parquet(
    files: Sequence[File], name: str, spec: DataSpec, constants: Sequence[Mapping[str, pa.Scalar]] = ()
) -> Input:
    footers = each_file(partial(_read_footer, []), files)
    found = list(zip(files, footers, constants or hive_columns(files), strict=True))
    found = [entry for entry in found if sum(entry[1].rows)] or found[:1]
    pieces = []
    for file, footer, own in found:
        row_bytes, first = footer.nbytes / (sum(footer.rows) or 1), 0
        shared: dict[str, Any] = {"name": file.name, "files": (file,), "constants": own}
        shared |= {"exposure": footer.exposure, "repeated": footer.repeated}
        for run in list(pack(range(len(footer.rows)), footer.rows, default_chunk_rows(row_bytes))) or [()]:
            rows = sum(footer.rows[group] for group in run)
            groups = range(run[0], run[-1] + 1) if run else range(0)
            place: dict[str, Any] = {"rows": rows, "nbytes": int(rows * row_bytes), "first_row": first}
            pieces.append(RowGroups(groups=groups, whole=rows, **shared, **place))
            first += rows
    carried = tuple({column: None for _, footer, _ in found for column in footer.index})
    weighted_by = frozenset(footer.weight for _, footer, _ in found if WEIGHT_COLUMN in footer.columns)
    headers = {file: footer.columns for file, footer, _ in found}
    return Input.of_files(name, pieces, files, headers, carried=carried, weighted_by=weighted_by)


FORMAT = Format("parquet", open_parquet, (".parquet", ".parq", ".pq"), rb"PAR1")
