"""A smooth linear model's exact gradient and Hessian at a query, and the minimum that a pool finds with their help.

For a step D from the query, the pool's objective plus `(g - g_pool) D + D'(H - H_pool) D / 2` agrees with that of all
the rows up to the second order, so only higher terms rest on the sample. A quadratic loss has none, and is solved
exactly. Where the Hessian would cost too much, the gradient alone corrects the pool, and no size limits that.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from dask_coreset.core.batch import Array, Batch
from dask_coreset.core.linalg import dense, is_scant, whiten
from dask_coreset.problems.expansion import Measurement, Minimum
from dask_coreset.problems.linear.basis import Basis
from dask_coreset.problems.linear.form import predict
from dask_coreset.problems.linear.gradient import GradientExpansion, in_float64, total_gradient
from dask_coreset.problems.linear.losses import Terms
from dask_coreset.problems.linear.newton import DIRECT_PARAMETERS, Correction, hessians

DENSE_PARAMETERS = 150  # past this a dense Hessian costs more than the pass that it saves
_SINGLE_CONDITION = 30  # below it, single precision is enough for a Hessian that only corrects a short step
_WORST_CONDITION = 1e4  # past it the columns are whitened first, as rounding in a Hessian grows with its square


@dataclass(frozen=True, eq=False)
class Derivatives:
    """Of the weighted loss of some rows, without the penalty. Those of several batches add up."""

    gradient: Array  # outputs x (columns + 1)
    hessians: Array | None  # in the expansion's coordinates; one for each output, or one for all if they are coupled


@dataclass(frozen=True, eq=False)
class TaylorExpansion(GradientExpansion):
    """Its totals are the entries of `Derivatives`."""

    centre: Array | None = None  # what the Hessian's columns are measured from; None if there is no Hessian
    whitening: Array | None = None  # what they are then multiplied by, if they are nearly collinear
    colouring: Array | None = None  # its inverse
    single: bool = False  # whether the products are made in float32

    @classmethod
    def around(cls, plain: GradientExpansion, batch: Batch) -> TaylorExpansion:
        form, X, width = plain.form, batch.X, batch.X.shape[1] + 1
        side = width * (form.outputs if form.loss.coupled else np.sqrt(form.outputs))
        cheap = form.loss.quadratic or (is_scant(X) and not form.loss.coupled)
        if side > (DIRECT_PARAMETERS if cheap else DENSE_PARAMETERS):
            return cls(**vars(plain))
        # Centring would fill a sparse matrix.
        centre = (batch.weights @ X) / batch.weights.sum() * (not is_scant(X))
        if plain.condition < _WORST_CONDITION:
            scales = abs(plain.transform[:-1]).max(axis=1) if isinstance(plain.transform, np.ndarray) else np.zeros(1)
            tame = plain.condition < _SINGLE_CONDITION and bool(((scales > 1e-9) & (scales < 1e9)).all())
            return cls(**vars(plain), centre=centre, single=tame and not form.loss.quadratic)
        rooted = np.c_[dense(X) - centre, np.ones(len(batch))] * np.sqrt(batch.weights / batch.weights.sum())[:, None]
        whitening = whiten(rooted)[0]
        return cls(**vars(plain), centre=centre, whitening=whitening, colouring=np.linalg.inv(whitening))

    def measure(self, batch: Batch) -> Measurement:
        batch = in_float64(batch)
        losses, terms, parts = self.score_parts(batch)
        with np.errstate(over="ignore", invalid="ignore"):  # at a wild query, whose derivatives are not used
            found = self._derivatives(batch, terms)
        totals = found.gradient.ravel() if found.hessians is None else np.append(found.gradient, found.hessians)
        return Measurement(losses, self.score_weights @ parts, totals)

    def derivatives(self, totals: Array) -> Derivatives:
        count, outputs = self.query.size, self.form.outputs
        side = count if self.form.loss.coupled else count // outputs
        bends = None if self.centre is None else totals[count:].reshape(-1, side, side)
        return Derivatives(totals[:count].reshape(outputs, -1), bends)

    def minimize(self, objective: Any, pool: Batch, variances: Array, loss: float, totals: Array) -> Minimum:
        # A penalty may follow the total weight, which was only a guess if this was made before the survey.
        return replace(self, form=objective.form)._minimize(pool, variances, loss, totals)

    def _minimize(self, pool: Batch, variances: Array, loss: float, totals: Array) -> Minimum:
        pool, form, query = in_float64(pool), self.form, self.query.reshape(self.form.outputs, -1)
        # The totals at a wild query, as when an outlier enters an exponential, hold nothing but that outlier.
        constant = np.zeros(query.shape)
        constant[:, -1] = 0 if form.codebook is not None else form.loss.centre(form.targets(pool)[0], pool.weights)
        if loss <= (1e6 if form.loss.quadratic else 2) * (form.losses(pool, constant[None])[:, 0] @ pool.weights):
            with np.errstate(over="ignore", invalid="ignore"):  # a corrected objective may have no minimum
                found = self._corrected_minimum(pool, variances, loss, self.derivatives(totals))
            if found is not None:
                return found
        return self._minimum(pool, variances, form.solve(pool, query), None, 0.0, 0.0)[0]

    def _corrected_minimum(self, pool: Batch, variances: Array, loss: float, exact: Derivatives) -> Minimum | None:
        """None if it lies so far from the query that the pool is better off without the derivatives there."""
        form, query = self.form, self.query.reshape(self.form.outputs, -1)
        before = form.terms(pool, predict(pool.X, query.T), 0.0)
        own = self._derivatives(pool, before)
        bends = None if exact.hessians is None or own.hessians is None else exact.hessians - own.hessians
        missed = Derivatives(exact.gradient - own.gradient, bends)
        step = self._corrected(pool, query, missed) - query
        tilt = missed.gradient + self._bend(missed, step)
        shift = loss - float(before.value.sum(axis=0) @ pool.weights) + np.vdot(missed.gradient + tilt, step) / 2
        is_exact = form.loss.quadratic and bends is not None
        if not (is_exact or form.losses(pool, (query + step)[None])[:, 0] @ pool.weights + shift > 0.2 * loss):
            return None
        found, alone = self._minimum(pool, variances, query + step, before, shift, tilt)
        return replace(found, error=0.0) if is_exact else found if found.error <= alone else None

    def _corrected(self, pool: Batch, query: Array, missed: Derivatives) -> Array:
        """The minimizer of the pool's objective plus the terms that it misses."""
        basis, fits = self.form.fits(pool)
        point, total = basis.coordinates(query), pool.weights.sum()
        slopes = (missed.gradient + self._bend(missed, basis.queries(point) - query)) @ basis.transform / total
        for number, (outputs, fit) in enumerate(fits):
            bend = None if missed.hessians is None else self._in_basis(missed.hessians[number], basis) / total
            corrected = replace(fit, correction=Correction(point[outputs].copy(), slopes[outputs], bend))
            point[outputs] = corrected.descend(point[outputs], 0.0, 1e-9 if bend is None else 1e-15)
        return self.form.solution(basis, point)

    def _minimum(
        self, pool: Batch, variances: Array, solution: Array, before: Terms | None, shift: float, tilt: Array | float
    ) -> tuple[Minimum, float]:
        """What is known at `solution`, and the error that a pool without any correction would have there."""
        form, rng = self.form, np.random.default_rng(0)
        there = GradientExpansion.fit(form, pool, solution.reshape(self.query.shape), rng, self.budget)
        z = predict(pool.X, solution.T)
        terms = form.terms(pool, z, 0.0)
        sampled = terms.slope  # the part of each row's gradient whose total the pool only estimates
        if before is not None:
            sampled = sampled - before.slope
            if self.centre is not None:
                move = z - predict(pool.X, self.probes[:, : form.outputs])
                sampled -= form.loss.times_curvature(before, form.targets(pool)[0], move, form.targets(pool)[1])
        # Twice the expected excess, as the far rows that decide it are often those that a pool has missed.
        reach = variances * there.leverages(pool) / pool.weights.sum()
        stiffness = np.maximum(terms.curvature @ pool.weights, 1e-300)
        error, alone = (
            float(np.square(each) @ reach @ (stiffness.mean() / stiffness)) for each in (sampled, terms.slope)
        )
        loss = float(terms.value.sum(axis=0) @ pool.weights) + shift
        return Minimum(there, loss, there.whitened(total_gradient(pool, terms.slope) + tilt), error), alone

    def _derivatives(self, batch: Batch, terms: Terms) -> Derivatives:
        gradient = total_gradient(batch, terms.slope)
        if self.centre is None:
            return Derivatives(gradient, None)
        if sparse.issparse(batch.X) and not self.centre.any() and self.whitening is None:
            design = sparse.hstack([batch.X, np.ones((len(batch), 1))], format="csr")
        else:
            kind = np.float32 if self.single else np.float64
            design = np.empty((len(batch), len(self.centre) + 1), kind, order="F" if _is_by_column(batch) else "C")
            np.subtract(dense(batch.X), self.centre, out=design[:, :-1], casting="same_kind")
            design[:, -1] = 1
            design = design if self.whitening is None else design @ self.whitening
        y, factors = self.form.targets(batch)
        return Derivatives(gradient, hessians(self.form.loss, design, terms, y, batch.weights, factors))

    def _bend(self, derivatives: Derivatives, step: Array) -> Array | float:
        """The Hessian times a step."""
        if derivatives.hessians is None or self.centre is None:
            return 0.0
        moves = self._coordinates(step.T).T.reshape(len(derivatives.hessians), -1, 1)
        image = (derivatives.hessians @ moves).reshape(step.shape)
        image = image if self.colouring is None else image @ self.colouring
        return image + image[:, -1:] * np.r_[self.centre, 0.0]

    def _in_basis(self, hessian: Array, basis: Basis) -> Array:
        transform = self._coordinates(dense(basis.transform))
        transform = np.kron(np.eye(len(hessian) // len(transform)), transform)
        return transform.T @ hessian @ transform

    def _coordinates(self, steps: Array) -> Array:
        """Steps of the coefficients and the intercept, one in each column, as the Hessian takes them."""
        centred = np.vstack([steps[:-1], steps[-1] + self.centre @ steps[:-1]])
        return centred if self.colouring is None else self.colouring @ centred


def _is_by_column(batch: Batch) -> bool:
    return isinstance(batch.X, np.ndarray) and batch.X.strides[0] < batch.X.strides[1]
