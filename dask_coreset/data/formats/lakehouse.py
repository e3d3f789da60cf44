"""Tables whose log says which of their Parquet files are live: Delta Lake is read, and the others are refused."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from urllib.parse import unquote

import pyarrow as pa

from dask_coreset.core.errors import InputError
from dask_coreset.data.files import list_files, reading, resolve
from dask_coreset.data.formats.parquet import open_parquet
from dask_coreset.data.pieces import Format, Input
from dask_coreset.data.spec import DataSpec

_OPTION_NAMES = {
    "key": "access_key_id",
    "secret": "secret_access_key",
    "token": "session_token",
    "anon": "skip_signature",
}


def open_delta(path: str, name: str, spec: DataSpec) -> Input:
    urls, constants, columns = _read_log(path, name, spec)
    if not urls:
        raise InputError(f"{name} is empty: the input has no rows")
    files = [file for url in urls for file in list_files([url], spec.storage_options)]
    # A file that was written before a column was added has nulls there.
    return replace(open_parquet(files, name, spec, constants), columns=columns, lacking={}, ragged=True)


def live_files(path: str, spec: DataSpec) -> set[str]:
    return set(_read_log(path, path, spec)[0])


def _read_log(path: str, name: str, spec: DataSpec) -> tuple[list[str], list[dict[str, pa.Scalar]], tuple[str, ...]]:
    """The URLs of a Delta Lake table's live files, the partition of each, and the table's columns."""
    try:
        from deltalake import DeltaTable
    except ImportError:
        raise InputError(f"{name} is a Delta Lake table, which needs deltalake; install the delta extra") from None
    filesystem, root = resolve(path, spec.storage_options)
    given = {**(spec.storage_options or {}), **(spec.storage_options or {}).get("client_kwargs", {})}
    options = {_OPTION_NAMES.get(key, key): str(value) for key, value in given.items() if isinstance(value, str | int)}
    options |= {"allow_http": "true"} if options.get("endpoint_url", "").startswith("http:") else {}
    with reading(name, "Delta Lake"):
        table = DeltaTable(path if "://" in path else root, storage_options=options)
        if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
            raise InputError(f"{name} is a Delta Lake table with column mapping, which is not read; export it")
        if (
            "deletionVectors" in (table.protocol().reader_features or ())
            and table.deletion_vectors().read_all().num_rows
        ):
            raise InputError(f"{name} is a Delta Lake table with deletion vectors; apply them with REORG ... (PURGE)")
        added = pa.table(table.get_add_actions(flatten=True)).sort_by(
            [("modification_time", "ascending"), ("path", "ascending")]
        )
        columns, partitions = tuple(field.name for field in table.schema().fields), table.metadata().partition_columns
    urls = [
        place if "://" in place else filesystem.unstrip_protocol(f"{root.rstrip('/')}/{place}")
        for place in map(unquote, added["path"].to_pylist())
    ]
    return urls, [{key: added[f"partition.{key}"][row] for key in partitions} for row in range(len(added))], columns


def _refuse(title: str, path: str, name: str, spec: DataSpec) -> Input:
    raise InputError(
        f"{name} is {title} table, whose files hold dead rows too; export its rows as Parquet, or pass a frame"
    )


DELTA = Format("delta", open_delta, markers=("_delta_log",))
ICEBERG = Format("iceberg", partial(_refuse, "an Iceberg"), markers=("metadata/*.metadata.json*",))
HUDI = Format("hudi", partial(_refuse, "a Hudi"), markers=(".hoodie",))
