"""The options that decide which coreset a build makes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from dask_coreset.core.batch import Query
from dask_coreset.core.errors import InputError
from dask_coreset.core.steps import Round

SUMMARIZERS = ("caratheodory", "frank_wolfe", "median_of_means", "sensitivity", "uniform")
METHODS = ("calibrated", *SUMMARIZERS)


def check_count(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be an integer of at least {least}, got {value!r}")


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}; got {value!r}")


@dataclass(frozen=True)
class Settings:
    size: Any = None  # rows, a share of them, or None for as many as the problem needs; once chosen, always rows
    method: str = "calibrated"
    seed: int = 0
    max_rounds: int | None = None  # None leaves it to the method
    stop: Callable[[Sequence[Round]], bool] | None = None  # the user's own stopping rule

    # The calibrated method.
    tol: float | None = None  # relative excess at which to stop; None leaves it to the problem
    pool_rows: int | None = None

    # The paper's loop.
    initial_queries: int | Sequence[Query] = 10
    initialize: str = "fit"
    patience: int = 7
    keep: str = "best"
    next_query: str = "solution"

    def __post_init__(self) -> None:
        share = isinstance(self.size, Real) and not isinstance(self.size, Integral) and 0 < float(self.size) < 1
        counted = isinstance(self.size, Integral) and not isinstance(self.size, bool) and int(self.size) > 0
        if not (self.size is None or share or counted):
            raise InputError(
                f"size must be an integer of at least 1, a share between 0 and 1, or None; got {self.size!r}"
            )
        check_count("patience", self.patience)
        for name in ("max_rounds", "pool_rows"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        check_choice("method", self.method, METHODS)
        check_choice("initialize", self.initialize, ("fit", "random"))
        check_choice("keep", self.keep, ("best", "last"))
        check_choice("next_query", self.next_query, ("solution", "worst"))
        if not (self.stop is None or callable(self.stop)):
            raise InputError(f"stop must be a function of the rounds so far, got {self.stop!r}")
        if self.tol is not None and not (isinstance(self.tol, Real) and self.tol > 0):
            raise InputError(f"tol must be a positive number, got {self.tol!r}")
