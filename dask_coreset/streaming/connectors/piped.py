"""Rows from standard input."""

from __future__ import annotations

import os
import select
import time

from dask_coreset.streaming.connectors.records import Records
from dask_coreset.streaming.connectors.screen import Screen

READ_BYTES = 1 << 20


class PipeFeed:
    """A pipe cannot be rewound. With `resume`, the sender starts over and the records already taken are skipped."""

    def __init__(self, descriptor: int, screen: Screen, resume: bool) -> None:
        self._descriptor = descriptor
        self._screen = screen
        self._records = Records("standard input", screen.stream.spec)
        self._position = screen.stream.position.setdefault("stdin", {"records": 0})
        self._skip = self._position["records"] if resume else 0
        self._position["records"] = self._skip

    def pull(self, seconds: float) -> bool:
        deadline, content, ended = time.monotonic() + seconds, b"", False
        while not ended and len(content) < READ_BYTES and (left := deadline - time.monotonic()) > 0:
            if select.select([self._descriptor], [], [], left)[0]:
                received = os.read(self._descriptor, READ_BYTES)
                content, ended = content + received, not received
        if content or ended:
            first, stream = not self._records.count, self._screen.stream
            parsed = self._records.feed(content, ended, self._skip)
            stream.update(self._screen.records(parsed, first and not self._skip, {}))
            self._position["records"] = max(self._skip, self._records.count)
        return not ended

    def close(self) -> None:
        pass
