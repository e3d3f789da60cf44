"""Calibration to a gradient of any length, by products with rows x parameters that never form that matrix."""

from __future__ import annotations

import numpy as np
from scipy import optimize

from dask_coreset.core.batch import Array, Batch
from dask_coreset.core.linalg import row_squares
from dask_coreset.core.weights import rescaled
from dask_coreset.problems.linear.basis import Basis, project
from dask_coreset.problems.linear.form import LinearForm, predict
from dask_coreset.problems.linear.gradient import in_float64, local_basis, total_gradient

_STEPS = 300
_TUNING_STEPS = 10
_FLOOR = 1e-3  # of its weight, that a row keeps


def reweigh(form: LinearForm, batch: Batch, rows: Batch, strata: Array, query: Array) -> Array:
    """Weights near those of `rows`, with the same class totals, under which their gradient at `query` is nearly zero.

    This is L-BFGS on the dual of a soft match. A hard one seldom has a solution with so many totals.
    """
    if len(rows) < query.size and not form.lasso:
        return _tune(form, batch, rows, strata, query)
    basis, terms = local_basis(form, batch, query)
    rows, total, width = in_float64(rows), batch.weights.sum(), query.shape[1] - 1
    # Where an L1 penalty holds a coefficient at zero, any pull that it outweighs will do.
    lassos, pulls = form.lassos(width), total_gradient(in_float64(batch), terms.slope)
    held = np.where(query == 0, np.clip(pulls, -0.9 * lassos, 0.9 * lassos), -lassos * np.sign(query))
    scales = np.maximum(np.square(terms.slope) @ batch.weights / total, 1e-200)[:, None] ** -0.5
    target = scales * ((held - form.ridges(width) * query) @ basis.transform) / total
    slope = scales * form.terms(rows, predict(rows.X, query.T), 0.01 * form.unit(batch)).slope
    design, weights = project(rows.X, basis.transform), rows.weights / total
    masses = np.bincount(strata, weights)
    freedom = weights / np.sqrt(1 + np.square(slope).sum(axis=0) * row_squares(design))
    freedom /= freedom.sum()
    # Each multiplier is scaled by the dual's curvature along it.
    stiffness = np.append((np.square(slope) * freedom) @ (design * design), np.bincount(strata, freedom))
    softness = np.r_[np.full(target.size, 1e-5 + 0.1 * (target.size / len(rows)) ** 4), np.zeros(len(masses))]
    softness = np.minimum(softness, 1.0) * stiffness.mean()
    units, goal = (stiffness + softness + 1e-300) ** -0.5, np.append(target, masses)

    def moved(multipliers: Array) -> tuple[Array, Array]:
        pull = np.einsum("kn,nk->n", slope, design @ multipliers[: target.size].reshape(target.shape).T)
        pull += multipliers[target.size :][strata]
        return pull, np.maximum(weights + freedom * pull, _FLOOR * weights)

    def dual(scaled: Array) -> tuple[float, Array]:
        multipliers = units * scaled
        pull, new = moved(multipliers)
        value = (
            pull @ new - np.square(new - weights) @ (0.5 / freedom) + multipliers @ (softness * multipliers / 2 - goal)
        )
        reached = np.append((slope * new) @ design, np.bincount(strata, new))
        return value, units * (reached - goal + softness * multipliers)

    options = {"maxiter": _STEPS, "ftol": 0.0, "gtol": 1e-7, "maxcor": 30}
    found = optimize.minimize(dual, np.zeros(len(goal)), jac=True, method="L-BFGS-B", options=options)
    return rescaled(moved(units * found.x)[1], strata, total * masses)


def _tune(form: LinearForm, batch: Batch, rows: Batch, strata: Array, query: Array) -> Array:
    """With fewer rows than parameters no weights match the gradient, and the model overfits.

    The weights then follow the derivative of `batch`'s objective through the rows' solution, which the implicit
    function theorem gives for one linear solve.
    """
    ridges, total, width = form.ridges(rows.X.shape[1]), rows.weights.sum(), 0.05 * form.unit(rows)
    basis = Basis.fit(rows.X, rows.weights, ridges, form.intercept).live()
    design, point = project(rows.X, basis.transform), basis.coordinates(form.solve(rows, query, precision=1e-3))
    masses, weights = np.bincount(strata, rows.weights), rows.weights
    # Influences span many orders of magnitude, so only their signs are used, with a stride for each row (Rprop).
    strides, before = np.full(len(rows), 0.7), np.zeros(len(rows))
    best_value, best = np.inf, weights
    for _ in range(_TUNING_STEPS):
        fits = form.problems(rows.with_weights(weights / total), design, basis.penalty)
        for outputs, fit in fits:
            point[outputs] = fit.descend(point[outputs], width, 1e-4)
        query = basis.queries(point)
        value, gradient = form.penalty(query), ridges * query
        for block in batch.blocks(8192):
            terms = form.terms(block, predict(block.X, query.T), width)
            value += float((terms.value @ block.weights).sum())
            gradient = gradient + total_gradient(block, terms.slope)
        if value < best_value:
            best_value, best = value, weights
        gradient = gradient @ basis.transform / total
        influence = sum(fit.influences(point[outputs], width, gradient[outputs]) for outputs, fit in fits) / weights
        influence -= np.bincount(strata, weights * influence)[strata] / masses[strata]
        signs = np.sign(influence)
        strides = np.minimum(strides * (1 + 0.2 * (signs * before > 0) - 0.5 * (signs * before < 0)), 2.0)
        weights, before = rescaled(weights * np.exp(-strides * signs), strata, masses), signs
    return best
