"""A stream's store: a Zarr group whose attributes name the last commit, and the parts that commits are made of.

A part never changes once a commit names it. A commit writes its new parts and then replaces the attributes in one
step, so after a crash the store holds either that commit or the one before.
"""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from dask_coreset.core.errors import StoreError
from dask_coreset.store import codec
from dask_coreset.store.folder import PRIVATE, Folder
from dask_coreset.store.lease import Lease
from dask_coreset.store.manifest import differences, read_manifest, strict_json, write_manifest

PARTS = "parts"


def new_key() -> str:
    return secrets.token_hex(8)


class StreamStore:
    """Leased for writing until it is closed."""

    def __init__(self, folder: Folder, identity: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
        """A stored stream must have this `identity`, unless it never had a row. A new one gets the `defaults` too."""
        self.folder = folder
        self._parts = folder / PARTS
        read_manifest(folder, "stream")  # a folder that is not ours gets no lease written into it
        with ExitStack() as stack:
            self._lease = stack.enter_context(Lease.take(folder).kept())
            manifest = read_manifest(folder, "stream") or {}
            identity = strict_json(identity)
            stored = manifest.get("identity", {})
            found = list(differences(stored, stored | identity, ""))
            if found and manifest.get("has_rows"):
                raise StoreError(f"the store {folder} has a stream with other settings: {'; '.join(found)}")
            self.identity = {**defaults, **identity} if found else stored
            self._commit: str | None = None if found else manifest["commit"]
            if found:
                self._write_manifest(None, has_rows=False)
            self._present = set(self._parts.names())
            if folder.is_local:
                for draft in Path(self._parts.url).glob(f"{PRIVATE}*"):  # a killed writer's half-written part
                    draft.unlink()
            self.close = stack.pop_all().close

    def last_commit(self) -> Any:
        """The state that was last committed, or None."""
        return None if self._commit is None else self.get(self._commit)

    def put(self, key: str, value: Any) -> None:
        self._parts.write(key, codec.encode(value), durable=True)
        self._present.add(key)

    def get(self, key: str) -> Any:
        content = self._parts.read(key)
        if content is None:
            raise StoreError(f"the store {self.folder} is damaged: {self._parts / key} is missing")
        try:
            return codec.decode(content)
        except StoreError as error:
            raise StoreError(f"{self._parts / key}: {error}") from error

    def commit(self, state: Any, keys: Iterable[str], has_rows: bool) -> None:
        """Make `state` the last commit, and remove every part but the `keys` that it refers to."""
        self._lease.check()
        name = new_key()
        self.put(name, state)
        kept = {name, *keys}
        self._write_manifest(name, has_rows)
        self._commit = name
        self._parts.remove(*(self._present - kept))
        self._present &= kept

    def _write_manifest(self, commit: str | None, has_rows: bool) -> None:
        write_manifest(self.folder, {"identity": self.identity, "commit": commit, "has_rows": has_rows}, "stream")
