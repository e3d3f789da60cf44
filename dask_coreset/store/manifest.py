"""A store is a Zarr group whose attributes, its manifest, say what the folder is and which run it belongs to."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from dask_coreset.core.errors import StoreError
from dask_coreset.core.version import __version__
from dask_coreset.store.folder import Folder
from dask_coreset.store.lease import Holder, Lease

FORMATS = {"build": 1, "stream": 2}
LOSSES = "losses"
CHECKPOINTS = "memos"
RESULT = "coreset.parquet"
METADATA = "zarr.json"
_DIFFERENCES_SHOWN = 5


def strict_json(value: Any) -> Any:
    """The value as JSON gives it back, with words for infinity and NaN, which strict parsers refuse."""
    return json.loads(json.dumps(value), parse_constant=str)


def write_attributes(group: Folder, attributes: Mapping[str, Any], durable: bool = False) -> None:
    metadata = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    group.write(METADATA, json.dumps(strict_json(metadata)).encode(), durable)


def read_attributes(group: Folder) -> dict[str, Any] | None:
    """A Zarr group's attributes, or None if the folder is no readable group."""
    try:
        return dict(json.loads(group.read(METADATA) or b"", parse_constant=str)["attributes"])
    except (ValueError, KeyError, TypeError):
        return None


def read_manifest(store: Folder, kind: str = "build") -> dict[str, Any] | None:
    """What a store says of itself, or None for a folder that is empty or absent. Refuses any other folder."""
    # Listing first: a writer may create the store at any moment, and its manifest is the first name to appear.
    if not store.names():
        return None
    manifest = read_attributes(store) or {}
    if manifest.get("kind") != f"dask-coreset-{kind}":
        raise StoreError(f"{store} is not empty and is not the store of a {kind}; choose a new or empty folder")
    if manifest.get("format") not in range(1, FORMATS[kind] + 1):
        raise StoreError(
            f"{store} has format {manifest.get('format')}, and this release reads {FORMATS[kind]}; upgrade it"
        )
    return manifest


def write_manifest(store: Folder, attributes: Mapping[str, Any], kind: str = "build") -> None:
    write_attributes(store, {**attributes, "kind": f"dask-coreset-{kind}", "format": FORMATS[kind]}, durable=True)


def stored_identity(store: Folder) -> dict[str, Any] | None:
    """The identity that a run must have to use this store; None if any will do."""
    manifest = read_manifest(store)
    return None if manifest is None or manifest.get("provisional") else manifest["identity"]


def open_store(store: Folder, identity: Mapping[str, Any], holder: Holder | None = None) -> Lease:
    """Create the store or check that it belongs to this build, and lease it for writing."""
    identity = strict_json(identity)
    _check_identity(store, identity)
    lease = Lease.take(store, holder)
    try:
        _check_identity(store, identity)
        manifest, fresh = read_manifest(store), {"version": __version__, "identity": identity}
        if manifest and any(differences({key: manifest[key] for key in fresh}, fresh, "")):
            # These are another release's passes, or a disowned build's. A coreset stays until a new one replaces it.
            store.remove(CHECKPOINTS, LOSSES)
        write_manifest(store, fresh)
    except BaseException:
        lease.release()
        raise
    return lease


def is_finished(store: Folder) -> bool:
    """Whether this release has left a build's result in the store."""
    manifest = read_manifest(store)
    return manifest is not None and manifest["version"] == __version__ and RESULT in store.names()


def drop_checkpoints(store: Folder) -> None:
    """They hold rows of the input, and a store that has its result no longer needs them."""
    if RESULT in store.names():
        store.remove(CHECKPOINTS)


def disown(store: Folder) -> None:
    """Let any build have a store that holds no finished pass: mending bad input changes a build's identity."""
    manifest = read_manifest(store)
    if manifest is not None and not {LOSSES, RESULT} & set(store.names()):
        write_manifest(store, {**manifest, "provisional": True})


def _check_identity(store: Folder, identity: Mapping[str, Any]) -> None:
    stored = stored_identity(store)
    found = [] if stored is None else list(differences(stored, {**stored, **identity}, ""))
    if found:
        more = f"; and {len(found) - _DIFFERENCES_SHOWN} more" if len(found) > _DIFFERENCES_SHOWN else ""
        raise StoreError(
            f"the store {store} was made from other data or settings: {'; '.join(found[:_DIFFERENCES_SHOWN])}{more}. "
            "Use another store, or delete this one"
        )


def differences(stored: Any, given: Any, path: str) -> Iterator[str]:
    """How two JSON values differ, in words that name each place from `path` down."""
    if isinstance(stored, dict) and isinstance(given, dict):
        if "fingerprint" in stored and "digest" in given:  # release 0.1 digested code in a way that cannot be repeated
            stored, given = ({key: each.get(key) for key in ("name", "opaque")} for each in (stored, given))
        for key in {**stored, **given}:
            yield from differences(stored.get(key), given.get(key), f"{path}.{key}" if path else key)
    elif isinstance(stored, list) and isinstance(given, list) and len(stored) == len(given):
        for position, pair in enumerate(zip(stored, given, strict=True)):
            yield from differences(pair[0], pair[1], f"{path}[{position}]")
    elif stored != given:
        yield f"{path} was {_brief(stored)} and is now {_brief(given)}"


def _brief(value: Any) -> str:
    text = repr(value)
    if len(text) <= 120:
        return text
    return f"a list of {len(value):,}" if isinstance(value, list) else f"{text[:117]}..."
