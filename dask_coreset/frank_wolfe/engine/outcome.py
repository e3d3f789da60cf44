"""What every application takes and what every result says."""

from __future__ import annotations

from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

import numpy as np

from dask_coreset.core.batch import Array, Batch
from dask_coreset.core.errors import InputError, warn
from dask_coreset.core.settings import check_choice, check_count
from dask_coreset.data import Encoding
from dask_coreset.simplex import MAX_ITER, VARIANTS, Iteration

LEAST_TOL = 1e-15


class ConvergenceWarning(UserWarning):
    """A run ended with its gap above `tol`. The result is valid within that larger gap."""


def check_number(name: str, value: object, *, above: float = 0.0, or_equal: bool = False) -> None:
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else np.nan
    if not (above < number < np.inf or (or_equal and number == above)):
        raise InputError(
            f"{name} must be a finite number {'of at least' if or_equal else 'above'} {above:g}, got {value!r}"
        )


@dataclass(frozen=True)
class Controls:
    """When to stop, and how to step."""

    tol: float
    variant: str = "newton"
    max_iter: int = MAX_ITER  # steps in memory, over all rounds
    max_passes: int = 50
    max_support: int | None = None

    def __post_init__(self) -> None:
        check_number("tol", self.tol)
        if self.tol < LEAST_TOL:
            raise InputError(f"the tolerance tol={self.tol:g} cannot be met in float64; use at least {LEAST_TOL:g}")
        check_choice("variant", self.variant, tuple(VARIANTS))
        check_count("max_iter", self.max_iter, 0)
        check_count("max_passes", self.max_passes, 2)
        if self.max_support is not None:
            check_count("max_support", self.max_support)

    @classmethod
    def split(cls, tol: float, options: dict[str, Any]) -> tuple[Controls, dict[str, Any]]:
        """The controls among an application's options, and the other options."""
        own = {field.name for field in fields(cls)}
        rest = {name: value for name, value in options.items() if name not in own}
        return cls(tol, **{name: options[name] for name in own & options.keys()}), rest

    def shortfall(self, status: str, gap: float) -> str | None:
        """Why a run that ended with this status and gap fell short, if it did."""
        if gap <= self.tol:
            return None
        reason = {
            "max_iter": f"the iteration limit max_iter={self.max_iter} was reached",
            "max_passes": f"the limit max_passes={self.max_passes} was reached",
            "max_support": f"the limit max_support={self.max_support} was reached",
        }.get(status, "the tolerance cannot be met, as rounding error is larger on this data")
        return f"not converged: {reason}; the gap is {gap:.2g}, above tol={self.tol:g}"


def warn_of(shortfall: str | None) -> None:
    if shortfall is not None:
        warn(shortfall, ConvergenceWarning)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Certified:
    """A solution with its certificate, which holds on all rows."""

    indices: Array  # the support, as positions in the input's own order
    weights: Array
    gap: float
    passes: int  # reads of the data
    history: tuple[Iteration, ...]  # the steps in memory, each with its Wolfe-dual gap on the rows then at hand
    shortfall: str | None  # why the gap is above `tol`, if it is
    encoding: Encoding | None  # from the input's columns to those of the solution; None where they are the same
    rows: Batch | None = None  # the supporting rows, where rows are the vertices

    @property
    def converged(self) -> bool:
        return self.shortfall is None

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return None if self.encoding is None else self.encoding.feature_names

    def __repr__(self) -> str:
        common = {field.name for field in fields(Certified)}
        figures = [
            f"{name}={value:.8g}"
            for name, value in vars(self).items()
            if name not in common and isinstance(value, float)
        ]
        figures += [f"gap={self.gap:.2g}", f"support={len(self.indices)}", f"passes={self.passes}"]
        return f"{type(self).__name__}({', '.join(figures)}{'' if self.converged else ', converged=False'})"
