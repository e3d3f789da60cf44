"""The smallest ball that holds most of the rows, by trying every small subset as its coreset."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, islice
from math import ceil, comb
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from dask_coreset.core.batch import Array, Batch
from dask_coreset.core.errors import InputError
from dask_coreset.core.settings import check_count
from dask_coreset.core.source import positions
from dask_coreset.core.steps import Done
from dask_coreset.frank_wolfe.applications.ball import Ball, enclose, squared_distances
from dask_coreset.frank_wolfe.engine.outcome import check_number
from dask_coreset.frank_wolfe.engine.reading import read_with
from dask_coreset.methods.survey import Survey

MAX_SUBSETS = 5_000_000
MAX_DISTANCES = 2_500_000_000  # subsets x rows
_MAX_ROWS = int(MAX_DISTANCES**0.5)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class DensestBall(Ball):
    """A ball around `members`. No ball with a radius under `radius / (1 + gap)` holds as many rows."""

    members: Array


def densest_ball(X: Any, count: int | None = None, tol: float = 0.5, **options: Any) -> DensestBall:
    """The smallest ball that holds `count` rows, by default more than half, to a relative error of `tol` in radius.

    Those rows have a coreset of ceil(1 / tol) rows (Badoiu and Clarkson), and an exact one of columns + 1, so every
    subset up to the smaller size is tried. More than `MAX_SUBSETS`, or `MAX_DISTANCES` distances, are refused.
    """
    check_number("tol", tol)
    if count is not None:
        check_count("count", count)
    return read_with(partial(_search, count, tol), X, sample_rows=_MAX_ROWS, **options)


def _search(count: int | None, tol: float, found: Survey, rows: Batch) -> Done:
    count = count or found.present // 2 + 1
    if count > found.present:
        raise InputError(f"count={count} is more than the {found.present} rows")
    exact = min(found.facts.width + 1, count)
    size = min(ceil(1 / tol - 1e-9), exact)
    _check_work(found.present, size, tol)

    X = rows.X - rows.X[0]
    center, square = X[0], np.inf
    for centers in _circumcenters(X, size):
        distances = cdist(centers, X, "sqeuclidean")
        for better in np.flatnonzero(np.count_nonzero(distances < square, axis=1) >= count):
            if (reach := np.partition(distances[better], count - 1)[count - 1]) < square:
                center, square = centers[better], reach
    lower = square**0.5 / (1 if size == exact else 1 + 1 / size)

    while True:  # the ball of the nearest rows is no larger, and may have nearer rows still
        members = np.sort(squared_distances(center, X).argpartition(count - 1)[:count])
        fit = enclose(X[members])
        if fit.model.value >= square * (1 - 1e-9):
            break
        center, square = fit.model.center, fit.model.value
    center = rows.X[0] + fit.model.center
    radius = float(squared_distances(center, rows.X[members]).max() ** 0.5)
    rows = replace(rows, index=positions(rows.index, found.chunk_rows))
    support = rows.take(members[fit.support.index]).with_weights(fit.support.weights)
    return Done(
        DensestBall(
            center=center,
            radius=radius,
            members=rows.index[members],
            indices=support.index,
            weights=support.weights,
            rows=found.view.encoding.shown(support),
            gap=max(radius / lower - 1, 0.0) if lower else 0.0,
            passes=1,
            history=fit.history,
            shortfall=None,
            encoding=found.view.encoding,
        )
    )


def _check_work(rows: int, size: int, tol: float) -> None:
    limit, subsets = min(MAX_SUBSETS, MAX_DISTANCES // rows), 0
    for taken in range(1, size + 1):
        subsets += comb(rows, taken)
        if subsets > limit:
            advice = f"use tol={ceil(1000 / (taken - 1)) / 1000:g} or fewer rows" if taken > 1 else "use fewer rows"
            raise InputError(
                f"tol={tol:g} means trying every subset of up to {size} of the {rows:,} rows, which is past the "
                f"enumeration's limit of {limit:,} subsets for so many rows; {advice}"
            )


def _circumcenters(X: Array, size: int) -> Iterator[Array]:
    """The circumcentre of every subset of up to `size` rows. That of any such subset's ball is among them."""
    at_once = max((1 << 19) // max(len(X), size * X.shape[1]), 1)
    for taken in range(1, size + 1):
        subsets = combinations(range(len(X)), taken)
        while block := list(islice(subsets, at_once)):
            corners = X[np.array(block)]
            edges = corners[:, 1:] - corners[:, :1]
            gram = edges @ edges.mT
            squares = gram.diagonal(axis1=1, axis2=2)
            # Dependent rows have no circumcentre and need none. Damping gives them a harmless one.
            damped = gram + np.eye(taken - 1) * (1e-13 * squares + 1e-300)[:, None]
            yield corners[:, 0] + (np.linalg.solve(damped, squares[..., None] / 2).mT @ edges)[:, 0]
