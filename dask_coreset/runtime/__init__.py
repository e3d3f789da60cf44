"""Chunk tasks, the merge tree, and the two drivers that run them: Dask's threads and a cluster's scheduler."""

from dask_coreset.runtime.executor import map_tasks
from dask_coreset.runtime.job import Job, Status
from dask_coreset.runtime.limits import single_threaded
from dask_coreset.runtime.running import attach, connect, find_client, list_jobs, run, start

__all__ = [
    "Job",
    "Status",
    "attach",
    "connect",
    "find_client",
    "list_jobs",
    "map_tasks",
    "run",
    "single_threaded",
    "start",
]
