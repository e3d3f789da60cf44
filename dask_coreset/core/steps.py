"""The contract between a loop and the drivers that run it.

A loop is a chain of steps. A `Pass` asks for one read of the data and says what follows from its summary, so the
chain does no I/O of its own and runs unchanged in this process or from a scheduler. Steps are picklable and
deterministic: a driver may repeat any of them, and resumes a run by replaying the chain over stored summaries.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from dask_coreset.core.batch import Array, Batch


class LossColumns(Protocol):
    """One chunk's rows of the loss matrix. A block is the columns that one pass wrote."""

    def write(self, first: int, losses: Array) -> None:
        """Store a block, rows x queries, whose first column is column `first` of the matrix."""

    def read(self, first: int, count: int) -> Array | None:
        """The block that starts at column `first`, or None if it is missing or damaged and must be recomputed."""


@dataclass(frozen=True, eq=False)
class Chunk:
    number: int
    batch: Batch  # raw
    losses: LossColumns
    fixed_order: bool = True  # a Dask collection may give its rows in another order in each pass


class Scan(Protocol):
    """The work of one pass. Summaries are dataclasses or tuples of arrays, batches and plain values."""

    def summarize(self, chunk: Chunk) -> Any: ...

    def merge(self, summaries: Sequence[Any]) -> Any:
        """One summary for those of neighbouring chunks, which come in the input's order."""


@dataclass(frozen=True)
class Round:
    """One line of a run's history. Plain numbers, so that a scheduler can hold and report it."""

    round: int
    passes: int  # reads of the data so far
    objective: float  # on all rows, at this round's query
    error: float | None = None  # estimated relative excess of the solution that the round leads to
    rows: int = 0  # rows that the round solved on


@dataclass(frozen=True, eq=False)
class Pass:
    label: str  # for progress, such as "round 2"
    scan: Scan
    then: Callable[[Any], Step]  # from the root's summary to the next step; it may solve, so it runs on a worker
    columns: range = range(0)  # the block of the loss matrix that the scan writes
    history: tuple[Round, ...] = ()
    reread: bool = False  # later passes read its losses, so they are written even where there is no store
    chunks: frozenset[int] | None = None  # only the tasks that hold one of these run; such a pass writes no losses


@dataclass(frozen=True, eq=False)
class Done:
    result: Any
    cut_short: bool = False  # by a limit that the user set and may raise, so a store keeps its checkpoints


Step: TypeAlias = Pass | Done


@dataclass(frozen=True)
class Progress:
    """What a driver tells its `progress` callback."""

    label: str
    passes: int  # finished passes
    chunks_done: int
    chunks: int
    history: tuple[Round, ...] = ()
