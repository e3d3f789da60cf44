"""The rows of highest weighted loss, as a summary that merges."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dask_coreset.core.batch import Array, Batch

INFLUENTIAL_ROWS = 1000


@dataclass(frozen=True, eq=False)
class TopLosses:
    rows: Batch
    losses: Array


def top_losses(batch: Batch, losses: Array) -> TopLosses:
    weighted = batch.weights * losses
    rows = np.flatnonzero(batch.weights) if not batch.weights.all() else None
    if rows is not None:
        weighted = weighted[rows]
    top = np.arange(len(weighted))
    if len(top) > INFLUENTIAL_ROWS:
        top = np.sort(np.argpartition(weighted, -INFLUENTIAL_ROWS)[-INFLUENTIAL_ROWS:])
    top = top if rows is None else rows[top]
    return TopLosses(batch.take(top), losses[top])


def merge_top_losses(tops: Sequence[TopLosses]) -> TopLosses:
    return top_losses(Batch.concat([top.rows for top in tops]), np.concatenate([top.losses for top in tops]))
