"""What support vector machines share: two weighted sets of rows, and the function that their difference defines."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from dask_coreset.core.batch import Array
from dask_coreset.frank_wolfe.applications.kernels import Direction, Kernel, KernelSum
from dask_coreset.frank_wolfe.engine.duals import DENSE_SUPPORT
from dask_coreset.frank_wolfe.engine.outcome import Certified
from dask_coreset.frank_wolfe.engine.reading import encode
from dask_coreset.simplex import Curvature

LINEAR_SUPPORT = 1_000_000


def default_support(kernel: Kernel) -> int:
    return LINEAR_SUPPORT if kernel.linear else DENSE_SUPPORT


class Difference:
    """From a point of one hull to a point of the other.

    The value is `gains . weights - scale / 2 * square`, where `square` is the squared length in the kernel's feature
    space, plus `ridge * |weights|^2` for slack. Signs say which hull a row is in, and gains are sign x target.
    """

    def __init__(self, kernel: Kernel, ridge: float, scale: float, X: Array, y: Array, weights: Array) -> None:
        self.ridge, self.scale = ridge, scale
        self.signs, gains = self._sides(y)
        self.image = kernel.combine(X, self.signs * weights)
        slack = ridge * float(weights @ weights)
        cancels = self.image.rounding < self.image.square + slack < 1e20 * self.image.rounding
        if cancels and scale and isinstance(self.image, Direction):
            self.image.polish(self.signs * (weights > 0), self.signs * (gains / scale - ridge * weights))
        self.square = self.image.square + slack
        self.gain = float(np.sum(gains * weights))
        self.value = self.gain - scale * self.square / 2
        self.slopes = gains - scale * (self.signs * self.image.own + ridge * weights)

    @staticmethod
    def _sides(y: Array) -> tuple[Array, Array | float]:
        """From class codes, or from pairs of sign and gain."""
        return (2.0 * y - 1, 0.0) if y.ndim == 1 else (y[:, 0], y[:, 1])

    def scores(self, X: Array, y: Any) -> Array:
        signs, gains = self._sides(y)
        return gains - self.scale * signs * self.image(X)

    def curvature(self) -> Curvature:
        return self.image.curvature(self.signs, self.scale, self.ridge)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Machine(Certified):
    """The function `dual_coef @ kernel(support, x) + intercept`, which is `x @ coef + intercept` if it is linear."""

    coef: Array | None  # None with a kernel other than the linear one
    intercept: float
    dual_coef: Array
    kernel: Kernel

    def decision_function(self, X: Any) -> Array:
        assert self.rows is not None
        X = encode(X, self.encoding, self.rows.X.shape[1])
        if self.coef is not None:
            return X @ self.coef + self.intercept
        if not self.dual_coef.any():
            return np.full(len(X), self.intercept)
        return KernelSum(self.kernel, self.rows.X, self.dual_coef)(X) + self.intercept


def linear_part(model: Difference, factor: float, offset: float) -> dict[str, Any]:
    """The `coef` and `intercept` of the function `factor * model.image(x) + offset`."""
    if not isinstance(model.image, Direction):
        return {"coef": None, "intercept": float(offset)}
    coef = factor * model.image.vector
    return {"coef": coef, "intercept": float(offset - coef @ model.image.origin)}
