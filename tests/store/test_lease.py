import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from dask_coreset.core.errors import StoreError
from dask_coreset.store import lease as leases
from dask_coreset.store.folder import Folder
from dask_coreset.store.lease import Holder, Lease

ELSEWHERE = replace(Holder.this_process(), host="another-machine")


@pytest.fixture
def store(tmp_path):
    return Folder.at(tmp_path / "store")


def test_a_live_writer_is_named_and_a_released_claim_is_free(store):
    with Lease.take(store).kept(), pytest.raises(StoreError, match=f"process {os.getpid()} on"):
        Lease.take(store)
    assert Lease.take(store).is_held() and store.names() == []


def test_a_killed_writers_claim_lapses_at_once(store):
    code = "import sys; from dask_coreset.store.lease import *; Lease.take(Folder(sys.argv[1])); print(); input()"
    command = [sys.executable, "-u", "-c", code, store.url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        with pytest.raises(StoreError, match=f"process {writer.pid}"):
            Lease.take(store)
        writer.kill()
        os.waitid(os.P_PID, writer.pid, os.WEXITED | os.WNOWAIT)  # dead, but not yet reaped
        assert Lease.take(store).is_held()


def test_a_reused_process_id_does_not_keep_a_claim(store):
    Lease.take(store, replace(Holder.this_process(), started=0.0))
    assert Lease.take(store).is_held()


def test_a_claim_from_another_machine_stands_while_it_is_renewed(store, monkeypatch):
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0.02)
    with Lease.take(store, ELSEWHERE).kept(), pytest.raises(StoreError, match="another-machine"):
        Lease.take(store)


@pytest.mark.parametrize("holder", [ELSEWHERE, Holder.this_process("a-job")])
def test_a_claim_that_is_not_renewed_lapses_and_its_writer_finds_out(store, monkeypatch, holder):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 0.05)
    old = Lease.take(store, holder)
    time.sleep(0.06)
    assert Lease.take(store).is_held()
    with pytest.raises(StoreError, match="taken over"):
        old.renew()


def test_of_claimants_that_come_at_once_at_most_one_wins(store):
    def lease(_):
        try:
            return Lease.take(store)
        except StoreError:
            return None

    with ThreadPoolExecutor(6) as pool:
        for _ in range(5):
            winners = [lease for lease in pool.map(lease, range(6)) if lease]
            assert len(winners) <= 1
            for winner in winners:
                winner.release()
