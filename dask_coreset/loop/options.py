"""Keyword options, sorted into those of the method and those for reading."""

from __future__ import annotations

from dataclasses import fields
from difflib import get_close_matches
from typing import Any

from dask_coreset.core.errors import InputError
from dask_coreset.core.randomness import resolve_seed
from dask_coreset.core.settings import Settings
from dask_coreset.data import OPTIONS, DataSpec


def split_options(random_state: Any = None, **options: Any) -> tuple[Settings, DataSpec]:
    for_settings = {field.name for field in fields(Settings)} - {"seed"}
    for_reading = set(OPTIONS)
    for name in options.keys() - for_settings - for_reading:
        close = get_close_matches(name, [*for_settings, *for_reading], 1)
        raise InputError(f"unknown option {name!r}" + (f"; did you mean {close[0]!r}?" if close else ""))
    return (
        Settings(seed=resolve_seed(random_state), **{name: options[name] for name in for_settings & options.keys()}),
        DataSpec(**{name: options[name] for name in for_reading & options.keys()}),
    )
