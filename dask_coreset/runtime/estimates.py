"""The memory and the scratch space that a run will take."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from dask_coreset.core.source import Source
from dask_coreset.runtime.groups import CHUNK_COPIES, FAN_IN, group_parts
from dask_coreset.runtime.limits import TASK_SHARE, memory_limit, thread_count
from dask_coreset.runtime.running import find_client

PROCESS_BYTES = 250 << 20  # Python with its libraries loaded
_SAMPLE_COPIES = 10  # its parts while they are merged, its matrix in float64, and those of the fit to it
_LOSS_BYTES = 8
_FILES_PER_BLOCK = 3  # a folder, its metadata and its values


@dataclass(frozen=True)
class Workload:
    """What a chain of passes reads and holds."""

    rows: int
    chunk_bytes: list[int]  # decoded
    passes: int
    loss_columns: int  # that the passes after the first write
    sample_rows: int  # of the first pass
    pool_rows: int
    solving_bytes: int  # between two passes


@dataclass(frozen=True)
class Footprint:
    peak_bytes: int  # of one worker, or of this process beyond any data that it already holds
    scratch_bytes: int
    files: int


def footprint(source: Source, work: Workload, *, stored: bool, client: Any) -> Footprint:
    tasks, data_bytes = len(group_parts(source.parts)), sum(work.chunk_bytes)
    task_bytes = max(CHUNK_COPIES * max(work.chunk_bytes), 1)
    workers = _workers(client) or [(thread_count(), memory_limit())]
    at_once = max(max(1, min(threads, tasks, int(TASK_SHARE * limit // task_bytes))) for threads, limit in workers)
    pool_bytes = data_bytes * min(work.pool_rows, work.rows) // max(work.rows, 1)
    # The tasks' summaries add up to a few pools, unless the rows are uncounted and a task cannot tell its share.
    summary_bytes = min(data_bytes, pool_bytes * (3 if source.rows else tasks))
    passing_bytes = at_once * task_bytes + min(summary_bytes, FAN_IN * pool_bytes) + pool_bytes
    sample_bytes = data_bytes * min(work.sample_rows, work.rows) // max(work.rows, 1)
    solving_bytes = task_bytes + max(2 * pool_bytes + work.solving_bytes, _SAMPLE_COPIES * sample_bytes)
    scratch = [(work.rows * work.loss_columns * _LOSS_BYTES, (work.passes - 1) * tasks * _FILES_PER_BLOCK)]
    scratch *= bool(work.loss_columns)
    if source.rows is None and not source.graph:  # text, which is kept as it was parsed
        scratch.append((data_bytes, len(source.parts)))
    if stored:  # a summary for each pass, and one for each task of the pass under way
        scratch.append((work.passes * pool_bytes + summary_bytes, 2 * work.passes + tasks))
    return Footprint(
        PROCESS_BYTES + max(passing_bytes, solving_bytes),
        sum(nbytes for nbytes, _ in scratch),
        sum(files for _, files in scratch),
    )


def spare_memory(client: Any, source: Source) -> int | None:
    """What a task can take on the smallest worker, or in this process. None for a cluster that has no worker yet."""
    client = find_client(client, source)
    limits = [limit for _, limit in _workers(client)] if client else [memory_limit()]
    return min(limits) - PROCESS_BYTES if limits else None


def _workers(client: Any) -> list[tuple[int, int]]:
    """The threads and the memory of each worker."""
    client = find_client(client)
    workers = client.scheduler_info(n_workers=-1)["workers"].values() if client else ()
    return [(worker["nthreads"], worker["memory_limit"] or memory_limit()) for worker in workers]
