import os
import signal
import sys
from pathlib import Path

import dask
import numpy as np
import pytest
from distributed import Client

from dask_coreset import runtime
from dask_coreset.core.errors import BadRowError, InputError, JobError, StoreError
from dask_coreset.runtime.cluster import submitting
from dask_coreset.store.losses import open_loss_matrix

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def nothing_is_left(client, toy):
    """However a job ends, it leaves no task, client or scratch file on the cluster."""
    yield
    client.wait_for_workers(2, 60)
    toy.wait_until(lambda: client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)) == 0, 10)
    for folder in client.run(lambda dask_worker: dask_worker.local_directory).values():
        toy.wait_until(lambda folder=folder: not list(Path(folder).glob("dask-coreset-*")), 10)


@pytest.fixture(scope="module")
def expected(toy):
    return runtime.run(toy.source(), toy.chain())


@pytest.mark.parametrize("chunks", [1, 12, 700])
def test_workers_give_the_same_bits_as_threads(toy, client, tmp_path, chunks):
    log, reports = toy.Log(tmp_path / "log"), []
    result = runtime.run(toy.source(chunks), toy.chain(log), client=client, progress=reports.append)
    np.testing.assert_array_equal(result, runtime.run(toy.source(chunks), toy.chain()))
    assert len(log.reads()) == 3 * chunks and os.getpid() not in {pid for *_, pid in log.reads()}
    assert (reports[-1].passes, reports[-1].chunks_done) == (3, chunks)


def test_a_pass_of_many_slices_gives_the_same_bits(toy, client, monkeypatch):
    monkeypatch.setattr("dask_coreset.runtime.cluster.driver._SLICE_TASKS", 5)
    result = runtime.run(toy.source(100), toy.chain(), client=client)
    np.testing.assert_array_equal(result, runtime.run(toy.source(100), toy.chain()))


@pytest.mark.parametrize("kind", ["memory", "lazy", "persisted"])
def test_a_job_outlives_its_submitter_and_a_worker(toy, client, tmp_path, expected, kind):
    import dask.array as da

    log = toy.Log(tmp_path / "log", hold=(1, 6))
    with Client(client.scheduler.address) as submitter:
        array = da.from_array(toy.X, (5000, -1)) * 1
        array = submitter.persist(array) if kind == "persisted" else array
        source = toy.source() if kind == "memory" else toy.collection(array)
        job_id = runtime.start(source, toy.chain(log), store=tmp_path / "store").id
    log.await_hold()
    job = runtime.attach(client, job_id)
    assert job.status() == "running" and job.status().progress.label == "round 1"
    with pytest.raises(TimeoutError):
        job.result(timeout=0.05)
    os.kill(log.reads()[-1][2], signal.SIGKILL)
    log.release()
    np.testing.assert_array_equal(job.result(), expected)
    np.testing.assert_allclose(open_loss_matrix(tmp_path / "store").compute(), toy.X @ expected[:-1].T, atol=1e-12)
    assert runtime.list_jobs(client)[job_id] == "finished" and not job.cancel()


def test_a_cancelled_job_gives_up_its_store_and_resumes_anywhere(toy, client, tmp_path, expected):
    log, store = toy.Log(tmp_path / "log", hold=(1, 0)), tmp_path / "store"
    job = runtime.start(toy.source(), toy.chain(log), store=store, client=client)
    log.await_hold()
    for second in (client, False):
        with pytest.raises(StoreError, match=f"in use.*job {job.id}"):
            runtime.run(toy.source(), toy.chain(), store=store, client=second)
    assert job.cancel() and job.status() == "cancelled"
    with pytest.raises(JobError, match="cancelled"):
        job.result()
    log.release()
    for second, passes in ((False, {1, 2}), (client, set())):
        log = toy.Log(tmp_path / f"log-{len(passes)}")
        np.testing.assert_array_equal(runtime.run(toy.source(), toy.chain(log), store=store, client=second), expected)
        assert {number for number, *_ in log.reads()} == passes


def test_an_interrupt_cancels_the_job_that_is_waited_for(toy, client, tmp_path):
    log = toy.Log(tmp_path / "log", hold=(1, 0))

    def interrupt(progress):
        if progress.passes:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        runtime.run(toy.source(), toy.chain(log), client=client, progress=interrupt)
    log.release()
    assert "running" not in runtime.list_jobs(client).values()


def test_jobs_run_side_by_side(toy, client):
    starts = (1.0, -2.0, 3.0)
    jobs = [runtime.start(toy.source(), toy.chain(start=start), client=client) for start in starts]
    for job, start in zip(jobs, starts, strict=True):
        np.testing.assert_array_equal(job.result(), runtime.run(toy.source(), toy.chain(start=start)))


@pytest.mark.parametrize(
    ("fault", "raised", "words"),
    [
        ("divide", JobError, r"(?s)chunk 7 \(X\) failed with ZeroDivisionError.*Traceback.*in hook"),
        ("exit", JobError, r"(?s)chunk 7 \(X\) failed with SystemExit: 3.*Traceback.*in hook"),
        ("row", InputError, "X, row 35005: a bad value"),
    ],
)
def test_a_fault_fails_the_job_and_leaves_the_cluster_usable(toy, client, expected, fault, raised, words):
    def hook(number, chunk):
        if (number, chunk.number) == (1, 7):
            if fault == "row":
                raise BadRowError("a bad value", (7 << 32) + 5)
            return 1 / 0 if fault == "divide" else sys.exit(3)

    job = runtime.start(toy.source(), toy.chain(hook), client=client)
    with pytest.raises(raised, match=words) as caught:
        job.result()
    assert job.status() == "failed" and job.status().error == str(caught.value)
    np.testing.assert_array_equal(runtime.run(toy.source(), toy.chain(), client=client), expected)


def test_a_loss_that_ends_its_worker_fails_the_job_and_leaves_the_cluster_usable(toy, start_cluster, expected):
    def hook(number, chunk):
        if (number, chunk.number) == (1, 7):
            os._exit(1)

    # One death, on a cluster of its own: after several in a row, a nanny does not always bring its worker back.
    settings = {"distributed.scheduler.allowed-failures": 0}
    with dask.config.set(settings), start_cluster(2) as cluster, Client(cluster, set_as_default=False) as own:
        with pytest.raises(JobError, match="ended every worker"):
            runtime.run(toy.source(), toy.chain(hook), client=own)
        np.testing.assert_array_equal(runtime.run(toy.source(), toy.chain(), client=own), expected)


def test_the_default_client_is_used_unless_dask_is_told_otherwise(toy, client):
    def pid(**options):
        return runtime.run(toy.source(2), toy.chain(passes=1), finish=lambda _: os.getpid(), **options)

    with Client(client.scheduler.address):
        assert pid() != os.getpid() == pid(client=False)
        assert os.getpid() not in runtime.map_tasks(lambda _: os.getpid(), range(5))
        with dask.config.set(scheduler="threads"):
            assert pid() == os.getpid()


def test_persisted_data_is_read_where_it_is(toy, client, expected):
    import dask.array as da

    source = toy.collection(client.persist(da.from_array(toy.X, (5000, -1))))
    np.testing.assert_array_equal(runtime.run(source, toy.chain()), expected)


def test_a_scheduler_with_another_version_or_none_says_so(toy, client, monkeypatch):
    monkeypatch.setattr(submitting, "__version__", "99")
    with pytest.raises(JobError, match=r"the scheduler has version .*dask-coreset==99"):
        runtime.run(toy.source(), toy.chain(), client=client)
    monkeypatch.setattr(submitting, "_VERSION", "dask_coreset_is_absent:__version__")
    with pytest.raises(JobError, match="the scheduler cannot import dask-coreset"):
        runtime.attach(client, "any")


def test_misuse_gets_clear_errors(toy, client):
    with pytest.raises(JobError, match="no job 'nothing'"):
        runtime.attach(client, "nothing")
    with pytest.raises(InputError, match="needs a cluster"):
        runtime.start(toy.source(), toy.chain())
    with pytest.raises(InputError, match=r"must be a distributed\.Client"):
        runtime.run(toy.source(), toy.chain(), client=client.scheduler.address)
    with pytest.raises(InputError, match="cannot be sent to the workers"):
        runtime.run(toy.source(), toy.chain(hook=(line for line in "")), client=client)


def test_a_worker_with_another_scikit_learn_is_refused_by_name(toy, client, monkeypatch):
    monkeypatch.setattr("sklearn.__version__", "0.1")
    refusal = r"the worker tcp://.* has version .* of scikit-learn; install scikit-learn==0\.1"
    with pytest.raises(JobError, match=refusal):
        runtime.run(toy.source(), toy.chain(), client=client)
    with pytest.raises(JobError, match=refusal):
        list(runtime.map_tasks(abs, [1], client=client))
    monkeypatch.setattr(submitting, "check_workers", lambda client: None)  # as for one that joins later
    with pytest.raises(JobError, match=refusal):
        runtime.run(toy.source(), toy.chain(), client=client)
