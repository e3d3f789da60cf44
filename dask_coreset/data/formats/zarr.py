"""Zarr arrays, and groups whose arrays take the place of columns."""

from __future__ import annotations

import base64
import hashlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dask_coreset.core.batch import Array
from dask_coreset.core.errors import InputError, without_secrets
from dask_coreset.data.files import File, file_identity, is_hidden, list_files, reading, resolve
from dask_coreset.data.formats.memory import content_hash
from dask_coreset.data.pieces import Context, Format, Input, Piece, default_chunk_rows
from dask_coreset.data.spec import DataSpec, listing


@dataclass(frozen=True, eq=False, kw_only=True)
class ZarrRows(Piece):
    array: Any

    def load(self, context: Context) -> Array:
        import zarr

        # On a machine that cannot see the store, every chunk would read as the fill value.
        array = zarr.open_array(self.array.store, path=self.array.path, mode="r")
        return _unpacked(np.asarray(array[self.span]), array)


def _unpacked(values: Array, array: Any) -> Array:
    """The values that CF's attributes stand for, as xarray writes them."""
    attributes = dict(array.attrs)
    if "_ARRAY_DIMENSIONS" in attributes:  # in Zarr 2, xarray takes the array's own fill value
        attributes.setdefault("_FillValue", array.metadata.fill_value)
    marks = [attributes.get(name) for name in ("_FillValue", "missing_value")]
    if values.dtype.kind == "f":  # in Zarr 3, it writes a float as its bytes
        marks = [np.frombuffer(base64.b64decode(mark), "<f8") if isinstance(mark, str) else mark for mark in marks]
    if values.dtype.kind not in "iuf":
        return values
    gaps = np.isin(values, np.hstack([[], *(mark for mark in marks if mark is not None)]).astype(values.dtype))
    if str(attributes.get("_Unsigned")).lower() == "true" and values.dtype.kind == "i":
        values = values.view(values.dtype.str.replace("i", "u"))
    if "scale_factor" in attributes or "add_offset" in attributes:
        values = values * np.float64(attributes.get("scale_factor", 1)) + attributes.get("add_offset", 0)
    return np.where(gaps, np.nan, values) if gaps.any() else values


def is_zarr_node(data: Any) -> bool:
    return type(data).__module__.startswith("zarr.")


def open_zarr(path: str, name: str, spec: DataSpec) -> Input:
    import zarr

    filesystem, inner = resolve(path, spec.storage_options)
    with reading(name, "Zarr"):
        if "local" in filesystem.protocol:
            return open_node(zarr.open(inner, mode="r"), spec)
        options = dict(spec.storage_options or {})
        return open_node(zarr.open(filesystem.unstrip_protocol(inner), mode="r", storage_options=options), spec)


def open_node(node: Any, spec: DataSpec) -> Input:
    """An array, or a group's matrix."""
    if not hasattr(node, "arrays"):
        return _open_array(node, spec)
    arrays = dict(node.arrays())

    def member(key: str) -> Input:
        if key not in arrays:
            raise InputError(f"{node.store_path} has no array {key!r}; its arrays are {listing(sorted(arrays))}")
        return _open_array(arrays[key], spec)

    matrices = [key for key, array in arrays.items() if array.ndim == 2]
    return replace(member(matrices[0] if len(matrices) == 1 else "X"), member=member)


def _open_array(array: Any, spec: DataSpec) -> Input:
    import zarr

    folder = None
    if isinstance(array.store, zarr.storage.LocalStore):  # workers have another working directory
        array = zarr.open_array(array.store.root.resolve(), path=array.path, mode="r")
        folder = f"{array.store.root}/{array.path}"
    elif isinstance(array.store, zarr.storage.FsspecStore) and "http" not in array.store.fs.protocol:
        folder = f"{array.store.fs.unstrip_protocol(array.store.path)}/{array.path}"
        spec = replace(spec, storage_options={**array.store.fs.storage_options, "asynchronous": False})
    files = [
        file for file in list_files([folder] if folder else [], spec.storage_options) if not is_hidden(file.relative)
    ]
    name, (rows, *shape) = without_secrets(str(array.store_path).removeprefix("file://")), array.shape
    row_bytes, stored = 8 * math.prod(shape), array.chunks[0]
    usual = default_chunk_rows(row_bytes)
    step = min(max(1, usual // stored) * stored, 4 * usual)  # whole stored chunks, unless they are very long
    by_row: dict[int, list[File]] = {}
    for file in files:
        if row_of_chunks := re.search(r"\d+", file.relative):
            by_row.setdefault(int(row_of_chunks[0]), []).append(file)
    pieces, stored = [], (array.shards or array.chunks)[0]
    for start in range(0, max(rows, 1), step):
        own = tuple(
            file for row in range(start // stored, -(-(start + step) // stored)) for file in by_row.get(row, ())
        )
        whole = ZarrRows(name=name, rows=rows, nbytes=rows * row_bytes, array=array, files=own)
        pieces.append(whole.cut(start, min(start + step, rows)))
    return Input(
        name, pieces, tuple(shape), partial(_identity, array, name, files if folder else None), chunk_rows=step
    )


def _identity(array: Any, name: str, files: Sequence[File] | None) -> Any:
    if files is None:
        return content_hash(array)
    return {name: f"{array.shape}, files {hashlib.sha256(repr(file_identity(files)).encode()).hexdigest()[:16]}"}


FORMAT = Format("zarr", open_zarr, markers=("zarr.json", ".zarray", ".zgroup"))
