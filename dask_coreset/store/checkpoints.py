"""The summaries that a resumed run need not compute again. They are a cache: losing one costs only time."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from dask_coreset.core.errors import StoreError
from dask_coreset.store import codec
from dask_coreset.store.folder import Folder
from dask_coreset.store.manifest import CHECKPOINTS, LOSSES, METADATA

_ROOT = "root"


@dataclass(frozen=True)
class Checkpoint:
    """One pass's checkpoint: a summary for each finished task until the pass ends, and then the root's alone."""

    folder: Folder
    started: bool  # by an earlier run
    finished: bool

    @classmethod
    def open(cls, store: Folder, number: int, scan: Any) -> Checkpoint:
        """The checkpoint of pass `number`, if an earlier run made it with the same scan.

        Another CPU or an unseeded solver leads a replay to other queries. From there on, nothing stored applies.
        """
        folder, name = store / CHECKPOINTS, f"{number:06}-{fingerprint(scan)}"
        names = folder.names()
        if name in names:
            return cls(folder / name, True, _recall(folder / name, _ROOT) is not None)
        if stale := [other for other in names if other >= f"{number:06}"]:
            (store / LOSSES).remove(METADATA)
            folder.remove(*reversed(stale))
        return cls(folder / name, False, False)

    def keep(self, chunks: range, summary: Any) -> None:
        self.folder.write(f"{chunks.start}-{chunks.stop}", codec.encode(summary))

    def recall(self, chunks: range) -> Any:
        """None if the summary is missing or damaged."""
        return _recall(self.folder, f"{chunks.start}-{chunks.stop}")

    def keep_root(self, summary: Any) -> None:
        self.folder.write(_ROOT, codec.encode(summary))

    def recall_root(self) -> Any:
        return _recall(self.folder, _ROOT)

    def keep_only_root(self) -> None:
        self.folder.remove(*(name for name in self.folder.names() if name != _ROOT))


def _recall(folder: Folder, name: str) -> Any:
    content = folder.read(name)
    try:
        return None if content is None else codec.decode(content)
    except StoreError:
        return None


def fingerprint(value: Any) -> str:
    digest = hashlib.sha256()
    for numbers in _numbers(value):
        digest.update(numbers.tobytes())
    return digest.hexdigest()[:16]


def _numbers(value: Any) -> Iterator[np.ndarray]:
    """The floats that a value holds, which are what two runs of one build can differ in."""
    if isinstance(value, np.ndarray | np.floating | float):
        if np.asarray(value).dtype.kind == "f":
            yield np.asarray(value)
    elif isinstance(value, list | tuple | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _numbers(item)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        yield from _numbers([getattr(value, field.name) for field in dataclasses.fields(value)])
    elif hasattr(value, "get_params") and not isinstance(value, type):  # a fitted model may be a query
        yield from _numbers(sorted(vars(value).items()))
