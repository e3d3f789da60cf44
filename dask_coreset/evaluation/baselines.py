"""The random samples that a coreset is compared with."""

from __future__ import annotations

import numpy as np

from dask_coreset.core.batch import Array, Batch
from dask_coreset.problems.base import Objective
from dask_coreset.summarizers.classes import reduce_classes

BINS = 10


def uniform_sample(pool: Batch, size: int, rng: np.random.Generator) -> Batch:
    return _sample(pool, np.zeros(len(pool), np.intp), size, rng)


def stratified_sample(objective: Objective, pool: Batch, size: int, rng: np.random.Generator) -> Batch:
    """Rows in proportion from each class, else each tenth of a numeric target, else each tenth of the input."""
    if objective.classifies:
        return _sample(pool, objective.facts.strata(pool), size, rng)
    numeric = pool.y is not None and pool.y.ndim == 1 and pool.y.dtype.kind in "biuf"
    order = np.argsort(pool.y if numeric and pool.y is not None else pool.index, kind="stable")
    bins = min(BINS, size)
    before = pool.weights[order].cumsum() - pool.weights[order]
    strata = np.empty(len(pool), np.intp)
    strata[order] = np.minimum(before * bins / pool.weights.sum(), bins - 1)
    return _sample(pool, strata, size, rng)


def _sample(pool: Batch, strata: Array, size: int, rng: np.random.Generator) -> Batch:
    rows, weights = reduce_classes("uniform", np.empty((len(pool), 0)), pool.weights, strata, size, rng, power=1)
    return pool.take(rows).with_weights(weights)
