"""A stream's state in its store: format 2. Only plain values, arrays and tables, under names of the format's own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from dask_coreset.core.batch import Batch
from dask_coreset.core.tables import without_unused_values
from dask_coreset.data import DataSpec, restore_encoding
from dask_coreset.data.features import MatrixProfile, TableProfile
from dask_coreset.store.migrations import cells_decimal, upgrade_encoding, upgrade_profile, upgrade_rows
from dask_coreset.store.stream import StreamStore, new_key
from dask_coreset.streaming.ingest.buffer import Buffer
from dask_coreset.streaming.ingest.intake import Layout
from dask_coreset.streaming.state import State
from dask_coreset.streaming.tree.budget import Budget
from dask_coreset.streaming.tree.nodes import Growth, Node
from dask_coreset.streaming.tree.reducer import ReferenceTracker
from dask_coreset.streaming.tree.reference import ReferenceSample
from dask_coreset.streaming.tree.summary import Extent, Summary


class Archive:
    """Stores the tree's nodes, and the rest of the state with each commit."""

    def __init__(self, store: StreamStore) -> None:
        self._store = store
        self._old_decimal: str | None = None  # of the text files behind parts of format 1
        self._written: dict[Summary | ReferenceSample, str] = {}  # what the last commit has besides nodes

    def put(self, key: str, summaries: Sequence[Summary]) -> None:
        self._store.put(key, [_pack_summary(summary) for summary in summaries])

    def get(self, key: str) -> list[Summary]:
        return [self._unpack_summary(record) for record in self._store.get(key)]

    def commit(self, state: State, notes: dict[str, Any]) -> None:
        """`notes` is JSON that is committed with the rows."""
        state.settle()
        buffer, tree, layout = state.buffer, state.tree, state.layout
        buffer.compact()
        sample = None if tree is None else tree.growth.tracker.sample
        self._written = {item: self._write(item) for item in (*buffer.blocks, sample) if item is not None}
        spans = list(state.batches.values())
        record = {
            "notes": notes,
            "position": buffer.position,
            "now": buffer.now,
            "leaf": {"start": buffer.start, "opened": buffer.opened, "edges": buffer.edges},
            "blocks": [self._written[block] for block in buffer.blocks],
            "batches": pa.table({"id": list(state.batches), "span": pa.array(spans, pa.list_(pa.int64(), 2))}),
        }
        if tree is not None and layout is not None:
            budget = tree.reducer.budget
            record |= {
                "encoding": layout.encoding.describe(),
                "shape": _pack_rows(layout.shape),
                "labels": sorted(layout.labels),
                "old_decimal": self._old_decimal,
                "budget": [budget.piece, budget.node, budget.top, budget.leaf],
                "roots": {bucket: list(map(_pack_node, nodes)) for bucket, nodes in tree.growth.roots.items()},
                "guide": None if sample is None else self._written[sample],
                "headroom": tree.growth.tracker.headroom,
            }
        nodes = [key for root in ([] if tree is None else tree.roots) for key in root.keys()]  # noqa: SIM118
        self._store.commit(record, [*self._written.values(), *nodes], buffer.position > 0)

    def restore(self, state: State, given: DataSpec) -> dict[str, Any]:
        """Bring a new state to the last commit, and give that commit's notes."""
        record = self._store.last_commit()
        if record is None:
            return {}
        self._old_decimal = record.get("old_decimal", cells_decimal(record.get("encoding", {})))
        self._written = {self.get(key)[0]: key for key in record["blocks"]}
        leaf, blocks = record["leaf"], [block for block in self._written if isinstance(block, Summary)]
        state.buffer = Buffer(record["position"], record["now"], leaf["start"], leaf["opened"], blocks, leaf["edges"])
        batches = record["batches"].to_pydict()
        state.batches = dict(zip(batches["id"], map(tuple, batches["span"]), strict=True))
        if "encoding" in record:
            encoding = restore_encoding(upgrade_encoding(record["encoding"], record["shape"]["table"]))
            labels = record["labels"] if isinstance(record["labels"], list) else filter(None, [record["labels"]])
            layout = Layout(encoding, self._unpack(record["shape"], None)[0], frozenset(labels))
            layout = layout.reopened(given, self._store.folder)
            roots = {bucket: tuple(map(_unpack_node, nodes)) for bucket, nodes in record["roots"].items()}
            summaries = {node.key: self.get(node.key)[0] for nodes in roots.values() for node in nodes}
            tracker = ReferenceTracker(self._read_sample(record["guide"]), record["headroom"])
            state.plant(layout, Budget(*record["budget"])).growth = Growth(roots, summaries, tracker)
        return record["notes"]

    def _write(self, item: Summary | ReferenceSample) -> str:
        if item in self._written:
            return self._written[item]
        key = new_key()
        if isinstance(item, Summary):
            self.put(key, [item])
        else:
            record = {"rows": _pack_rows(item.rows), "profile": _pack_profile(item.profile)}
            self._store.put(key, record | {"now": item.now, "position": item.position})
        return key

    def _read_sample(self, key: str | None) -> ReferenceSample | None:
        if key is None:
            return None
        record = self._store.get(key)
        sample = ReferenceSample(*self._unpack(record["rows"], record["profile"]), record["now"], record["position"])
        self._written[sample] = key
        return sample

    def _unpack_summary(self, record: dict[str, Any]) -> Summary:
        rows, profile = self._unpack(record["rows"], record["profile"])
        return Summary(rows, np.full(len(rows), record["clock"]), Extent(*record["extent"]), record["whole"], profile)

    def _unpack(self, rows: dict[str, Any], profile: dict[str, Any] | None) -> tuple[Batch, Any]:
        """Rows and their profile. Parts never change, so a store may hold those of format 1 for good."""
        found: Any = None
        table = rows["table"]
        if profile is not None and "table" in profile:
            found = TableProfile.restore(upgrade_profile(profile["table"], table, self._old_decimal))
        elif profile is not None and profile["matrix"]["profile"] is not None:
            found = MatrixProfile.restore(profile["matrix"]["profile"])
        if table is not None and "format" not in rows:
            table = upgrade_rows(table, self._old_decimal)
        return Batch(rows["X"], rows["y"], rows["weights"], rows["positions"], table), found


def _pack_profile(profile: Any) -> Any:
    if isinstance(profile, TableProfile):
        return {"table": profile.describe()}
    return {"matrix": {"profile": profile and profile.describe()}}


def _pack_rows(rows: Batch) -> dict[str, Any]:
    table = None if rows.table is None else without_unused_values(rows.table)
    return {"X": rows.X, "y": rows.y, "weights": rows.weights, "positions": rows.index, "table": table, "format": 2}


def _pack_extent(extent: Extent) -> list[float]:
    return [extent.count, extent.start, extent.stop, extent.first, extent.last]


def _pack_summary(summary: Summary) -> dict[str, Any]:
    return {
        "rows": _pack_rows(summary.rows),
        "clock": summary.clock if summary.whole else summary.clock[0].item(),
        "extent": _pack_extent(summary.extent),
        "whole": summary.whole,
        "profile": _pack_profile(summary.profile),
    }


def _pack_node(node: Node) -> list[Any]:
    children = list(map(_pack_node, node.children))
    return [node.key, node.level, _pack_extent(node.extent), node.capacity, node.whole, children]


def _unpack_node(record: list[Any]) -> Node:
    key, level, extent, capacity, whole, children = record
    return Node(key, level, Extent(*extent), capacity, whole, tuple(map(_unpack_node, children)))
