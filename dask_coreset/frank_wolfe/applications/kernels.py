"""Kernels, and weighted sums of rows in their feature spaces."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from dask_coreset.core.batch import Array
from dask_coreset.core.errors import InputError
from dask_coreset.core.settings import check_choice, check_count
from dask_coreset.frank_wolfe.engine.outcome import check_number
from dask_coreset.simplex import Curvature, Dense, Factored

KERNELS = ("linear", "rbf", "poly")
KernelFunction: TypeAlias = Callable[[Array, Array], Array]
_BLOCK_VALUES = 1 << 19


@dataclass(frozen=True)
class Kernel:
    """The parameters mean what they do in `sklearn.metrics.pairwise`."""

    kernel: str | KernelFunction = "linear"
    gamma: float | None = None
    degree: int = 3
    coef0: float = 1.0

    def __post_init__(self) -> None:
        if not callable(self.kernel):
            check_choice("kernel", self.kernel, KERNELS)
        if self.gamma is not None:
            check_number("gamma", self.gamma)
        check_count("degree", self.degree)
        check_number("coef0", self.coef0, or_equal=True)  # a negative one would not give a concave problem

    @classmethod
    def take(cls, options: dict) -> Kernel:
        """The kernel that an application's options describe, which are taken out of them."""
        return cls(**{name: options.pop(name) for name in cls.__dataclass_fields__ if name in options})

    @property
    def linear(self) -> bool:
        return self.kernel == "linear"

    def __call__(self, A: Array, B: Array) -> Array:
        if callable(self.kernel):
            matrix = np.array(self.kernel(A, B), np.float64)
            if matrix.shape != (len(A), len(B)) or not np.isfinite(matrix).all():
                raise InputError(
                    "kernel(A, B) must return a finite matrix with a row for each of A and a column for each of B"
                )
            return matrix
        gamma = self.gamma or 1 / A.shape[1]
        if self.kernel == "poly":
            return (gamma * (A @ B.T) + self.coef0) ** self.degree
        A, B = A - B[0], B - B[0]
        exponents = A @ (2 * gamma * B.T)
        exponents -= gamma * np.einsum("ij,ij->i", A, A)[:, None]
        exponents -= gamma * np.einsum("ij,ij->i", B, B)
        return np.exp(exponents, out=exponents)

    def combine(self, X: Array, coefficients: Array) -> Direction | KernelSum:
        """The sum of the rows' images under coefficients that add up to zero."""
        return Direction(X, coefficients) if self.linear else KernelSum(self, X, coefficients)


class Direction:
    """A sum of rows. Products with it are taken from a nearby origin, so rows far from zero lose nothing."""

    def __init__(self, X: Array, coefficients: Array) -> None:
        self.origin, self.offsets = X[0], X - X[0]
        self.vector = coefficients @ self.offsets
        self.square = float(self.vector @ self.vector)
        self.variance = float(self.offsets.var(axis=0).sum())
        self.rounding = 1e-26 * self.variance  # of `square`, where the sum cancels
        self.own = self.offsets @ self.vector

    def polish(self, signs: Array, wanted: Array) -> None:
        """Undo the tilt that rounding gives a sum that nearly cancels.

        At a solution, the products with each side's support are `wanted` plus a constant. Those equations fix the
        vector far more exactly than the sum does, and are trusted when they move it by no more than its rounding.
        """
        table = np.column_stack([self.offsets, self.own - wanted])
        table = np.concatenate([side - side.mean(axis=0) for side in (table[signs > 0], table[signs < 0])])
        tilt = np.linalg.lstsq(table[:, :-1], table[:, -1], rcond=1e-13)[0]
        if tilt @ tilt <= self.rounding:
            self.vector = self.vector - tilt
            self.own = self.offsets @ self.vector
            self.square = max(self.square, float(self.vector @ self.vector))

    def __call__(self, X: Array) -> Array:
        if self.origin @ self.origin < 100 * self.variance:  # so near to zero, a copy would gain nothing
            return X @ self.vector - self.origin @ self.vector
        return (X - self.origin) @ self.vector

    def curvature(self, signs: Array, scale: float, ridge: float) -> Curvature:
        return Factored((scale**0.5 * signs)[:, None] * self.offsets, scale * ridge)


class KernelSum:
    """A sum of rows' images under a kernel."""

    def __init__(self, kernel: Kernel, X: Array, coefficients: Array) -> None:
        self.kernel, self.X = kernel, X
        self.held, self.coefficients = X[coefficients != 0], coefficients[coefficients != 0]
        self.own = self(X)
        self.square = float(coefficients @ self.own)
        self.rounding = 1e-14 * float(np.abs(kernel(X[:8], X[:8])).max())

    def __call__(self, X: Array) -> Array:
        step = max(_BLOCK_VALUES // len(self.held), 1)
        blocks = [self.kernel(X[row : row + step], self.held) @ self.coefficients for row in range(0, len(X), step)]
        return np.concatenate(blocks or [np.zeros(0)])

    def curvature(self, signs: Array, scale: float, ridge: float) -> Curvature:
        matrix = self.kernel(self.X, self.X)
        matrix *= scale * signs
        matrix *= signs[:, None]
        matrix.flat[:: len(matrix) + 1] += scale * ridge
        return Dense(matrix)
