"""Linear models as objectives. A query is the coefficients and then the intercept, one row for each output."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from dask_coreset.core.batch import Array, Batch, Query
from dask_coreset.core.errors import InputError
from dask_coreset.core.facts import Facts
from dask_coreset.problems.base import KINKED, SMOOTH, Traits, excess_unit, finite_losses
from dask_coreset.problems.expansion import MAX_COLUMNS, Expansion, column_budget
from dask_coreset.problems.linear.deviations import Tweedie
from dask_coreset.problems.linear.form import LinearForm, predict
from dask_coreset.problems.linear.gradient import GradientExpansion
from dask_coreset.problems.linear.losses import KinkedLoss, Logistic, Softmax
from dask_coreset.problems.linear.moments import MomentExpansion, moment_count
from dask_coreset.problems.linear.neighbours import draw_neighbours
from dask_coreset.problems.linear.reweighing import reweigh
from dask_coreset.problems.linear.taylor import TaylorExpansion
from dask_coreset.problems.parameters import EstimatorObjective, require_two_classes


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearObjective(EstimatorObjective):
    declare: Callable[[Any, Facts], LinearForm]
    shell: Callable[[Any, Facts], Any] | None = None  # makes the model, if a clone cannot take coefficients

    @cached_property
    def form(self) -> LinearForm:
        return self.declare(self.estimator, self.facts)

    @cached_property
    def traits(self) -> Traits:
        form, width = self.form, self.facts.width
        return Traits(
            "numbers" if form.codebook is None else "classes",
            form.outputs * (width + 1),
            len(self.facts.masses),
            moments=moment_count(width + 1) if form.loss.quadratic and form.codebook is None else None,
            row_values=form.outputs,
            tolerance=KINKED if isinstance(form.loss, KinkedLoss) else SMOOTH,
        )

    def bind(self, facts: Facts, sample: Batch | None = None) -> Self:
        if self.classifies:
            require_two_classes(facts)
        return super().bind(facts)

    def check_targets(self, batch: Batch) -> None:
        if not self.classifies:
            self.form.targets(batch)

    def losses(self, batch: Batch, queries: Sequence[Query]) -> Array:
        stack = np.array([self._matrix(query) for query in queries])
        return finite_losses(self.form.losses(batch, stack), batch)

    def penalty(self, query: Query) -> float:
        return self.form.penalty(self._matrix(query))

    def describe_penalty(self) -> str:
        kinds = [name for name, strength in (("L1", self.form.lasso), ("L2", self.form.ridge)) if strength]
        known, names = self.estimator.get_params(), ("alpha", "C", "l1_ratio")[: 1 + len(kinds)]
        numbers = [f"{name}={known[name]:g}" for name in names if isinstance(known.get(name), Real)]
        if {"alpha", "C"} <= known.keys() and isinstance(known["C"], Real):  # then `alpha` is only a default
            numbers = numbers[1:]
        return f"{' and '.join(kinds)} with {', '.join(numbers)}" if kinds else "none"

    def solve(self, batch: Batch, rng: np.random.Generator, start: Query | None = None, rough: bool = False) -> Query:
        start = None if start is None else self._matrix(start)
        return self._query(self.form.solve(batch, start, precision=1e-3 if rough else 1e-15))

    def shortfalls(self, batch: Batch, query: Query) -> tuple[str, ...]:
        form, matrix = self.form, self._matrix(query)
        value, further = self.value(batch, query), form.solve(batch, matrix, polish=True)
        # At an optimum a Newton step is nil. Rows that are told apart for certain gain about 1 from every step.
        unbounded = isinstance(form.loss, Logistic | Softmax | Tweedie) and not (form.ridge or form.lasso)
        # An exact fit or separable classes leave a value near 0, of which any share can be gained.
        floor = 1e-9 * self.value(batch, np.zeros(matrix.size))
        gain = (value - self.value(batch, further)) / excess_unit(self, max(value, floor))
        if unbounded and (value < floor or self._keeps_moving(batch, further)):
            return (
                "the columns separate some rows' targets perfectly, so there is no optimum and some coefficients are "
                "arbitrary; add a penalty, or leave out the columns that do so",
            )
        return (f"the solver stopped short, with an excess of at least {gain:.1e}",) if gain > 1e-5 else ()

    def _keeps_moving(self, batch: Batch, query: Array) -> bool:
        moves = predict(batch.X, (self.form.solve(batch, query, polish=True) - query).T)
        return bool(np.abs(moves).max() > 0.3)

    def expand(self, batch: Batch, query: Query, rng: np.random.Generator, size: int, full: bool = False) -> Expansion:
        traits = self.traits
        if traits.moments and traits.moments <= min(size, MAX_COLUMNS):
            return MomentExpansion.fit(batch, query)
        smooth = traits.tolerance == SMOOTH
        budget = column_budget(traits.parameters, size, full and not smooth)
        plain = GradientExpansion.fit(self.form, batch, query, rng, budget)
        return TaylorExpansion.around(plain, batch) if full and smooth else plain

    def neighbours(self, batch: Batch, query: Query, count: int, rng: np.random.Generator) -> list[Query]:
        return [self._query(drawn) for drawn in draw_neighbours(self.form, batch, self._matrix(query), count, rng)]

    def reweigh(self, batch: Batch, rows: Batch, query: Query) -> Batch:
        return rows.with_weights(reweigh(self.form, batch, rows, self.facts.strata(rows), self._matrix(query)))

    def model(self, batch: Batch, query: Query) -> Any:
        model = clone(self.estimator) if self.shell is None else self.shell(self.estimator, self.facts)
        matrix = self._matrix(query).copy()
        model.n_features_in_ = self.facts.width
        if self.classifies:
            model.coef_, model.intercept_, model.classes_ = matrix[:, :-1], matrix[:, -1], self.facts.classes
            if len(matrix) == 1 and hasattr(model, "_label_binarizer"):  # RidgeClassifier keeps a plain vector
                model.coef_ = matrix[0, :-1]
        else:
            # A shell that comes with an intercept shows the shape that its class keeps it in.
            shape = np.shape(getattr(model, "intercept_", 0.0))
            model.coef_, model.intercept_ = matrix[0, :-1], np.full(shape, matrix[0, -1])[()]
        return model

    def _matrix(self, query: Query) -> Array:
        query = np.asarray(query, np.float64)
        if query.size != self.traits.parameters:
            raise InputError(
                f"a query must hold {self.traits.parameters} numbers (coefficients, then intercept), got {query.size}"
            )
        return query.reshape(self.form.outputs, -1)

    def _query(self, matrix: Array) -> Query:
        return matrix[0] if len(matrix) == 1 else matrix
