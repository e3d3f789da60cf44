"""Newton's method for a linear model's weighted loss plus a ridge penalty, in whitened coordinates."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import linalg, sparse

from dask_coreset.core.batch import Array, Matrix
from dask_coreset.core.linalg import weighted_gram
from dask_coreset.problems.linear.losses import KinkedLoss, Loss, Softmax, Terms

FINAL_WIDTH = 1e-7  # of a kinked loss's smoothing, in its unit
DIRECT_PARAMETERS = 1100  # past this, steps come from conjugate gradients and no Hessian is formed
_HESSIAN_WORK = 4e8  # rows x parameters^2 past which the Hessian comes from a sample, and only preconditions
_BLOCK_USES = 5
_PAIRED_CLASSES = 4  # up to so many, a product for each pair of classes is quicker than one for all
_MAX_STEPS = 200


@dataclass(frozen=True, eq=False)
class Correction:
    """A term that is added to an objective: linear, or quadratic, in the step from `anchor`."""

    anchor: Array
    slope: Array
    hessian: Array | None

    def bend(self, step: Array) -> Array | float:
        return 0.0 if self.hessian is None else (self.hessian @ step.ravel()).reshape(step.shape)

    def value(self, point: Array) -> float:
        return float(np.vdot(point - self.anchor, self.slope + self.gradient(point)) / 2)

    def gradient(self, point: Array) -> Array:
        return self.slope + self.bend(point - self.anchor)


@dataclass(frozen=True, eq=False)
class Fit:
    """Minimizes sum(weights * loss(coordinates @ design')) + sum(ridge * coordinates^2) / 2."""

    loss: Loss
    design: Matrix  # rows x directions
    y: Array  # outputs x rows
    weights: Array  # 1 x rows, adding up to about 1
    ridge: Array
    correction: Correction | None = None
    _kept: list[Callable[[Array], Array]] = field(default_factory=list, init=False)  # a preconditioner's further uses

    def solve(self, start: Array, warm: bool, precision: float = 1e-15) -> Array:
        """The minimizer, outputs x directions. `warm` says that `start` is close to it."""
        if not isinstance(self.loss, KinkedLoss):
            for width in () if warm else self.loss.warmup(self.y, self.weights[0]):
                start = self.descend(start, width, 1e-4)
            return self.descend(start, 0.0, precision)
        unit = self.loss.unit(self.y, self.weights[0])
        widths = np.geomspace(1, FINAL_WIDTH, 11)[2 * warm :]
        widths = unit * widths[widths > precision]
        previous = point = self.descend(start, widths[0], 1e-4 * widths[0] / unit)
        for width in widths[1:]:
            # The path of minimizers is close to linear in the width, so its last leg predicts the next.
            guess = point + (point - previous) * (widths[1] / widths[0])
            tolerance = precision if width == widths[-1] else 1e-5 * width / unit
            previous, point = point, self.descend(guess, width, tolerance)
        return point

    def objective(self, point: Array) -> float:
        values = self.loss.value(self._predict(point), self.y)
        return float((values @ self.weights[0]).sum()) + self._penalty(point)

    def descend(self, point: Array, width: float, tolerance: float) -> Array:
        """Newton steps on the loss smoothed over `width`, until one gains less than `tolerance` of the value."""
        z = self._predict(point)
        value, terms = self._evaluate(point, z, width)
        negligible = 1e-24 * value
        for _ in range(_MAX_STEPS):
            step, decrease, final = self._direction(point, terms, value)
            if not decrease > negligible:
                break
            change = self._predict(step)
            length = 1.0
            while True:
                trial, trial_z = point + length * step, z + length * change
                trial_value, trial_terms = self._evaluate(trial, trial_z, width)
                # The last term lets through a final step whose gain is below the value's rounding.
                if trial_value <= value - 0.01 * length * decrease + 1e-15 * abs(value):
                    break
                length = self._shorten(length, decrease, value - trial_value)
                if length < 1e-18:
                    return point
            gain = value - trial_value
            point, z, value, terms = trial, trial_z, trial_value, trial_terms
            # A full step on a smooth loss squares the error, so the step that would confirm it can be skipped.
            enough = tolerance if width or length < 1 else max(tolerance, 1e-10)
            if (final and decrease <= enough * abs(value)) or gain <= 0 or value <= negligible:
                break
        return point

    def _direction(self, point: Array, terms: Terms, value: float) -> tuple[Array, float, bool]:
        """A step, the gain that its slope promises, and whether a small promise means that the minimum is reached."""
        gradient = self._gradient(point, terms)
        step = self._step(terms, gradient, value)
        return -step, float(np.vdot(gradient, step)), True

    def _penalty(self, point: Array) -> float:
        return 0.5 * float((self.ridge * point * point).sum())

    def influences(self, point: Array, width: float, gradient: Array) -> Array:
        """How a function with this `gradient` at the minimizer `point` changes with each row's log weight."""
        terms = self._evaluate(point, self._predict(point), width)[1]
        response = self._predict(self._step(terms, gradient, 1e3 * float(np.vdot(gradient, gradient))))
        return np.asarray(-self.weights[0] * (terms.slope * response).sum(axis=0))

    @staticmethod
    def _shorten(length: float, decrease: float, gain: float) -> float:
        """The next length to try: the lowest point of the parabola through what a step promised and what it gained."""
        rise = length * decrease - gain
        return length * (float(np.clip(0.5 * length * decrease / rise, 0.05, 0.5)) if np.isfinite(rise) else 0.05)

    def _damping(self, gradient: Array) -> float:
        """Damping in step with the gradient keeps flat directions from sending a step off to infinity."""
        return 1e-9 * float(np.abs(gradient).max(initial=0)) / max(1.0, float(np.abs(self.y).max()))

    def _evaluate(self, point: Array, z: Array, width: float) -> tuple[float, Terms]:
        with np.errstate(over="ignore", invalid="ignore"):  # an overlong trial step is simply rejected
            terms = self.loss.terms(z, self.y, width)
            value = float((terms.value @ self.weights[0]).sum()) + self._penalty(point)
            return value + (self.correction.value(point) if self.correction else 0.0), terms

    def _gradient(self, point: Array, terms: Terms) -> Array:
        gradient = self._gather(self.weights * terms.slope) + self.ridge * point
        return gradient + self.correction.gradient(point) if self.correction else gradient

    def _predict(self, point: Array) -> Array:
        return (
            np.ascontiguousarray((self.design @ point.T).T) if sparse.issparse(self.design) else point @ self.design.T
        )

    def _gather(self, per_row: Array) -> Array:
        return per_row @ self.design

    @property
    def _iterative(self) -> bool:
        return len(self.y) * self.design.shape[1] > DIRECT_PARAMETERS

    @property
    def _diagonal_only(self) -> bool:
        return sparse.issparse(self.design) or self.design.shape[1] > DIRECT_PARAMETERS

    def _step(self, terms: Terms, gradient: Array, value: float) -> Array:
        ridge = self.ridge + self._damping(gradient)
        if self._iterative:
            bent, terms = self._bent(terms)
            if not self._kept:  # blocks cost more than the steps that they save, so they serve several
                self._kept.extend([bent._blocks(terms, ridge)] * (1 if bent._diagonal_only else _BLOCK_USES))
            return _conjugate_gradients(bent._product(terms, ridge), self._kept.pop(), gradient, value)
        hessian, sampled = self._hessian(terms, gradient.size)
        if self.correction and self.correction.hessian is not None and not sampled:
            hessian += self.correction.hessian
        inverse = positive_inverse(hessian, np.tile(ridge, len(gradient)))
        if sampled:
            return _conjugate_gradients(self._product(terms, ridge), inverse, gradient, value)
        return inverse(gradient)

    @cached_property
    def _single(self) -> Matrix:
        return self.design if sparse.issparse(self.design) else np.ascontiguousarray(self.design, np.float32)

    def _bent(self, terms: Terms) -> tuple[Fit, Terms]:
        """Only the rows with any curvature to speak of, in single precision: all that an inexact step needs."""
        bend = self.weights[0] * terms.curvature.sum(axis=0)
        rows = np.flatnonzero(bend >= 1e-3 * bend.mean())
        bent = Fit(self.loss, self._single[rows], self.y[:, rows], self.weights[:, rows], self.ridge, self.correction)
        return bent, Terms(*(term[:, rows] for term in terms))

    def _product(self, terms: Terms, ridge: Array) -> Callable[[Array], Array]:
        """Multiplies by the Hessian."""
        odds = terms.slope + self.y if self.loss.coupled else None
        factors = self.weights * (terms.curvature if odds is None else odds)

        def times(direction: Array) -> Array:
            change = self._predict(direction.astype(self.design.dtype, copy=False))
            if odds is not None:
                change = change - np.einsum("kn,kn->n", odds, change)
            image = self._gather((factors * change).astype(self.design.dtype, copy=False)) + ridge * direction
            return image + self.correction.bend(direction) if self.correction else image

        return times

    def _blocks(self, terms: Terms, ridge: Array) -> Callable[[Array], Array]:
        """A preconditioner: each output's own block of the Hessian, or its diagonal where blocks are too large."""
        curvature = self.weights * terms.curvature
        if self._diagonal_only:
            diagonal = curvature @ (self.design * self.design) + ridge
            return lambda residual: residual / diagonal
        width = self.design.shape[1]
        inverses = np.empty((len(curvature), width, width), np.float32)
        for own, inverse in zip(curvature, inverses, strict=True):
            rows, factors = systematic_sample(own, 3 * width)
            rooted = self.design[rows] * np.sqrt(own[rows] * factors).astype(np.float32)[:, None]
            block = rooted.T @ rooted
            block[np.diag_indices(width)] += ridge + 1e-4 * block.diagonal().mean() + 1e-30
            inverse[:] = _single_inverse(block)
        return lambda residual: (inverses @ residual.astype(np.float32)[:, :, None])[:, :, 0].astype(np.float64)

    def _hessian_rows(self, bend: Array, parameters: int) -> tuple[Array | slice, Array | float, bool]:
        """The rows that shape the Hessian, their sampling factors, and whether they are only a sample."""
        curved = bend > 1e-13 * bend.max()
        count, wanted = int(curved.sum()), max(8 * parameters, int(_HESSIAN_WORK / parameters**2))
        if count <= 2 * wanted or (sparse.issparse(self.design) and not self.loss.coupled):
            return (slice(None) if count > 0.7 * len(bend) else np.flatnonzero(curved)), 1.0, False
        return *systematic_sample(bend, wanted), True

    def _hessian(self, terms: Terms, parameters: int) -> tuple[Array, bool]:
        """The loss's Hessian, and whether it comes from a sample of the rows."""
        rows, factors, sampled = self._hessian_rows(self.weights[0] * terms.curvature.sum(axis=0), parameters)
        terms, weights = Terms(*(term[:, rows] for term in terms)), self.weights[0, rows] * factors
        return hessians(self.loss, self.design[rows], terms, self.y[:, rows], weights)[0], sampled


def hessians(loss: Loss, design: Matrix, terms: Terms, y: Array, weights: Array, factors: Array | None = None) -> Array:
    """The weighted loss's Hessian for each output, or one for all if they are coupled. The terms include `factors`."""
    if not isinstance(loss, Softmax):
        return np.array([weighted_gram(design, weights * curvature) for curvature in terms.curvature])
    design, odds = design.toarray() if sparse.issparse(design) else design, loss.odds(terms, y, factors)
    count, width, weights = len(odds), design.shape[1], weights * (1.0 if factors is None else factors[0])
    if count <= _PAIRED_CLASSES:
        blocks = np.zeros((count, width, count, width))
        for one, other in combinations(range(count), 2):
            blocks[one, :, other] = blocks[other, :, one] = -weighted_gram(design, weights * odds[one] * odds[other])
    else:
        blocks, rooted = np.zeros((count * width,) * 2), (odds * np.sqrt(weights)).astype(design.dtype)
        for span in (slice(start, start + 2048) for start in range(0, len(design), 2048)):
            mixed = (rooted[:, None, span] * design[span].T).reshape(count * width, -1)
            blocks -= np.dot(mixed, mixed.T)
        blocks = blocks.reshape(count, width, count, width)
    for one in range(count):  # a shift of all outputs changes nothing, so each row of blocks adds up to zero
        blocks[one, :, one] = 0
        blocks[one, :, one] = -blocks[one].sum(axis=1)
    return blocks.reshape(1, count * width, -1)


def systematic_sample(bend: Array, wanted: int) -> tuple[Array, Array]:
    """At most `wanted` rows, drawn systematically by their curvature, and the factors that make up for the rest."""
    chance = np.minimum(1, wanted * bend / max(bend.sum(), 1e-300))
    rows = np.flatnonzero(np.diff(np.floor(chance.cumsum()), prepend=0))
    return rows, 1 / chance[rows]


def positive_inverse(hessian: Array, ridge: Array | float) -> Callable[[Array], Array]:
    """Applies the inverse of hessian + diag(ridge), which is made definite if rounding has left it otherwise."""
    jitter = 1e-15 * np.abs(hessian.diagonal()).max(initial=0) + 1e-200
    while True:
        factor, failed = linalg.lapack.dpotrf(hessian + np.diag(np.full(len(hessian), jitter) + ridge), lower=True)
        if not failed or not np.isfinite(jitter):
            return lambda vector: linalg.lapack.dpotrs(factor, vector.ravel(), lower=True)[0].reshape(vector.shape)
        jitter *= 100


def _single_inverse(block: Array) -> Array:
    """The inverse of a positive definite float32 matrix, or of its diagonal if rounding has spoilt it."""
    factor, failed = linalg.lapack.spotrf(block, lower=True)
    if failed:
        return np.diag(1 / block.diagonal())
    root = linalg.lapack.strtri(factor, lower=True, overwrite_c=True)[0]
    return np.asarray(root.T @ root)


def _conjugate_gradients(
    times: Callable[[Array], Array], precondition: Callable[[Array], Array], gradient: Array, value: float
) -> Array:
    """An inexact Newton step, ever more exact as the gradient shrinks."""
    step, residual = np.zeros_like(gradient), gradient
    direction = precondition(residual)
    size = float(np.vdot(residual, direction))
    goal = size * float(np.clip(np.sqrt(size / max(abs(value), 1e-300)), 1e-6, 0.05))
    for _ in range(250):
        image = times(direction)
        bend = float(np.vdot(direction, image))
        if not bend > 0:
            break
        step, residual = step + size / bend * direction, residual - size / bend * image
        preconditioned = precondition(residual)
        previous, size = size, float(np.vdot(residual, preconditioned))
        if size <= goal:
            break
        direction = preconditioned + size / previous * direction
    return step
