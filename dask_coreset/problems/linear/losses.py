"""Losses of a linear model's predictions.

Predictions `z` and targets `y` are outputs x rows, so that sums over outputs run along whole rows of memory.
`value` also takes `z` with a leading axis of queries. Binary targets are -1 and +1.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from dask_coreset.core.batch import Array

# exp(-x) is taken no further than this, because subnormal numbers make every later operation slow.
_TAIL = 80.0


class Terms(NamedTuple):
    value: Array
    slope: Array
    curvature: Array  # the diagonal of the second derivative


@dataclass(frozen=True)
class Loss(ABC):
    coupled: ClassVar[bool] = False  # a softmax, whose outputs are not independent problems
    quadratic: ClassVar[bool] = False

    @abstractmethod
    def value(self, z: Array, y: Array) -> Array: ...

    @abstractmethod
    def terms(self, z: Array, y: Array, width: float) -> Terms:
        """The value and its derivatives in z. A kinked loss is smoothed over `width`; others ignore it."""

    def times_curvature(self, terms: Terms, y: Array, move: Array, factors: Array | None = None) -> Array:
        """How the slopes change along a `move` of z. `factors` are those that the terms were multiplied by."""
        return terms.curvature * move

    def centre(self, y: Array, weights: Array) -> float:
        """A constant prediction for a regression to start from."""
        return float(y[0] @ weights / weights.sum())

    def warmup(self, y: Array, weights: Array) -> Array:
        """Falling widths over which a nearly kinked loss is smoothed on the way from a cold start."""
        return np.zeros(0)

    def refuses(self, y: Array) -> tuple[Array, str] | None:
        """A mask of the targets outside the loss's domain, and the rule that they break."""
        return None


@dataclass(frozen=True)
class KinkedLoss(Loss):
    """Piecewise linear. It is solved as the limit of ever less smoothed versions."""

    @abstractmethod
    def gap(self, z: Array, y: Array) -> Array:
        """The distance from z to the nearest kink."""

    def unit(self, y: Array, weights: Array) -> float:
        """The natural scale of z, of which smoothing widths are fractions."""
        return 1.0


def softplus(t: Array) -> Terms:
    """log(1 + exp(t)) and its derivatives, without overflow."""
    tail = _tail(t)
    near = 1 / (1 + tail)
    value, curvature = np.log1p(tail), tail * near
    value += np.maximum(t, 0)
    curvature *= near
    # The factor is 1 for positive t and the tail otherwise. `np.where` would branch on every row.
    return Terms(value, np.multiply(near, np.maximum(tail, t > 0, out=tail), out=near), curvature)


def ramp(t: Array, width: float) -> Terms:
    """max(t, 0), smoothed over `width`."""
    value, slope, curvature = softplus(t / width)
    return Terms(value * width, slope, curvature / width)


def _tail(t: Array) -> Array:
    tail = np.abs(t)
    np.minimum(tail, _TAIL, out=tail)
    return np.exp(np.negative(tail, out=tail), out=tail)


@dataclass(frozen=True)
class SquaredError(Loss):
    """(z - y)^2"""

    quadratic = True

    def value(self, z: Array, y: Array) -> Array:
        return np.square(z - y)

    def terms(self, z: Array, y: Array, width: float) -> Terms:
        residual = z - y
        return Terms(np.square(residual), 2 * residual, np.full_like(residual, 2.0))


@dataclass(frozen=True)
class Logistic(Loss):
    """log(1 + exp(-y z))"""

    def value(self, z: Array, y: Array) -> Array:
        t = z * -y
        tail = _tail(t)
        return np.add(np.maximum(t, 0, out=t), np.log1p(tail, out=tail), out=t)

    def terms(self, z: Array, y: Array, width: float) -> Terms:
        against = -y
        value, slope, curvature = softplus(z * against)
        return Terms(value, np.multiply(slope, against, out=slope), curvature)


@dataclass(frozen=True)
class Softmax(Loss):
    """log(sum(exp(z))) - z[label], for one-hot y. The value has a single output."""

    coupled = True

    def value(self, z: Array, y: Array) -> Array:
        return self._parts(z, y)[0]

    def terms(self, z: Array, y: Array, width: float) -> Terms:
        value, odds, total = self._parts(z, y)
        odds /= total
        return Terms(value, odds - y, odds * (1 - odds))

    def times_curvature(self, terms: Terms, y: Array, move: Array, factors: Array | None = None) -> Array:
        odds = self.odds(terms, y, factors)
        return (odds if factors is None else odds * factors) * (move - np.einsum("kn,kn->n", odds, move))

    @staticmethod
    def odds(terms: Terms, y: Array, factors: Array | None) -> Array:
        """The predicted probabilities."""
        return np.maximum(y + (terms.slope if factors is None else terms.slope / np.maximum(factors, 1e-300)), 0)

    def _parts(self, z: Array, y: Array) -> tuple[Array, Array, Array]:
        shifted = z - z.max(axis=-2, keepdims=True)
        own = np.einsum("...kn,kn->...n", shifted, y)[..., None, :]
        odds = np.exp(np.maximum(shifted, -_TAIL, out=shifted), out=shifted)
        total = odds.sum(axis=-2, keepdims=True)
        return np.log(total) - own, odds, total


@dataclass(frozen=True)
class SquaredHinge(Loss):
    """max(0, 1 - y z)^2"""

    def value(self, z: Array, y: Array) -> Array:
        return np.square(np.maximum(1 - y * z, 0))

    def terms(self, z: Array, y: Array, width: float) -> Terms:
        short = np.maximum(1 - y * z, 0)
        return Terms(np.square(short), -2 * y * short, 2.0 * (short > 0))


@dataclass(frozen=True)
class Hinge(KinkedLoss):
    """max(0, 1 - y z)"""

    def value(self, z: Array, y: Array) -> Array:
        return np.maximum(1 - y * z, 0)

    def terms(self, z: Array, y: Array, width: float) -> Terms:
        value, slope, curvature = ramp(1 - y * z, width)
        return Terms(value, slope * -y, curvature)

    def gap(self, z: Array, y: Array) -> Array:
        return np.abs(1 - y * z)
