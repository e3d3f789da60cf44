"""This package's values as bytes, without pickle: a zip of one JSON tree and the arrays and tables it points to."""

from __future__ import annotations

import dataclasses
import io
import json
import zipfile
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from dask_coreset.core.errors import StoreError

KIND = "dask-coreset-value"
FORMAT = 1
_TREE = "value.json"
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}


def encode(value: Any) -> bytes:
    """Bytes from which `decode` makes an equal value, with the same types and the same bits."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        tree = {"kind": KIND, "format": FORMAT, "value": _pack(value, archive)}
        archive.writestr(zipfile.ZipInfo(_TREE), json.dumps(tree))
    return buffer.getvalue()


def decode(content: bytes) -> Any:
    """Raises `StoreError` if the bytes are damaged, which the zip's checksums reveal."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            tree = json.loads(archive.read(_TREE))
            if (tree["kind"], tree["format"]) != (KIND, FORMAT):
                raise ValueError(f"it is {tree['kind']} in format {tree['format']}, and this release reads {FORMAT}")
            return _unpack(tree["value"], archive)
    except Exception as error:  # damaged bytes make zipfile raise nearly anything
        raise StoreError(f"the stored value is damaged or from a later release ({error})") from error


def _pack(value: Any, archive: zipfile.ZipFile) -> Any:
    """Plain values stand for themselves; any other is a list of a tag and its fields."""

    def each(values: Any) -> list[Any]:
        return [_pack(item, archive) for item in values]

    def member(suffix: str) -> Any:
        return archive.open(zipfile.ZipInfo(f"{len(archive.filelist)}.{suffix}"), "w", force_zip64=True)

    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if isinstance(value, np.generic):
        return ["scalar", *each([np.asarray(value)])]
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        return ["objects", value.shape, each(value.ravel().tolist())]
    if isinstance(value, np.ndarray):
        with member("npy") as file:
            np.save(file, value, allow_pickle=False)
        return ["array", archive.filelist[-1].filename]
    if sparse.issparse(value) and value.format == "csr":
        return ["csr", value.shape, each([value.data, value.indices, value.indptr])]
    if isinstance(value, pa.Table):
        with member("arrow") as file, pa.ipc.new_stream(file, value.schema) as writer:
            writer.write_table(value)
        return ["table", archive.filelist[-1].filename]
    if isinstance(value, pa.Schema):
        return ["schema", *each([value.empty_table()])]
    if kind in _COLLECTIONS.values():
        return [kind.__name__, each(value)]
    if isinstance(value, Mapping):
        return ["dict", each(value), each(value.values())]
    if _is_record(kind):
        names = getattr(kind, "_fields", None) or [field.name for field in dataclasses.fields(kind) if field.init]
        fields = {name: _pack(getattr(value, name), archive) for name in names}
        return ["record", kind.__module__, kind.__qualname__, fields]
    try:
        return ["cell", *each([pa.table({"cell": [value]})])]  # dates, decimals and bytes, which labels may be
    except pa.ArrowException:
        raise StoreError(f"a value of type {kind.__name__} cannot be stored") from None


def _unpack(node: Any, archive: zipfile.ZipFile) -> Any:
    def each(nodes: list[Any]) -> list[Any]:
        return [_unpack(item, archive) for item in nodes]

    match node:
        case ["scalar", array]:
            return _unpack(array, archive)[()]
        case ["objects", shape, items]:
            return np.fromiter(each(items), object, len(items)).reshape(shape)
        case ["array", name]:
            return np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
        case ["csr", shape, arrays]:
            return sparse.csr_array(tuple(each(arrays)), shape=tuple(shape))
        case ["table", name]:
            return pa.ipc.open_stream(archive.read(name)).read_all()
        case ["schema", table]:
            return _unpack(table, archive).schema
        case ["dict", keys, values]:
            return dict(zip(each(keys), each(values), strict=True))
        case ["record", module, name, fields]:
            kind: Any = getattr(import_module(module), name) if _is_ours(module) else None
            if not _is_record(kind):
                raise ValueError(f"{module}.{name} is not one of this package's records")
            return kind(**dict(zip(fields, each(fields.values()), strict=True)))
        case ["cell", table]:
            return _unpack(table, archive)["cell"][0].as_py()
        case [collection, items]:
            return _COLLECTIONS[collection](each(items))
    return node


def _is_record(kind: Any) -> bool:
    """Only this package's dataclasses and named tuples are made from stored bytes, so that bytes run no code."""
    is_data = isinstance(kind, type) and (dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"))
    return is_data and _is_ours(kind.__module__)


def _is_ours(module: str) -> bool:
    return module.startswith("dask_coreset.") and "__" not in module
