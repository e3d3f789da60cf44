"""Whole builds, through the public names."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import warnings
from contextlib import suppress

import dask
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, Security

import dask_coreset as dc
from dask_coreset import runtime
from dask_coreset.api import estimating
from dask_coreset.api.building import prepare_build

OPTIONS = {"target": "label", "problem": "logistic", "size": 100, "chunk_rows": 2500, "pool_rows": 2000}
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.standard_t(4, (40_000, 5)), columns=list("abcde"))
    frame["city"] = rng.choice(["Oslo", "Lima", "Pune"], len(frame))
    return frame.assign(label=np.where(frame.a - frame.b + rng.logistic(size=len(frame)) > 2, "yes", "no"))


@pytest.fixture(scope="module")
def folder(frame, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for part in range(4):
        frame[part * 10_000 : (part + 1) * 10_000].to_parquet(folder / f"{part}.parquet", index=False)
    return folder


def build(data, **options):
    return dc.build(data, **{**OPTIONS, "random_state": 0, **options})


def bits(coreset):
    return coreset.indices.tobytes(), coreset.weights.tobytes(), np.array(coreset.queries).tobytes()


@pytest.fixture(scope="module")
def expected(folder):
    return bits(build(folder))


def interrupt(progress):
    if progress.passes == 1 and progress.chunks_done > 5:
        raise KeyboardInterrupt


@pytest.mark.parametrize("options", [{}, {"method": "caratheodory", "max_rounds": 2, "initial_queries": 2}])
def test_an_interrupted_build_resumes_to_the_same_bits_and_adopts_the_seed(folder, tmp_path, options):
    with pytest.raises(KeyboardInterrupt):
        build(folder, **options, random_state=7, store=tmp_path, progress=interrupt)
    coreset = build(folder, **options, random_state=None, store=tmp_path)
    assert bits(coreset) == bits(build(folder, **options, random_state=7)) == bits(dc.load(tmp_path))
    stored = dc.loss_matrix(tmp_path)
    assert stored.shape == (40_000, len(coreset.queries))
    losses = coreset.objective.losses(coreset.prepared, coreset.queries)
    np.testing.assert_allclose(stored.compute()[coreset.indices], losses, rtol=1e-5, atol=1e-12)


def test_a_store_names_what_differs(frame, folder, tmp_path):
    build(folder, store=tmp_path)
    for change, words in [
        ({"size": 99}, "size was 100 and is now 99"),
        ({"random_state": 1}, "seed was 0 and is now 1"),
        ({"problem": "svm"}, "problem"),
        ({"features": ["a", "b"]}, "features"),
        ({"data": frame}, "data"),
    ]:
        with pytest.raises(dc.StoreError, match=f"other data or settings: .*{words}"):
            build(**{"data": folder, **change}, store=tmp_path)


def test_a_file_cut_short_during_a_run_is_named_and_the_run_resumes_once_it_is_whole(folder, tmp_path, expected):
    data, store = shutil.copytree(folder, tmp_path / "data"), tmp_path / "store"
    whole = (data / "3.parquet").read_bytes()

    def cut(progress):
        if progress.passes == 1:
            (data / "3.parquet").write_bytes(whole[: len(whole) // 2])

    for _ in range(2):
        with pytest.raises(dc.InputError, match=r"3\.parquet"), dask.config.set(num_workers=1):
            build(data, store=store, progress=cut)
    (data / "3.parquet").write_bytes(whole)
    reports = []
    assert bits(build(data, store=store, progress=reports.append)) == expected
    assert reports[0].passes == 1 and reports[0].chunks_done >= 12


def test_the_estimate_is_near_what_a_build_stores(frame, folder, tmp_path):
    estimate = estimating.estimate(
        *prepare_build(folder, **OPTIONS, random_state=0, max_rounds=2), store=tmp_path / "store"
    )
    assert not list(tmp_path.iterdir())
    held = []

    def measure(progress):
        held.append([file.stat().st_size if file.is_file() else 0 for file in tmp_path.rglob("*")])

    with dask.config.set(num_workers=1):
        coreset = build(folder, store=tmp_path / "store", max_rounds=2, progress=measure)
    assert (estimate.rows, estimate.chunks, estimate.passes) == (40_000, 16, coreset.passes)
    assert 0.5 < estimate.files / max(map(len, held)) < 2
    assert 0.5 < estimate.scratch_bytes / max(map(sum, held)) < 3
    for part in range(2):
        frame[: 2000 * (part + 1)].to_csv(tmp_path / f"{part}.csv", index=False)
    estimate = estimating.estimate(*prepare_build(str(tmp_path / "*.csv"), **OPTIONS, random_state=0))
    assert estimate.rows == pytest.approx(6000, rel=0.05)


def test_a_job_waits_for_its_first_worker(folder, expected, start_cluster, tmp_path):
    with start_cluster(0, processes=False) as cluster, Client(cluster):
        assert dc.submit(folder, **OPTIONS, random_state=0, store=tmp_path).cancel()
        job = dc.submit(folder, **OPTIONS, store=tmp_path)
        assert job.status() == "running"
        cluster.scale(1)
        assert bits(job.result()) == expected


@slow
def test_a_restart_of_the_cluster_fails_the_job_and_frees_its_store(folder, expected, start_cluster, tmp_path):
    with start_cluster(0) as cluster, Client(cluster) as client:
        job = dc.submit(folder, **OPTIONS, random_state=0, store=tmp_path)
        client.restart()
        with pytest.raises(dc.JobError, match="restart"):
            job.result(timeout=60)
        assert bits(build(folder, store=tmp_path, client=False)) == expected


@slow
def test_one_two_and_four_workers_give_the_local_bits(folder, expected, start_cluster):
    with start_cluster(1) as cluster, Client(cluster) as client:
        for workers in (1, 2, 4):
            cluster.scale(workers)
            client.wait_for_workers(workers)
            assert bits(dc.submit(folder, **OPTIONS, random_state=0).result()) == expected


@slow
@pytest.mark.parametrize("kind", ["fortran", "strided", "frame", "dask", "paper", "kmeans"])
def test_data_in_memory_gives_the_local_bits_on_workers(frame, client, kind):
    import dask.dataframe as dd

    X, arrays = frame[list("abcde")].to_numpy(), {"y": frame.label.to_numpy(), "target": None}
    options = {
        "fortran": {"data": np.asfortranarray(X), **arrays},
        "strided": {"data": np.ascontiguousarray(X)[:, ::2], **arrays},
        "frame": {"data": frame},
        "dask": {"data": dd.from_pandas(frame, npartitions=5), "chunk_rows": None},
        "paper": {"data": frame, "method": "sensitivity", "max_rounds": 3},
        "kmeans": {"data": X, "problem": "kmeans", "target": None},
    }[kind]
    assert bits(build(**options, client=client)) == bits(build(**options))


@slow
def test_a_bad_value_is_placed_the_same_on_workers(frame, client, tmp_path):
    bad = frame.assign(weight=np.where(frame.index == 31_234, -1.0, 1.0))
    bad.to_parquet(tmp_path / "bad.parquet")
    for data in (bad, tmp_path / "bad.parquet"):
        with pytest.raises(dc.InputError, match="row 31234"):
            build(data, sample_weight="weight", client=client)


@slow
def test_a_submitters_result_reaches_the_store_after_it_has_left(folder, expected, client, tmp_path):
    code = f"""
import os, dask_coreset as dc, distributed
distributed.Client({client.scheduler.address!r})
print(dc.submit({str(folder)!r}, **{OPTIONS}, random_state=0, store="store").id, flush=True)
os._exit(0)
"""
    job_id = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).strip()
    assert bits(dc.attach(client, job_id).result()) == expected == bits(dc.load(tmp_path / "store"))


def kill_family(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@slow
@pytest.mark.parametrize(("workers", "kills"), [(None, 6), (2, 3)])
def test_a_build_that_is_killed_again_and_again_ends_with_the_same_bits(
    folder, expected, tmp_path, toy, workers, kills
):
    code = f"""
import dask_coreset as dc, dask_coreset.runtime
with dask_coreset.runtime.connect(workers={workers}) as client:
    dc.build({str(folder)!r}, **{OPTIONS}, random_state=0, store="store", client=client)
"""
    rng, environment = np.random.default_rng(0), {**os.environ, "TMPDIR": str(tmp_path)}
    for files in np.sort(rng.integers(1, 110, kills)):
        process = subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, env=environment, start_new_session=True)
        try:
            while process.poll() is None and sum(len(names) for *_, names in os.walk(tmp_path / "store")) < files:
                time.sleep(0.002)
        finally:
            kill_family(process)
        assert process.returncode in (0, -signal.SIGKILL)
    with dask.config.set(temporary_directory=str(tmp_path)):
        assert bits(build(folder, store=tmp_path / "store")) == expected
    assert np.isfinite(dc.loss_matrix(tmp_path / "store").compute()).all()
    assert not list(tmp_path.glob("dask-coreset-*"))


@slow
def test_workers_that_share_no_scratch_work_without_a_store_and_refuse_a_hidden_one(
    folder, expected, start_cluster, tmp_path
):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("needs mount namespaces")
    paper = {"method": "caratheodory", "max_rounds": 3}
    script = 'mount -t tmpfs none "$0" && exec "$@" --local-directory "$0"'
    with start_cluster(0) as cluster, Client(cluster, set_as_default=False) as client:
        worker = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address, "--nthreads=1"]
        worker += ["--no-nanny", "--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        command = ["unshare", "-rm", "sh", "-c", script, tmp_path, *worker]
        processes = [subprocess.Popen(command, start_new_session=True, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            client.wait_for_workers(2, 60)
            assert bits(build(folder, client=client)) == expected
            assert bits(build(folder, **paper, client=client)) == bits(build(folder, **paper))
            assert not list(tmp_path.iterdir())
            with pytest.raises(dc.StoreError, match=r"the worker .* cannot see the store"):
                dc.submit(folder, **OPTIONS, store=tmp_path / "store", client=client)
        finally:
            for process in processes:
                kill_family(process)
    assert bits(build(folder, store=tmp_path / "store")) == expected


@slow
def test_inputs_and_stores_on_s3(folder, expected, client, storage):
    import s3fs

    s3 = s3fs.S3FileSystem(**storage, skip_instance_cache=True)
    s3.mkdir("bucket")
    s3.put(f"{folder}/", "bucket/data", recursive=True)
    options = {"store": "s3://bucket/run.zarr", "storage_options": storage}
    with pytest.raises(KeyboardInterrupt):
        build("s3://bucket/data", **options, progress=interrupt)
    assert bits(build("s3://bucket/data", **options, client=client)) == expected
    assert bits(dc.load(options["store"], storage_options=storage)) == expected
    losses = dc.loss_matrix(**options).compute()
    s3.rm("bucket/run.zarr/losses/0/3/c.0.0")
    with pytest.raises(dc.StoreError, match="missing or damaged"):
        dc.loss_matrix(**options).compute()
    build("s3://bucket/data", **options)
    np.testing.assert_array_equal(dc.loss_matrix(**options).compute(), losses)
    for store, words in (("s3://bucket/data", "not empty"), ("s3://no-bucket/run", "bucket does not exist")):
        with pytest.raises(dc.StoreError, match=words):
            build(folder, store=store, storage_options=storage)


@slow
def test_a_local_cluster_listens_on_loopback_only_and_honours_tls(folder, expected):
    pytest.importorskip("cryptography")
    made = Security.temporary()
    roles = {role: {"cert": made.tls_ca_file, "key": made.tls_client_key} for role in ("client", "scheduler", "worker")}
    config = {"distributed.comm.require-encryption": True, "distributed.comm.tls.ca-file": made.tls_ca_file}
    config.update({f"distributed.comm.tls.{role}": files for role, files in roles.items()})
    with dask.config.set(config), runtime.connect(workers=1) as client:
        assert client.scheduler.address.startswith("tls://127.0.0.1")
        assert bits(build(folder, client=client)) == expected
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        connections = [one for process in family if process.status() != "zombie" for one in process.net_connections()]
        assert {one.laddr.ip for one in connections if one.status == "LISTEN"} == {"127.0.0.1"}


def test_an_unreachable_scheduler_is_named(tmp_path):
    with socket.socket() as ours, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        ours.bind(("127.0.0.1", 0))
        for place in ({"scheduler": f"tcp://127.0.0.1:{ours.getsockname()[1]}"}, {"scheduler_file": tmp_path / "no"}):
            with pytest.raises(dc.JobError, match=str(*place.values())), runtime.connect(**place):
                pass


@pytest.mark.parametrize("options", [{"tol": 1e-13}, {"method": "caratheodory", "initial_queries": 2}])
def test_a_higher_limit_of_rounds_goes_on_from_the_store(folder, tmp_path, options):
    with pytest.warns(dc.ShortfallWarning, match="max_rounds"):
        first = build(folder, store=tmp_path, max_rounds=1, **options)
    reports = []
    with warnings.catch_warnings(action="ignore"):
        more = build(folder, store=tmp_path, max_rounds=3, progress=reports.append, **options)
        assert bits(more) == bits(build(folder, max_rounds=3, **options)) == bits(dc.load(tmp_path))
        assert more.passes > first.passes
        assert min(report.passes for report in reports if report.chunks_done < report.chunks) >= first.passes - 1
        build(folder, store=tmp_path, **options)
    assert not (tmp_path / "memos").exists()


def test_the_estimate_follows_the_encoded_width_and_the_classes(frame):
    def estimate(rows):
        return estimating.estimate(*prepare_build(rows, target="label", problem="logistic", chunk_rows=2500))

    plain = estimate(frame)
    wide = estimate(frame.assign(city=np.char.add("c", (np.arange(40_000) % 200).astype(str))))
    classes = estimate(frame.assign(label=np.arange(40_000) % 100))
    assert [each.demand.width for each in (plain, wide)] == [8, 205] and classes.demand.classes == 100
    assert plain.demand.size == 1000 < classes.demand.size
    assert min(wide.peak_bytes, classes.peak_bytes) > plain.peak_bytes + (200 << 20)
    sorted_rows = frame.assign(label=np.arange(40_000) // 100 == 50)  # the chunks that are looked at have one class
    assert estimate(sorted_rows).demand.classes == 2


def test_a_job_that_cannot_fit_is_refused_before_its_rounds(frame, monkeypatch):
    monkeypatch.setattr("dask_coreset.runtime.estimates.memory_limit", lambda: 400 << 20)
    rows, reports = frame.assign(label=np.arange(40_000) % 300), []
    with pytest.raises(dc.InputError, match=r"cannot fit: with 8 encoded columns, 300 classes.*150\.00 MiB to spare"):
        dc.build(rows, target="label", problem="logistic", progress=reports.append)
    assert {report.label for report in reports} == {"survey"}
    with pytest.raises(dc.InputError, match="cannot fit"):
        estimating.estimate(*prepare_build(rows, target="label", problem="logistic"))
    assert dc.build(frame, target="label", problem="logistic").input_rows == 40_000
