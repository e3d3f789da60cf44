"""The scratch folder of a run in this process."""

from __future__ import annotations

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

import dask

from dask_coreset.store.folder import Folder
from dask_coreset.store.lease import Holder

_PREFIX = "dask-coreset-"
_OWNER = "scratch-owner.json"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A private folder in Dask's `temporary-directory`, or the system's. If the run is killed, the next removes it."""
    root = Folder.at(dask.config.get("temporary-directory", None) or tempfile.gettempdir())
    with root.faults("make a scratch folder in"):
        Path(root.url).mkdir(parents=True, exist_ok=True)
        _remove_abandoned(Path(root.url))
        folder = tempfile.mkdtemp(prefix=_PREFIX, dir=root.url)
    try:
        Folder(folder).write(_OWNER, json.dumps(asdict(Holder.this_process())).encode())
        yield Path(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _remove_abandoned(root: Path) -> None:
    for folder in root.glob(f"{_PREFIX}*"):
        with suppress(OSError, ValueError, TypeError):  # it is another user's, or not a run's
            if Holder(**json.loads((folder / _OWNER).read_bytes())).is_running() is False:
                shutil.rmtree(folder)
