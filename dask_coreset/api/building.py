"""`build`: from data and a problem to a coreset."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from dask_coreset.api.jobs import execute, prepare_build
from dask_coreset.core.errors import InputError, warn, warn_of_shortfalls
from dask_coreset.core.steps import Progress
from dask_coreset.data import is_one_shot
from dask_coreset.problems.estimator.fitting import plain_fit_fault
from dask_coreset.results import Coreset


def build(
    data: Any,
    y: Any = None,
    *,
    problem: Any,
    size: int | float | None = None,
    target: str | None = None,
    features: Any = None,
    sample_weight: Any = None,
    method: str = "calibrated",
    chunk_rows: int | None = None,
    store: Any = None,
    client: Any = None,
    random_state: Any = None,
    shard: tuple[int, int] | None = None,
    progress: Callable[[Progress], None] | None = None,
    **options: Any,
) -> Coreset:
    """At most `size` weighted rows of the data that train the same model as all of them.

    Parameters
    ----------
    data : an array, sparse matrix, frame or Dask collection; a path, folder, glob or URL; or an iterator of batches
    y : the target's values, unless `target` names its column
    problem : a name such as "logistic", a scikit-learn estimator, or a `Problem`
    size : the most rows that the coreset may have, or a share of the input's; by default as many as the problem needs
    target, features : column names; by default every column without another role is a feature
    sample_weight : values, or a column's name
    method : "calibrated", or the AutoCoreset paper's loop with "caratheodory", "frank_wolfe", "median_of_means",
        "sensitivity" or "uniform"
    chunk_rows : rows in a chunk; by default it follows from the data
    store : a folder or URL that keeps the loss matrix and the result, and from which a rerun resumes
    client : a Dask client; by default the active one, if any; False for this process's threads
    random_state : the same seed gives the same coreset on any number of workers
    shard : (i, n) builds from the i-th of n parts of the input, counted from 0, for `merge` to join
    progress : called with a `Progress` as chunks finish
    **options : the fields of `Settings` (such as `tol`) and of `DataSpec` (such as `exclude`)
    """
    options.update(target=target, features=features, chunk_rows=chunk_rows)
    options.update(problem=problem, size=size, method=method, sample_weight=sample_weight, random_state=random_state)
    coreset = build_coreset(data, y, store=store, client=client, shard=shard, progress=progress, **options)
    estimator = getattr(coreset.objective, "estimator", None)
    if estimator is not None and (coreset.weights != 1).any() and (fault := plain_fit_fault(estimator)):
        warn(
            f"do not call fit(coreset.X, coreset.y, sample_weight=coreset.weights) on this estimator, as it {fault}; "
            "use coreset.model or coreset.refit()"
        )
    return coreset


def build_coreset(
    data: Any,
    y: Any = None,
    *,
    store: Any = None,
    client: Any = None,
    shard: tuple[int, int] | None = None,
    progress: Callable[[Progress], None] | None = None,
    **options: Any,
) -> Coreset:
    """`build`, for callers that fit the model themselves."""
    if is_one_shot(data):
        from dask_coreset.streaming import build_from_batches

        if y is not None or shard is not None:
            raise InputError(
                "an iterator takes neither y nor shard; yield (X, y) pairs, or frames with a target column"
            )
        return build_from_batches(
            _reported(data, progress) if progress else data, store=store, client=client, **options
        )
    run = partial(
        execute,
        store=store,
        client=client,
        progress=progress,
        seed_given=options.get("random_state") is not None,
        storage_options=options.get("storage_options"),
    )
    if shard is None:
        return warn_of_shortfalls(run(*prepare_build(data, y, **options)))
    from dask_coreset.streaming.shards import build_shard

    return warn_of_shortfalls(build_shard(*prepare_build(data, y, **options), shard=shard, run=run))


def _reported(batches: Iterable[Any], progress: Callable[[Progress], None]) -> Iterator[Any]:
    """How many batches there are is not known before the last."""
    for count, batch in enumerate(batches, 1):
        yield batch
        progress(Progress("batches", 0, count, count))
