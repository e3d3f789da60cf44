"""The best convex combination of classifiers (boosting) or of densities (mixtures). Each is a column of the input."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from dask_coreset.core.batch import Array, Batch
from dask_coreset.core.errors import BadRowError, InputError
from dask_coreset.frank_wolfe.engine.outcome import Certified, check_number
from dask_coreset.frank_wolfe.engine.reading import encode
from dask_coreset.frank_wolfe.engine.summed import optimize_sum

MAX_SCALE = 100


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Ensemble(Certified):
    """Weights on classifiers. No combination has a loss under `loss * (1 - gap)`."""

    x: Array  # a weight for every column
    loss: float
    classes: Array

    def decision_function(self, predictions: Any) -> Array:
        return encode(predictions, self.encoding, len(self.x)) @ self.x

    def predict(self, predictions: Any) -> Array:
        return self.classes[(self.decision_function(predictions) > 0).astype(np.intp)]


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Mixture(Certified):
    """Weights on densities. No mixture has a mean log-likelihood above `log_likelihood + gap`."""

    x: Array  # a weight for every column
    log_likelihood: float


def boost(predictions: Any, y: Any = None, tol: float = 1e-6, *, scale: float = 1.0, **options: Any) -> Ensemble:
    """Minimize AdaBoost's loss, `mean(exp(-scale * y * (predictions @ x)))`, to a relative error of `tol`.

    `predictions` has a column for each classifier, from -1 for the first class to 1 for the second.
    """
    check_number("scale", scale)
    if scale > MAX_SCALE:
        raise InputError(f"scale must be at most {MAX_SCALE}, or the loss overflows; got {scale!r}")
    value, classes, common = optimize_sum(Votes(scale), predictions, y, tol, options, "two classes")
    return Ensemble(loss=-value, classes=classes, **common)


def mixture_weights(likelihoods: Any, tol: float = 1e-6, **options: Any) -> Mixture:
    """Maximize `mean(log(likelihoods @ x))` to within `tol`: the mixture nearest to the rows in KL divergence.

    `likelihoods` has a column for each component, with its density at each row.
    """
    value, _, common = optimize_sum(Likelihoods(), likelihoods, None, tol, options)
    return Mixture(log_likelihood=value, **common)


def _refuse(faulty: Array, fault: str, rows: Batch) -> None:
    if faulty.any():
        raise BadRowError(fault, int(rows.index[faulty.argmax()]))


@dataclass(frozen=True)
class Votes:
    scale: float

    def check(self, sample: Batch) -> None:
        if sample.X.min() >= 0:
            raise InputError("no prediction is negative; for 0/1 labels or probabilities p, pass 2 * p - 1")

    def matrix(self, rows: Batch) -> tuple[Array, float]:
        _refuse(np.abs(rows.X).max(axis=1) > 1 + 1e-6, "a prediction is outside -1 to 1", rows)
        return rows.X * (self.scale * (2 * np.asarray(rows.y) - 1))[:, None], 0.0

    def terms(self, products: Array, rows: int) -> tuple[Array, Array, Array]:
        losses = np.exp(-products)
        return -losses, losses, losses

    def error(self, value: float, gap: float) -> float:
        return gap / -value


class Likelihoods:
    def check(self, sample: Batch) -> None:
        """Any densities will do."""

    def matrix(self, rows: Batch) -> tuple[Array, float]:
        peaks = rows.X.max(axis=1)
        _refuse(rows.X.min(axis=1) < 0, "a likelihood is negative (pass densities, not their logarithms)", rows)
        _refuse(peaks == 0, "every component gives a likelihood of zero", rows)
        return rows.X / peaks[:, None], float(np.log(peaks).sum())

    def terms(self, products: Array, rows: int) -> tuple[Array, Array, Array]:
        """The logarithm, continued as a parabola below 1 / (2 rows), so that every mixture has a finite value.

        That changes no optimum, where each row has at least 1 / rows of its highest likelihood.
        """
        anchors = np.maximum(products, 0.5 / rows)
        below = products / anchors - 1
        return np.log(anchors) + below * (1 - below / 2), (1 - below) / anchors, anchors**-2

    def error(self, value: float, gap: float) -> float:
        return gap
