"""Keyword options, sorted into those of the method and those for reading."""

from __future__ import annotations

from dataclasses import fields
from difflib import get_close_matches
from numbers import Integral
from typing import Any

from dask_coreset.core.errors import InputError
from dask_coreset.core.randomness import resolve_seed
from dask_coreset.core.settings import SUMMARIZERS, Settings
from dask_coreset.data import OPTIONS, DataSpec

_PAPER_OPTIONS = {"initial_queries", "initialize", "patience", "keep", "next_query"}
_SYNONYMS = {
    "random_state": ("seed", "rng"),
    "sample_weight": ("weight", "weights", "sample_weights"),
    "problem": ("estimator", "model", "loss"),
    "size": ("n", "n_samples", "rows"),
    "tol": ("tolerance",),
    "max_rounds": ("max_iter",),
}
_OF_THE_PROBLEM = ("alpha", "C", "l1_ratio", "penalty", "fit_intercept", "class_weight", "n_clusters", "n_components")


def split_options(random_state: Any = None, **options: Any) -> tuple[Settings, DataSpec]:
    for_settings, for_reading = {field.name for field in fields(Settings)} - {"seed"}, set(OPTIONS)
    for name in sorted(options.keys() - for_settings - for_reading):
        raise InputError(f"unknown option {name!r}{_hint(name, for_settings | for_reading)}")
    settings = Settings(seed=resolve_seed(random_state), **{key: options[key] for key in for_settings & options.keys()})
    for name in sorted(_PAPER_OPTIONS & options.keys()) if settings.method == "calibrated" else ():
        raise InputError(f"{name} is an option of the paper's loop; it needs one of method={', '.join(SUMMARIZERS)}")
    if "initialize" in options and not isinstance(settings.initial_queries, Integral):
        raise InputError("initialize says how to make initial queries, so it does not go with a list of your own")
    return settings, DataSpec(**{name: options[name] for name in for_reading & options.keys()})


def _hint(name: str, known: set[str]) -> str:
    if name in _OF_THE_PROBLEM:
        return f"; it is a parameter of the problem, so pass an estimator that has it: problem=Estimator({name}=...)"
    meant = [right for right, wrong in _SYNONYMS.items() if name in wrong]
    meant += get_close_matches(name, sorted({*known, *_SYNONYMS, "store", "client", "shard", "progress"}), 1)
    return f"; did you mean {meant[0]!r}?" if meant and meant[0] != name else ""
