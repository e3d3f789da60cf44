"""Weighted means and spreads of columns, which merge over chunks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from dask_coreset.core.batch import Array, Matrix


@dataclass(frozen=True, eq=False)
class Moments:
    mass: Array  # per column, the weight of the rows that have a value
    mean: Array
    squares: Array  # weighted squared distances from the mean

    @classmethod
    def of(cls, X: Matrix, weights: Array) -> Moments:
        """The moments of a finite matrix."""
        mass = np.full(X.shape[1], weights.sum())
        if sparse.issparse(X):
            entry_weights = np.repeat(weights, np.diff(X.indptr))
            mean = _ratio(np.bincount(X.indices, entry_weights * X.data, len(mass)), mass)
            zeros = np.maximum(mass - np.bincount(X.indices, entry_weights, len(mass)), 0)
            squares = np.bincount(X.indices, entry_weights * (X.data - mean[X.indices]) ** 2, len(mass))
            return cls(mass, mean, squares + zeros * mean**2)
        mean = _ratio(np.einsum("i,ij->j", weights, X), mass)
        centred = X - mean
        return cls(mass, mean, np.einsum("i,ij,ij->j", weights, centred, centred))

    @classmethod
    def merge(cls, parts: Sequence[Moments]) -> Moments:
        masses, means = np.array([part.mass for part in parts]), np.array([part.mean for part in parts])
        mass = masses.sum(axis=0)
        mean = _ratio((masses * means).sum(axis=0), mass)
        return cls(mass, mean, sum(part.squares for part in parts) + (masses * (means - mean) ** 2).sum(axis=0))

    @classmethod
    def restore(cls, plain: Mapping[str, Any]) -> Moments:
        return cls(**{name: np.array(values, np.float64) for name, values in plain.items()})

    def column(self, position: int) -> Moments:
        return Moments(*(array[[position]] for array in vars(self).values()))

    def with_column(self, position: int, column: Moments) -> Moments:
        here = np.arange(len(self.mass)) == position
        return Moments(*(np.where(here, getattr(column, name), array) for name, array in vars(self).items()))

    @property
    def scale(self) -> Array:
        """Standard deviations, and 1 for a column that is constant but for rounding."""
        deviation = np.sqrt(_ratio(self.squares, self.mass))
        return np.where(deviation > 1e-12 * np.abs(self.mean), deviation, 1.0)


def as_lists(record: Any) -> dict[str, Any]:
    """A dataclass of arrays as JSON."""
    return {name: np.asarray(value).tolist() for name, value in vars(record).items()}


def _ratio(totals: Array, mass: Array) -> Array:
    return totals / np.where(mass > 0, mass, 1)
