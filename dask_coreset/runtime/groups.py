"""Which chunks share a task. This follows from the parts alone, so every machine merges in the same order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from dask_coreset.core.source import Part
from dask_coreset.runtime.compat import Untokenized

FAN_IN = 8
# A task costs a scheduler some milliseconds, so it should have about a tenth of a second of work.
_TASK_BYTES = 64 << 20
# Opening and summarizing even the smallest chunk takes about as long as reading this much.
_CHUNK_OVERHEAD_BYTES = 1 << 20
# A costly loss makes small data worth spreading over many workers.
_LEAST_TASKS = 64
# A chunk is held as it was read, as a matrix, and in temporaries of at most that size.
CHUNK_COPIES = 3


@dataclass(frozen=True, eq=False)
class Group(Untokenized):
    """Neighbouring chunks that one task reads in turn."""

    chunks: range
    name: str  # for messages
    parts: Any  # a tuple of parts, or what stands for it on a scheduler
    needs: tuple[Any, ...]  # keys of the source's graph
    peak_bytes: int


def group_parts(parts: Sequence[Part]) -> list[Group]:
    costs = [part.nbytes + _CHUNK_OVERHEAD_BYTES for part in parts]
    budget = min(_TASK_BYTES, sum(costs) // _LEAST_TASKS)
    starts, filled, tied = [0], 0, _tied(parts)
    for chunk, (part, cost) in enumerate(zip(parts, costs, strict=True)):
        # Dask hands a task all that it needs at once, so a collection's chunks get a task each.
        if chunk and ((filled + cost > budget and chunk not in tied) or part.needs):
            starts.append(chunk)
            filled = 0
        filled += cost
    return [_group(parts, range(start, stop)) for start, stop in zip(starts, [*starts[1:], len(parts)], strict=True)]


def _tied(parts: Sequence[Part]) -> set[int]:
    """Chunks that stay with the one before, so that tasks decode different row groups and wait for no other.

    A very large row group, or the only one, is still shared out: the work after decoding can then overlap. So are
    small chunks, which users ask for when that work is costly.
    """
    heads = [chunk for chunk, part in enumerate(parts) if not part.follows_on or part.nbytes < _TASK_BYTES // 4]
    runs = [range(head + 1, stop) for head, stop in pairwise([*heads, len(parts)])]
    return {chunk for run in runs if len(runs) > 1 and len(run) < FAN_IN for chunk in run}


def _group(parts: Sequence[Part], chunks: range) -> Group:
    members = tuple(parts[chunks.start : chunks.stop])
    name = f"chunk {chunks[0]}" if len(chunks) == 1 else f"chunks {chunks[0]} to {chunks[-1]}"
    needs = tuple(key for part in members for key in part.needs)
    return Group(
        chunks, f"{name} ({members[0].name})", members, needs, CHUNK_COPIES * max(part.nbytes for part in members)
    )
