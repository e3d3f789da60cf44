"""The client's side of a job: checks the cluster, opens the store and hands the planner to the scheduler."""

from __future__ import annotations

import pickle
import pkgutil
import uuid
from collections.abc import Callable, Hashable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from dask.task_spec import TaskRef
from distributed import Client, Future, futures_of

from dask_coreset.core.errors import CoresetError, InputError, JobError, StoreError
from dask_coreset.core.source import Source
from dask_coreset.core.steps import Progress, Step
from dask_coreset.core.version import __version__
from dask_coreset.runtime.cluster.driver import Order, quiet_about_size
from dask_coreset.runtime.cluster.plugin import HANDLER, Jobs
from dask_coreset.runtime.cluster.workers import ClusterBackend, check_version, off_loop, sklearn_version
from dask_coreset.runtime.graph import Planner
from dask_coreset.runtime.groups import Group, group_parts
from dask_coreset.runtime.job import Job, Status
from dask_coreset.runtime.tasks import Sealed, Setup, stage_of
from dask_coreset.store.folder import Folder
from dask_coreset.store.lease import Holder, Lease
from dask_coreset.store.manifest import disown, open_store

# Parts that hold more than this are data, which goes to the workers once and not in every pass.
_INLINE_BYTES = 64 << 10
# Asked with a function of the standard library, which a process can run without this package.
_VERSION = "dask_coreset.core.version:__version__"


def submit(
    client: Client,
    source: Source,
    step: Step,
    store: Folder | None,
    identity: Mapping[str, Any],
    finish: Callable[[Any], Any] | None,
) -> Job:
    _prepare_scheduler(client)
    check_workers(client)
    name = uuid.uuid4().hex[:12]
    with ExitStack() as undo:
        lease = None
        if store:
            lease = open_store(store, identity, client.run_on_scheduler(Holder.this_process, name))
            undo.callback(_quietly, lease.release)
            undo.callback(_quietly, disown, store)
            _check_store_is_shared(client, lease)
        try:
            setup = Setup(ClusterBackend(name), Sealed.of(source.reader), lease, Sealed.of(finish))
            stage = stage_of(setup, step)
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(f"the problem cannot be sent to the workers: {error}") from error
        uploads: list[Future] = []
        groups = [_upload(client, name, group, uploads) for group in group_parts(source.parts)]
        places = replace(source, identity=None, graph={})
        if uploads:
            places = Source([replace(part, payload=None) for part in source.parts], source.reader, None)
        held = frozenset(future.key for future in uploads) | _futures_needed(source)
        undo.callback(_quietly, _ask, client, "forget", name)
        _ask(client, "submit", Order(Planner(name, setup, groups, stage), Sealed.of(places), dict(source.graph), held))
        undo.pop_all()
    return Job(name, partial(_ask, client))


def run(client: Client, job: Job, progress: Callable[[Progress], None] | None) -> Any:
    """Wait for a job that ends with the wait, even an interrupted one."""
    try:
        return job.wait(None, progress)
    finally:
        _quietly(_ask, client, "forget", job.id)


def attach(client: Client, job_id: str) -> Job:
    _prepare_scheduler(client)
    job = Job(str(job_id), partial(_ask, client))
    job.status()
    return job


def list_jobs(client: Client) -> dict[str, Status]:
    _prepare_scheduler(client)
    return _ask(client, "statuses")


def check_workers(client: Client) -> None:
    """Estimators travel pickled, which scikit-learn supports only within one version."""
    for package, wanted, call in [
        ("dask-coreset", __version__, (pkgutil.resolve_name, _VERSION)),
        ("scikit-learn", sklearn_version(), (sklearn_version,)),
    ]:
        for worker, version in client.run(*call, on_error="return").items():
            if not isinstance(version, OSError):  # a worker that has just died is no reason to refuse
                check_version(f"the worker {worker}", version, wanted, package)


def _prepare_scheduler(client: Client) -> None:
    if client.status != "running":
        raise JobError(f"the client is not connected to a scheduler: it is {client.status}")
    try:
        version = client.run_on_scheduler(pkgutil.resolve_name, _VERSION)
    except ImportError as error:
        version = error
    check_version("the scheduler", version, __version__)
    client.register_plugin(Jobs())


def _check_store_is_shared(client: Client, lease: Lease) -> None:
    for worker, seen in client.run(off_loop, lease.is_held, on_error="return").items():
        if seen is not True and not isinstance(seen, OSError):
            raise StoreError(
                f"the worker {worker} cannot see the store {lease.store}{f' ({seen})' if seen else ''}; "
                "put the store on a shared file system or on S3, or run without one"
            )


def _upload(client: Client, job: str, group: Group, uploads: list[Future]) -> Group:
    """The group as a scheduler holds it. Data becomes a task, which is run again if its worker is lost."""
    parts = Sealed.of(group.parts)
    if len(parts.content) <= _INLINE_BYTES:
        return replace(group, parts=parts)
    with quiet_about_size():
        uploads.append(client.submit(Sealed, parts.content, key=(f"coreset-data-{job}", group.chunks.start)))
    return replace(group, parts=TaskRef(uploads[-1].key))


def _futures_needed(source: Source) -> set[Hashable]:
    """The keys of the persisted data under a Dask collection."""
    tasks = list(source.graph.values())
    needed = {key for task in tasks for key in getattr(task, "dependencies", ())}
    needed.update(key for part in source.parts for key in part.needs)
    return {future.key for future in futures_of(tasks)} | (needed - source.graph.keys())


def _ask(client: Client, call: str, *arguments: Any) -> Any:
    """Make a call of the `Jobs` plugin."""
    lost = JobError("the connection to the scheduler is lost; attach another client, or load or resume the job's store")
    if client.status != "running" or client.scheduler is None:
        raise lost
    try:
        answer = client.sync(getattr(client.scheduler, HANDLER), call=call, arguments=Sealed.of(arguments).content)
    except OSError as error:
        raise lost from error
    if isinstance(answer := pickle.loads(answer), CoresetError):
        raise answer
    return answer


def _quietly(function: Callable[..., Any], *arguments: Any) -> None:
    """Tidy up without hiding the error that made it necessary."""
    with suppress(CoresetError):
        function(*arguments)
