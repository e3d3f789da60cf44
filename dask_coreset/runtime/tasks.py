"""The tasks of a pass. All reading, summarizing, solving and storing happens in these."""

from __future__ import annotations

import copy
import pickle
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, Protocol

import cloudpickle

from dask_coreset.core.errors import BadRowError, CoresetError, InputError, JobError, StoreError
from dask_coreset.core.steps import Chunk, Done, Round, Step
from dask_coreset.runtime.compat import Untokenized
from dask_coreset.runtime.groups import FAN_IN, Group
from dask_coreset.runtime.limits import reserve_memory, single_threaded
from dask_coreset.store.checkpoints import Checkpoint
from dask_coreset.store.folder import Folder
from dask_coreset.store.lease import Lease
from dask_coreset.store.losses import ChunkLosses, TaskLosses, commit_matrix
from dask_coreset.store.manifest import LOSSES

# What a node of the tree holds: the first chunk and the rows of each task below it, and their summary.
Node = tuple[list[tuple[int, int]], Any]


@dataclass(frozen=True, eq=False, repr=False)
class Sealed:
    """A value on its way through a scheduler, which never opens it and so needs none of the user's code."""

    content: bytes

    @classmethod
    def of(cls, value: Any) -> Sealed:
        return cls(cloudpickle.dumps(value))

    def __sizeof__(self) -> int:
        return len(self.content)  # so that a worker knows when to spill it


def unseal(value: Any) -> Any:
    return pickle.loads(value.content) if isinstance(value, Sealed) else value


class Backend(Protocol):
    """Where tasks run: this process, or a cluster's workers."""

    @property
    def remote(self) -> bool: ...

    def scratch(self) -> Path:
        """The run's folder on this machine."""

    def reader(self, shipped: Any) -> Any: ...

    def memory_limit(self) -> int: ...

    def check_wanted(self) -> None:
        """Raise if the run has been given up, so that a task need not read its remaining chunks."""


@dataclass(frozen=True, eq=False)
class Setup(Untokenized):
    """What every task of a run is told."""

    backend: Backend
    reader: Any
    lease: Lease | None  # None if the losses go to scratch
    finish: Any  # turns the chain's result into the run's, within the last task

    def ship(self, value: Any) -> Any:
        return Sealed.of(value) if self.backend.remote else value

    def check_lease(self) -> None:
        """Before work and before writes, since a worker may have joined late, or outlived its job."""
        if self.lease:
            self.lease.check()

    def losses(self, group: Group) -> TaskLosses:
        return TaskLosses(
            (self.lease.store if self.lease else Folder(str(self.backend.scratch()))) / LOSSES, group.chunks
        )


@dataclass(frozen=True, eq=False)
class Stage(Untokenized):
    """A pass, as its driver sees it."""

    number: int
    label: str
    history: tuple[Round, ...]
    scan: Any
    then: Any
    columns: range
    blocks: tuple[range, ...]  # of the loss matrix, once this pass is done
    checkpoint: Checkpoint | None
    keeps_losses: bool
    chunks: frozenset[int] | None


def stage_of(setup: Setup, step: Step, previous: Stage | None = None) -> Stage | Done:
    if isinstance(step, Done):
        finish: Callable[[Any], Any] | None = unseal(setup.finish)
        return replace(step, result=setup.ship(finish(step.result) if finish else step.result))
    number, blocks = (previous.number + 1, previous.blocks) if previous else (0, ())
    if step.columns and step.columns not in blocks:  # a pass may write a block anew
        blocks = (*blocks, step.columns)
    checkpoint = Checkpoint.open(setup.lease.store, number, step.scan) if setup.lease else None
    scan, then = setup.ship(step.scan), setup.ship(step.then)
    return Stage(
        number,
        step.label,
        step.history,
        scan,
        then,
        step.columns,
        blocks,
        checkpoint,
        step.reread or bool(checkpoint),
        step.chunks,
    )


def is_intact(setup: Setup, stage: Stage, group: Group) -> bool:
    """Whether an earlier run left this task's summary and losses, undamaged."""
    assert stage.checkpoint is not None
    summarized = stage.checkpoint.finished or stage.checkpoint.recall(group.chunks) is not None
    return summarized and setup.losses(group).holds(stage.columns)


def recall(setup: Setup, stage: Stage, group: Group) -> Any:
    assert stage.checkpoint is not None
    return setup.ship(_still_there(stage.checkpoint.recall(group.chunks), stage.checkpoint))


def summarize(setup: Setup, stage: Stage, group: Group, parts: Any, *needed: Any) -> Any:
    """Read and summarize a group's chunks. In a pass that an earlier run finished, only the losses are wanted."""
    setup.check_lease()
    values = dict(zip(group.needs, needed, strict=True))
    losses, summaries, rows = setup.losses(group), [], 0
    with _task(setup, group.name, stage.scan) as scan:
        reader = setup.backend.reader(setup.reader)
        with reserve_memory(group.peak_bytes, setup.backend.memory_limit()):
            for number, part in zip(group.chunks, unseal(parts), strict=True):
                setup.backend.check_wanted()
                with _blaming(setup, f"chunk {number} ({part.name})"):
                    batch = reader.read(part, number, [values[key] for key in part.needs], setup.backend.scratch())
                    summaries.append(scan.summarize(Chunk(number, batch, ChunkLosses(losses, number), not part.needs)))
                rows += len(batch)
                del batch  # before the next one is read
                if len(summaries) == FAN_IN or (number == group.chunks[-1] and len(summaries) > 1):
                    summaries = [scan.merge(summaries)]
        node = ([(group.chunks.start, rows)], summaries[0])
        setup.check_lease()
        if stage.keeps_losses:
            losses.flush()
        if stage.checkpoint:
            if stage.checkpoint.finished:
                return None
            stage.checkpoint.keep(group.chunks, node)
        return setup.ship(node)


def merge(setup: Setup, stage: Stage, *nodes: Any) -> Any:
    with _task(setup, f"a merge of {stage.label}", stage.scan) as scan:
        bands, summaries = zip(*map(unseal, nodes), strict=True)
        return setup.ship((list(chain.from_iterable(bands)), scan.merge(list(summaries))))


def conclude(setup: Setup, stage: Stage, *nodes: Any) -> Stage | Done:
    """Commit a pass and take the chain's next step."""
    with _task(setup, f"the end of {stage.label}", stage.then) as then:
        checkpoint = stage.checkpoint
        root = (
            _still_there(checkpoint.recall_root(), checkpoint)
            if checkpoint and checkpoint.finished
            else unseal(nodes[0])
        )
        if checkpoint and not checkpoint.finished:
            setup.check_lease()
            checkpoint.keep_root(root)
        step = then(root[1])
        setup.check_lease()
        # A replay must not take from readers the blocks of later passes.
        if setup.lease and checkpoint and stage.chunks is None and (not checkpoint.finished or isinstance(step, Done)):
            commit_matrix(setup.lease.store / LOSSES, root[0], stage.blocks)
        return stage_of(setup, step, stage)


def locate(source: Sealed, error: BadRowError) -> InputError:
    return unseal(source).locate(error)


def _still_there(node: Node | None, checkpoint: Checkpoint) -> Node:
    if node is None:
        raise StoreError(f"{checkpoint.folder} changed while the run was reading it; run the same build again")
    return node


@contextmanager
def _task(setup: Setup, place: str, shipped: Any) -> Iterator[Any]:
    with _blaming(setup, place):
        setup.backend.check_wanted()
        value = unseal(shipped)  # first, since it may load libraries that need limiting
        with single_threaded():
            yield value


@contextmanager
def _blaming(setup: Setup, place: str) -> Iterator[None]:
    """Name the place of a fault in the user's code, and keep the fault from ending a worker."""
    try:
        yield
        return
    except CoresetError as error:
        if not setup.backend.remote:
            raise
        failure = copy.copy(error)
    except BaseException as error:
        if isinstance(error, Exception | KeyboardInterrupt) and not setup.backend.remote:
            if not hasattr(error, "__notes__"):
                error.add_note(f"while working on {place}")
            raise
        summary = traceback.format_exception_only(error)[0].strip()
        failure = JobError(f"{place} failed with {summary}\n\n{traceback.format_exc()}")
    try:
        raise failure from None
    finally:
        failure.__context__ = None  # it would be pickled too, and the scheduler may lack its class
