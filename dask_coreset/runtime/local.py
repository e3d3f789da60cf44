"""Runs a planner's graphs on Dask's threads, in this process."""

from __future__ import annotations

import threading
import uuid
from collections.abc import Callable, Hashable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dask.callbacks import Callback
from dask.threaded import get

from dask_coreset.core.errors import CoresetError, JobError
from dask_coreset.core.source import Source
from dask_coreset.core.steps import Done, Progress, Step
from dask_coreset.runtime.compat import ContextAwareThreadPoolExecutor, order_ready_tasks
from dask_coreset.runtime.graph import Planner
from dask_coreset.runtime.groups import group_parts
from dask_coreset.runtime.limits import memory_limit, thread_count
from dask_coreset.runtime.scratch import scratch_folder
from dask_coreset.runtime.tasks import Setup, stage_of
from dask_coreset.store.folder import Folder
from dask_coreset.store.manifest import disown, open_store


@dataclass(frozen=True, eq=False)
class LocalBackend:
    folder: Path
    limit: int
    stopped: threading.Event
    remote = False

    def scratch(self) -> Path:
        return self.folder

    def reader(self, shipped: Any) -> Any:
        return shipped

    def memory_limit(self) -> int:
        return self.limit

    def check_wanted(self) -> None:
        if self.stopped.is_set():
            raise JobError("the run was stopped")


def run_locally(
    source: Source,
    step: Step,
    store: Folder | None,
    identity: Mapping[str, Any],
    finish: Callable[[Any], Any] | None,
    progress: Callable[[Progress], None] | None,
) -> Any:
    # The stack unwinds in reverse: tasks are told to stop and are waited for before their folders go.
    with ExitStack() as stack:
        lease = stack.enter_context(open_store(store, identity).kept()) if store else None
        backend = LocalBackend(stack.enter_context(scratch_folder()), memory_limit(), threading.Event())
        pool = stack.enter_context(ContextAwareThreadPoolExecutor(thread_count()))
        stack.callback(backend.stopped.set)
        setup = Setup(backend, source.reader, lease, finish)
        planner = Planner(uuid.uuid4().hex, setup, group_parts(source.parts), stage_of(setup, step))
        try:
            _follow(planner, source.graph, pool, progress or (lambda progress: None))
        except Exception:
            if store:
                with suppress(CoresetError):
                    disown(store)
            raise
        assert isinstance(planner.stage, Done)
        return planner.stage.result


def _follow(planner: Planner, inputs: Mapping[Hashable, Any], pool: Any, report: Callable[[Progress], None]) -> None:
    def finished(key: Hashable, *_: Any) -> None:
        if planner.note_finished(key):
            report(planner.progress)

    def sort(graph: Any, state: dict[str, Any]) -> None:
        order_ready_tasks(state, work.priority)

    callbacks = [*Callback.active, (None, sort, None, finished, None)]
    graphs, answer = planner.graphs(), None
    while True:
        try:
            work = graphs.send(answer)
        except StopIteration:
            return report(planner.progress)
        if work.reads:
            report(planner.progress)
        answer = get(
            {**inputs, **work.tasks} if work.reads else work.tasks, work.answer, pool=pool, callbacks=callbacks
        )
