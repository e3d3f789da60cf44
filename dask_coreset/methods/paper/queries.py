"""The queries of the paper's loop, other than the coresets' own solutions."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from dask_coreset.core.batch import Array, Batch, Query
from dask_coreset.core.errors import InputError
from dask_coreset.core.settings import Settings, check_count
from dask_coreset.problems.base import Objective
from dask_coreset.problems.capabilities import sample_fits

RIVALS = 8


def initial_queries(objective: Objective, sample: Batch, settings: Settings, rng: np.random.Generator) -> list[Query]:
    """Fits to small samples, random queries, or the user's own."""
    wanted: Any = settings.initial_queries
    if isinstance(wanted, Iterable) and not isinstance(wanted, str):
        return own_queries("initial_queries", wanted, sample_fits(objective, sample, 1, rng)[0])
    check_count("initial_queries", wanted)
    count = int(wanted)
    if settings.initialize == "fit":
        return sample_fits(objective, sample, count, rng)
    # Only a fit can tell what shape and scale a query has.
    example = sample_fits(objective, sample, 1, rng)[0]
    if not isinstance(example, np.ndarray):
        raise InputError(
            f"initialize='random' needs queries that are arrays, but this problem's are {type(example).__name__}; "
            "use initialize='fit', or pass your own as initial_queries"
        )
    return [example * rng.normal(1, 1, example.shape) for _ in range(count)]


def own_queries(name: str, queries: Iterable[Query], example: Query) -> list[Query]:
    """The user's queries, checked against one of the problem's own."""
    queries = list(queries)
    if not queries:
        raise InputError(f"{name} is empty; give a count or at least one query")
    if not isinstance(example, np.ndarray):
        return queries
    return [_like(f"{name}[{number}]", query, example) for number, query in enumerate(queries)]


def _like(name: str, query: Query, example: Array) -> Array:
    try:
        array = np.array(query, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be an array of shape {example.shape}, got {query!r}") from None
    if array.shape != example.shape:
        raise InputError(f"{name} has shape {array.shape}, but this problem's queries have shape {example.shape}")
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN or infinity")
    return array


def worst_query(objective: Objective, coreset: Batch, pool: Batch, rng: np.random.Generator) -> Query:
    """Of some fits to parts of the coreset and of the pool, the one whose loss the coreset gets most wrong."""
    halves = [objective.facts.subsample(coreset, len(coreset), rng) for _ in range(RIVALS // 2)]
    rivals = [objective.solve(half, rng) for half in halves if len(half) >= objective.traits.least_size]
    rivals += sample_fits(objective, pool, RIVALS - len(rivals), rng)
    truths, estimates = (rows.weights @ objective.losses(rows, rivals) for rows in (pool, coreset))
    errors = [abs(objective.excess(estimate, truth)) for estimate, truth in zip(estimates, truths, strict=True)]
    return rivals[int(np.argmax(errors))]
