"""An objective near one query, as columns whose totals a coreset should match."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dask_coreset.core.batch import Array, Batch, Matrix, Query
from dask_coreset.core.weights import weighted_mean

# Calibration is cubic in its columns, so an expansion with more than this keeps the leading ones.
MAX_COLUMNS = 2100
_LEADING_COLUMNS = 256


class Measurement(NamedTuple):
    losses: Array  # one per row, at the expansion's query
    scores: Array  # one per row, non-negative: how much a unit of its weight matters; about 1 on average
    totals: Array  # float64 sums that add up over batches: those of `columns`, unless `minimize` takes others


@dataclass(frozen=True, eq=False)
class Minimum:
    """Where the objective on all the rows is lowest, as far as one pass can tell."""

    expansion: Expansion  # around that query
    loss: float  # there, of all the rows
    totals: Array  # of the expansion's columns, over all the rows
    error: float  # how much lower the objective is expected to go
    rows: Batch | None = None  # a few made-up rows that have the loss of all the rows at every query


class Expansion(ABC):
    """Small and picklable, since it is broadcast to every chunk."""

    query: Query
    complete = False  # a batch that matches `columns` has the same loss at every query
    partial = False  # `columns` leaves out part of the gradient
    dispersion: float | None = None  # the variance of a row's gradient over its curvature, if it is known

    @abstractmethod
    def measure(self, batch: Batch) -> Measurement:
        """The hot path of a pass. It should not build the columns themselves."""

    @abstractmethod
    def columns(self, batch: Batch, query: Query | None = None) -> Matrix:
        """Rows x columns, most important first: the gradient at `query`, by default the expansion's own.

        They are whitened: a column that matters has a weighted mean square near 1, and a void one stays near 0.
        """

    def minimize(self, objective: Any, pool: Batch, variances: Array, loss: float, totals: Array) -> Minimum | None:
        """The minimum that follows from a pass's exact totals and its pool, whose weights have these variances.

        None leaves it to a solve on the pool, once that is calibrated to the totals.
        """
        return None

    def pins(self, batch: Batch, limit: int) -> Array:
        """Positions of at most `limit` rows that hold the solution in place, which a coreset keeps for certain."""
        return np.zeros(0, np.intp)

    def clearances(self, batch: Batch) -> Array | None:
        """How far each row is, on a scale of 1, from where it would open the way to another local optimum."""
        return None


@dataclass(frozen=True, eq=False)
class LossExpansion(Expansion):
    """For an objective of which only values are known: rows matter in proportion to their loss."""

    losses: Callable[[Batch, Sequence[Query]], Array]
    query: Query
    mean_loss: float

    @classmethod
    def fit(cls, losses: Callable[[Batch, Sequence[Query]], Array], batch: Batch, query: Query) -> LossExpansion:
        return cls(losses, query, weighted_mean(np.abs(losses(batch, [query])[:, 0]), batch.weights))

    def measure(self, batch: Batch) -> Measurement:
        losses = self.losses(batch, [self.query])[:, 0]
        return Measurement(losses, np.abs(losses) / self.mean_loss, np.zeros(0))

    def columns(self, batch: Batch, query: Query | None = None) -> Array:
        return np.zeros((len(batch), 0))


def column_budget(entries: int, size: int, full: bool = False) -> int:
    """How many of a gradient's entries an expansion keeps: all, unless they are too many to match."""
    return entries if entries <= (MAX_COLUMNS if full else min(max(2 * size, 512), MAX_COLUMNS)) else _LEADING_COLUMNS


def sample_sizes(count: int, unknowns: int = 0) -> Array:
    """The rows of the small samples whose fits stand for the queries that users ask about."""
    return np.geomspace(200, 1000, count).astype(int) + 2 * unknowns
