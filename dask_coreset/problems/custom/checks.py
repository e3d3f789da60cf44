"""Mistakes in a `Problem`'s functions that would otherwise give a wrong coreset without a word."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dask_coreset.core.batch import Array, Query
from dask_coreset.core.errors import InputError
from dask_coreset.problems.custom.calls import Calls, penalty_of
from dask_coreset.problems.custom.layout import flatten, unflatten
from dask_coreset.problems.custom.surface import Surface


def check_problem(calls: Calls, query: Query, rng: np.random.Generator) -> None:
    _check_rows_are_independent(calls, query)
    if calls.problem.gradient is not None:
        _check_gradient(calls, query, rng)
    if calls.problem.solve is not None:
        _check_weights_are_used(calls, query, rng)
    elif is_flat(calls, query, rng):  # a numerical solver would take any point of it for the minimum
        raise InputError(
            "loss(X, y, query) is flat almost everywhere, as a count of mistakes is, so no gradient leads to its "
            "minimum; use a smooth stand-in such as the log loss, or give the Problem a solve"
        )


def is_flat(calls: Calls, query: Query, rng: np.random.Generator) -> bool:
    """Whether the losses change only by jumps, near a query that is a vector and further from it."""
    surface, start = Surface(calls, query), np.asarray(flatten(query))
    sizes = np.maximum(np.abs(start), 1.0)
    for spread in (1e-5, 1e-3, 0.1, 1.0):
        point = start + sizes * spread * rng.normal(size=len(start))
        here, near = surface.losses(point), surface.losses(point + 1e-6 * sizes * rng.normal(size=len(start)))
        changes = np.abs(near - here)
        if ((changes > 0) & (changes < 0.01 * np.abs(here).max())).any() or np.count_nonzero(changes) > len(here) / 2:
            return False
    return True


def _check_rows_are_independent(calls: Calls, query: Query) -> None:
    rows = np.arange(len(calls.weights))[::-2]
    together, apart = calls.losses(query)[rows], _take(calls, rows).losses(query)
    if not np.allclose(apart, together, rtol=1e-4, atol=1e-4 * np.abs(together).mean()):
        raise InputError(
            "loss(X, y, query) gives a row different losses in different calls; it gets the data in parts, so it must "
            "not be random, divide by the number of rows, or use a statistic of X or y such as their mean"
        )


def _check_gradient(calls: Calls, query: Query, rng: np.random.Generator) -> None:
    point = flatten(query)
    if point is None:
        raise InputError(f"gradient= needs queries made of floats, but solve gave {type(query).__name__}")
    surface = Surface(replace(calls, problem=replace(calls.problem, gradient=None)), query)
    scales = surface.scales(point)[0]
    # Terms may vanish at the query itself, as they do at zero.
    moved = point + 0.1 * scales * rng.normal(size=len(point)) / np.sqrt(len(point))
    point = moved if np.isfinite(surface.value(moved)) else point
    given = calls.gradients(unflatten(point, query), len(point))
    if not np.isfinite(given).all():
        raise InputError("gradient(X, y, query) must give finite numbers, but gave NaN or infinity")
    measured = surface.differences(point, np.diag(scales), 1e-6) / scales
    tolerance = 1e-2 * np.abs(measured) + 1e-3 * np.abs(measured).mean(axis=0) + 1e-7 * surface.unit(point) / scales
    wrong = np.abs(given - measured) > tolerance
    entry = int(wrong.sum(axis=0).argmax())
    if wrong[:, entry].sum() > 1 + 0.01 * len(wrong):  # a row or two may lie on a kink
        row = int(wrong[:, entry].argmax())
        raise InputError(
            f"gradient(X, y, query) does not agree with the loss: for entry {entry} of the query it gives "
            f"{given[row, entry]:.6g} in a row where the loss changes at the rate {measured[row, entry]:.6g}; "
            "it must leave out weights and the penalty"
        )


def _check_weights_are_used(calls: Calls, query: Query, rng: np.random.Generator) -> None:
    """Weights must move the solution as repeating the rows does. Several trials allow for a random solver."""
    rows, mean = np.arange(len(calls.weights)), calls.weights.mean()
    losses = calls.losses(query)
    for _ in range(3):
        counts = np.ones(len(rows), int)
        counts[rng.choice(np.argsort(losses)[len(rows) // 2 :], max(1, len(rows) // 30), replace=False)] = 30
        weighted = replace(calls, weights=counts * mean)
        repeated = replace(_take(calls, rows.repeat(counts)), weights=np.full(counts.sum(), mean))
        even = replace(calls, weights=np.full(len(rows), weighted.weights.mean()))
        unweighted, best, found = (_value(weighted, each.solve()) for each in (even, repeated, weighted))
        if not (
            unweighted - best > 1e-3 * weighted.weights @ np.abs(losses) and found - best > 0.9 * (unweighted - best)
        ):
            return
    raise InputError(
        "solve(X, y, weights) ignores its weights: a row of weight 30 must count as much as 30 copies of that row"
    )


def _value(calls: Calls, query: Query) -> float:
    return float(calls.weights @ calls.losses(query)) + penalty_of(calls.problem, query)


def _take(calls: Calls, rows: Array) -> Calls:
    return Calls(calls.problem, calls.X[rows], None if calls.y is None else calls.y[rows], calls.weights[rows])
