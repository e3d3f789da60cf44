"""Runs work here or on a cluster. The cluster's modules load only when there is a client."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from dask_coreset.core.errors import BadRowError, InputError
from dask_coreset.core.settings import check_count
from dask_coreset.core.source import Source
from dask_coreset.core.steps import Progress, Step
from dask_coreset.runtime.job import Job, Status
from dask_coreset.runtime.local import run_locally
from dask_coreset.store.folder import Folder


def run(
    source: Source,
    step: Step,
    *,
    store: Any = None,
    client: Any = None,
    progress: Callable[[Progress], None] | None = None,
    identity: Mapping[str, Any] | None = None,
    finish: Callable[[Any], Any] | None = None,
) -> Any:
    """The chain's result, or what `finish` makes of it within the last task.

    With a `store`, the run goes on from an earlier one that had the same data and the same `identity` (JSON).
    """
    if client := find_client(client, source):
        job = start(source, step, store=store, client=client, identity=identity, finish=finish)
        return _cluster().run(client, job, progress)
    try:
        return run_locally(source, step, *_store_and_identity(source, store, identity), finish, progress)
    except BadRowError as error:
        raise source.locate(error) from None


def start(
    source: Source,
    step: Step,
    *,
    store: Any = None,
    client: Any = None,
    identity: Mapping[str, Any] | None = None,
    finish: Callable[[Any], Any] | None = None,
) -> Job:
    """Like `run`, but leaves the chain to a scheduler."""
    return _cluster().submit(
        require_client(client, source), source, step, *_store_and_identity(source, store, identity), finish
    )


def attach(client: Any, job_id: str) -> Job:
    """The job with this id on the client's scheduler, whoever submitted it."""
    return _cluster().attach(require_client(client), job_id)


def list_jobs(client: Any) -> dict[str, Status]:
    """The status of each job on the client's scheduler, oldest first."""
    return _cluster().list_jobs(require_client(client))


def connect(
    scheduler: str | None = None, scheduler_file: Any = None, workers: int | None = None
) -> AbstractContextManager[Any]:
    """A client of a scheduler, or of a new cluster of one-thread workers on loopback. None if neither is asked for."""
    given = sum(choice is not None for choice in (scheduler, scheduler_file, workers))
    if not given:
        return nullcontext()
    if given > 1:
        raise InputError("give only one of a scheduler's address, a scheduler file and a number of workers")
    if workers is not None:
        check_count("workers", workers)
    from dask_coreset.runtime.cluster.clients import connected

    return connected(scheduler, None if scheduler_file is None else os.fspath(scheduler_file), workers)


def find_client(client: Any, source: Source | None = None) -> Any:
    """The client to use, if any: for None the active default one, and for False none."""
    if client is False or (client is None and "distributed" not in sys.modules):
        return None
    from dask_coreset.runtime.cluster.clients import checked, default_client

    return default_client(source.graph if source else {}) if client is None else checked(client)


def require_client(client: Any, source: Source | None = None) -> Any:
    if client := find_client(client, source):
        return client
    raise InputError("a job needs a cluster: pass client=, or start a distributed.Client first")


def _cluster() -> Any:
    from dask_coreset.runtime.cluster import submitting

    return submitting


def _store_and_identity(
    source: Source, store: Any, identity: Mapping[str, Any] | None
) -> tuple[Folder | None, dict[str, Any]]:
    if store is None:
        return None, {}
    return Folder.at(store), {**(identity or {}), "data": source.identity(), "chunks": len(source.parts)}
