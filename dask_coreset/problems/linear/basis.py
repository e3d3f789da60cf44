"""Coordinates in which a linear model is well conditioned, whatever its columns' offsets, scales and collinearity."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, sparse

from dask_coreset.core.batch import Array, Matrix
from dask_coreset.core.linalg import VOID, dense, is_scant, row_squares, whiten

# Past this many columns only their scales are evened out, since a full whitening is cubic.
DENSE_COLUMNS = 1024


@dataclass(frozen=True, eq=False)
class Basis:
    """Maps coordinates to coefficients and then the intercept: query = transform @ coordinates."""

    transform: Matrix  # dense or sparse, (columns + 1) x directions, least penalized direction first
    penalty: Array  # the diagonal of the penalty's Hessian in these coordinates, per unit of weight
    void: Array  # directions in which the fitted rows do not vary and nothing is penalized
    condition: float = 1.0  # of the centred and scaled columns, without the void directions
    idle: Array | None = None  # (columns + 1) x the void directions that `live` took out

    @classmethod
    def fit(cls, X: Matrix, weights: Array, ridge: Array, intercept: bool) -> Basis:
        """Whiten the weighted mean of [x, 1][x, 1]' plus diag(ridge) / sum(weights)."""
        total = weights.sum()
        share, ridge = weights / total, ridge / total
        if X.shape[1] > DENSE_COLUMNS or is_scant(X):
            return cls.by_column(X, share, ridge, intercept)
        X = dense(X) if sparse.issparse(X) else X
        width = X.shape[1]
        centre = _centre(X, share) if intercept else np.zeros(width)
        centring = np.eye(width + 1, width + intercept)
        centring[-1, :width] = -centre
        rooted = np.empty((len(X) + width + 1, width + intercept))
        np.subtract(X, centre, out=rooted[: len(X), :width])
        rooted[: len(X), width:] = 1
        rooted[: len(X)] *= np.sqrt(share)[:, None]
        rooted[len(X) :] = np.sqrt(ridge)[:, None] * centring
        whitening, void = whiten(rooted)
        transform = centring @ whitening
        live = transform[:, ~void]
        penalty, rotation = np.linalg.eigh(live.T @ (ridge[:, None] * live))
        return cls(
            np.hstack([live @ rotation, transform[:, void]]),
            np.r_[np.maximum(penalty, 0), np.zeros(void.sum())],
            np.sort(void),
            float(np.linalg.norm(whitening[:, ~void] * np.sqrt(row_squares(rooted.T))[:, None], axis=0).max(initial=1)),
        )

    @classmethod
    def by_column(cls, X: Matrix, share: Array, ridge: Array, intercept: bool) -> Basis:
        width = X.shape[1]
        centre = np.zeros(width)
        if intercept and not ridge[-1]:
            # Only full columns are centred, so that a sparse matrix stays as sparse as it is.
            full = np.bincount(X.indices, minlength=width) == X.shape[0] if sparse.issparse(X) else True
            centre = np.where(full, share @ X, 0)
        centring = sparse.csr_array(sparse.eye(width + 1, width + intercept)) - sparse.csr_array(
            (centre, (np.full(width, width), np.arange(width))), shape=(width + 1, width + intercept)
        )
        centred = project(X, centring)
        ridge = ridge[: width + intercept]
        spread = share @ (centred * centred) + ridge
        void = spread <= np.square(VOID * np.r_[centre, 0.0][: len(spread)])
        spread[void] = 1
        order = np.lexsort((ridge / spread, void))
        transform = sparse.csc_array(centring @ sparse.diags_array(spread**-0.5))[:, order]
        return cls(transform, (ridge / spread)[order], void[order])

    def leading(self, count: int) -> Basis:
        return Basis(self.transform[:, :count], self.penalty[:count], self.void[:count])

    def live(self) -> Basis:
        idle = self.transform[:, self.void] if self.void.any() and not sparse.issparse(self.transform) else None
        return replace(self.leading(int((~self.void).sum())), idle=idle)

    def queries(self, coordinates: Array) -> Array:
        """Of all the queries with the same predictions, those with the smallest coefficients, as other solvers give."""
        queries = self.transform @ coordinates.T
        if self.idle is not None:
            queries -= self.idle @ np.linalg.lstsq(self.idle[:-1], queries[:-1])[0]
        return np.ascontiguousarray(queries.T)

    def coordinates(self, queries: Array) -> Array:
        """The coordinates whose image is nearest to each row of `queries`."""
        if not sparse.issparse(self.transform):
            scale = np.linalg.norm(self.transform, axis=1)
            scale[scale == 0] = 1
            return linalg.lstsq(self.transform / scale[:, None], (queries / scale).T, lapack_driver="gelsy")[0].T
        # Each direction is one scaled column, less its centre times the intercept.
        columns, offsets = self.transform[:-1], self.transform[[-1]].toarray()[0]
        squares = (columns * columns).sum(axis=0)
        found = (queries[:, :-1] @ columns) / np.where(squares > 0, squares, 1)
        constant = squares == 0
        found[:, constant] = (queries[:, -1] - found @ offsets)[:, None] / offsets[constant]
        return found


def project(X: Matrix, transform: Matrix) -> Matrix:
    """[X, 1] @ transform, in float64. Sparse only if both are; otherwise in Fortran order."""
    if sparse.issparse(X) and sparse.issparse(transform):
        return sparse.csr_array(sparse.hstack([X, sparse.csr_array(np.ones((X.shape[0], 1)))], "csr") @ transform)
    if sparse.issparse(transform):
        return X @ transform[:-1] + transform[[-1]].toarray()
    projected = np.asfortranarray(X @ transform[:-1]).T if sparse.issparse(X) else transform[:-1].T @ X.T
    projected += transform[-1][:, None]
    return projected.T


def _centre(X: Array, share: Array) -> Array:
    """The weighted mean, and exactly the value of a constant column."""
    mean = share @ X
    return np.where(np.abs(mean - X[0]) <= 1e-13 * np.abs(mean), X[0], mean)
