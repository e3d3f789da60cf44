"""The file of records that a stream could not use."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dask_coreset.core.errors import StoreError

SHOWN_CHARACTERS = 100_000


class Rejects:
    """JSON Lines, one line a record. Its length is committed with the stream, so a replayed record is listed once."""

    def __init__(self, path: str | os.PathLike[str], committed: Mapping[str, Any]) -> None:
        self.path = Path(path).absolute()
        self.count = 0
        self.latest = ""
        self.return_to(committed)

    def return_to(self, mark: Mapping[str, Any]) -> None:
        """Take back what was added since `describe` gave this mark."""
        self.count = mark.get("count", 0)
        if mark.get("path") == str(self.path) and self._length() > mark["length"]:
            os.truncate(self.path, mark["length"])

    def add(self, place: str, reason: str, record: str | None = None) -> None:
        line = json.dumps({"where": place, "reason": reason, "record": record and record[:SHOWN_CHARACTERS]})
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a") as file:
                file.write(line + "\n")
        except OSError as error:
            raise StoreError(f"{self.path} cannot be written: {error.strerror or error}") from error
        self.count += 1
        self.latest = f"{place}: {reason}"

    def describe(self) -> dict[str, Any]:
        return {"path": str(self.path), "length": self._length(), "count": self.count}

    def _length(self) -> int:
        return self.path.stat().st_size if self.path.is_file() else 0
