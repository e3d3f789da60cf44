"""A run that a scheduler looks after, as its submitter or any other client sees it."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

from dask_coreset.core.errors import warn_of_shortfalls
from dask_coreset.core.steps import Progress
from dask_coreset.runtime.tasks import unseal

_POLL_SECONDS = 0.2


class Status(str):
    """One of "running", "finished", "failed" and "cancelled", with the job's `progress` and a failure's `error`."""

    progress: Progress
    error: str | None

    def __new__(cls, state: str, progress: Progress, error: str | None = None) -> Self:
        status = super().__new__(cls, state)
        status.progress, status.error = progress, error
        return status

    def __getnewargs__(self) -> Any:
        return str(self), self.progress, self.error


@dataclass(frozen=True)
class Job:
    """It goes on when this object, its client or its process is gone. `attach` finds it again by its `id`."""

    id: str
    _ask: Callable[..., Any] = field(repr=False, compare=False)

    def status(self) -> Status:
        return self._ask("status", self.id)

    def result(self, timeout: float | None = None, *, progress: Callable[[Progress], None] | None = None) -> Any:
        """Wait for the job, and give its result or raise its error. A timeout or an interrupt leaves it running."""
        return warn_of_shortfalls(self.wait(timeout, progress))

    def wait(self, timeout: float | None, progress: Callable[[Progress], None] | None) -> Any:
        """`result`, for a caller that has more to do before the user gets it."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        reported = None
        while True:
            status = self._ask("status", self.id, max(0, min(_POLL_SECONDS, deadline - time.monotonic())))
            if progress and status.progress != reported:
                progress(reported := status.progress)
            if status != "running":
                return unseal(self._ask("result", self.id))
            if time.monotonic() >= deadline:
                raise TimeoutError(f"job {self.id} is still running after {timeout} seconds")

    def cancel(self) -> bool:
        """Stop the job; its store can be resumed. False if it had finished or failed already."""
        return self._ask("cancel", self.id)
