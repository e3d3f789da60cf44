"""A linear model's gradient near a query."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, sparse

from dask_coreset.core.batch import Array, Batch, Matrix, Query
from dask_coreset.core.linalg import over_rows
from dask_coreset.core.weights import weighted_mean
from dask_coreset.problems.expansion import Expansion, Measurement
from dask_coreset.problems.linear.basis import Basis, project
from dask_coreset.problems.linear.form import LinearForm, predict
from dask_coreset.problems.linear.losses import KinkedLoss, Terms
from dask_coreset.problems.linear.newton import systematic_sample

_BASIS_WORK = 10**9  # rows x columns^2
_PROJECTIONS = 7  # with the query itself they fill one BLAS panel
_VOID_BOOST = 1e3
# Shares of the score: curvature-weighted leverage, gradient norm, loss, and plain distance from the bulk.
_SCORE_MIX = np.array([0.5, 0.25, 0.1, 0.15])


def local_basis(form: LinearForm, batch: Batch, query: Array) -> tuple[Basis, Terms]:
    """The basis that whitens the Hessian, averaged over outputs, and the terms that it came from."""
    # A kink's curvature is the density of rows at it, which only wide smoothing sees in a sample.
    terms = form.terms(batch, predict(batch.X, query.T), 0.1 * form.unit(batch))
    bend = terms.curvature.mean(axis=0)
    weights = batch.weights * (bend + 1e-3 * weighted_mean(bend, batch.weights))
    X, width = batch.X, batch.X.shape[1]
    wanted = max(10 * width, _BASIS_WORK // max(width, 1) ** 2)
    if not sparse.issparse(X) and len(X) > 2 * wanted:  # only conditioning depends on it, so a sample will do
        rows, factors = systematic_sample(weights, wanted)
        X, weights = X[rows], weights[rows] * factors
    return Basis.fit(X, weights, form.ridges(width), form.intercept), terms


@dataclass(frozen=True, eq=False)
class GradientExpansion(Expansion):
    form: LinearForm
    query: Query
    probes: Array  # the query's outputs, then random directions whose squares add up to the leverage
    transform: Matrix  # to the whitened directions that are kept
    output_scales: Array
    score_weights: Array
    unit: float
    width: float
    budget: int  # the most columns
    condition: float  # how much the whitening stretches the weakest direction of the scaled columns
    partial: bool
    dispersion: float | None

    @classmethod
    def fit(
        cls, form: LinearForm, batch: Batch, query: Query, rng: np.random.Generator, budget: int
    ) -> GradientExpansion:
        matrix = query.reshape(form.outputs, -1)
        basis, terms = local_basis(form, batch, matrix)
        directions = basis.transform.shape[1]
        sketch = (
            np.eye(directions)
            if directions <= _PROJECTIONS
            else rng.normal(0, _PROJECTIONS**-0.5, (directions, _PROJECTIONS))
        )
        # Rows that vary where none of these do are all that identifies a parameter, so they must be drawn for certain.
        sketch *= np.where(basis.void, _VOID_BOOST, 1.0)[:, None]
        probes = np.asfortranarray(np.hstack([matrix.T, basis.transform @ sketch]))
        kept = min(directions, max(1, budget // form.outputs))
        scales = np.array([weighted_mean(np.square(slope), batch.weights) for slope in terms.slope]) ** -0.5
        draft = cls(
            form,
            query,
            probes,
            basis.leading(kept).transform,
            scales,
            _SCORE_MIX,
            form.unit(batch),
            form.final_width(batch),
            budget,
            basis.condition,
            kept < directions,
            float(np.mean(scales**-2) / weighted_mean(terms.curvature.mean(axis=0), batch.weights)),
        )
        parts = draft.score_parts(batch)[2]
        return replace(draft, score_weights=_SCORE_MIX / [weighted_mean(part, batch.weights) for part in parts])

    def measure(self, batch: Batch) -> Measurement:
        batch = in_float64(batch)
        losses, terms, parts = self.score_parts(batch)
        return Measurement(losses, self.score_weights @ parts, self.whitened(total_gradient(batch, terms.slope)))

    def whitened(self, gradient: Array) -> Array:
        """The totals of the columns, for rows that have this gradient."""
        return np.asarray((gradient @ self.transform).T * self.output_scales).ravel()

    def leverages(self, batch: Batch) -> Array:
        """Each row's squared length under the inverse of the mean Hessian, estimated."""
        return np.square(predict(batch.X, self.probes[:, self.form.outputs :])).sum(axis=0)

    def score_parts(self, batch: Batch) -> tuple[Array, Terms, Array]:
        """Each row's loss, its terms and the four parts of its score."""
        probed = predict(batch.X, self.probes)
        z, sketch = probed[: self.form.outputs], probed[self.form.outputs :]
        value, slope, curvature = terms = self.form.terms(batch, z, self.width)
        parts = np.empty((4, len(batch)))
        leverage = np.einsum("kn,kn->n", sketch, sketch)
        reach = np.sqrt(leverage, out=parts[3])
        if isinstance(self.form.loss, KinkedLoss):
            y, factors = self.form.targets(batch)
            # A row can cross a kink at any scale of movement, so every scale of gap gets an equal share.
            relative = reach / np.sqrt(self.transform.shape[0])
            curvature = 1 / (self.form.loss.gap(z, y) + 1e-3 * self.unit * relative + self.width)
            value = self.form.loss.value(z, y)
            if factors is not None:
                value, curvature = value * factors, curvature * factors
        losses = _over_outputs(value)
        np.multiply(_over_outputs(curvature), leverage, out=parts[0])
        np.multiply(_over_outputs(np.abs(slope)), reach, out=parts[1])
        np.abs(losses, out=parts[2])
        if not isinstance(self.form.loss, KinkedLoss):
            # A far row is seldom curved at the next query (1 / reach), but then has much of the Hessian (reach^2).
            reach *= np.sqrt(reach)
        return losses, terms, parts

    def columns(self, batch: Batch, query: Query | None = None) -> Matrix:
        matrix = (self.query if query is None else query).reshape(self.form.outputs, -1)
        slope = self.form.terms(batch, predict(batch.X, matrix.T), self.width).slope * self.output_scales[:, None]
        if len(slope) == 1 and sparse.issparse(batch.X) and sparse.issparse(self.transform):
            return sparse.csr_array(project(batch.X, self.transform) * slope.T)
        return (self._directions(batch.X).T[:, None, :] * slope).reshape(-1, len(batch)).T

    def pins(self, batch: Batch, limit: int) -> Array:
        """Rows on a kink, as far from linearly dependent as they come."""
        if not isinstance(self.form.loss, KinkedLoss):
            return super().pins(batch, limit)
        z = predict(batch.X, self.probes[:, : self.form.outputs])
        firmness = self.form.terms(batch, z, self.width).curvature * self.width
        pinned = []
        for own in firmness:
            rows = np.flatnonzero(own > 1e-4)
            if len(rows):
                spans = self._directions(batch.X[rows]) * np.sqrt(own[rows])[:, None]
                triangle, order = linalg.qr(spans.T, mode="r", pivoting=True)
                rank = int((np.abs(triangle.diagonal()) > 1e-6 * abs(triangle[0, 0])).sum())
                pinned.append(rows[order[: min(rank, limit // len(firmness))]])
        return np.unique(np.concatenate(pinned)) if pinned else super().pins(batch, limit)

    def _directions(self, X: Matrix) -> Array:
        projected = project(X, self.transform)
        return projected.toarray(order="F") if sparse.issparse(projected) else projected


def total_gradient(batch: Batch, slope: Array) -> Array:
    """Outputs x (columns + 1)."""
    slope = slope * batch.weights
    return np.concatenate([over_rows(slope, batch.X), slope.sum(axis=1, keepdims=True)], axis=1)


def in_float64(batch: Batch) -> Batch:
    return batch if batch.X.dtype == np.float64 else replace(batch, X=batch.X.astype(np.float64))


def _over_outputs(values: Array) -> Array:
    return values[0] if len(values) == 1 else values.sum(axis=0)
