"""The types of Arrow columns: which ones travel through a run, and what becomes of types that disagree."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc


class Cells(pa.ExtensionType):
    """Text that has no type yet, as in a CSV file. Only the whole input shows whether it holds numbers or words."""

    def __init__(self, decimal: str = ".") -> None:
        self.decimal = decimal
        super().__init__(pa.string(), "dask_coreset.cells")

    def __arrow_ext_serialize__(self) -> bytes:
        return self.decimal.encode()

    @classmethod
    def __arrow_ext_deserialize__(cls, storage: pa.DataType, serialized: bytes) -> Cells:
        return cls(serialized.decode())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Cells) and other.decimal == self.decimal

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.decimal)


pa.register_extension_type(Cells())


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or isinstance(kind, Cells))


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind))


def decoded(column: Any) -> Any:
    """The values behind a dictionary or behind cells."""
    if isinstance(column.type, Cells):
        return column.cast(pa.string())
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def as_text(column: Any) -> Any:
    """Any column as strings. Lists and structures are JSON, and bytes that are no text are hexadecimal."""
    column = decoded(column)
    kind = column.type
    if getattr(kind, "extension_name", "").startswith("pandas."):  # periods and intervals, which Arrow sees as numbers
        return pa.array(column.to_pandas().astype("string"), pa.string())
    if pa.types.is_floating(kind):
        column = pc.if_else(pc.is_nan(column), None, column)
    if not (pa.types.is_duration(kind) or pa.types.is_nested(kind) or isinstance(kind, pa.BaseExtensionType)):
        with suppress(pa.ArrowException):
            return column.cast(pa.string())
    return pa.array(map(value_text, column.to_pylist()), pa.string())


def value_text(value: object) -> str | None:
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, list | dict):
        return json.dumps(value, default=value_text, ensure_ascii=False)
    return None if value is None else str(value)


def as_cells(column: Any, decimal: str = ".") -> Any:
    text = as_text(column)
    if decimal == "," and (is_number(column.type) or column.type == Cells()):
        text = pc.replace_substring_regex(text, r"^([-+]?\d*)\.(\d+([eE][-+]?\d+)?)$", r"\1,\2")
    return text.cast(Cells(decimal))


def with_column(table: pa.Table, name: str, values: Any) -> pa.Table:
    position = table.schema.get_field_index(name)
    return table.append_column(name, values) if position < 0 else table.set_column(position, name, values)


def with_plain_types(table: pa.Table) -> pa.Table:
    """The same values in types that Arrow can take rows from and join, and that Parquet can hold."""
    for position, kind in enumerate(table.schema.types):
        if not (pa.types.is_primitive(kind) or is_text(kind)):
            column = table.column(position)
            try:
                column = column.cast(_plain_type(kind, nested=False))
            except pa.ArrowException:
                column = as_text(column)
            table = table.set_column(position, table.field(position).name, column)
    return table.replace_schema_metadata()


def _plain_type(kind: pa.DataType, nested: bool = True) -> pa.DataType:
    """Views, nested dictionaries and the metadata of Polars' enums would keep the values of rows that are gone."""
    types = pa.types
    if types.is_dictionary(kind):  # each file's categories may fit a narrow index, and not all of them
        values = _plain_type(kind.value_type)
        return values if nested else pa.dictionary(pa.int32(), values, kind.ordered)
    if types.is_string_view(kind) or types.is_binary_view(kind):
        return pa.large_string() if types.is_string_view(kind) else pa.large_binary()
    if not types.is_nested(kind):
        return kind
    fields = [kind.field(position) for position in range(kind.num_fields)]
    fields = [field.with_type(_plain_type(field.type)).remove_metadata() for field in fields]
    if types.is_map(kind):
        return pa.map_(*fields[0].type)
    if types.is_struct(kind) and fields:
        return pa.struct(fields)
    if types.is_fixed_size_list(kind):
        return pa.list_(fields[0], kind.list_size)
    if types.is_list(kind) or types.is_large_list(kind):
        return (pa.list_ if types.is_list(kind) else pa.large_list)(fields[0])
    raise pa.ArrowNotImplementedError(f"{kind} is kept as text")


def without_unused_values(table: pa.Table) -> pa.Table:
    """Rows that were taken from a table share its dictionaries, and so every value of the rows that were left."""
    table = with_plain_types(table)
    for position, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type):
            column = table.column(position).combine_chunks()
            used = pc.unique(column.indices).drop_null().sort()
            codes, values = pc.index_in(column.indices, used), column.dictionary.take(used)
            table = table.set_column(
                position, field, pa.DictionaryArray.from_arrays(codes, values, ordered=field.type.ordered)
            )
    return table


def common_type(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    """Numbers widen, booleans count as 0 and 1, and no type gives way to any. What cannot agree becomes cells."""
    if one == other or pa.types.is_null(one) or pa.types.is_null(other):
        return other if pa.types.is_null(one) else one
    if cells := [kind.decimal for kind in (one, other) if isinstance(kind, Cells)]:
        return Cells(min(cells))
    with suppress(pa.ArrowException):
        schemas = [pa.schema([("", kind)]) for kind in (one, other)]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    if pa.types.is_dictionary(one) or pa.types.is_dictionary(other):
        return common_type(*(kind.value_type if pa.types.is_dictionary(kind) else kind for kind in (one, other)))
    numbers = [kind for kind in (one, other) if is_number(kind)]
    return numbers[0] if numbers and pa.bool_() in (one, other) else Cells()


def own_type(column: pa.ChunkedArray) -> pa.DataType:
    """A column without values has no type, whichever its writer gave it."""
    gaps = pa.types.is_floating(column.type) and len(column) and column[0].as_py() != column[0].as_py()
    empty = pc.all(column.is_null(nan_is_null=True)).as_py() if gaps else column.null_count == len(column)
    return pa.null() if empty else column.type


def cast_column(column: pa.ChunkedArray, kind: pa.DataType) -> Any:
    if column.type == kind:
        return column
    if pa.types.is_null(own_type(column)):
        return pa.nulls(len(column), kind)
    if isinstance(kind, Cells):
        return as_cells(column, kind.decimal)
    return (as_text(column) if is_text(kind) else column if pa.types.is_dictionary(kind) else decoded(column)).cast(
        kind
    )


def concat_tables(tables: Sequence[pa.Table]) -> pa.Table:
    """One table, in which each column has the common type of its parts, and nulls where a part lacks it."""
    if all(table.schema.equals(tables[0].schema) for table in tables):
        return pa.concat_tables(tables)
    columns = [dict(zip(table.schema.names, table.columns, strict=True)) for table in tables]
    gaps = [pa.chunked_array([pa.nulls(len(table))]) for table in tables]
    joined = {}
    for name in dict.fromkeys(name for own in columns for name in own):
        parts = [own.get(name, gap) for own, gap in zip(columns, gaps, strict=True)]
        kind = parts[0].type
        if any(part.type != kind for part in parts):
            kind = reduce(common_type, map(own_type, parts))
        try:
            joined[name] = _joined(parts, kind)
        except pa.ArrowException:  # a value is out of the common type's range
            joined[name] = _joined(parts, Cells())
    return pa.table(joined)


def _joined(parts: Sequence[pa.ChunkedArray], kind: pa.DataType) -> pa.ChunkedArray:
    cast = [cast_column(part, kind) for part in parts]
    return pa.chunked_array([chunk for part in cast for chunk in getattr(part, "chunks", [part])], kind)
