"""A `Problem` near a query: its slopes, or its losses at other fits if the query is no vector."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from dask_coreset.core.batch import Array, Batch, Matrix, Query
from dask_coreset.core.weights import weighted_mean
from dask_coreset.problems.expansion import Expansion, Measurement

MAX_LABELS = 32
# Shares of the score: the gradient's norm, its square, the loss, the rarity of the row's label, and that of its values.
_SCORE_MIX = np.array([0.4, 0.2, 0.15, 0.1, 0.15])


@dataclass(frozen=True, eq=False)
class Labels:
    """The values of a target that looks like classes, though the problem did not say so. Each keeps its weight."""

    values: Array
    shares: Array

    @classmethod
    def find(cls, batch: Batch, size: int) -> Labels | None:
        if batch.y is None:
            return None
        codes, values = pd.factorize(batch.y, use_na_sentinel=False)
        if len(values) > min(MAX_LABELS, max(2, size // 4)):
            return None
        return cls(values, np.maximum(np.bincount(codes, batch.weights) / batch.weights.sum(), 1e-12))

    def codes(self, batch: Batch) -> Array:
        """-1 for a label that was not in the sample."""
        return pd.Index(self.values).get_indexer(batch.y)

    def columns(self, batch: Batch) -> Array:
        return (self.codes(batch)[:, None] == np.arange(len(self.values))) / np.sqrt(self.shares)

    def rarity(self, batch: Batch) -> Array:
        return 1 / np.r_[self.shares, 1e-5][self.codes(batch)] / len(self.shares)


@dataclass(frozen=True, eq=False)
class ColumnExpansion(Expansion):
    query: Query
    losses: Callable[[Batch], Array]
    raw: Callable[[Batch, Query], Array]  # rows x columns, at a query
    transform: Array  # whitens them
    labels: Labels | None
    score_weights: Array
    centre: Array  # of the input's columns
    precisions: Array
    partial: bool

    @classmethod
    def fit(
        cls,
        batch: Batch,
        query: Query,
        losses: Callable[[Batch], Array],
        raw: Callable[[Batch, Query], Array],
        transform: Array,
        labels: Labels | None,
        partial: bool,
    ) -> ColumnExpansion:
        share = batch.weights / batch.weights.sum()
        centre = np.zeros(batch.X.shape[1]) if sparse.issparse(batch.X) else share @ batch.X
        # A row that varies in a column where none of these does gets a score that puts it in the pool for certain.
        spreads = share @ _squared_offsets(batch.X, centre) + 1e-18 * np.square(centre)
        draft = cls(
            query, losses, raw, transform, labels, _SCORE_MIX, centre, 1 / np.where(spreads, spreads, 1e-12), partial
        )
        parts = draft._score_parts(batch, losses(batch), raw(batch, query) @ transform)
        return replace(draft, score_weights=_SCORE_MIX / [weighted_mean(part, batch.weights) for part in parts])

    def measure(self, batch: Batch) -> Measurement:
        losses, columns = self.losses(batch), self.raw(batch, self.query) @ self.transform
        scores = self.score_weights @ self._score_parts(batch, losses, columns)
        return Measurement(losses, scores, batch.weights @ self._labelled(batch, columns))

    def columns(self, batch: Batch, query: Query | None = None) -> Array:
        return self._labelled(batch, self.raw(batch, self.query if query is None else query) @ self.transform)

    def _labelled(self, batch: Batch, columns: Array) -> Array:
        return columns if self.labels is None else np.hstack([self.labels.columns(batch), columns])

    def _score_parts(self, batch: Batch, losses: Array, columns: Array) -> Array:
        squares = np.einsum("nc,nc->n", columns, columns)
        rarity = np.ones(len(batch)) if self.labels is None else self.labels.rarity(batch)
        # A query may fit a rare column's few rows perfectly. They then have no slope, yet they alone hold it in place.
        remoteness = _squared_offsets(batch.X, self.centre) @ self.precisions
        return np.array([np.sqrt(squares), squares, np.abs(losses), rarity, remoteness])


def _squared_offsets(X: Matrix, centre: Array) -> Matrix:
    return X * X if sparse.issparse(X) else np.square(X - centre)
