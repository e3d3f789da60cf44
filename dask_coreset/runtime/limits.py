"""What the tasks in one process may use. Threads and memory belong to the process, so this state does too."""

from __future__ import annotations

import ctypes
import os
import platform
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import dask
import psutil
import scipy.linalg  # noqa: F401  SciPy has a BLAS of its own, which can be limited only once it is loaded
from dask.system import cpu_count
from threadpoolctl import ThreadpoolController

from dask_coreset.runtime.compat import set_library_threads

# The share of a memory limit that running tasks may fill. Dask's workers start to spill at 0.6.
TASK_SHARE = 0.5
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def thread_count() -> int:
    """The threads of a run without a cluster: as Dask is configured, or one for each CPU that the process may use."""
    if dask.config.get("scheduler", None) in ("sync", "synchronous", "single-threaded"):
        return 1
    return int(dask.config.get("num_workers", None) or cpu_count())


def memory_limit() -> int:
    """The machine's memory, or the container's."""
    limit = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        limit = min(limit, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return int(limit)


class _Threads:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._modules = 0
        self._libraries: list[Any] = []
        self._blas_threads: dict[str, tuple[Any, int]] = {}

    @contextmanager
    def single(self) -> Iterator[None]:
        """Hold BLAS and OpenMP to one thread. Their results depend on the thread count, and tasks run in parallel.

        BLAS has one setting for the process, which the last task to leave restores. OpenMP has one for each thread.
        """
        with self._lock:
            if self._modules != len(sys.modules):  # the search is slow, and only an import loads a new library
                self._modules, self._libraries = len(sys.modules), ThreadpoolController().lib_controllers
            openmp = [(library, library.num_threads) for library in self._libraries if library.user_api == "openmp"]
            for library in self._libraries:
                if library.user_api == "blas":
                    self._blas_threads.setdefault(library.filepath, (library, library.num_threads))
                set_library_threads(library, 1)
            if not self._users:
                _keep_freed_memory(True)
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                blas = [] if self._users else [self._blas_threads.pop(path) for path in list(self._blas_threads)]
                for library, threads in blas + openmp:
                    set_library_threads(library, threads)
                if not self._users:
                    _keep_freed_memory(False)


def _keep_freed_memory(keep: bool) -> None:
    """Suspend or restore the trimming that Dask's nannies ask of glibc's malloc.

    Under it every temporary array is given back to the system and faulted in again, which halves a pass's speed.
    """
    asked = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if asked.isdecimal() and "MALLOC_MMAP_THRESHOLD_" not in os.environ and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        # The larger pair is what malloc would settle on by itself.
        libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20 if keep else int(asked))
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20 if keep else 128 << 10)


class _Memory:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._reserved = 0

    @contextmanager
    def reserve(self, nbytes: int, limit: int) -> Iterator[None]:
        """Wait until a task of this size fits beside those that are running. Alone, any task may run."""
        with self._changed:
            self._changed.wait_for(lambda: not self._reserved or self._reserved + nbytes <= TASK_SHARE * limit)
            self._reserved += nbytes
        try:
            yield
        finally:
            with self._changed:
                self._reserved -= nbytes
                self._changed.notify_all()


_THREADS = _Threads()
_MEMORY = _Memory()


def single_threaded() -> Any:
    return _THREADS.single()


def reserve_memory(nbytes: int, limit: int) -> Any:
    return _MEMORY.reserve(nbytes, limit)
