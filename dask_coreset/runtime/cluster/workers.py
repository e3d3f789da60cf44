"""What a job does on a worker besides its tasks."""

from __future__ import annotations

import asyncio
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from distributed import Worker, get_worker

from dask_coreset.core.errors import JobError
from dask_coreset.core.version import __version__
from dask_coreset.runtime.compat import unfinished_keys
from dask_coreset.runtime.limits import memory_limit
from dask_coreset.runtime.tasks import unseal
from dask_coreset.store.folder import Folder

_STOP = "stop"
# By job. Its tasks on one worker share a reader, which remembers how far it has read a compressed file.
_READERS: dict[str, Any] = {}
_installed = cache(metadata.version)


@dataclass(frozen=True)
class ClusterBackend:
    """Each worker has a scratch folder of its own, within the one that Dask removes when the worker is gone."""

    job: str
    version: str = __version__  # the submitter's
    sklearn: str = field(default_factory=lambda: sklearn_version())
    remote = True

    def scratch(self) -> Path:
        folder = self._folder(get_worker())
        with Folder(str(folder)).faults("make the scratch folder"):
            folder.mkdir(parents=True, exist_ok=True)
        return folder

    def reader(self, shipped: Any) -> Any:
        return _READERS.setdefault(self.job, unseal(shipped))

    def memory_limit(self) -> int:
        return get_worker().memory_manager.memory_limit or memory_limit()

    def check_wanted(self) -> None:
        worker = f"the worker {get_worker().address}"  # it may have joined late
        check_version(worker, __version__, self.version)
        check_version(worker, sklearn_version(), self.sklearn, "scikit-learn")
        if (self._folder(get_worker()) / _STOP).exists():
            raise JobError(f"job {self.job} has ended")

    async def clean_up(self, dask_worker: Worker) -> None:
        """Stop the job's tasks on this worker, and remove its scratch folder once they can no longer write to it."""
        folder = self._folder(dask_worker)
        try:
            while any(self.job in str(key) for key in unfinished_keys(dask_worker)):
                (folder / _STOP).mkdir(parents=True, exist_ok=True)
                await asyncio.sleep(0.05)
        finally:
            _READERS.pop(self.job, None)
            await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)

    def _folder(self, worker: Worker) -> Path:
        return Path(worker.local_directory, f"dask-coreset-{self.job}")


async def off_loop(function: Callable[[], Any]) -> Any:
    """A call that may wait for a disk, made without holding up a server's event loop."""
    return await asyncio.to_thread(function)


def sklearn_version() -> str:
    """Without the import, which takes seconds that a job on built-in problems may never need."""
    return getattr(sys.modules.get("sklearn"), "__version__", None) or _installed("scikit-learn")


def check_version(process: str, found: str | Exception, wanted: str, package: str = "dask-coreset") -> None:
    if found != wanted:
        has = (
            f"cannot import {package} ({found})"
            if isinstance(found, Exception)
            else f"has version {found} of {package}"
        )
        raise JobError(f"{process} {has}; install {package}=={wanted} there, as on the client")
