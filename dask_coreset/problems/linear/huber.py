"""`HuberRegressor`, which estimates a scale too. A query is the coefficients, the intercept and then the scale."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dask_coreset.core.batch import Array, Batch, Query
from dask_coreset.core.errors import InputError
from dask_coreset.core.facts import Facts
from dask_coreset.core.linalg import side_by_side
from dask_coreset.problems.base import Traits
from dask_coreset.problems.expansion import Expansion, Measurement, column_budget
from dask_coreset.problems.linear.deviations import Huber, spread
from dask_coreset.problems.linear.form import LinearForm, predict
from dask_coreset.problems.linear.gradient import GradientExpansion
from dask_coreset.problems.linear.losses import SquaredError
from dask_coreset.problems.linear.objective import LinearObjective
from dask_coreset.problems.parameters import EstimatorObjective, positive_parameter

_MAX_SWEEPS = 100


def huber(estimator: Any) -> HuberObjective:
    if positive_parameter(estimator, "epsilon") < 1:
        raise InputError(f"HuberRegressor: epsilon must be at least 1, got {estimator.epsilon!r}")
    positive_parameter(estimator, "alpha", or_zero=True)
    return HuberObjective(estimator=estimator)


@dataclass(frozen=True, eq=False, kw_only=True)
class HuberObjective(EstimatorObjective):
    """A row's loss is scale (1 + H(residual / scale)), where H(t) is t^2 up to epsilon and linear beyond."""

    @property
    def traits(self) -> Traits:
        return Traits("numbers", self.facts.width + 2)

    def at(self, scale: float) -> LinearObjective:
        """The linear problem that is left when the scale is fixed."""
        loss = Huber(self.estimator.epsilon * scale, 2 / scale, scale)

        def declare(estimator: Any, facts: Facts) -> LinearForm:
            return LinearForm(loss, 2 * estimator.alpha, estimator.fit_intercept)

        return LinearObjective(estimator=self.estimator, facts=self.facts, declare=declare)

    def losses(self, batch: Batch, queries: Sequence[Query]) -> Array:
        for query in queries:
            if np.shape(query) != (self.traits.parameters,) or not query[-1] > 0:
                raise InputError(
                    f"a query must hold {self.traits.parameters} numbers: coefficients, intercept and a positive scale"
                )
        return np.hstack([self.at(query[-1]).losses(batch, [query[:-1]]) for query in queries])

    def penalty(self, query: Query) -> float:
        return self.at(query[-1]).penalty(query[:-1])

    def describe_penalty(self) -> str:
        return self.at(1.0).describe_penalty()

    def solve(self, batch: Batch, rng: np.random.Generator, start: Query | None = None, rough: bool = False) -> Query:
        """The best scale for the coefficients and the best coefficients for the scale, in turn."""
        assert batch.y is not None
        unit = spread(batch.y[None], batch.weights)
        form = self.at(unit).form
        basis, ((_, fit),) = form.fits(batch)
        if start is None:
            point, scale = replace(fit, loss=SquaredError()).descend(form.origin(batch, basis), 0.0, 1e-6), unit
        else:
            point, scale = basis.coordinates(start[None, :-1]), start[-1]
        for _ in range(_MAX_SWEEPS):
            best = _best_scale((fit.design @ point[0]) - batch.y, batch.weights, self.estimator.epsilon)
            # When most rows fit exactly the best scale is 0, which has to be approached slowly.
            previous, scale = scale, max(best, 0.2 * scale, 1e-10 * unit)
            point = replace(fit, loss=self.at(scale).form.loss).descend(point, 0.0, 1e-15)
            if abs(scale - previous) <= (1e-3 if rough else 1e-7) * scale:
                break
        return np.r_[basis.queries(point)[0], scale]

    def expand(self, batch: Batch, query: Query, rng: np.random.Generator, size: int, full: bool = False) -> Expansion:
        budget = column_budget(self.traits.parameters, size, full)
        return ScaleExpansion(
            self, query, GradientExpansion.fit(self.at(query[-1]).form, batch, query[:-1], rng, budget)
        )

    def neighbours(self, batch: Batch, query: Query, count: int, rng: np.random.Generator) -> list[Query]:
        drawn = self.at(query[-1]).neighbours(batch, query[:-1], count, rng)
        return [np.r_[line, query[-1] * np.exp(0.1 * rng.normal())] for line in drawn]

    def model(self, batch: Batch, query: Query) -> Any:
        model = self.at(query[-1]).model(batch, query[:-1])
        model.scale_ = float(query[-1])
        model.outliers_ = np.abs(_residuals(batch, query)) > model.scale_ * model.epsilon
        return model


@dataclass(frozen=True, eq=False)
class ScaleExpansion(Expansion):
    """The derivative in the scale, and then the gradient in the coefficients."""

    objective: HuberObjective
    query: Query
    line: GradientExpansion

    @property
    def partial(self) -> bool:  # type: ignore[override]
        return self.line.partial

    def measure(self, batch: Batch) -> Measurement:
        losses, scores, totals = self.line.measure(batch)
        # Within the threshold, loss / scale = 1 + t^2.
        slopes = np.maximum(2 - losses / self.query[-1], 1 - self.objective.estimator.epsilon**2)
        return Measurement(losses, scores, np.r_[batch.weights @ slopes, totals])

    def columns(self, batch: Batch, query: Query | None = None) -> Array:
        query = self.query if query is None else query
        slopes = 1 - np.minimum(np.square(_residuals(batch, query) / query[-1]), self.objective.estimator.epsilon**2)
        line = replace(self.line, form=self.objective.at(query[-1]).form)
        return side_by_side([slopes[:, None], line.columns(batch, query[:-1])])


def _residuals(batch: Batch, query: Query) -> Array:
    return predict(batch.X, query[:-1, None])[0] - batch.y


def _best_scale(residuals: Array, weights: Array, epsilon: float) -> float:
    """The scale at which the weighted mean of min(residual^2 / scale^2, epsilon^2) is 1, or 0 if there is none."""
    squares, share = np.square(residuals), weights / weights.sum()
    variance = float(share @ squares)
    # Newton's method on a concave, piecewise linear function of the variance: it ends on the root itself.
    for _ in range(50):
        outside = squares > epsilon**2 * variance
        room = 1 - epsilon**2 * float(share @ outside)
        previous, variance = variance, float(share @ np.where(outside, 0.0, squares)) / room if room > 0 else 0.0
        if not 0 < variance < previous:
            break
    return float(np.sqrt(variance))
