"""A chain of steps as a series of Dask graphs."""

from __future__ import annotations

from collections.abc import Generator, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dask.task_spec import List, Task, TaskRef

from dask_coreset.core.steps import Done, Progress
from dask_coreset.runtime import tasks
from dask_coreset.runtime.groups import FAN_IN, Group
from dask_coreset.runtime.tasks import Setup, Stage
from dask_coreset.store.manifest import drop_checkpoints


@dataclass(eq=False)
class TaskGraph:
    """Tasks in an order in which each follows those that it needs. The last one's value is the answer."""

    tasks: dict[Hashable, Task] = field(default_factory=dict)
    reads: dict[Hashable, Group] = field(default_factory=dict)  # the tasks that read chunks

    def add(self, name: str, function: Any, *arguments: Any) -> TaskRef:
        key = (name, len(self.tasks))
        self.tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def priority(self, key: Any) -> float:
        """Highest first. Dask's own order is arbitrary, but disks and compressed files are best read forward."""
        return -key[1] / len(self.tasks) if key in self.tasks else 0

    @property
    def answer(self) -> Any:
        return next(reversed(self.tasks))


class Planner:
    """It only decides what runs next, so the same one serves this process and a scheduler."""

    def __init__(self, name: str, setup: Setup, groups: Sequence[Group], stage: Stage | Done) -> None:
        self.name = name
        self.setup = setup
        self.groups = groups
        self.stage = stage
        self.progress = Progress("starting", 0, 0, groups[-1].chunks.stop)
        self._unread: dict[Hashable, Group] = {}

    def graphs(self) -> Generator[TaskGraph, Any, None]:
        """Yields work and is sent its answer, until `stage` is `Done`."""
        while isinstance(stage := self.stage, Stage):
            self.progress = Progress(stage.label, stage.number, 0, self.progress.chunks, stage.history)
            groups = [group for group in self.groups if stage.chunks is None or stage.chunks & {*group.chunks}]
            intact = [False] * len(groups)
            if stage.checkpoint and stage.checkpoint.started:
                intact = yield self._checks(stage, groups)
            work = self._pass(stage, groups, intact)
            self._unread = dict(work.reads)
            unread = sum(len(group.chunks) for group in self._unread.values())
            self.progress = replace(self.progress, chunks_done=self.progress.chunks - unread)
            self.stage = yield work
            self.progress = replace(self.progress, passes=stage.number + 1, chunks_done=self.progress.chunks)
            if stage.checkpoint:  # apart from the pass, which may need its checkpoint again if it loses a worker
                work = TaskGraph()
                work.add(self._key("tidy", stage), stage.checkpoint.keep_only_root)
                yield work
        if self.setup.lease and not stage.cut_short:
            work = TaskGraph()
            work.add(f"coreset-close-{self.name}", drop_checkpoints, self.setup.lease.store)
            yield work

    def note_finished(self, key: Hashable) -> bool:
        """Count a finished task. True if that changed the progress."""
        group = self._unread.pop(key, None)
        if group is not None:
            self.progress = replace(self.progress, chunks_done=self.progress.chunks_done + len(group.chunks))
        return group is not None

    def _key(self, job: str, stage: Stage) -> str:
        return f"coreset-{job}-{stage.number}-{self.name}"

    def _checks(self, stage: Stage, groups: Sequence[Group]) -> TaskGraph:
        work, light = TaskGraph(), replace(stage, scan=None, then=None)
        answers = [
            work.add(self._key("check", stage), tasks.is_intact, self.setup, light, replace(group, parts=None))
            for group in groups
        ]
        work.add(self._key("checked", stage), list, List(*answers))
        return work

    def _pass(self, stage: Stage, groups: Sequence[Group], intact: Sequence[bool]) -> TaskGraph:
        work, light = TaskGraph(), replace(stage, then=None)

        def leaf(position: int) -> TaskRef:
            group = replace(groups[position], parts=None)
            if intact[position]:
                return work.add(self._key("recall", stage), tasks.recall, self.setup, light, group)
            inputs = [groups[position].parts, *map(TaskRef, group.needs)]
            node = work.add(self._key("read", stage), tasks.summarize, self.setup, light, group, *inputs)
            work.reads[node.key] = group
            return node

        def tree(leaves: range) -> TaskRef:
            if len(leaves) == 1:
                return leaf(leaves.start)
            span = 1
            while span * FAN_IN < len(leaves):
                span *= FAN_IN
            children = [tree(leaves[start : start + span]) for start in range(0, len(leaves), span)]
            return work.add(self._key("merge", stage), tasks.merge, self.setup, light, *children)

        if stage.checkpoint and stage.checkpoint.finished:
            nodes = [leaf(position) for position, whole in enumerate(intact) if not whole]
        else:
            nodes = [tree(range(len(groups)))]
        work.add(self._key("conclude", stage), tasks.conclude, self.setup, stage, *nodes)
        return work
