"""Operations on the weights of rows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dask_coreset.core.batch import Array, Batch


def present(batch: Batch) -> Batch:
    """The rows of positive weight."""
    return batch if batch.weights.all() else batch.take(np.flatnonzero(batch.weights))


def rescaled(weights: Array, strata: Array, masses: Array) -> Array:
    """The weights, scaled so that each stratum's add up to its mass."""
    return weights * (masses[strata] / np.bincount(strata, weights)[strata])


def weighted_mean(values: Array, weights: Array) -> float:
    """The mean of non-negative values as a divisor: 1 if they all vanish."""
    mean = float(weights @ values / weights.sum())
    return mean if mean > 1e-200 else 1.0


def subsample(batch: Batch, strata: Array, size: int, rng: np.random.Generator) -> Batch:
    """About `size` rows drawn by weight, stratum by stratum, that carry the batch's weight."""
    weights, total = np.zeros(len(batch)), batch.weights.sum()
    for stratum in np.flatnonzero(np.bincount(strata, batch.weights)):
        members = np.flatnonzero(strata == stratum)
        cumulative = batch.weights[members].cumsum()
        draws = max(1, round(size * cumulative[-1] / total))
        picked = members[np.searchsorted(cumulative, (1 - rng.random(draws)) * cumulative[-1])]
        np.add.at(weights, picked, cumulative[-1] / draws)
    return present(replace(batch, weights=weights, table=None))


def importance_sample(batch: Batch, scores: Array, size: int, rng: np.random.Generator) -> Batch:
    """About `size` rows drawn by weight x score, without their targets, weighted to stand for the batch."""
    chance = np.minimum(1, size * batch.weights * scores / (batch.weights @ scores))
    drawn = np.flatnonzero(rng.random(len(batch)) < chance)
    return Batch.of(batch.X[drawn], None, batch.weights[drawn] / chance[drawn])
