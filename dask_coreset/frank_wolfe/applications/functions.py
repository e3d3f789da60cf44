"""The solver for a user's own function, and the sampling construction."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dask_coreset.core.batch import Array
from dask_coreset.core.errors import InputError
from dask_coreset.core.randomness import keyed_rng, resolve_seed
from dask_coreset.core.settings import check_count
from dask_coreset.frank_wolfe.engine.outcome import Controls, warn_of
from dask_coreset.simplex import MAX_ITER, Function, Solution, solve


def maximize(
    function: Callable[[Array], float],
    gradient: Callable[[Array], Array],
    vertices: int,
    tol: float = 1e-6,
    *,
    variant: str = "newton",
    start: Any = None,
    max_iter: int = MAX_ITER,
    max_support: int | None = None,
) -> Solution:
    """Maximize a concave function of `vertices` non-negative weights that add up to 1, to a Wolfe-dual gap of `tol`.

    Without `start`, the run begins at the best vertex, or at equal weights if no vertex has a finite gradient.
    """
    check_count("vertices", vertices)
    controls = Controls(tol, variant, max_iter, max_support=max_support)
    objective = Function(function, gradient, vertices)
    x = _first_point(objective) if start is None else _on_simplex("start", start)
    if len(x) != vertices:
        raise InputError(f"start must hold {vertices} weights, not {len(x)}")
    solution = solve(
        objective, (x.nonzero()[0], x[x > 0]), tol=tol, variant=variant, max_iter=max_iter, max_support=max_support
    )
    warn_of(controls.shortfall(solution.status, solution.gap))
    return solution


def _first_point(objective: Function) -> Array:
    def corner(vertex: int | np.intp) -> Array:
        return np.eye(1, objective.vertices, int(vertex))[0]

    with np.errstate(all="ignore"):
        values = np.array([objective.value(corner(vertex)) for vertex in range(objective.vertices)], np.float64)
        best = corner(np.where(np.isnan(values), -np.inf, values).argmax())
        usable = np.isfinite(objective.value(best)) and np.isfinite(objective.gradient(best)).all()
    return best if usable else np.full(objective.vertices, 1 / objective.vertices)


def sparsify(x: Any, size: int, *, random_state: Any = None) -> tuple[Array, Array]:
    """The indices and weights of the mean of `size` vertices, drawn with the probabilities `x`.

    For f(x) = b.x - |x @ P|^2 the expected loss is the variance of P's rows under `x`, divided by `size`.
    """
    check_count("size", size)
    draws = keyed_rng(resolve_seed(random_state), "sparsify").multinomial(size, _on_simplex("x", x))
    return draws.nonzero()[0], draws[draws > 0] / size


def _on_simplex(name: str, values: Any) -> Array:
    x = np.asarray(values, np.float64)
    if x.ndim != 1 or not (x >= 0).all() or not abs(x.sum() - 1) <= 1e-6:
        raise InputError(f"{name} must be a vector of non-negative weights that add up to 1")
    return x / x.sum()
