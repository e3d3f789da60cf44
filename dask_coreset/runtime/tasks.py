"""The tasks of a pass. All reading, summarizing, solving and storing happens in these."""

from __future__ import annotations

import copy
import pickle
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Protocol

import cloudpickle

from dask_coreset.core.errors import BadRowError, CoresetError, InputError, JobError, StoreError
from dask_coreset.core.steps import Chunk, Done, Round, Step
from dask_coreset.runtime.groups import FAN_IN, Group, Keyed
from dask_coreset.runtime.limits import reserve_memory, single_threaded
from dask_coreset.store.checkpoints import Memos
from dask_coreset.store.claims import Claim
from dask_coreset.store.folder import Folder
from dask_coreset.store.layout import LOSSES
from dask_coreset.store.losses import Band, ChunkLosses, commit_matrix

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


class Site(Protocol):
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
class Setup(Keyed):
    """What every task of a run is told."""

    site: Site
    reader: Any
    claim: Claim | None  # None if the losses go to scratch
    finish: Any  # turns the chain's result into the run's, within the last task

    def ship(self, value: Any) -> Any:
        return Sealed.of(value) if self.site.remote else value

    def check_claim(self) -> None:
        """Before work and before writes, since a worker may have joined late, or outlived its job."""
        if self.claim:
            self.claim.check()

    def band(self, group: Group) -> Band:
        return Band((self.claim.store if self.claim else Folder(str(self.site.scratch()))) / LOSSES, group.chunks)


@dataclass(frozen=True, eq=False)
class Stage(Keyed):
    """A pass, as its driver sees it."""

    number: int
    label: str
    history: tuple[Round, ...]
    scan: Any
    then: Any
    columns: range
    blocks: tuple[range, ...]  # of the loss matrix, once this pass is done
    memos: Memos | None
    keeps_losses: bool
    chunks: frozenset[int] | None


def stage_of(setup: Setup, step: Step, previous: Stage | None = None) -> Stage | Done:
    if isinstance(step, Done):
        finish: Callable[[Any], Any] | None = unseal(setup.finish)
        return Done(setup.ship(finish(step.result) if finish else step.result))
    number, blocks = (previous.number + 1, previous.blocks) if previous else (0, ())
    if step.columns:
        blocks = (*blocks, step.columns)
    memos = Memos.open(setup.claim.store, number, step.scan) if setup.claim else None
    scan, then = setup.ship(step.scan), setup.ship(step.then)
    return Stage(
        number,
        step.label,
        step.history,
        scan,
        then,
        step.columns,
        blocks,
        memos,
        step.reread or bool(memos),
        step.chunks,
    )


def is_intact(setup: Setup, stage: Stage, group: Group) -> bool:
    """Whether an earlier run left this task's summary and losses, undamaged."""
    assert stage.memos is not None
    summarized = stage.memos.finished or stage.memos.recall(group.chunks) is not None
    return summarized and setup.band(group).holds(stage.columns)


def recall(setup: Setup, stage: Stage, group: Group) -> Any:
    assert stage.memos is not None
    return setup.ship(_still_there(stage.memos.recall(group.chunks), stage.memos))


def summarize(setup: Setup, stage: Stage, group: Group, parts: Any, *needed: Any) -> Any:
    """Read and summarize a group's chunks. In a pass that an earlier run finished, only the losses are wanted."""
    setup.check_claim()
    values = dict(zip(group.needs, needed, strict=True))
    band, summaries, rows = setup.band(group), [], 0
    with _task(setup, group.name, stage.scan) as scan:
        reader = setup.site.reader(setup.reader)
        with reserve_memory(group.peak_bytes, setup.site.memory_limit()):
            for number, part in zip(group.chunks, unseal(parts), strict=True):
                setup.site.check_wanted()
                with _blaming(setup, f"chunk {number} ({part.name})"):
                    batch = reader.read(part, number, [values[key] for key in part.needs], setup.site.scratch())
                    summaries.append(scan.summarize(Chunk(number, batch, ChunkLosses(band, number), not part.needs)))
                rows += len(batch)
                del batch  # before the next one is read
                if len(summaries) == FAN_IN or (number == group.chunks[-1] and len(summaries) > 1):
                    summaries = [scan.merge(summaries)]
        node = ([(group.chunks.start, rows)], summaries[0])
        setup.check_claim()
        if stage.keeps_losses:
            band.flush()
        if stage.memos:
            if stage.memos.finished:
                return None
            stage.memos.keep(group.chunks, node)
        return setup.ship(node)


def merge(setup: Setup, stage: Stage, *nodes: Any) -> Any:
    with _task(setup, f"a merge of {stage.label}", stage.scan) as scan:
        bands, summaries = zip(*map(unseal, nodes), strict=True)
        return setup.ship((list(chain.from_iterable(bands)), scan.merge(list(summaries))))


def conclude(setup: Setup, stage: Stage, *nodes: Any) -> Stage | Done:
    """Commit a pass and take the chain's next step."""
    with _task(setup, f"the end of {stage.label}", stage.then) as then:
        memos = stage.memos
        root = _still_there(memos.recall_root(), memos) if memos and memos.finished else unseal(nodes[0])
        if memos and not memos.finished:
            setup.check_claim()
            memos.keep_root(root)
        step = then(root[1])
        setup.check_claim()
        # A replay must not take from readers the blocks of later passes.
        if setup.claim and memos and stage.chunks is None and (not memos.finished or isinstance(step, Done)):
            commit_matrix(setup.claim.store / LOSSES, root[0], stage.blocks)
        return stage_of(setup, step, stage)


def locate(source: Sealed, error: BadRowError) -> InputError:
    return unseal(source).locate(error)


def _still_there(node: Node | None, memos: Memos) -> Node:
    if node is None:
        raise StoreError(f"{memos.folder} changed while the run was reading it; run the same build again")
    return node


@contextmanager
def _task(setup: Setup, place: str, shipped: Any) -> Iterator[Any]:
    with _blaming(setup, place):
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
        if not setup.site.remote:
            raise
        failure = copy.copy(error)
    except BaseException as error:
        if isinstance(error, Exception | KeyboardInterrupt) and not setup.site.remote:
            if not hasattr(error, "__notes__"):
                error.add_note(f"while working on {place}")
            raise
        summary = traceback.format_exception_only(error)[0].strip()
        failure = JobError(f"{place} failed with {summary}\n\n{traceback.format_exc()}")
    try:
        raise failure from None
    finally:
        failure.__context__ = None  # it would be pickled too, and the scheduler may lack its class
