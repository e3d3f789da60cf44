"""How many rows each part of a stream may hold."""

from __future__ import annotations

from dataclasses import dataclass

from scipy import sparse

from dask_coreset.core.batch import Batch
from dask_coreset.streaming.tree.timing import Timing

LEAF_VALUES = 1 << 22
SPARSE_ROW_VALUES = 64


@dataclass(frozen=True)
class Budget:
    piece: int  # the least that is stored of one batch
    node: int  # the least that a node holds
    top: int  # what a node holds that stands for the whole stream
    leaf: int  # the most that is buffered

    @classmethod
    def of(cls, size: int, rows: Batch) -> Budget:
        """The budget for coresets of this size and rows of this shape."""
        columns = 0 if rows.table is None else rows.table.num_columns
        roomy = LEAF_VALUES // max(32, columns + (SPARSE_ROW_VALUES if sparse.issparse(rows.X) else rows.X.shape[1]))
        node = max(2 * size, min(4096, roomy // 4))
        return cls(max(256, size // 2), node, max(2 * node, min(32_768, roomy)), max(4 * node, roomy))

    def capacity(self, share: float) -> int:
        """The rows for a node with this share of the stream. Its error grows with its share, and so does its room."""
        return max(self.node, round(self.top * share))

    def leaf_rows(self, position: int, timing: Timing) -> int:
        """The length of the leaf that starts here. Long leaves are quicker, but must not dwarf the tree."""
        rows = min(self.leaf, max(4 * self.node, position // 4))
        return rows if timing.timed else int(min(rows, max(timing.reach / 4, 256)))
