"""Calibration: the least change of weights that gives columns their totals."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from dask_coreset.core.batch import Array, Matrix
from dask_coreset.core.linalg import dense, row_squares, weighted_gram

_EXACT = 1e-12
_ACCEPTABLE = 1e-8  # when rounding in nearly dependent columns allows no better
_MAX_STEPS = 30


@dataclass(frozen=True, eq=False)
class Calibration:
    weights: Array
    met: bool  # whether the hard totals hold
    factor: Array  # Cholesky factor of the system that the weights solve

    def leverages(self, columns: Matrix, freedom: Array) -> Array:
        """For each row, from 0 to 1, how much the totals depend on it alone."""
        # Single precision is twice as fast, and leverages only steer the choice of rows.
        inverse = lapack.dtrtri(self.factor, lower=True)[0].astype(np.float32)
        if sparse.issparse(columns):
            columns, inverse = columns.astype(np.float32), np.ascontiguousarray(inverse.T)
            squares = np.concatenate(
                [row_squares(columns[at : at + 2048] @ inverse) for at in range(0, len(freedom), 2048)]
            )
        else:
            squares = row_squares(
                blas.strmm(1.0, inverse, columns.T.astype(np.float32), lower=True, overwrite_b=True).T
            )
        return np.minimum(freedom * squares, 1.0)


def calibrate(
    columns: Matrix, weights: Array, targets: Array, *, freedom: Array, floor: Array, softness: Array
) -> Calibration:
    """Minimize sum((new - weights)^2 / freedom) + sum((new @ columns - targets)^2 / softness) over new >= floor.

    A column of softness 0 is hard: its total is met exactly. Weights add up to about 1, and a column that matters
    has entries of about 1. This is Newton's method on the dual, which ends once the rows at their floor stop changing.
    """
    hard = softness == 0
    gram = weighted_gram(columns, freedom)
    # The jitter makes dependent columns solvable, and leaves alone those that hold only rounding noise.
    diagonal = softness + 1e-13 * (gram.diagonal() + freedom.sum())
    hopeless = 1e3 * float(weights @ (weights / freedom))
    multipliers, shift = np.zeros(len(targets)), np.zeros(len(weights))
    free, factor = np.ones(len(weights), bool), None
    best = np.inf
    for _ in range(_MAX_STEPS):
        unbounded = weights + freedom * shift
        new = np.maximum(unbounded, floor)
        residual = targets - new @ columns - softness * multipliers
        miss = float(np.abs(residual[hard]).max(initial=0))
        changed = np.flatnonzero(free != (unbounded >= floor))
        if factor is not None and not len(changed) and (miss <= _EXACT or miss > 0.5 * best):
            return Calibration(new, miss <= _ACCEPTABLE, factor)
        best = np.inf if len(changed) or factor is None else miss
        if len(changed):
            moved = dense(columns[changed])
            gram += (moved.T * np.where(free[changed], -freedom[changed], freedom[changed])) @ moved
            free[changed] ^= True
        if len(changed) or factor is None:
            factor = _cholesky(gram, diagonal)
        step = lapack.dpotrs(factor, residual, lower=True)[0]
        change = columns @ step
        length = _step_length(unbounded, freedom * change, floor, change, step @ residual, step @ (softness * step))
        multipliers += length * step
        shift += length * change
        if shift @ (new - weights) > hopeless:  # the dual is running away, so no weights can meet the totals
            break
    assert factor is not None
    return Calibration(new, miss <= _EXACT, factor)


def _cholesky(gram: Array, diagonal: Array) -> Array:
    while True:
        system = gram.copy(order="F")
        system[np.diag_indices_from(system)] += diagonal
        factor, failed = lapack.dpotrf(system, lower=True, overwrite_a=True)
        if not failed or not np.isfinite(diagonal).all():
            return np.asarray(factor)
        diagonal = diagonal + 10 * diagonal.min() + 1e-12 * gram.diagonal()


def _step_length(start: Array, velocity: Array, floor: Array, change: Array, descent: float, bend: float) -> float:
    """1, or less where rows that leave their floor make the dual's slope turn early."""
    current = np.maximum(start, floor)
    length = 1.0
    for _ in range(40):
        rise = change @ (np.maximum(start + length * velocity, floor) - current) + length * bend
        if rise <= 1.2 * descent or descent <= 1e-24:
            break
        length *= max(descent / rise, 0.1)
    return length
