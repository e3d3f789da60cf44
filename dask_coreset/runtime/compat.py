"""What the runtime uses of other libraries beyond their documented names. Each has a test."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any

import cloudpickle
from dask.threaded import ContextAwareThreadPoolExecutor as ContextAwareThreadPoolExecutor

_SETTLED = ("memory", "error", "released", "forgotten")


class Untokenized:
    """An argument of tasks whose keys are unique already, so that the scheduler need not pickle it for a token."""

    def __dask_tokenize__(self) -> str:
        return type(self).__name__


def order_ready_tasks(state: dict[str, Any], priority: Callable[[Any], float]) -> None:
    """Make Dask's local scheduler, whose `state` this is, start with the highest priority."""
    state["ready"].sort(key=priority)


def set_library_threads(library: Any, threads: int) -> None:
    # From threadpoolctl 3.8 on, OpenBLAS obeys only the thread that set it first, until that thread is cleared.
    clear = getattr(library, "clear_controlling_thread", lambda force: None)
    clear(force=True)
    library.set_num_threads(threads)
    clear(force=True)


def hold_keys(scheduler: Any, keys: Iterable[Hashable], client: Any) -> None:
    """Keep these results for as long as this client lives, though it has no futures of them."""
    scheduler.client_desires_keys(list(keys), client.id)


def unfinished_keys(worker: Any) -> list[Hashable]:
    """The tasks that a worker runs or may yet run, cancelled ones included."""
    return [key for key, task in worker.state.tasks.items() if task.state not in _SETTLED]


async def run_on_workers(scheduler: Any, workers: Iterable[str], function: Any, *arguments: Any) -> bool:
    """`Client.run` from within a scheduler. True if the call worked on one of the workers."""
    message = {"op": "run", "function": cloudpickle.dumps(function), "args": cloudpickle.dumps(arguments)}
    answers = await scheduler.broadcast(msg=message, workers=list(workers), on_error="ignore")
    return any(answer["status"] == "OK" for answer in answers.values())
