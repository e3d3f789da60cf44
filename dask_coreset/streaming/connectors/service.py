"""Runs a stream on a feed until the feed ends or the process is told to stop."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Protocol

from dask_coreset.streaming.connectors.rejects import Rejects
from dask_coreset.streaming.stream import Stream

PULL_SECONDS = 0.2
COMMIT_SECONDS = 1.0


class Feed(Protocol):
    def pull(self, seconds: float) -> bool:
        """Give the stream what comes within about this time, and move its `position`. False once the feed has ended."""

    def close(self) -> None: ...


def follow(
    stream: Stream, feed: Feed, rejects: Rejects, publish: Callable[[], None], interval: float, stop: threading.Event
) -> None:
    """Commits between pulls, when rows and position agree. Publishes at most every `interval` seconds, and last."""

    def commit() -> None:
        if stream.stored:
            stream.checkpoint()

    def pull() -> bool:
        more = feed.pull(min(PULL_SECONDS, interval))
        stream.position["rejects"] = rejects.describe()
        return more

    stream.position["rejects"] = rejects.describe()
    commit()
    committed = published = (stream.rows, rejects.count)
    if stream.rows:
        published = (0, 0)  # a run that was killed may have committed rows that its output does not have
    commit_due, publish_due = time.monotonic() + min(COMMIT_SECONDS, interval), time.monotonic() + interval
    while not stop.is_set() and pull():
        counts, now = (stream.rows, rejects.count), time.monotonic()
        publishing = counts != published and now >= publish_due
        if counts != committed and (now >= commit_due or publishing):
            commit()
            committed, commit_due = counts, time.monotonic() + COMMIT_SECONDS
        if publishing:
            publish()
            published, publish_due = counts, time.monotonic() + interval
    commit()
    publish()
