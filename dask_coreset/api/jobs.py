"""Runs a build: here or on a cluster, waited for or left to itself."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence, Sized
from contextlib import suppress
from functools import partial
from typing import Any

from dask_coreset import runtime
from dask_coreset.core.errors import InputError, StoreError
from dask_coreset.core.settings import Settings
from dask_coreset.core.steps import Done, Progress
from dask_coreset.data import DataSource, is_one_shot, open_source
from dask_coreset.data.files import is_path
from dask_coreset.data.spec import LAYOUT
from dask_coreset.methods.contents import Contents
from dask_coreset.methods.options import split_options
from dask_coreset.methods.plan import plan_build
from dask_coreset.methods.sizing import LEAST_DEFAULT_SIZE
from dask_coreset.problems import resolve
from dask_coreset.problems.base import Objective
from dask_coreset.results import Coreset
from dask_coreset.runtime import Job, attach
from dask_coreset.runtime.estimates import spare_memory
from dask_coreset.store.checkpoints import fingerprint
from dask_coreset.store.folder import Folder
from dask_coreset.store.losses import is_intact
from dask_coreset.store.losses import open_loss_matrix as loss_matrix
from dask_coreset.store.manifest import RESULT, is_finished, stored_identity

__all__ = ["Job", "attach", "execute", "launch", "loss_matrix", "prepare_build", "submit"]


def prepare_build(
    data: Any, y: Any = None, *, problem: Any, sample_weight: Any = None, **options: Any
) -> tuple[DataSource, Objective, Settings]:
    """`build`'s arguments, checked, as the three things that a run needs. No rows are read."""
    settings, spec = split_options(**options)
    for name in () if is_path(data) else LAYOUT:
        if getattr(spec, name) is not None and name != "decimal":  # which applies to a frame's text too
            raise InputError(f"{name} says how to read files, but the data is in memory; leave it out")
    objective = resolve(problem)
    spec = spec.for_problem(objective.needs_target, objective.classifies)
    return open_source(data, y, sample_weight=sample_weight, spec=spec), objective, settings


def execute(
    source: DataSource,
    objective: Objective,
    settings: Settings,
    *,
    store: Any = None,
    client: Any = None,
    progress: Callable[[Progress], None] | None = None,
    seed_given: bool = True,
    storage_options: Mapping[str, Any] | None = None,
) -> Coreset:
    """Plan a build, run or resume it, and leave its coreset in the store."""
    plan = _plan(source, objective, settings, store, client, None, seed_given, storage_options)
    return runtime.run(source, **plan, client=client, progress=progress)


def launch(
    source: DataSource,
    objective: Objective,
    settings: Settings,
    *,
    store: Any = None,
    client: Any = None,
    output: str | None = None,
    seed_given: bool = True,
    storage_options: Mapping[str, Any] | None = None,
) -> Job:
    """Like `execute`, but leaves the build to a scheduler. A worker also saves the coreset as `output`."""
    plan = _plan(source, objective, settings, store, client, output, seed_given, storage_options)
    return runtime.start(source, **plan, client=client)


def submit(
    data: Any,
    y: Any = None,
    *,
    problem: Any,
    store: Any = None,
    client: Any = None,
    random_state: Any = None,
    **options: Any,
) -> Job:
    """Start a build on a cluster, and return at once. The arguments are those of `build`.

    The scheduler runs the job, so this process may end. `attach` finds the job again, and `load(store)` gives its
    coreset even after the cluster is gone.
    """
    if is_one_shot(data):
        raise InputError("a job reads its data several times and outlives this process, so it cannot take an iterator")
    return launch(
        *prepare_build(data, y, problem=problem, random_state=random_state, **options),
        store=store,
        client=client,
        seed_given=random_state is not None,
        storage_options=options.get("storage_options"),
    )


def _plan(
    source: DataSource,
    objective: Objective,
    settings: Settings,
    store: Any,
    client: Any,
    output: str | None,
    seed_given: bool,
    storage_options: Mapping[str, Any] | None,
) -> dict[str, Any]:
    """The arguments with which the runtime runs a build."""
    folder, identity = None, None
    copies = [] if output is None else [(output, storage_options)]
    if store is not None:
        folder = Folder.at(store, storage_options)
        earlier = stored_identity(folder) or {}
        if not seed_given:
            settings = dataclasses.replace(settings, seed=earlier.get("seed", settings.seed))
        if settings.size is None and earlier.get("size") == LEAST_DEFAULT_SIZE:  # the default of release 0.1
            settings = dataclasses.replace(settings, size=LEAST_DEFAULT_SIZE)
        identity = {**_describe(settings), "problem": objective.describe()}
        copies.insert(0, ((folder / RESULT).url, folder.options))
    provenance: dict[str, Any] = {"skipped": list(source.skipped)} if source.skipped else {}
    provenance |= {"own stop": True} if settings.stop else {}
    stored = None if folder is None or settings.stop else _stored_result(folder, objective, settings)
    step = plan_build(source, objective, settings, spare_memory(client, source)) if stored is None else Done(stored)
    return {"step": step, "store": folder, "identity": identity, "finish": partial(_finish, copies, provenance)}


def _stored_result(store: Folder, objective: Objective, settings: Settings) -> Coreset | None:
    """The result of a finished build, if its file holds all of it. The runtime checks that it is this build's."""
    with suppress(InputError, StoreError):
        if is_finished(store):
            coreset = Coreset.load((store / RESULT).url, problem=objective, storage_options=store.options)
            same_end = "own stop" not in coreset.provenance and coreset.settings.max_rounds == settings.max_rounds
            whole = coreset.queries and same_end
            return coreset if whole and is_intact(store, len(coreset.queries)) else None
    return None


def _describe(settings: Settings) -> dict[str, Any]:
    """The settings as JSON. A stopping rule or a limit of rounds only cuts the same passes short, so is left out."""
    values = {field.name: getattr(settings, field.name) for field in dataclasses.fields(settings)}
    del values["stop"], values["max_rounds"]
    if isinstance(queries := values["initial_queries"], Sized):
        values["initial_queries"] = f"{len(queries)} given, with fingerprint {fingerprint(queries)}"
    return {name: value.item() if hasattr(value, "item") else value for name, value in values.items()}


def _finish(
    copies: Sequence[tuple[str, Mapping[str, Any] | None]], provenance: dict[str, Any], result: Contents
) -> Coreset:
    coreset = result if isinstance(result, Coreset) else Coreset.of(result, provenance)
    for path, storage_options in copies:
        coreset.save(path, storage_options=storage_options)
    return coreset
