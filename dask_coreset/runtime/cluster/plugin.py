"""The scheduler's register of jobs, and the calls with which any client reaches it."""

from __future__ import annotations

import asyncio
import pickle
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

from distributed import Scheduler, SchedulerPlugin

from dask_coreset.core.errors import CoresetError, JobError
from dask_coreset.runtime.cluster.driver import Driver, Order
from dask_coreset.runtime.job import Status

HANDLER = "dask_coreset"


class Jobs(SchedulerPlugin):
    name = "dask-coreset"
    idempotent = True

    def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        self._scheduler = scheduler
        self._jobs: dict[str, Driver] = {}
        self._running: set[Driver] = set()
        scheduler.handlers[HANDLER] = self._answer

    def transition(self, key: Hashable, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        if finish == "memory":
            for driver in self._running:
                driver.planner.note_finished(key)

    async def before_close(self) -> None:
        await asyncio.gather(*(driver.cancel() for driver in self._running))

    async def _answer(self, call: str, arguments: bytes) -> bytes:
        """Make one of the calls below. Its errors go back as values, which keeps them out of the scheduler's log."""
        try:
            return pickle.dumps(await getattr(self, call)(*await asyncio.to_thread(pickle.loads, arguments)))
        except CoresetError as error:
            return pickle.dumps(error)

    async def submit(self, order: Order) -> None:
        driver = Driver(self._scheduler, order.planner)
        await driver.start(order)
        self._jobs[order.planner.name] = driver
        self._running.add(driver)
        driver.supervising.add_done_callback(lambda _: self._running.discard(driver))

    async def status(self, job: str, patience: float = 0) -> Status:
        """The job's status, after waiting up to `patience` seconds for its end."""
        driver = self._find(job)
        if patience:
            with suppress(TimeoutError):
                await asyncio.wait_for(driver.ended.wait(), patience)
        return driver.status

    async def statuses(self) -> dict[str, Status]:
        return {job: driver.status for job, driver in self._jobs.items()}

    async def result(self, job: str) -> Any:
        return self._find(job).answer

    async def cancel(self, job: str) -> bool:
        return await self._find(job).cancel()

    async def forget(self, job: str) -> None:
        await self.cancel(job)
        self._jobs.pop(job, None)

    def _find(self, job: str) -> Driver:
        if job not in self._jobs:
            known = ", ".join(list(self._jobs)[-10:]) or "none"
            raise JobError(f"the scheduler has no job {job!r} (it has {known}); a finished job's store can be loaded")
        return self._jobs[job]
