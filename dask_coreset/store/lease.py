"""The lease of a store's one writer.

A writer writes a file of its own and then looks for others, which needs no file locks, so it works on S3 and on
cluster file systems too. A lease lapses as soon as its process is gone. Where that cannot be seen, because the
process ran on another machine, the lease lapses when it is no longer renewed.
"""

from __future__ import annotations

import json
import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass

import psutil

from dask_coreset.core.errors import StoreError
from dask_coreset.store.folder import PRIVATE, Folder

RENEW_SECONDS = 5.0
LEASE_SECONDS = 30.0
_LEASES = f"{PRIVATE}claims"
_ATTEMPTS = 4


@dataclass(frozen=True)
class Holder:
    """The process without which a writer cannot go on."""

    host: str
    namespace: str  # containers may share a host name, yet not see each other's processes
    pid: int
    started: float  # tells it from a later process with the same id
    job: str | None = None  # set for a scheduler, which outlives its jobs

    @classmethod
    def this_process(cls, job: str | None = None) -> Holder:
        namespace = os.readlink("/proc/self/ns/pid") if os.path.exists("/proc/self/ns/pid") else ""
        return cls(socket.gethostname(), namespace, os.getpid(), psutil.Process().create_time(), job)

    def is_running(self) -> bool | None:
        """None if the process cannot be seen from here."""
        here = Holder.this_process()
        if (self.host, self.namespace) != (here.host, here.namespace):
            return None
        try:
            process = psutil.Process(self.pid)
            return abs(process.create_time() - self.started) < 2 and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False
        except psutil.AccessDenied:
            return None

    def __str__(self) -> str:
        return f"{f'job {self.job} of ' if self.job else ''}process {self.pid} on {self.host}"


@dataclass(frozen=True)
class Lease:
    store: Folder
    holder: Holder
    token: str

    @classmethod
    def take(cls, store: Folder, holder: Holder | None = None) -> Lease:
        """Raises `StoreError` if the store has a live writer. Keep the lease alive with `kept`."""
        lease = cls(store, holder or Holder.this_process(), uuid.uuid4().hex)
        for _ in range(_ATTEMPTS):
            rival = lease._rival()
            if rival is not None:
                break
            with ExitStack() as undo:
                undo.callback(lease.release)
                lease._write()
                rival = lease._rival()
                if rival is None:
                    undo.pop_all()
                    return lease
            # Two writers that come at once both step back, each for a different time.
            time.sleep(random.SystemRandom().uniform(0, 0.2))
        raise StoreError(f"the store {store} is in use: another writer, {rival}, is still running")

    def is_held(self) -> bool:
        return self._leases.read(self.token) is not None

    def check(self) -> None:
        if not self.is_held():
            raise StoreError(
                f"the store {self.store} cannot be seen from {socket.gethostname()}, "
                "or it was deleted or taken over by another writer"
            )

    def renew(self) -> None:
        self.check()
        self._write()

    def release(self) -> None:
        self._leases.remove(self.token)

    @contextmanager
    def kept(self) -> Iterator[Lease]:
        """Renew the lease in the background, and release it on the way out."""
        finished = threading.Event()

        def keep() -> None:
            while not finished.wait(RENEW_SECONDS):
                with suppress(StoreError):  # the writer meets the same fault, and reports it
                    self.renew()

        keeper = threading.Thread(target=keep, name="coreset-lease", daemon=True)
        keeper.start()
        try:
            yield self
        finally:
            finished.set()
            keeper.join()
            with suppress(StoreError):
                self.release()

    @property
    def _leases(self) -> Folder:
        return self.store / _LEASES

    def _write(self) -> None:
        self._leases.write(self.token, json.dumps({"holder": asdict(self.holder), "renewed": time.time()}).encode())

    def _rival(self) -> Holder | None:
        """Another live writer, if any. Lapsed leases are cleared on the way."""
        for token in self._leases.names():
            if token != self.token:
                if holder := self._live_holder(token):
                    return holder
                self._leases.remove(token)
        return None

    def _live_holder(self, token: str) -> Holder | None:
        content = self._leases.read(token)
        try:
            record = json.loads(content or b"")
            holder, age = Holder(**record["holder"]), time.time() - record["renewed"]
        except (ValueError, KeyError, TypeError):
            return None
        running = holder.is_running()
        if running is not None:
            return holder if running and (holder.job is None or age < LEASE_SECONDS) else None
        deadline = time.monotonic() + LEASE_SECONDS - max(age, 0)
        while time.monotonic() < deadline:
            time.sleep(RENEW_SECONDS / 10)
            if (latest := self._leases.read(token)) != content:
                return holder if latest else None
        return None
