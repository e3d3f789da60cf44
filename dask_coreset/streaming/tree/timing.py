"""A stream's clock, and the window and decay that run on it.

The clock is a row's position in the stream, or its timestamp in seconds since 1970. "Now" is its latest reading,
never the machine's time, so a replay gives the same result.
"""

from __future__ import annotations

import re
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from dask_coreset.core.batch import Array
from dask_coreset.core.errors import BadRowError, InputError

BUCKETS = 32  # rows of different buckets never merge, so a window's edge is right to this fraction of it
LIFETIME = 40  # half-lives, after which a row weighs under 1e-12 and goes
LEAP_SECONDS = 366 * 86_400
LATEST_SECONDS = 1e11  # the year 5138; larger numbers are milliseconds or finer


@dataclass(frozen=True)
class Timing:
    timed: bool = False  # the clock counts seconds, not rows
    window: float | None = None
    half_life: float | None = None

    @classmethod
    def of(cls, window: object, half_life: object, timestamped: bool) -> Timing:
        spans = {"window": window, "half_life": half_life}
        timed = timestamped or any(isinstance(span, str | timedelta | np.timedelta64) for span in spans.values())
        return cls(timed, *(None if span is None else _length(name, span, timed) for name, span in spans.items()))

    @property
    def reach(self) -> float:
        """The age at which a row leaves the stream."""
        return min(self.window or np.inf, LIFETIME * (self.half_life or np.inf))

    @property
    def turnover(self) -> float:
        """The time in which half of the stream's weight is replaced."""
        return min((self.window or np.inf) / 2, self.half_life or np.inf)

    def decay(self, age: Any) -> Any:
        return 1.0 if self.half_life is None else np.exp2(-age / self.half_life)

    def buckets(self, clock: Any) -> Any:
        return np.floor(clock * (BUCKETS / (self.window or np.inf))).astype(np.int64)

    def reading(self, name: str, moment: object) -> float:
        """One end of a range, on the clock."""
        reading = float(_seconds([moment])[0]) if self.timed or isinstance(moment, Real) else np.nan
        if np.isnan(reading):
            expected = "a time" if self.timed else "a row position, as the stream has no timestamps"
            raise InputError(f"{name} must be {expected}; got {moment!r}")
        return reading

    def show(self, reading: float) -> int | str:
        return pd.Timestamp(round(reading * 1e6), unit="us", tz="UTC").isoformat() if self.timed else int(reading)


def read_timestamps(values: Any, index: Array, now: float) -> Array:
    """The clock for the rows with these ids."""
    seconds = _seconds(values)
    _refuse(~np.isfinite(seconds), index, "the timestamp is missing or is not an ISO 8601 time")
    _refuse(np.abs(seconds) > LATEST_SECONDS, index, "a numeric timestamp must be in seconds, and this is too large")
    if len(seconds):
        # One mistyped year would otherwise push every other row out of the window for good.
        present = max(time.time(), now if np.isfinite(now) else float(np.median(seconds)))
        _refuse(seconds > present + LEAP_SECONDS, index, "the timestamp lies more than a year in the future")
    return seconds


def _refuse(bad: Array, index: Array, fault: str) -> None:
    if bad.any():
        raise BadRowError(fault, int(index[bad.argmax()]))


def _seconds(values: Any) -> Array:
    """Seconds since 1970, or NaN. A time with no zone is in UTC."""
    series = pd.Series(values)
    if series.dtype.kind not in "iuf":
        times = pd.to_datetime(series, utc=True, format="ISO8601", errors="coerce")
        series = (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    return series.to_numpy(np.float64, na_value=np.nan)


def _length(name: str, span: Any, timed: bool) -> float:
    length = np.nan
    if isinstance(span, str):  # pandas wants days and weeks in capitals
        span = re.sub(r"(?<![a-z])[dw](?![a-z])", lambda unit: unit[0].upper(), span)
    if isinstance(span, timedelta | np.timedelta64) or (isinstance(span, str) and any(map(str.isalpha, span))):
        with suppress(ValueError):
            length = pd.Timedelta(span).total_seconds()
    elif isinstance(span, Real) and not isinstance(span, bool):
        if timed:
            raise InputError(f"with timestamps, {name} must be a duration such as '{span}s' or '7d', not a bare number")
        length = float(span)
    if not 0 < length < np.inf:
        raise InputError(f"{name} must be a positive number of rows or a duration such as '7d'; got {span!r}")
    return length
