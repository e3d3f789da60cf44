"""The L2-SVR: regression with a squared, epsilon-insensitive loss.

Each row is two vertices, one for each wall of the tube. The multipliers on either wall add up to the same unknown
total, so they are that total times a point of two simplices. Any total gives the exact solution for some tube, and a
larger one a narrower tube, so a search in one variable finds the tube that was asked for.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dask_coreset.core.batch import Array, Batch
from dask_coreset.frank_wolfe.applications.kernels import Kernel
from dask_coreset.frank_wolfe.applications.machines import Difference, Machine, default_support, linear_part
from dask_coreset.frank_wolfe.engine.duals import Dual, WorkingSolution
from dask_coreset.frank_wolfe.engine.outcome import LEAST_TOL, Controls, check_number
from dask_coreset.frank_wolfe.engine.working_set import optimize
from dask_coreset.methods.survey import Survey

_TOTALS_TRIED = 100


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Regressor(Machine):
    """The least objective lies between `objective * (1 - gap)` and `objective`, which bounds this function's."""

    objective: float

    def predict(self, X: Any) -> Array:
        return self.decision_function(X)


def l2_svr(
    X: Any, y: Any = None, tol: float = 1e-6, *, C: float = 1.0, epsilon: float = 0.1, **options: Any
) -> Regressor:
    """Minimize `|coef|^2 / 2 + C * sum(max(0, |y - f(x)| - epsilon)^2)` to a relative error of `tol`."""
    check_number("C", C)
    check_number("epsilon", epsilon, or_equal=True)
    kernel = Kernel.take(options)
    outcome = optimize(partial(_declare, kernel, C, epsilon), X, y, tol, options, "numbers")
    dual, model, vertices = outcome.problem, outcome.model, outcome.support
    assert isinstance(dual, TubeDual) and vertices.y is not None
    ids, first, row = np.unique(vertices.index // 2, return_index=True, return_inverse=True)
    rows = replace(vertices.take(first), y=vertices.y[first, 2], index=ids, weights=np.bincount(row, vertices.weights))
    return Regressor(
        **linear_part(model, model.scale, dual.origin + (outcome.tops[1] - outcome.tops[0]) / 2),
        dual_coef=model.scale * np.bincount(row, model.signs * vertices.weights),
        kernel=kernel,
        objective=dual.upper_bound(model, outcome.tops),
        **outcome.common(rows),
    )


def _declare(kernel: Kernel, C: float, epsilon: float, found: Survey, sample: Batch) -> TubeDual:
    return TubeDual(kernel, C, epsilon, found.present, float(np.median(np.asarray(sample.y))))


@dataclass(frozen=True)
class TubeDual(Dual[Difference]):
    kernel: Kernel
    C: float
    epsilon: float
    rows: int
    origin: float  # taken off the targets, so that large ones lose nothing
    total: float = 0.0
    simplices = 2

    @property
    def default_support(self) -> int:
        return default_support(self.kernel)

    def vertices(self, rows: Batch) -> Batch:
        """Vertices whose `y` is the sign, the gain and the target."""
        twice = rows.take(np.arange(len(rows)).repeat(2))
        sides, targets = np.tile([0, 1], len(rows)), np.asarray(twice.y, np.float64)
        signs = 2.0 * sides - 1
        y = np.column_stack([signs, signs * (targets - self.origin), targets])
        return replace(twice, y=y, index=2 * twice.index + sides)

    def groups(self, vertices: Batch) -> Array:
        return vertices.index % 2

    def model(self, X: Array, y: Any, weights: Array) -> Difference:
        return Difference(self.kernel, 1 / (2 * self.C), self.total, X, y, weights)

    def start(self, vertices: Batch) -> Array:
        gains, groups = np.asarray(vertices.y)[:, 1], self.groups(vertices)
        return np.array([np.where(groups == group, gains, -np.inf).argmax() for group in (0, 1)])

    def error(self, value: float, gap: float) -> float:
        """The most that a Wolfe-dual gap can add to the objective."""
        return self.total * gap + 2 * self.rows * self.C * gap**2

    def lower_bound(self, model: Difference) -> float:
        return model.scale * (model.value - 2 * self.epsilon)

    def upper_bound(self, model: Difference, tops: Array) -> float:
        """No row's slack is more than `excess` above what its multiplier pays for."""
        excess = float(tops.mean()) - self.epsilon
        unpaid = self.rows * self.C * (max(excess, 0) ** 2 if not model.scale else 2 * excess**2)
        return model.scale**2 * model.square / 2 + 2 * model.scale * excess + unpaid

    def gap(self, fit: WorkingSolution[Difference], tops: Array) -> float:
        upper = self.upper_bound(fit.model, tops)
        return max(1 - self.lower_bound(fit.model) / upper, 0.0) if upper > 0 else 0.0

    def solve(
        self, vertices: Batch, previous: WorkingSolution[Difference] | None, controls: Controls
    ) -> WorkingSolution[Difference]:
        fit = previous
        if fit is None or not fit.model.scale:
            fit = self.ascend(vertices, None, controls, lambda value, gap: 0.0)
            if fit.model.gain <= 2 * self.epsilon:
                return fit  # a constant function keeps every row in the tube
        history, low, high, tried = fit.history[:1], 0.0, np.inf, []
        total = fit.model.scale or self._best_total(fit.model)
        least = total**2 * fit.model.square / 4  # under the least objective
        for _ in range(_TOTALS_TRIED):
            dual = replace(self, total=total)
            left = replace(
                controls, max_iter=max(controls.max_iter - len(history) + 1, 0), tol=max(controls.tol / 8, LEAST_TOL)
            )
            fit = dual.ascend(vertices, fit, left, partial(_share, dual, least))
            history += fit.history[1:]
            least = max(least, self.lower_bound(fit.model))
            excess = (fit.model.gain - total * fit.model.square) / 2 - self.epsilon
            if self.rows * self.C * excess**2 <= 1e-4 * controls.tol * least or fit.status == "max_iter":
                break
            low, high = (total, high) if excess > 0 else (low, total)
            if low >= high * (1 - 1e-14):
                break
            tried.append((total, excess))
            total = _next_total(tried, low, high)
        return replace(fit, history=history)

    def _best_total(self, model: Difference) -> float:
        return (model.gain - 2 * self.epsilon) / model.square


def _share(dual: TubeDual, least: float, value: float, gap: float) -> float:
    return dual.error(value, gap) / least


def _next_total(tried: list[tuple[float, float]], low: float, high: float) -> float:
    """A secant step on the tube's excess width, which is piecewise linear in the total, kept inside the bracket."""
    total, excess = tried[-1]
    guess = total * (1.5 if excess > 0 else 0.9)
    if len(tried) > 1 and tried[-2][1] != excess:
        guess = total - excess * (total - tried[-2][0]) / (excess - tried[-2][1])
    if high == np.inf:
        return min(3 * guess - 2 * total, 8 * total) if guess > 1.5 * total else guess if guess > total else 2 * total
    return guess if low < guess < high else (low + high) / 2
