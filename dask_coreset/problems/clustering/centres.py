"""Distances to centres, and many k-means runs at once: on a small sample one run is all Python overhead."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from dask_coreset.core.batch import Array, Matrix
from dask_coreset.core.linalg import dense, row_squares

_BLOCK_VALUES = 1 << 19


def distances(X: Matrix, centres: Array) -> tuple[Array, Array]:
    """Squared distances, centres x rows, as a part that depends on the centre plus a part that does not."""
    norms = np.einsum("kd,kd->k", centres, centres)
    if sparse.issparse(X):
        X = X.astype(np.float64, copy=False)
        offsets, squares = np.ascontiguousarray((X @ (-2 * centres.T)).T), row_squares(X)
    else:
        origin = centres.sum(axis=0) / len(centres)
        if origin @ origin * len(centres) > 0.999 * norms.sum():  # so far from zero that the two parts would cancel
            X, centres = X - origin, centres - origin
            norms = np.einsum("kd,kd->k", centres, centres)
        X = X.astype(np.float64, copy=False)
        offsets, squares = (-2 * centres) @ X.T, row_squares(X)
    offsets += norms[:, None]
    return offsets, squares


def nearest_centres(offsets: Array) -> tuple[Array, Array]:
    """The least of ... x centres x rows, and its centre. Comparing with the minimum is far quicker than argmin."""
    least = offsets.min(axis=-2)
    numbers = np.arange(offsets.shape[-2], dtype=np.min_scalar_type(offsets.shape[-2]))[:, None]
    return least, ((offsets == least[..., None, :]).view(np.uint8) * numbers).max(axis=-2).astype(np.intp)


def assign(X: Matrix, centres: Array) -> tuple[Array, Array]:
    """Each row's squared distance from its nearest centre, and that centre. `centres` may be a stack of sets."""
    shape, flat = (*centres.shape[:-2], X.shape[0]), centres.reshape(-1, centres.shape[-1])
    lengths, labels, step = np.empty(shape), np.empty(shape, np.intp), max(256, _BLOCK_VALUES // len(flat))
    for span in (slice(start, start + step) for start in range(0, X.shape[0], step)):
        offsets, squares = distances(X if X.shape[0] <= step else X[span], flat)
        least, labels[..., span] = nearest_centres(offsets.reshape(*centres.shape[:-1], -1))
        np.maximum(least + squares, 0, out=lengths[..., span])
    return lengths, labels


def cluster_sums(X: Matrix, labels: Array, weights: Array, clusters: int) -> tuple[Array, Array]:
    """Each cluster's weight and weighted sum. `labels` and `weights` are rows x runs, and so is the result stacked."""
    rows, runs = labels.shape
    places = (labels + clusters * np.arange(runs)).ravel()
    values = np.broadcast_to(weights, labels.shape).ravel()
    members = sparse.csc_array((values, places, np.arange(0, rows * runs + 1, runs)), shape=(runs * clusters, rows))
    return np.bincount(places, values, runs * clusters)[:, None], dense(members @ X)


def cluster_means(X: Matrix, labels: Array, weights: Array, centres: Array) -> Array:
    """Like `cluster_sums`, for stacked `centres`. A cluster that falls empty keeps its centre."""
    masses, sums = cluster_sums(X, labels, weights, len(centres) // labels.shape[1])
    return np.where(masses > 0, sums / np.maximum(masses, 1e-300), centres)


def seed_runs(
    X: Matrix, weights: Array, clusters: int, runs: int, rng: np.random.Generator, squared: bool = True
) -> Array:
    """Runs x clusters x columns by greedy k-means++: each centre is the best of a few draws."""
    tries, each = 2 + int(np.log(clusters)), np.arange(runs)
    nearest, chosen = np.full((runs, X.shape[0]), np.inf), np.empty((runs, clusters, X.shape[1]))
    for cluster in range(clusters):
        cumulative = (weights * np.maximum(nearest, 1e-100) if cluster else np.tile(weights, (runs, 1))).cumsum(axis=1)
        draws = (1 - rng.random((runs, tries if cluster else 1))) * cumulative[:, -1:]
        drawn = dense(X[np.concatenate([np.searchsorted(*pair) for pair in zip(cumulative, draws, strict=True)])])
        offsets, squares = distances(X, drawn)
        offsets += squares
        trials = (offsets if squared else np.sqrt(np.maximum(offsets, 0))).reshape(runs, -1, X.shape[0])
        best = (np.minimum(trials, nearest[:, None], out=trials) @ weights).argmin(axis=1)
        nearest, chosen[:, cluster] = trials[each, best], drawn.reshape(runs, -1, X.shape[1])[each, best]
    return chosen


def breathe(X: Matrix, weights: Array, centres: Array, rng: np.random.Generator) -> Array:
    """Split the costliest clusters, let all settle, and take away as many of the centres that are least missed.

    This is a cycle of Fritzke's breathing k-means. It mends what restarts seldom do when there are many clusters: two
    centres in one cluster while another centre has two.
    """
    count, extra = len(centres), min(4, -(-len(centres) // 5))
    losses, labels = assign(X, centres)
    losses *= weights
    split = np.argsort(-np.bincount(labels, losses, count))[:extra]
    # Each new centre starts a little way towards one of the cluster's rows, drawn by its loss.
    rows = [np.argmax(np.where(labels == cluster, losses, -1) / rng.exponential(size=len(losses))) for cluster in split]
    added = 0.9 * centres[split] + 0.1 * dense(X[np.array(rows)])
    centres = lloyd_runs(X, weights, np.r_[centres, added][None], 6)[0][0]
    offsets = distances(X, centres)[0]
    for _ in range(extra):
        least, labels = nearest_centres(offsets)
        others = offsets.copy()
        others[labels, np.arange(len(labels))] = np.inf
        missed = np.bincount(labels, weights * (others.min(axis=0) - least), len(centres))
        kept = np.arange(len(centres)) != missed.argmin()
        centres, offsets = centres[kept], offsets[kept]
    return centres


def lloyd_runs(X: Matrix, weights: Array, centres: Array, steps: int) -> tuple[Array, Array]:
    """Lloyd's steps on runs x clusters x columns, and each run's cost before its last step.

    `weights` is runs x rows, or one row for all.
    """
    centres, (runs, clusters, width) = centres.copy(), centres.shape
    weights = np.broadcast_to(weights, (runs, X.shape[0]))
    costs, moving = np.zeros(runs), np.arange(runs)
    for _ in range(steps):
        current = centres[moving].reshape(-1, width)
        lengths, labels = assign(X, centres[moving])
        costs[moving] = np.einsum("rn,rn->r", lengths, weights[moving])
        moved = cluster_means(X, labels.T, weights[moving].T, current)
        centres[moving] = moved.reshape(-1, clusters, width)
        moving = moving[(moved != current).reshape(len(moving), -1).any(axis=1)]
        if not len(moving):
            break
    return centres, costs
