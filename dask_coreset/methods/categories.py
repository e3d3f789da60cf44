"""Rows that a coreset must keep: one of every category, and of every column that few rows vary in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse

from dask_coreset.core.batch import Array, Batch
from dask_coreset.core.facts import Facts

_RARE_SHARE = 0.02


def keep_categories(
    facts: Facts, batch: Batch, shares: Mapping[int, float], size: int
) -> tuple[Array, tuple[str, ...]]:
    """A mask with a row of each category that has room beside the classes, and a shortfall if some have none."""
    pinned, missed = cover_categories(batch, sorted(shares, key=shares.__getitem__), size - len(facts.masses))
    note = f"size={size} has no room for a row of {missed} of the categories; try size={size + missed}"
    return pinned, (note,) if missed else ()


def keep_rare_values(batch: Batch, pinned: Array, room: int) -> Array:
    """A mask of at most `room` rows more, for the columns that are nearly constant.

    Their totals of the gradient are zero at the solution, which a coreset could match by having none of their rows.
    """
    varies = (0 if sparse.issparse(batch.X) else batch.X[np.argmax(batch.weights)]) != batch.X
    shares = np.einsum("n,nd->d", batch.weights, varies) if isinstance(varies, np.ndarray) else batch.weights @ varies
    rare = np.flatnonzero((shares > 0) & (shares < _RARE_SHARE * batch.weights.sum()))
    rare = rare[np.asarray(varies[np.flatnonzero(pinned)].sum(axis=0))[rare] == 0]
    return cover_categories(
        Batch.of(varies, None, batch.weights), rare[np.argsort(shares[rare])][: max(room, 0)].tolist(), room
    )[0]


def cover_categories(batch: Batch, columns: Sequence[int], room: int) -> tuple[Array, int]:
    """A mask of at most `room` heavy rows with each of these 0/1 columns set in one, and how many found no room."""
    pinned, missed = np.zeros(len(batch), bool), 0
    if not len(columns):
        return pinned, missed
    members = sparse.csc_array(batch.X[:, list(columns)] != 0)
    for rows in np.split(members.indices, members.indptr[1:-1]):
        if len(rows) and not pinned[rows].any():
            if room > 0:
                pinned[rows[np.argmax(batch.weights[rows])]] = True
                room -= 1
            else:
                missed += 1
    return pinned, missed
