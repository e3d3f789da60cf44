"""From whatever the user has to a source."""

from __future__ import annotations

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from dask_coreset.core.errors import InputError, without_secrets
from dask_coreset.core.source import Part
from dask_coreset.data.files import is_path
from dask_coreset.data.formats.dask import is_collection, open_collections
from dask_coreset.data.formats.memory import open_memory
from dask_coreset.data.formats.registry import open_paths
from dask_coreset.data.formats.zarr import is_zarr_node, open_node
from dask_coreset.data.pieces import Input, total_rows
from dask_coreset.data.reader import DataSource, Payload, PieceReader
from dask_coreset.data.spec import OPTIONS, WEIGHT_COLUMN, DataSpec, check_width, distinct_names, flag, listing

DATA = "the data"
VECTORS = ("y", "sample_weight")


def is_one_shot(data: Any) -> bool:
    """Whether `data` is an iterator of batches, which can be read only once."""
    return isinstance(data, Iterator | pa.RecordBatchReader) and not hasattr(data, "readline")


def origin_of(data: Any) -> str | None:
    """A digest of the paths that `data` names, if it names any."""
    if not is_path(data):
        return None
    paths = map(os.fspath, data if isinstance(data, list | tuple) else [data])
    places = [without_secrets(path) if "://" in path else os.path.abspath(path) for path in paths]
    return hashlib.sha256(repr(places).encode()).hexdigest()[:16]


def open_source(data: Any, y: Any = None, *, sample_weight: Any = None, spec: DataSpec) -> DataSource:
    """Plans the chunks of `data`. `y` and `sample_weight` are values, one a row, or the name of a column.

    `spec` may be that of an earlier input, whose columns then keep their roles.
    """
    if y is not None and spec.target is not None and not (spec.columns or spec.width):
        raise InputError("pass either y or target, not both")
    if isinstance(y, str) and not re.search(r"\.(npy|zarr)(/|$)", y):
        y, spec = None, replace(spec, target=y)
    if isinstance(sample_weight, str):
        sample_weight, spec = None, replace(spec, weight=sample_weight)
    inputs = _open_all({DATA: data, "y": y, "sample_weight": sample_weight}, spec)
    opened = inputs[DATA]
    if opened.member is not None:
        members = dict(zip(VECTORS, (spec.target, spec.weight), strict=True))
        inputs = {name: opened.member(key) for name, key in members.items() if key is not None} | inputs
    given = {**spec.describe(OPTIONS[:-1]), "weights": spec.weight}
    given |= {"target": None, "weights": None} if opened.member else {}
    if opened.columns is None:
        spec = _for_matrix(spec, opened, apart=[name in inputs for name in VECTORS])
    else:
        spec = _for_table(spec, opened, y, sample_weight is not None)
    if spec.predicts and "y" not in inputs and spec.target is None and opened.shape != (None,):
        columns = f"; the columns are {listing(opened.columns)}" if opened.columns else ""
        raise InputError(f"this problem needs a target: pass y, or name its column with target (--target){columns}")
    plain = not ("sample_weight" in inputs or spec.weight or spec.exposure or WEIGHT_COLUMN in spec.roles)
    spec = replace(spec, storage_options=None, origin=origin_of(data))
    return DataSource(
        _parts(inputs, spec.chunk_rows),
        PieceReader(spec, opened.ragged),
        partial(_identity, inputs, given),
        next((each.graph for each in inputs.values() if each.graph), {}),
        spec=spec,
        no_rows="every row is empty" + " or lacks its target" * spec.drop_missing_target
        if plain
        else DataSource.no_rows,
        skipped=opened.skipped,
    )


def _open_all(given: Mapping[str, Any], spec: DataSpec) -> dict[str, Input]:
    given = {name: values for name, values in given.items() if values is not None or name == DATA}
    lazy = {name: values for name, values in given.items() if is_collection(values)}
    inputs = open_collections(lazy, alone=len(lazy) == len(given), counted=bool(spec.chunk_rows)) if lazy else {}
    for name, values in given.items():
        if name not in lazy:
            opened = _open(values, name, spec if name == DATA else DataSpec(storage_options=spec.storage_options))
            inputs[name] = opened.counted() if len(given) > 1 else opened
        if name != DATA and inputs[name].shape not in ((), (1,)):
            shape = (inputs[name].rows, *inputs[name].shape)
            raise InputError(f"{name} must hold one value a row, but has shape {shape}")
    return inputs


def _open(values: Any, name: str, spec: DataSpec) -> Input:
    if isinstance(values, Input):
        return values
    if is_path(values) and (name == DATA or not isinstance(values, list | tuple)):  # a list may hold labels
        return open_paths(values, spec)
    if is_one_shot(values) or hasattr(values, "readline"):
        raise InputError(f"{name} can be read only once, but is needed several times; pass a path or an array")
    if name != DATA and isinstance(values, int | float):
        raise InputError(f"{name} must hold one value a row or name a column; got {values!r}")
    return open_node(values, spec) if is_zarr_node(values) else open_memory(values, name)


def _for_table(spec: DataSpec, opened: Input, y: Any, weights_apart: bool) -> DataSpec:
    assert opened.columns is not None
    check_width(len(opened.columns), opened.name)
    columns = distinct_names(opened.columns)
    originals = dict(zip(columns, opened.columns, strict=True))
    if spec.weight == WEIGHT_COLUMN:  # which a table's rows weigh by default, with 1 where they have none
        spec = replace(spec, exclude=tuple(name for name in spec.exclude if name != WEIGHT_COLUMN))
        spec = replace(spec, weight=None) if WEIGHT_COLUMN in columns else spec
    elif weights_apart and spec.weight not in columns:
        spec = replace(spec, weight=None)
    own = replace(spec, target=None, columns=spec.columns) if y is not None and spec.target not in columns else spec
    copies = [name for name, original in originals.items() if name != original]
    features = own.choose_features(columns, (*opened.carried, *copies), opened.name)
    target = spec.target
    if y is not None and target is None:  # it joins the table, so that the output shows it
        own_name = getattr(y, "name", None) if hasattr(y, "to_frame") else None
        target = own_name if isinstance(own_name, str) and own_name and own_name not in columns else "target"
        while target in columns:
            target += "_"
    decimal = spec.decimal or opened.decimal
    spec = replace(spec, target=target, columns=tuple(columns), inputs=features, named=opened.named, decimal=decimal)
    if spec.exposure is not None and spec.predicts != "numbers":
        raise InputError("exposure needs a problem with a numeric target, such as 'poisson'")
    counts = Counter(opened.columns)
    for column, role in spec.roles.items():
        hint = f"; to do without it, pass exclude=[{column!r}] ({flag('exclude', column)})" if role == "feature" else ""
        if role != "not used" and counts[column] > 1:
            raise InputError(f"{opened.name} has more than one column named {column!r}{hint}")
        if role != "not used" and column in opened.lacking and column != WEIGHT_COLUMN:
            raise InputError(f"{opened.lacking[column]} has no column {column!r}, which other files have{hint}")
    both = spec.weight is not None and spec.roles.get(WEIGHT_COLUMN) == "weight" and not weights_apart
    if both and opened.weighted_by != {spec.weight}:
        raise InputError(
            f"{opened.name} has a coreset's weights, which may or may not include {spec.weight!r}; use them alone, "
            f"with sample_weight={WEIGHT_COLUMN!r} (--weight {WEIGHT_COLUMN}), or exclude them"
        )
    return spec


def _for_matrix(spec: DataSpec, opened: Input, apart: list[bool]) -> DataSpec:
    if len(opened.shape) != 1:
        hint = "; for a single feature, use reshape(-1, 1)" if not opened.shape else ""
        fault = f"must have 2 dimensions, rows and columns, not {len(opened.shape) + 1}{hint}"
        raise InputError(f"{opened.name} {'has no rows' if opened.rows == 0 else fault}")
    (width,) = opened.shape
    if width == 0:
        raise InputError(f"{opened.name} has no columns")
    if spec.columns or spec.width not in (None, width):  # the earlier input's columns are not these
        kept = ("standardize", "drop_missing_target", "predicts", "chunk_rows")
        spec = DataSpec(**spec.describe(kept), target=spec.target if (spec.target or "").isdecimal() else None)
    if spec.categorical or spec.missing or spec.exposure:
        raise InputError(f"categorical, missing and exposure apply to tables, but {opened.name} is a matrix")
    own = replace(spec, target=None if apart[0] else spec.target, weight=None if apart[1] else spec.weight)
    if own.target is None and own.weight is None and own.features is None and not own.exclude:
        return replace(spec, width=width)
    if width is None:
        raise InputError(f"{opened.name} is in LIBSVM format, which has no named columns and puts the target first")
    return replace(spec, width=width, inputs=own.choose_features(list(map(str, range(width))), (), opened.name))


def _parts(inputs: Mapping[str, Input], chunk_rows: int | None) -> list[Part]:
    data, vectors = inputs[DATA], [inputs.get(name) for name in VECTORS]
    for name, each in inputs.items():
        if each.rows != data.rows:
            raise InputError(f"lengths differ: {data.name} has {data.rows} rows, but {name} has {each.rows}")
    chunks = data.chunks(chunk_rows)
    if not chunks:  # one empty chunk, so that an empty batch is still a batch
        return [_part(Payload(*(tuple(each.pieces[:1]) if each else () for each in (data, *vectors))))]
    lengths = [total_rows(pieces) or 0 for pieces in chunks]
    y, weights = (
        [()] * len(chunks) if each is None else each.chunks(None) if each.rows is None else each.split(lengths)
        for each in vectors
    )
    return [_part(Payload(*pieces)) for pieces in zip(chunks, y, weights, strict=True)]


def _part(payload: Payload) -> Part:
    first = payload.data[0]
    needs = tuple(dict.fromkeys(key for pieces in payload for piece in pieces for key in piece.needs))
    nbytes = sum(piece.nbytes for piece in payload.data)
    return Part(first.name, payload, needs, total_rows(payload.data), first.first_row, nbytes, first.follows_on)


def _identity(inputs: Mapping[str, Input], given: Mapping[str, Any]) -> dict[str, Any]:
    return {"data" if name == DATA else name: each.identity() for name, each in inputs.items()} | dict(given)
