"""The saved coreset's container: a Parquet table with a JSON record in its footer.

Nothing in it names a Python class, so a file keeps opening however the code is rearranged.
"""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Mapping
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dask_coreset.core.errors import StoreError
from dask_coreset.core.version import __version__
from dask_coreset.data.formats.parquet import RECORD_KEY

KIND = "coreset"
FORMAT_VERSION = 2
_HEADER_KEY = b"dask_coreset"
_RETYPED = "retyped"


def write_saved(file: IO[bytes], table: pa.Table, record: Mapping[str, Any]) -> None:
    """Write the table and its record, which may hold NumPy arrays and Arrow tables among its JSON values."""
    retyped = table.select([field.name for field in table.schema if _parquet_retypes(field.type)])
    text = json.dumps({**record, _RETYPED: retyped} if retyped.num_columns else record, default=_pack)
    header = {"kind": KIND, "format": FORMAT_VERSION, "writer": __version__, "crc32": zlib.crc32(text.encode())}
    try:
        writer = pq.ParquetWriter(file, table.schema, compression="zstd", write_page_checksum=True)
    except pa.ArrowNotImplementedError as error:
        raise StoreError(f"a column has a type that Parquet lacks, though CSV output takes it: {error}") from error
    with writer:
        writer.write_table(table)
        writer.add_key_value_metadata({_HEADER_KEY: json.dumps(header), RECORD_KEY: text})


def read_saved(content: bytes, name: str) -> tuple[pa.Table, dict[str, Any]]:
    """The table and the record in the bytes of the file `name`."""
    if not content.startswith(b"PAR1"):
        raise StoreError(f"{name} is not a saved coreset: only Parquet output and finished stores can be loaded")
    try:
        file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
        footer = file.metadata.metadata or {}
        header = json.loads(footer.get(_HEADER_KEY, b"{}"))
        if header.get("kind") != KIND:
            raise StoreError(f"{name} is a Parquet file, but not a saved coreset")
        if header["format"] > FORMAT_VERSION:
            raise StoreError(
                f"{name} has format {header['format']}, from dask-coreset {header['writer']}; "
                f"version {__version__} reads formats up to {FORMAT_VERSION}, so please upgrade"
            )
        if zlib.crc32(footer[RECORD_KEY]) != header["crc32"]:
            raise ValueError("its record fails its checksum")
        table, record = file.read().replace_schema_metadata(), json.loads(footer[RECORD_KEY], object_hook=_unpack)
        retyped = record.pop(_RETYPED, pa.table({}))
        for field, column in zip(retyped.schema, retyped.columns, strict=True):
            table = table.set_column(table.schema.names.index(field.name), field, column)
        return table, record
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        raise StoreError(f"{name} is damaged: {error}") from error


def _parquet_retypes(kind: pa.DataType) -> bool:
    """Parquet keeps the values of these types but not the type, so the record holds such columns too."""
    if pa.types.is_dictionary(kind):
        return kind.value_type not in (pa.string(), pa.large_string())
    return getattr(kind, "unit", None) == "s"


def _pack(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        try:
            return {"$array": pa.table({"values": value.ravel()}), "dtype": value.dtype.str, "shape": value.shape}
        except (OverflowError, pa.ArrowException):  # labels beyond 64 bits, or of mixed types
            return {"$objects": value.tolist()}
    if isinstance(value, pa.Table):
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, value.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
            writer.write_table(value)
        return {"$table": base64.b64encode(sink.getvalue()).decode()}
    raise TypeError(f"a {type(value).__name__} cannot be saved")


def _unpack(value: dict[str, Any]) -> Any:
    if isinstance(value.get("$array"), pa.Table):
        return np.array(value["$array"]["values"].to_numpy(), value["dtype"]).reshape(value["shape"])
    if value.keys() == {"$objects"}:
        return np.array(value["$objects"], object)
    if value.keys() == {"$table"}:
        return pa.ipc.open_stream(base64.b64decode(value["$table"])).read_all()
    return value
