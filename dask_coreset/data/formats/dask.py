"""Dask arrays and data frames, whose blocks are computed by the tasks that need them."""

from __future__ import annotations

import math
import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import dask
import numpy as np
import pandas as pd
from dask.base import collections_to_expr, tokenize
from dask.core import flatten
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.optimization import cull
from scipy import sparse

from dask_coreset.core.errors import InputError
from dask_coreset.data.formats.memory import as_values, content_hash, has_names, row_range
from dask_coreset.data.pieces import CHUNK_BYTES, Context, Input, Piece

_DISK_SHUFFLE = "shuffle-partition-"  # the tasks that append to the parts of a shuffle on disk
_JOINED = re.compile(r"(blockwisemerge|sort_index)-")
_UNPAIRED = (
    "the rows of a shuffled, merged, sorted or grouped Dask collection have no fixed order, so values that were "
    "computed or persisted apart cannot be matched with them; cut X, y and the weights from one collection, after "
    "any persist, or name its columns with target and sample_weight"
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Blocks(Piece):
    """The blocks that it `needs`, side by side."""

    first_rows: str | None = None  # their digest, where rows that were computed apart are matched by position

    def load(self, context: Context) -> Any:
        blocks = [as_values(context.needed[key], self.name) for key in self.needs]
        if isinstance(blocks[0], np.ndarray):  # one order wherever it was computed, since BLAS rounds by order
            blocks = [np.ascontiguousarray(block) for block in blocks]
        if len(blocks) > 1:
            blocks = [sparse.hstack(blocks, format="csr") if sparse.issparse(blocks[0]) else np.hstack(blocks)]
        rows, first_rows = blocks[0].shape[0], self.first_rows and _first_rows(context.needed[self.needs[0]])
        if self.whole not in (None, rows) or first_rows != self.first_rows:
            raise InputError(
                f"a block of {self.name} has other rows than Dask's chunk sizes or an earlier computation gave, so "
                "they cannot be matched by position; persist the whole collection before you cut X and y from it"
            )
        return row_range(blocks[0], self.skip, self.span.stop)


def is_collection(data: Any) -> bool:
    return type(data).__module__.startswith("dask.") and hasattr(data, "npartitions") and hasattr(data, "ndim")


def open_collections(collections: Mapping[str, Any], *, alone: bool, counted: bool) -> dict[str, Input]:
    """The data, targets and weights, by name, in one graph: what they were cut from is computed once for them all.

    Unless they are `alone`, values that do not come from Dask are matched with them. They are `counted` if that is
    asked for or needed to match their rows.
    """
    graph: dict[Any, Any] = {}
    keys: dict[str, Any] = {}
    for is_frame in (True, False):  # Dask optimizes each kind by its own rules
        if alike := {name: data for name, data in collections.items() if _is_frame(data) == is_frame}:
            expression = collections_to_expr(list(alike.values()), not any(map(_shuffles, alike.values()))).optimize()
            graph |= expression.__dask_graph__()
            keys |= zip(alike, expression.__dask_keys__(), strict=True)
    tasks = [set(cull(graph, list(flatten(own)))[0]) for own in keys.values()] if len(keys) > 1 else [set(graph)]
    shuffled, related = [any(map(_is_append, own)) for own in tasks], bool(set.intersection(*tasks))
    # Parts of a merged frame that were persisted apart have each been through a shuffle of their own.
    merged_apart = not related and not all(shuffled) and any(_JOINED.search(str(key)) for key in graph)
    if merged_apart or (any(shuffled) and not (alone and all(shuffled))):
        raise InputError(_UNPAIRED)
    graph = _in_fixed_order(graph)
    inputs = {name: _open(collections[name], name, keys[name], graph) for name in collections}
    blocks = {name: [piece.needs[0] for piece in each.pieces] for name, each in inputs.items() if each.rows is None}
    # Arrays that were made from frames have tasks of their own, even for what the frames shared.
    together = alone and (len(inputs) == 1 or all(map(_is_frame, collections.values())))
    alike_in_number = together and not counted and len(set(map(len, blocks.values()))) == 1
    if alike_in_number and (len(blocks) == 1 or related):
        return inputs  # their blocks pair up, whatever their lengths
    layers, glance = HighLevelGraph({"blocks": dict[Any, Any](graph)}, {"blocks": set()}), dask.delayed(_glance)
    glances = {name: [glance(Delayed(key, layers, layer="blocks")) for key in own] for name, own in blocks.items()}
    found = dask.compute(glances)[0]
    for beside in zip(*found.values(), strict=False):
        if len({seen.labels for seen in beside}) == 1 and len({seen.order for seen in beside}) > 1:
            raise InputError(_UNPAIRED)
    for name, seen in found.items():
        pieces: Any = inputs[name].pieces
        if not together:
            pieces = [replace(piece, first_rows=own.first_rows) for piece, own in zip(pieces, seen, strict=True)]
        inputs[name] = replace(inputs[name], pieces=pieces).counted([own.rows for own in seen])
    return inputs


class _Glance(NamedTuple):
    rows: int
    first_rows: str
    labels: int  # a digest of the index, in any order
    order: int  # and in its own


def _glance(block: Any) -> _Glance:
    labels = pd.util.hash_pandas_object(getattr(block, "index", pd.RangeIndex(block.shape[0]))).to_numpy()
    return _Glance(len(labels), _first_rows(block), int(labels.sum()), int(labels.cumsum().sum()))


def _first_rows(block: Any) -> str:
    return content_hash(as_values(block.head(8) if hasattr(block, "head") else block[:8], "a block"))


def _is_frame(data: Any) -> bool:
    return hasattr(data, "divisions")


def _is_append(key: Any) -> bool:
    return isinstance(key, tuple) and key[0].startswith(_DISK_SHUFFLE)


def _shuffles(data: Any) -> bool:
    """Whether this array was made from a shuffled frame. Fusing its tasks would hide them from `_in_fixed_order`."""
    return not _is_frame(data) and any(map(_is_append, data.__dask_graph__()))


def _in_fixed_order(graph: dict[Hashable, Any]) -> dict[Hashable, Any]:
    """A shuffle on disk keeps rows in the order in which its tasks happen to end. So each waits for the one before."""
    appends = [key for key in graph if _is_append(key)]
    waiting = {key: (_after, before, graph[key]) for key in appends if (before := (key[0], key[1] - 1)) in graph}  # type: ignore[index]
    return graph | waiting


def _after(before: Any, result: Any) -> Any:
    return result


def _open(data: Any, name: str, keys: list[Any], graph: Mapping[Hashable, Any]) -> Input:
    if not _is_frame(data) and any(math.isnan(length) for length in data.shape[1:]):
        raise InputError(f"{name} has an unknown number of columns; call compute_chunk_sizes() on it")
    pieces = [
        Blocks(name=name, rows=None, nbytes=CHUNK_BYTES, first_row=None if number else 0, needs=tuple(flatten([own])))
        for number, own in enumerate(keys)
    ]
    opened = Input(name, pieces, (), partial(_token, data), graph=graph)
    if not _is_frame(data):
        opened = replace(opened, shape=tuple(map(int, data.shape[1:])))
        return opened if math.isnan(data.shape[0]) else opened.counted(data.chunks[0])
    if data.ndim == 1:
        return opened
    return replace(
        opened, shape=(len(data.columns),), columns=tuple(map(str, data.columns)), named=has_names(data.columns)
    )


def _token(data: Any) -> str:
    return f"Dask collection {tokenize(data)}"
