"""Runs separate calls in parallel: on a cluster's workers, or on this process's threads."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

from dask_coreset.runtime.limits import single_threaded, thread_count
from dask_coreset.runtime.running import find_client

R = TypeVar("R")


class Executor:
    """Each call has one BLAS thread, so its bits do not depend on where it runs."""

    def __init__(self, client: Any, local_threads: int) -> None:
        self._client = client
        self._local = ThreadPoolExecutor(local_threads, "coreset-call")
        self.threads = local_threads
        if client is not None:
            from dask_coreset.runtime.cluster.submitting import check_workers

            check_workers(client)
            self.threads = sum(client.nthreads().values())

    def start(self, call: Callable[[], R]) -> Callable[[], R]:
        """Start a call, and give the function that waits for its result. Dropping that cancels a call on a cluster."""
        if self._client is None:
            return self._local.submit(_single_threaded, call).result
        (sent,) = self._client.scatter([call], hash=False)
        return partial(_result, self._client.submit(_single_threaded, sent, pure=False), call)

    def close(self, wait: bool = True) -> None:
        self._local.shutdown(wait, cancel_futures=True)


def map_tasks(function: Callable[[Any], R], items: Iterable[Any], *, client: Any = None) -> Iterator[R]:
    """`function(item)` for each item in turn, computed a few ahead."""
    waiting: deque[Callable[[], R]] = deque()
    with closing(Executor(find_client(client), thread_count())) as executor:
        for item in items:
            waiting.append(executor.start(partial(function, item)))
            if len(waiting) > executor.threads:
                yield waiting.popleft()()
        while waiting:
            yield waiting.popleft()()


def _result(future: Any, call: Callable[[], R]) -> R:
    try:
        return future.result()
    except CancelledError:  # what was sent is lost with its worker
        return _single_threaded(call)


def _single_threaded(call: Callable[[], R]) -> R:
    with single_threaded():
        return call()
