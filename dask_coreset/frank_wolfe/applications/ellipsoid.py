"""The minimum enclosing ellipsoid, general or axis-aligned. Its dual is the log-determinant of the covariance."""

from __future__ import annotations

from dataclasses import dataclass
from math import lgamma
from typing import Any

import numpy as np
from scipy import linalg

from dask_coreset.core.batch import Array, Batch
from dask_coreset.core.errors import InputError
from dask_coreset.frank_wolfe.engine.duals import DENSE_SUPPORT, Dual, WorkingSolution
from dask_coreset.frank_wolfe.engine.outcome import Certified, Controls
from dask_coreset.frank_wolfe.engine.working_set import optimize
from dask_coreset.simplex import Curvature, Dense, Factored, Iteration

FLAT = 1e-6  # rows thinner than this, with each column scaled to its range, have no volume to speak of


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Ellipsoid(Certified):
    """The points with `|(x - center) @ transform| <= 1`. Its volume is at most `1 + gap` times the least."""

    center: Array
    transform: Array
    log_volume: float

    @property
    def matrix(self) -> Array:
        """A, for which every row has `(x - center) @ A @ (x - center) <= 1`."""
        return self.transform @ self.transform.T

    @property
    def volume(self) -> float:
        return float(np.exp(self.log_volume))


def minimum_enclosing_ellipsoid(X: Any, tol: float = 1e-6, *, axis_aligned: bool = False, **options: Any) -> Ellipsoid:
    """The ellipsoid of least volume around the rows, to a relative error of `tol` in the volume."""
    outcome = optimize(lambda found, sample: EllipsoidDual(found.facts.width, axis_aligned), X, None, tol, options)
    model, top = outcome.model, float(outcome.tops[0])
    if isinstance(model, Span):
        raise InputError("the limits were reached before any rows were found that are not flat")
    half = len(model.center) / 2
    transform = np.diag(model.whitening) if axis_aligned else model.whitening
    log_volume = float(model.value / 2 + half * np.log(np.pi * top) - lgamma(half + 1))
    return Ellipsoid(center=model.center, transform=transform / top**0.5, log_volume=log_volume, **outcome.common())


class Scatter:
    """The weighted mean and covariance of some rows. A row's score is its squared Mahalanobis distance."""

    def __init__(self, X: Array, weights: Array, axis_aligned: bool) -> None:
        self.center = X[0] + weights @ (X - X[0])
        spread = np.sqrt(weights)[:, None] * (X - self.center)
        triangle = None if axis_aligned else linalg.qr(spread, mode="r", check_finite=False)[0][: X.shape[1]]
        scales = np.linalg.norm(spread, axis=0) if triangle is None else np.abs(triangle.diagonal())
        if not scales.all() or (triangle is not None and np.count_nonzero(weights) <= X.shape[1]):
            self.value, self.slopes = -np.inf, np.zeros(len(X))
            return
        self.whitening = 1 / scales if triangle is None else linalg.lapack.dtrtri(triangle)[0]
        self.whitened = self._whiten(X)
        self.value = 2 * float(np.log(scales).sum())
        self.slopes = np.einsum("ij,ij->i", self.whitened, self.whitened)

    def _whiten(self, X: Array) -> Array:
        return (X - self.center) @ self.whitening if self.whitening.ndim == 2 else (X - self.center) * self.whitening

    def scores(self, X: Array, y: Array | None) -> Array:
        whitened = self._whiten(X)
        return np.einsum("ij,ij->i", whitened, whitened)

    def curvature(self) -> Curvature:
        if self.whitening.ndim == 1:
            return Factored(np.hstack([self.whitened**2, 2**0.5 * self.whitened]))
        return Dense((1 + self.whitened @ self.whitened.T) ** 2)


class Span:
    """The flat in which some rows lie. A row's score is its distance from it, in units of `FLAT`."""

    def __init__(self, X: Array, axis_aligned: bool) -> None:
        self.origin = X[0]
        scales = np.maximum(np.ptp(X, axis=0), np.maximum(1e-9 * np.abs(X).max(axis=0), 1e-100))
        scaled = (X - self.origin) / scales
        if axis_aligned:
            self.corners = np.concatenate([X.argmin(axis=0), X.argmax(axis=0)])
            normals = np.eye(X.shape[1])[:, np.ptp(scaled, axis=0) <= FLAT]
        else:
            basis, triangle, order = linalg.qr(scaled.T, pivoting=True)
            rank = np.count_nonzero(np.abs(triangle.diagonal()) > FLAT)
            self.corners, normals = np.r_[order[:rank].astype(np.intp), 0], basis[:, rank:]
        self.normals = normals / scales[:, None] / FLAT

    def scores(self, X: Array, y: Array | None) -> Array:
        return np.abs((X - self.origin) @ self.normals).max(axis=1)


@dataclass(frozen=True)
class EllipsoidDual(Dual[Any]):
    width: int
    axis_aligned: bool

    @property
    def default_support(self) -> int:
        return DENSE_SUPPORT

    def model(self, X: Array, y: Array | None, weights: Array) -> Scatter:
        return Scatter(X, weights, self.axis_aligned)

    def start(self, vertices: Batch) -> Array:
        return Span(vertices.X, self.axis_aligned).corners

    def error(self, value: float, gap: float) -> float:
        return float(np.expm1(min(self.width / 2 * np.log1p(gap / self.width), 700)))

    def solve(self, vertices: Batch, previous: WorkingSolution | None, controls: Controls) -> WorkingSolution:
        if previous is not None and isinstance(previous.model, Scatter):
            return super().solve(vertices, previous, controls)
        span = Span(vertices.X, self.axis_aligned)
        if not span.normals.shape[1]:
            return super().solve(vertices, None, controls)
        # A sample can be flat where the data is not, so the next pass looks for rows off its flat.
        return WorkingSolution(
            span, vertices.take(np.zeros(1, np.intp)), np.zeros(1), "converged", (Iteration(-np.inf, np.inf, 1),)
        )

    def gap(self, fit: WorkingSolution, tops: Array) -> float:
        if isinstance(fit.model, Scatter):
            return super().gap(fit, tops)
        if tops[0] > 1:
            return np.inf
        raise InputError(
            f"the data is flat: it spans {self.width - fit.model.normals.shape[1]} of its {self.width} dimensions, so "
            "the smallest ellipsoid has no volume; leave out constant or dependent columns, such as categories"
        )
