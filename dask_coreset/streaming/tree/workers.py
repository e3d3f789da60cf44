"""Where a stream's work runs: one thread grows the tree in order, and leaves are summarized in parallel."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from dask_coreset.runtime.executor import Executor
from dask_coreset.runtime.limits import thread_count

LEAF_THREADS = 2  # more would wait for the caller, who copies every row
MAX_AHEAD = 16  # leaves in flight, beyond which the caller waits


class Workers:
    def __init__(self, client: Any = None) -> None:
        self.leaves = Executor(client, min(LEAF_THREADS, thread_count()))
        self.ahead = self.leaves.threads if client is None else min(2 * self.leaves.threads, MAX_AHEAD)
        self._grower = Executor(None, 1)
        self._grown: Callable[[], None] = lambda: None

    def __reduce__(self) -> tuple[Any, ...]:
        return Workers, ()

    def grow(self, job: Callable[[], None]) -> None:
        self.wait()
        self._grown = self._grower.start(job)

    def wait(self) -> None:
        """Once a job has failed, every wait raises its error, so that a tree that lacks a leaf is never used."""
        self._grown()

    def abandon(self) -> None:
        """Let the job end, and pass over its error."""
        with suppress(Exception):
            self.wait()
        self._grown = lambda: None

    def close(self) -> None:
        # The garbage collector may close a dropped stream from one of these very threads.
        wait = not threading.current_thread().name.startswith("coreset-")
        self._grower.close(wait)
        self.leaves.close(wait)
