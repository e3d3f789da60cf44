"""One job on the scheduler: it hands its planner's graphs to the workers and waits. It touches no data."""

from __future__ import annotations

import asyncio
import copy
import itertools
import random
import traceback
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask
from distributed import Client, Future, KilledWorker, Scheduler

from dask_coreset.core.errors import BadRowError, CoresetError, JobError
from dask_coreset.core.steps import Done
from dask_coreset.runtime.cluster.workers import ClusterBackend, off_loop
from dask_coreset.runtime.compat import hold_keys, run_on_workers
from dask_coreset.runtime.graph import Planner, TaskGraph
from dask_coreset.runtime.job import Status
from dask_coreset.runtime.tasks import Sealed, locate
from dask_coreset.store.lease import RENEW_SECONDS
from dask_coreset.store.manifest import disown

# A scheduler answers nobody while it takes in a graph, so a pass goes to it in slices.
_SLICE_TASKS = 72
# How long a job that has ended waits for a worker that is busy or has hung.
_PATIENCE_SECONDS = 5
_UPLOAD_SECONDS = 120


@dataclass(frozen=True, eq=False)
class Order:
    """What a submitter hands to the scheduler."""

    planner: Planner
    places: Sealed  # the source without its data, to name the place of a bad row
    inputs: Mapping[Hashable, Any]  # the tasks of a Dask collection
    held: frozenset[Hashable]  # keys that the submitter has put on the cluster, and may now let go of


def quiet_about_size() -> Any:
    """Data in memory travels in the graph on purpose: scattered data would be lost with its worker."""
    return dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"})


class Driver:
    def __init__(self, scheduler: Scheduler, planner: Planner) -> None:
        self.scheduler = scheduler
        self.planner = planner
        self.answer: Sealed | CoresetError | None = None
        self.ended = asyncio.Event()
        self._state = "running"
        self._cancelled = False

    @property
    def status(self) -> Status:
        return Status(self._state, self.planner.progress, str(self.answer) if self._state == "failed" else None)

    async def start(self, order: Order) -> None:
        """Once this returns, the submitter may leave."""
        # The job's own client, with the scheduler's certificate: its machine need not have a client's.
        security: Any = copy.copy(self.scheduler.security)
        security.tls_client_cert, security.tls_client_key = security.tls_scheduler_cert, security.tls_scheduler_key
        self._client = await Client(self.scheduler.address, asynchronous=True, set_as_default=False, security=security)
        try:
            await self._hold(order.held)
        except BaseException:
            await self._client.close()
            raise
        self._following = asyncio.create_task(self._follow(order))
        self.supervising = asyncio.create_task(self._supervise())

    async def cancel(self) -> bool:
        self._cancelled = self._cancelled or self._following.cancel()
        await self.ended.wait()
        return self._state == "cancelled"

    async def _hold(self, keys: frozenset[Hashable]) -> None:
        for key in keys:
            # The submitter's tasks come by another connection than its order, and may still be on their way.
            deadline = asyncio.get_running_loop().time() + _UPLOAD_SECONDS
            while key not in self.scheduler.tasks:
                if asyncio.get_running_loop().time() > deadline:
                    raise JobError(f"the input needs the future {key!r}, which this scheduler does not have")
                await asyncio.sleep(0.01)
        hold_keys(self.scheduler, keys, self._client)

    async def _follow(self, order: Order) -> Sealed:
        graphs, answer = self.planner.graphs(), None
        while True:
            try:
                work = graphs.send(answer)
            except StopIteration:
                assert isinstance(self.planner.stage, Done)
                return self.planner.stage.result
            try:
                answer = await self._compute(work, order.inputs if work.reads else {})
            except BadRowError as error:
                raise await self._client.submit(locate, order.places, copy.copy(error), pure=False) from None
            except KilledWorker as error:
                group = work.reads.get(error.task)
                raise JobError(
                    f"{group.name if group else f'the task {error.task}'} ended every worker that ran it: the loss may "
                    "crash or exit there, or the workers may need more memory. Their logs say which"
                ) from None

    async def _compute(self, work: TaskGraph, inputs: Mapping[Hashable, Any]) -> Any:
        # A collection's tasks may be shared by any of its chunks, so its pass goes in one piece.
        size = len(work.tasks) if inputs else _SLICE_TASKS
        unsent = iter(work.tasks.items())
        unused: dict[Hashable, Future] = {}  # of tasks that a later slice needs
        running: deque[list[Future]] = deque()
        while graph := dict(itertools.islice(unsent, size)):
            used = {key for task in graph.values() for key in task.dependencies}
            keys = [key for key in graph if key not in used]
            priority: Any = 0 if inputs else {key: work.priority(key) for key in graph}.get
            with quiet_about_size():
                running.append(self._client.get({**inputs, **graph}, keys, sync=False, priority=priority))
            unused = {key: future for key, future in unused.items() if key not in used}
            unused.update(zip(keys, running[-1], strict=True))
            while len(running) > 2 + 3 * self.scheduler.total_nthreads // _SLICE_TASKS and work.answer not in unused:
                await _settle(running.popleft())
        running.clear()
        return await unused[work.answer]

    async def _supervise(self) -> None:
        lease = self.planner.setup.lease
        while not (await asyncio.wait([self._following], timeout=RENEW_SECONDS))[0]:
            if lease:
                await self._on_store(lease.renew)
        state, self.answer = self._outcome()
        try:
            await self._client.close()  # which releases the job's tasks and data
            backend = self.planner.setup.backend
            assert isinstance(backend, ClusterBackend)
            self._cleaning = asyncio.create_task(
                run_on_workers(self.scheduler, self.scheduler.workers, backend.clean_up)
            )
            await asyncio.wait([self._cleaning], timeout=_PATIENCE_SECONDS)
            if lease and state == "failed":
                await self._on_store(partial(disown, lease.store))
            if lease:
                await self._on_store(lease.release)
        finally:
            self._state = state
            self.ended.set()

    def _outcome(self) -> tuple[str, Sealed | CoresetError]:
        if self._following.cancelled():
            if self._cancelled:
                return "cancelled", JobError(f"job {self.planner.name} was cancelled")
            return "failed", JobError("the cluster was restarted, or the job's input was cancelled")
        match self._following.exception():
            case None:
                return "finished", self._following.result()
            case CoresetError() as error:
                return "failed", copy.copy(error)
            case error:
                story = "".join(traceback.format_exception(error))
                return "failed", JobError(f"{self.planner.progress.label} failed with {error!r}\n\n{story}")

    async def _on_store(self, function: Callable[[], None]) -> None:
        """Keep the lease up to date from a worker, since only workers must see the store. Tasks report its faults."""
        workers = list(self.scheduler.workers)
        for worker in random.SystemRandom().sample(workers, min(len(workers), 2)):
            with suppress(TimeoutError):
                if await asyncio.wait_for(
                    run_on_workers(self.scheduler, [worker], off_loop, function), _PATIENCE_SECONDS
                ):
                    return
        with suppress(CoresetError):
            await off_loop(function)


async def _settle(futures: list[Future]) -> None:
    """Wait for futures without fetching their values. Raises if one fails."""
    for future in futures:
        await future.exception()
        if future.status != "finished":
            await future
