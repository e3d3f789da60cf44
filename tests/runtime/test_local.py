import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import dask
import numpy as np
import pytest
import threadpoolctl
from hypothesis import given, settings
from hypothesis import strategies as st

from dask_coreset import runtime
from dask_coreset.core.errors import BadRowError, InputError, JobError
from dask_coreset.core.source import Part
from dask_coreset.core.steps import Done, Pass
from dask_coreset.runtime import local
from dask_coreset.runtime.groups import group_parts


@pytest.mark.parametrize("chunks", [1, 2, 9, 65, 300])
def test_the_result_is_right_and_the_same_on_any_number_of_threads(toy, chunks):
    results = []
    for threads in (1, 5):
        with dask.config.set(num_workers=threads):
            results.append(runtime.run(toy.source(chunks), toy.chain(passes=2)))
    assert results[0].tobytes() == results[1].tobytes()
    np.testing.assert_allclose(results[0][-1], toy.X.T @ toy.X @ results[0][-2])


def test_a_dask_collection_gives_the_same_bits_as_its_blocks(toy):
    import dask.array as da

    source = toy.collection(da.from_array(toy.X, (5000, -1)))
    np.testing.assert_array_equal(runtime.run(source, toy.chain()), runtime.run(toy.source(), toy.chain()))


def test_a_chain_without_a_pass_is_finished(toy):
    assert runtime.run(toy.source(), Done(2), finish=lambda value: value + 1) == 3


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 200 << 20), min_size=1, max_size=300))
def test_groups_cover_the_chunks_in_order(sizes):
    groups = group_parts([Part("X", nbytes=size) for size in sizes])
    assert [chunk for group in groups for chunk in group.chunks] == list(range(len(sizes)))


def test_tiny_chunks_share_tasks_only_when_there_are_many():
    assert len(group_parts([Part("X", nbytes=1000)] * 40)) == 40


@pytest.mark.parametrize(("row_groups", "cuts", "tasks"), [(4, 6, 4), (1, 6, 6), (2, 20, 40)])
def test_the_cuts_of_a_row_group_share_a_task_unless_that_leaves_cores_idle(row_groups, cuts, tasks):
    parts = [Part("X", nbytes=40 << 20, follows_on=cut > 0) for _ in range(row_groups) for cut in range(cuts)]
    assert len(group_parts(parts)) == tasks
    assert 64 <= len(group_parts([Part("X", nbytes=1000)] * 10_000)) < 200


def test_chunks_are_read_in_the_inputs_order(toy):
    read = []
    with dask.config.set(num_workers=1):
        runtime.run(toy.source(100), toy.chain(lambda number, chunk: read.append(chunk.number), passes=1))
    assert read == list(range(100))


def test_few_summaries_are_alive_at_a_time(toy):
    alive, most = set(), []

    class Summary:
        def __init__(self):
            alive.add(id(self))
            most.append(len(alive))

        def __del__(self):
            alive.discard(id(self))

    class Scan:
        def summarize(self, chunk):
            return Summary()

        merge = summarize

    source = toy.source(600)
    source = replace(source, parts=[replace(part, nbytes=64 << 20) for part in source.parts])
    with dask.config.set(num_workers=2):
        runtime.run(source, Pass("count", Scan(), Done))
    assert len(most) > 600 and max(most) < 40


@pytest.mark.parametrize(("limit", "expected"), [(1 << 20, 1), (1 << 30, 3)])
def test_memory_decides_how_many_chunks_run_at_once(toy, monkeypatch, limit, expected):
    monkeypatch.setattr(local, "memory_limit", lambda: limit)
    running, most = set(), []

    def hook(number, chunk):
        running.add(chunk.number)
        time.sleep(0.05)
        most.append(len(running))
        running.remove(chunk.number)

    with dask.config.set(num_workers=3):
        runtime.run(toy.source(), toy.chain(hook, passes=1))
    assert max(most) == expected


def test_tasks_have_one_blas_thread_and_concurrent_runs_restore_the_users_limit(toy):
    def threads():
        return {library["num_threads"] for library in threadpoolctl.threadpool_info()}

    seen = []

    def run(_):
        chain = toy.chain(lambda number, chunk: seen.append(threads()), passes=2)
        return runtime.run(toy.source(3), chain, finish=lambda result: seen.append(threads()))

    with threadpoolctl.threadpool_limits(3), ThreadPoolExecutor(3) as pool:
        before = threadpoolctl.threadpool_info()  # a BLAS built without threads, such as cvxpy's, stays at one
        list(pool.map(run, range(3)))
        assert 3 in threads() and threadpoolctl.threadpool_info() == before
    assert seen == [{1}] * 21


def test_progress_counts_each_chunk_of_each_pass_in_the_callers_thread(toy):
    reports = []
    runtime.run(toy.source(3), toy.chain(passes=2), progress=lambda now: reports.append((now, threading.get_ident())))
    counts = [(now.passes, now.chunks_done) for now, _ in reports]
    assert counts == [(0, 0), (0, 1), (0, 2), (0, 3), (1, 0), (1, 1), (1, 2), (1, 3), (2, 3)]
    assert {thread for _, thread in reports} == {threading.get_ident()}


@pytest.mark.parametrize(
    ("fault", "raised", "words"),
    [
        (ZeroDivisionError("boom"), ZeroDivisionError, "boom\nwhile working on chunk 7"),
        (SystemExit(3), JobError, "chunk 7 .* failed with SystemExit: 3"),
        (BadRowError("a bad value", (7 << 32) + 5), InputError, "X, row 35005: a bad value"),
        (KeyboardInterrupt(), KeyboardInterrupt, None),
    ],
)
def test_a_fault_names_its_place_and_leaves_no_scratch(toy, tmp_path, fault, raised, words):
    def hook(number, chunk):
        if (number, chunk.number) == (1, 7):
            assert list(tmp_path.rglob("zarr.json"))
            raise fault
        time.sleep(0.002)

    with dask.config.set(temporary_directory=str(tmp_path)), pytest.raises(raised, match=words):
        runtime.run(toy.source(), replace(toy.chain(hook), reread=True))
    assert not list(tmp_path.iterdir())


def test_map_tasks_keeps_the_order_and_reads_only_a_little_ahead():
    items = iter(range(1000))
    with dask.config.set(num_workers=2):
        results = runtime.map_tasks(lambda item: -item, items)
        assert [next(results) for _ in range(5)] == [0, -1, -2, -3, -4]
    assert next(items) < 10


def test_a_run_without_a_client_loads_no_cluster_code():
    code = """
import sys, numpy as np, dask_coreset as dc
X = np.random.default_rng(0).normal(size=(500, 2))
dc.build(X, X[:, 0] > X[:, 1] ** 2, problem="logistic", size=50)
assert not {"distributed", "dask.array"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("reread", [False, True])
def test_without_a_store_losses_are_written_only_if_a_later_pass_reads_them(toy, tmp_path, reread):
    seen = set()
    with dask.config.set({"temporary-directory": str(tmp_path)}):
        first = replace(toy.chain(), reread=reread)
        runtime.run(toy.source(4), first, progress=lambda _: seen.update(tmp_path.rglob("losses/*")))
    assert [path.name for path in seen] == ["0"] * reread


def test_a_pass_may_read_only_some_chunks(toy, tmp_path):
    first = replace(toy.chain(), then=Done, columns=range(0), chunks=frozenset([1, 6]))
    assert runtime.run(toy.source(8), first, store=tmp_path / "store")[1] == [1, 6]
