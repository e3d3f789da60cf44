"""Streams that can only be read forward, handed from each chunk to the next."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from concurrent.futures import Future
from threading import Lock
from typing import Any, Protocol

MAX_OPEN = 8


class Cursor(Protocol):
    def read(self, start: int, stop: int) -> Any:
        """This range, which lies at or after the end of the one before."""


class Cursors:
    """Saves decoding a compressed file or a huge row group from its start for every chunk in it.

    It only saves time: a chunk that finds no cursor behind it opens a new one, and a pickled copy starts empty.
    """

    def __init__(self) -> None:
        self._lock = Lock()
        self._promised: list[tuple[Hashable, int, Future[Cursor | None]]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Cursors, ()

    def read(self, key: Hashable, start: int, stop: int, end: int, begin: Callable[[], Cursor]) -> Any:
        """The range from `start` to `stop` of the stream `key`, which ends at `end` and which `begin` opens."""
        promise: Future[Cursor | None] = Future()
        with self._lock:
            behind = [entry for entry in self._promised if entry[0] == key and entry[1] <= start]
            nearest = max(behind, key=lambda entry: entry[1], default=None)
            if nearest:
                self._promised.remove(nearest)
            if stop < end:
                self._promised = [*self._promised[1 - MAX_OPEN :], (key, stop, promise)]
        handed_on = None
        try:
            cursor = (nearest[2].result() if nearest else None) or begin()
            values = cursor.read(start, stop)
            handed_on = cursor
            return values
        finally:
            promise.set_result(handed_on)
