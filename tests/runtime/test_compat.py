"""The undocumented names of other libraries still do what the runtime needs of them."""

import asyncio
import contextvars
import threading

import pytest
from dask.base import tokenize
from dask.threaded import get
from distributed import Client, Event
from threadpoolctl import ThreadpoolController

from dask_coreset.runtime import compat


@pytest.fixture(scope="module")
def cluster(start_cluster):
    with start_cluster(1, processes=False) as cluster:
        yield cluster


def test_ready_tasks_start_by_priority_and_in_the_callers_context():
    order, variable = [], contextvars.ContextVar("variable")
    variable.set("mine")
    graph = {name: (lambda name=name: order.append((name, variable.get())),) for name in "cadb"}
    callbacks = [(None, lambda _, state: compat.order_ready_tasks(state, "cadb"[::-1].index), None, None, None)]
    with compat.ContextAwareThreadPoolExecutor(1) as pool:
        get(graph, list("abcd"), pool=pool, callbacks=callbacks)
    assert order == [(name, "mine") for name in "cadb"]


def test_an_untokenized_argument_is_not_pickled_for_its_token():
    argument = compat.Untokenized()
    argument.lock = threading.Lock()
    assert tokenize(argument, ensure_deterministic=True) == tokenize(compat.Untokenized())


def test_any_thread_can_set_a_librarys_threads():
    for library in ThreadpoolController().select(user_api="blas").lib_controllers:
        if library.threading_layer == "disabled":  # a build without threads
            continue
        before = library.num_threads
        other = threading.Thread(target=compat.set_library_threads, args=(library, 1))
        other.start()
        other.join()
        compat.set_library_threads(library, before + 1)
        assert library.num_threads == before + 1
        compat.set_library_threads(library, before)


def test_held_keys_outlive_their_submitter(cluster, toy):
    with Client(cluster, set_as_default=False) as holder:
        with Client(cluster, set_as_default=False) as submitter:
            future = submitter.submit(abs, -1, key="held")
            future.result()
            compat.hold_keys(cluster.scheduler, ["held"], holder)
        toy.wait_until(lambda: submitter.id not in cluster.scheduler.clients)
        assert cluster.scheduler.tasks["held"].state == "memory"
    toy.wait_until(lambda: "held" not in cluster.scheduler.tasks)


def test_a_scheduler_can_call_its_workers_and_they_know_their_unfinished_tasks(cluster, toy):
    (worker,) = cluster.workers.values()
    with Client(cluster, set_as_default=False) as client:
        call = [compat.run_on_workers, cluster.scheduler, [worker.address], asyncio.sleep]
        assert client.sync(*call, 0) and not client.sync(*call, "no number")
        future = client.submit(lambda event: event.wait(60), event := Event(client=client), key="waiting")
        toy.wait_until(lambda: compat.unfinished_keys(worker) == ["waiting"])
        event.set()
        assert future.result() and not compat.unfinished_keys(worker)
