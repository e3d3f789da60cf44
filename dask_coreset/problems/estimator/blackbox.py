"""Any classifier or regressor that takes `sample_weight`. Its fitted copies are the queries."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier, is_regressor

from dask_coreset.core.batch import Array, Batch, Matrix, Query
from dask_coreset.core.errors import InputError
from dask_coreset.core.facts import Facts
from dask_coreset.core.weights import present
from dask_coreset.problems.base import Traits, finite_losses
from dask_coreset.problems.custom.objective import ProblemObjective
from dask_coreset.problems.estimator.fitting import (
    as_input,
    blamed,
    fit_steps,
    join_pipeline,
    nested_class_weights,
    seeded,
    split_pipeline,
    takes_weights,
    transform,
)
from dask_coreset.problems.fingerprint import fingerprint
from dask_coreset.problems.parameters import EstimatorObjective, class_factors, describe_estimator, require_two_classes

_ABSOLUTE = ("absolute_error", "l1", "mae", "regression_l1", "reg:absoluteerror")


def black_box(estimator: Any, own: ProblemObjective | None = None) -> BlackBoxObjective:
    last = split_pipeline(estimator)[1]
    name = type(last).__name__
    if not (hasattr(last, "fit") and takes_weights(last)):
        raise InputError(f"{name} takes no sample_weight in fit, so it cannot be trained on a coreset's weighted rows")
    if getattr(last, "kernel", None) == "precomputed":
        raise InputError(f"{name}(kernel='precomputed') is not supported, as a coreset is a choice of rows alone")
    if own is None and not (is_classifier(last) or is_regressor(last)):
        raise InputError(
            f"{name} is no classifier or regressor, so it needs a loss: pass Problem(loss, solve={name}(...)), "
            "where loss(X, y, fitted) gives one number for each row"
        )
    return BlackBoxObjective(estimator=estimator, own=own)


@dataclass(frozen=True, eq=False, kw_only=True)
class BlackBoxObjective(EstimatorObjective):
    own: ProblemObjective | None = None  # gives the loss, if the user did

    @cached_property
    def last(self) -> Any:
        return split_pipeline(self.estimator)[1]

    @cached_property
    def traits(self) -> Traits:
        target: Any = "classes" if is_classifier(self.last) else "numbers" if is_regressor(self.last) else None
        count = len(self.facts.masses)
        return Traits(target, least_size=count, row_values=count, convex=False, black_box=True)

    def bind(self, facts: Facts, sample: Batch | None = None) -> Self:
        if self.classifies:
            require_two_classes(facts)
        return type(self)(estimator=self.estimator, own=self.own and self.own.bind(facts), facts=facts)

    def describe(self) -> dict[str, Any]:
        if self.own is None:
            return super().describe()
        return {**self.own.describe(), "solve": fingerprint(describe_estimator(self.estimator))}

    @cached_property
    def _class_factors(self) -> Array | None:
        """`class_weight` as all the rows resolve it. It goes into the weights, as a sample would resolve it anew."""
        factors = class_factors(self.last, self.facts)
        return None if factors is None else factors[0]

    def solve(self, batch: Batch, rng: np.random.Generator, start: Query | None = None, rough: bool = False) -> Query:
        batch = present(batch)
        y = self.facts.labels(batch)
        steps = fit_steps(split_pipeline(self.estimator)[0], batch.X, y, batch.weights, rng)
        X, last, weights = transform(steps, batch.X), seeded(self.last, rng), batch.weights
        known = last.get_params(deep=False)
        changes: dict[str, Any] = nested_class_weights(last, self.facts)
        if self._class_factors is not None:
            weights, changes["class_weight"] = weights * self._class_factors[batch.y], None
        if isinstance(known.get("gamma"), str) and known["gamma"] == "scale":
            changes["gamma"] = _scale_gamma(X, batch.weights)
        if type(last).__module__.startswith("lightgbm"):  # it logs every fit, and takes every core unasked
            changes |= {"verbose": -1, "n_jobs": known["n_jobs"] or 1}
        with blamed(last):
            # Some estimators take a much slower path when they are given weights.
            last.set_params(**changes).fit(X, y, sample_weight=None if (weights == 1).all() else weights)
        if "n_jobs" in known:  # chunks are scored in parallel already, and threads would add up trees in any order
            last.set_params(n_jobs=1)
        return join_pipeline(self.estimator, steps, last)

    def model(self, batch: Batch, query: Query) -> Any:
        steps, last = split_pipeline(query)
        own = {
            name: value
            for name, value in self.last.get_params(deep=False).items()
            if name in ("n_jobs", "class_weight")
        }
        return join_pipeline(self.estimator, steps, copy.copy(last).set_params(**own))

    def losses(self, batch: Batch, queries: Sequence[Query]) -> Array:
        if self.own is not None:
            return self.own.losses(batch, queries)
        losses = np.zeros((len(queries), len(batch)))
        measure = self._class_losses if self.classifies else self._errors
        if len(batch):
            with blamed(self.last):
                losses[:] = [measure(query, as_input(batch.X), batch.y) for query in queries] or 0
        # An ensemble whose members balance the classes is judged as they judge themselves.
        members = [np.array([*each.values()]) for each in nested_class_weights(self.last, self.facts).values()]
        factors = np.mean(members, axis=0) if members and self._class_factors is None else self._class_factors
        if factors is not None:
            losses *= factors[batch.y]
        return finite_losses(losses.T, batch)

    def penalty(self, query: Query) -> float:
        return 0.0 if self.own is None else self.own.penalty(query)

    def _class_losses(self, model: Any, X: Matrix, codes: Any) -> Array:
        """Log loss; without probabilities, the hinge loss; without margins either, 1 for a mistake."""
        assert self.facts.classes is not None
        # A model that was fitted to a part of the rows may not know every class.
        known = model.classes_[:, None] == self.facts.classes
        own = known[:, codes].T
        if hasattr(model, "predict_proba"):
            return -np.log(np.maximum((model.predict_proba(X) * own).sum(axis=1), 1e-15))
        margins = model.decision_function(X) if hasattr(model, "decision_function") else np.zeros((0, 0))
        if margins.ndim == 1:
            return np.maximum(1 - margins * np.where(own[:, 1], 1, -1), 0)
        if margins.shape == own.shape:
            return np.maximum(1 - (margins * own).sum(axis=1) + np.where(own, -np.inf, margins).max(axis=1), 0)
        return np.asarray(model.predict(X) != self.facts.classes[codes], np.float64)

    def _errors(self, model: Any, X: Matrix, y: Any) -> Array:
        """Squared errors, unless the estimator says that it predicts a median or another quantile."""
        residuals, known = y - np.ravel(model.predict(X)), self.last.get_params(deep=False)
        kind = known.get("loss") or known.get("objective") or known.get("criterion")
        if kind == "quantile":
            level = known.get("quantile") or known.get("alpha", 0.9)
            return np.maximum(level * residuals, (level - 1) * residuals)
        return np.abs(residuals) if kind in _ABSOLUTE else np.square(residuals)


def _scale_gamma(X: Matrix, weights: Array) -> float:
    """What `gamma="scale"` is on the rows that these stand for."""
    X = np.asarray(X) if hasattr(X, "iloc") else X
    share = weights / weights.sum()
    variance = float(share @ (X * X).mean(axis=1) - (share @ X.mean(axis=1)) ** 2)
    return 1 / (X.shape[1] * variance) if variance > 0 else 1.0
