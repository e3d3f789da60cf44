"""Memory, speed-up, the scheduler's response and recovery, on real worker processes. Prints Markdown tables."""

import logging
import multiprocessing
import os
import shutil
import signal
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from common import arguments, isolated, peak_mib, print_header, print_row, timed, write_parquet_folder
from distributed import Client, LocalCluster

import dask_coreset as dc
from dask_coreset.api.building import prepare_build
from dask_coreset.api.estimating import estimate

OPTIONS = {"target": "label", "problem": "logistic", "size": 1000, "random_state": 0}
ROW_BYTES = 32 * 4
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}


@contextmanager
def cluster(workers, warm_up=None):
    options = {"threads_per_worker": 1, "memory_limit": "1GiB", "protocol": "tcp", "silence_logs": logging.CRITICAL}
    with LocalCluster(n_workers=workers, **options, **LOOPBACK) as local, Client(local) as client:
        if warm_up:  # imports are no part of what is measured
            client.run(build_here, warm_up)
        yield client


def build_here(files):
    return bits(dc.build(files, **OPTIONS, client=False))


def bits(coreset):
    return coreset.indices.tobytes() + coreset.weights.tobytes()


def worker_peak(client):
    return max(client.run(peak_mib).values())


def scaling(inputs, warm_up):
    """Seconds by rows and workers, and the passes by rows."""
    print_header("rows", "where", "passes", "seconds", "ns a row a pass", "peak MiB", "estimated MiB", "same bits")
    seconds, passes = {}, {}
    for rows, (files, counts) in inputs.items():
        _, peak, expected = isolated(build_here, files)
        print_row(f"{rows:,}", "one process", "", "", "", round(peak), estimated_mib(files, False), "")
        for workers in counts:
            with cluster(workers, warm_up) as client:
                started = set(client.nthreads())
                taken, coreset = timed(dc.build, files, **OPTIONS, repeats=3 if len(counts) > 1 else 1)
                assert set(client.nthreads()) == started, "a worker was restarted"
                seconds[rows, workers], passes[rows] = taken, coreset.passes
                memory = round(worker_peak(client)), estimated_mib(files, client)
            speed = taken, 1e9 * taken / rows / coreset.passes
            print_row(f"{rows:,}", f"{workers} x 1 GiB", coreset.passes, *speed, *memory, bits(coreset) == expected)
    return seconds, passes


def estimated_mib(files, client):
    return estimate(*prepare_build(files, **OPTIONS), client=client).peak_bytes >> 20


def many_files(folder, count, seed):
    """The seconds that a chunk costs in a pass, from files so small that their rows cost next to nothing."""
    write_parquet_folder(folder, 20 * count, 4, seed, file_rows=20)
    print_header("files", "chunks", "seconds", "ms a chunk a pass", "status calls", "slowest status, s")
    for chunk_rows in (None, 100):
        with cluster(2, sorted(folder.iterdir())[:50]):
            job = dc.submit(folder, **OPTIONS, chunk_rows=chunk_rows)
            start, waits, status = time.perf_counter(), [], "running"
            while status == "running":
                time.sleep(0.05)
                wait, status = timed(job.status)
                waits.append(wait)
            seconds, chunks = time.perf_counter() - start, status.progress.chunks
            per_chunk = 2 * seconds / chunks / job.result().passes
        print_row(f"{count:,}", f"{chunks:,}", seconds, 1e3 * per_chunk, len(waits), max(waits))
    return per_chunk


def projection(per_row, per_chunk, passes, chunk_rows=250_000, workers=100):
    rows = 10**12 // ROW_BYTES
    chunks = rows // chunk_rows
    print_header("ns a row a pass", "ms a chunk a pass", "passes", "projected seconds, 1 TB on 100 one-thread workers")
    print_row(1e9 * per_row, 1e3 * per_chunk, passes, passes * (rows * per_row + chunks * per_chunk) / workers)


def doomed(files, store, began):
    os.setsid()
    tempfile.tempdir = os.environ["TMPDIR"] = str(store.parent)
    with cluster(2, files[:1]):
        began.set()
        dc.build(files, **OPTIONS, store=store)


def kills(files, store, count, seed):
    """SIGKILL of the submitter, the scheduler and the workers at a random moment of a build, and then a resume."""
    with cluster(2, files[:1]):
        seconds, expected = timed(dc.build, files, **OPTIONS, store=store)
    losses, same, unfinished = dc.loss_matrix(store).compute(), 0, 0
    context = multiprocessing.get_context("spawn")
    for moment in np.random.default_rng(seed).uniform(0, seconds, count):
        shutil.rmtree(store)
        began = context.Event()
        process = context.Process(target=doomed, args=(files, store, began))
        process.start()
        assert began.wait(300)
        time.sleep(moment)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.join()
        unfinished += not (store / "coreset.parquet").exists()
        resumed = dc.build(files, **OPTIONS, store=store)
        same += bits(resumed) == bits(expected) and np.array_equal(dc.loss_matrix(store).compute(), losses)
    print_header("kills", "before the build's end", "same coreset and loss matrix after a resume")
    print_row(count, unfinished, same)


def main():
    parser = arguments(__doc__)
    parser.add_argument("--huge", action="store_true", help="100M rows too, which take 13 GB of disk")
    parser.add_argument("--kills", type=int, default=0, help="only kill and resume a build, this many times")
    args = parser.parse_args()
    file_rows, small, large, count = (10_000, 4, 16, 200) if args.quick else (500_000, 4, 40, 10_000)
    with tempfile.TemporaryDirectory() as name:
        root, parts = Path(name), small if args.kills else 5 * large if args.huge else large
        folder = write_parquet_folder(root / "rows", parts * file_rows, 32, args.seed, file_rows, np.float32)
        files = sorted(folder.iterdir())
        if args.kills:
            return kills(files, root / "store", args.kills, args.seed)
        inputs = {n * file_rows: (files[:n], (1, 2) if n == large else (2,)) for n in (small, large, parts)}
        warm_up = write_parquet_folder(root / "warm", 5000, 32, args.seed)
        seconds, passes = scaling(inputs, warm_up)
        rows = large * file_rows
        print(f"\nTwo workers are {seconds[rows, 1] / seconds[rows, 2]:.2f} times as fast as one.\n")
        per_chunk = many_files(root / "files", count, args.seed)
        print()
        projection(seconds[rows, 1] / rows / passes[rows], per_chunk, passes[rows])


if __name__ == "__main__":
    main()
