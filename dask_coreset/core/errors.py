"""The errors and warnings that users see. The command line prints errors without a traceback."""

from __future__ import annotations

import re
import sys
import warnings
from typing import Any

_LOGIN = re.compile(r"(?<=://)(?:[^/\s]*|[^/\s:]*:(?!\d+/)[^\s@]*)@")
# Elsewhere than in HTTP, a question mark without an equals sign is a wildcard.
_QUERY = re.compile(
    r"(https?://[^\s?#'\"]*(?=[?#])|://[^\s?'\"]*(?=\?[^\s/]*=))"
    r"(?:(?:(?!\s\S*://).)*&[\w.-]+=)?"  # a query may hold spaces
    r"\S*?(?=[,:;)'\"]*(?:\s|$))"
)


def without_secrets(text: str) -> str:
    """The text with the login, query and fragment of each URL left out, where passwords and tokens stand."""
    return _QUERY.sub(r"\1", _LOGIN.sub("", text))


class CoresetError(Exception):
    """The base of every error that this package raises on purpose."""

    def __init__(self, message: str = "", *details: object) -> None:
        super().__init__(without_secrets(message), *details)


class InputError(CoresetError, ValueError):
    """The data, the problem or an option cannot be used."""


class TooFewRowsError(InputError):
    """The rows cannot be solved on yet, as when they hold one class. A stream or a shard goes on without a model."""


class StoreError(CoresetError):
    """A store or a saved file cannot be read, written or resumed."""


class JobError(CoresetError):
    """A job failed, was cancelled or cannot be found."""


class BadRowError(InputError):
    """A fault in one row, raised where only the row's id is known. `Source.locate` names its file and position."""

    def __init__(self, fault: str, row_id: int) -> None:
        super().__init__(fault, row_id)
        self.fault = fault
        self.row_id = row_id

    def __str__(self) -> str:
        return f"{self.fault} in row {self.row_id}"


class ShortfallWarning(UserWarning):
    """A result misses its tolerance, or lacks something that was asked for. Its `shortfalls` say what."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line from which the user called this package."""
    frame: Any = sys._getframe()
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("dask_coreset."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def warn_of_shortfalls(result: Any) -> Any:
    """The result, after one warning if it has shortfalls. It belongs where a result is handed to the user."""
    if shortfalls := getattr(result, "shortfalls", ()):
        warn(f"the coreset fell short: {'. Also, '.join(shortfalls)}", ShortfallWarning)
    return result
