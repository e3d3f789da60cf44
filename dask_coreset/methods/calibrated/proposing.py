"""From a pass's totals and its pool to the next query, with an estimate of the excess that is left there."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dask_coreset.core.batch import Array, Batch, Query
from dask_coreset.core.linalg import row_squares
from dask_coreset.methods.calibrated.pooling import CalibratedPool, Totals, calibrate_pool
from dask_coreset.methods.calibrated.stopping import RoundResult
from dask_coreset.methods.sizing import KINK_NOISE
from dask_coreset.problems.base import Objective, excess_unit
from dask_coreset.problems.capabilities import search
from dask_coreset.problems.expansion import Expansion, Minimum

_RARE = 1e-3
_ESTIMATE_WORK = 10**8  # rows x columns^2


@dataclass(frozen=True, eq=False)
class Proposal:
    solution: Query
    result: RoundResult
    pool: CalibratedPool
    minimum: Minimum | None  # if the solution came from this, the pool has yet to be calibrated


def propose(
    objective: Objective,
    pool: CalibratedPool,
    expansion: Expansion,
    totals: Totals,
    rng: np.random.Generator,
    searches: Callable[[Batch, Array], bool],
) -> Proposal:
    """`searches` says whether the pool should be searched for another optimum, given its losses at the query."""
    query = expansion.query
    measured = totals.loss + objective.penalty(query)
    losses = objective.losses(pool.rows, [query])[:, 0]
    minimum = (
        expansion.minimize(objective, pool.rows, pool.variances, totals.loss, totals.columns) if pool.sampled else None
    )
    if minimum is not None:
        solution = minimum.expansion.query
        predicted = minimum.loss + objective.penalty(solution)
        error = minimum.error / excess_unit(objective, predicted)
        if not objective.traits.convex and searches(pool.rows, losses):
            # The totals say nothing of another optimum, which is therefore as uncertain as it looks better.
            other = search(objective, pool.rows, rng, solution)
            gain = objective.value(pool.rows, solution) - objective.value(pool.rows, other)
            if gain > 0:
                error += gain / excess_unit(objective, predicted)
                return Proposal(other, RoundResult(measured, min(predicted - gain, measured), error), pool, None)
        return Proposal(solution, RoundResult(measured, min(predicted, measured), error), pool, minimum)
    pool = calibrate_pool(objective, pool, expansion, totals.loss, totals.columns, losses)
    rows = pool.rows
    solution = search(objective, rows, rng, query) if searches(rows, losses) else objective.solve(rows, rng, query)
    after = objective.value(rows, solution)
    gain = float(rows.weights @ losses) + objective.penalty(query) - after
    # A pool that has the loss of all the rows predicts it without the rounding of a difference.
    predicted = after if pool.met else measured - gain
    estimate = _expected_excess(objective, expansion, pool, solution, gain, predicted)
    return Proposal(solution, RoundResult(measured, min(predicted, measured), *estimate), pool, None)


def has_outliers(objective: Objective, pool: Batch, losses: Array) -> bool:
    """Whether rows too rare for the survey's sample have enough of the loss to make another optimum the best."""
    cut = np.quantile(losses, 1 - _RARE, weights=pool.weights, method="inverted_cdf")
    beyond = float(pool.weights @ np.maximum(losses - cut, 0))
    return beyond > 2 * objective.traits.tolerance.excess * excess_unit(objective, float(pool.weights @ losses))


def _expected_excess(
    objective: Objective, expansion: Expansion, pool: CalibratedPool, solution: Query, gain: float, value: float
) -> tuple[float | None, float]:
    """The excess that sampling leaves in a calibrated pool's solution, and the part of it that no round removes.

    The step from the measured query gained a known amount. Calibration made the gradient at that query exact, so only
    the gradient's change along the step rests on the sample: the excess is the gain x that change's relative variance.
    """
    if pool.columns is None or (expansion.complete and pool.met):
        return 0.0, 0.0
    width, parameters, unit = pool.columns.shape[1], objective.traits.parameters, excess_unit(objective, value)
    if not parameters or not width:
        return None, 0.0
    # With many columns a part of the rows tells as much, at a fraction of the cost.
    stride = max(1, len(pool.rows) // max(8 * width, _ESTIMATE_WORK // width**2))
    rows = pool.rows.take(np.arange(0, len(pool.rows), stride)) if stride > 1 else pool.rows
    change = expansion.columns(rows, solution) - pool.columns[::stride]
    squares = row_squares(change)
    signal = stride**2 * float(np.square(rows.weights @ change).sum() - (1 - 1 / stride) * rows.weights**2 @ squares)
    noise = stride * float(pool.variances[::stride] @ squares)
    share = np.clip(noise / signal, 0.25 * width / len(pool.rows), 1.0) if signal > 0 and pool.met else 1.0
    # Each entry of the gradient that is not matched costs what it does in a plain sample.
    total = pool.rows.weights.sum()
    each = (
        pool.variances.sum()
        / total**2
        * (1.0 if expansion.dispersion is None else expansion.dispersion * total / unit / 2)
    )
    floor = max(parameters - width, 0) * each if expansion.partial else 0.0
    if objective.traits.hidden_kinks:  # even the shortest step takes rows across a kink
        floor += KINK_NOISE * (width / len(pool.rows)) ** 2
    return float(abs(gain) / unit * share + floor + pool.miss * each * len(pool.rows)), float(floor)
