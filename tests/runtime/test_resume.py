import errno
import json
import shutil
from pathlib import Path

import dask
import numpy as np
import pytest
import zarr

from dask_coreset import runtime
from dask_coreset.core.errors import InputError, StoreError
from dask_coreset.store.losses import open_loss_matrix


@pytest.fixture
def store(tmp_path):
    return tmp_path / "run.zarr"


@pytest.fixture
def rerun(toy, store):
    """Runs the chain on the store, checks the result and the loss matrix, and gives the (pass, chunk) that it read."""

    def run(start=1.0, **options):
        reads = []
        chain = toy.chain(lambda number, chunk: reads.append((number, chunk.number)), start=start)
        result = runtime.run(toy.source(4), chain, store=store, **options)
        np.testing.assert_array_equal(result, runtime.run(toy.source(4), toy.chain(start=start)))
        np.testing.assert_allclose(open_loss_matrix(store).compute(), toy.X @ result[:-1].T, atol=1e-12)
        return sorted(reads)

    return run


def fail_after(toy, store, count, error):
    done = []

    def hook(number, chunk):
        if len(done) >= count:
            raise error
        done.append((number, chunk.number))

    with dask.config.set(num_workers=1), pytest.raises(type(error)):
        runtime.run(toy.source(4), toy.chain(hook), store=store)
    return done


def flip(path, position=100):
    content = bytearray(path.read_bytes())
    content[position] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("count", [0, 2, 4, 7, 11])
@pytest.mark.parametrize("error", [KeyboardInterrupt(), InputError("a damaged file")])
def test_a_rerun_reads_only_what_was_left(toy, store, rerun, count, error):
    done = fail_after(toy, store, count, error)
    assert sorted(done + rerun()) == [(number, chunk) for number in range(3) for chunk in range(4)]
    assert rerun() == []


def test_a_finished_store_is_plain_zarr_with_one_memo_a_pass(toy, store, rerun):
    rerun()
    assert [path.name for path in (store / "memos").glob("*/*")] == ["root"] * 3
    np.testing.assert_allclose(zarr.open_group(store, mode="r")["losses/0/0"][:, 0], toy.X[:15_000].sum(1), atol=1e-12)


@pytest.mark.parametrize(
    "damage",
    [
        shutil.rmtree,
        lambda block: (block / "c.0.0").unlink(),
        lambda block: (block / "zarr.json").unlink(),
        lambda block: flip(block / "c.0.0"),
        lambda block: flip(block / "zarr.json", 0),
        lambda block: (block / "c.0.0").write_bytes(b""),
        lambda block: (block / "c.0.0").write_bytes(bytes((block / "c.0.0").stat().st_size)),
    ],
)
def test_a_damaged_block_is_refused_by_readers_and_recomputed_by_a_rerun(store, rerun, damage):
    rerun()
    damage(store / "losses/1/2")
    with pytest.raises(StoreError, match="losses/1/2 is missing or damaged"):
        open_loss_matrix(store).compute()
    assert rerun() == [(1, 2)]


def test_a_damaged_memo_is_recomputed(toy, store, rerun):
    done = fail_after(toy, store, 6, KeyboardInterrupt())
    flip(next(store.glob("memos/000000-*/root")), -200)
    next(store.glob(f"memos/000001-*/{done[-1][1]}-*")).write_bytes(b"")
    assert {(number, chunk) for number in range(3) for chunk in range(4)} - set(rerun()) == {done[-2]}


def test_memos_for_other_queries_are_not_used(rerun):
    rerun()
    assert len(rerun(start=-1.0)) == len(rerun()) == 12


def test_an_unfinished_store_shows_its_finished_passes(toy, store):
    fail_after(toy, store, 2, KeyboardInterrupt())
    with pytest.raises(StoreError, match="no finished pass"):
        open_loss_matrix(store)
    fail_after(toy, store, 7, KeyboardInterrupt())
    assert open_loss_matrix(store).shape == (60_000, 2)


def test_a_full_disk_is_named_and_the_run_resumes(toy, store, rerun, monkeypatch):
    replace = Path.replace

    def full(path, target):
        if "losses/1/" in str(target):
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(path, target)

    with monkeypatch.context() as patch, pytest.raises(StoreError, match=r"run\.zarr.*No space left on device"):
        patch.setattr(Path, "replace", full)
        rerun()
    assert {number for number, _ in rerun()} == {1, 2}


def test_other_data_or_settings_are_refused_by_name(toy, store, rerun):
    rerun(identity={"size": 5, "problem": {"C": 1.0}})
    with pytest.raises(StoreError, match=r"size was 5 and is now 6; problem\.C was 1\.0 and is now 2"):
        rerun(identity={"size": 6, "problem": {"C": 2}})
    with pytest.raises(StoreError, match="data was 'toy' and is now 'other'"):
        runtime.run(toy.source(4, "other"), toy.chain(), store=store, identity={"size": 5, "problem": {"C": 1.0}})
    assert rerun(identity={"size": 5, "problem": {"C": 1.0}}) == []


def test_a_store_whose_first_pass_met_bad_input_takes_the_mended_input(toy, store, rerun):
    fail_after(toy, store, 0, InputError("a bad value"))
    assert len(rerun(identity={"mended": True})) == 12


def test_a_second_writer_is_refused_while_the_first_runs(toy, store, rerun):
    def intrude(progress):
        if progress.chunks_done == 2:
            with pytest.raises(StoreError, match="in use"):
                rerun()

    assert len(rerun(progress=intrude)) == 12


def test_another_releases_memos_are_dropped_and_a_later_format_is_refused(store, rerun, monkeypatch):
    rerun()
    monkeypatch.setattr("dask_coreset.store.manifest.__version__", "99")
    assert len(rerun()) == 12
    manifest = json.loads((store / "zarr.json").read_text())
    manifest["attributes"]["format"] = 2
    (store / "zarr.json").write_text(json.dumps(manifest))
    with pytest.raises(StoreError, match="has format 2"):
        rerun()


@pytest.mark.parametrize(
    "make",
    [
        lambda store: store.write_text("a file"),
        lambda store: zarr.create_group(store),
        lambda store: (store / "losses").mkdir(parents=True),
        lambda store: (store.mkdir(), (store / ".notes").write_text("mine")),
    ],
)
def test_what_is_not_a_store_is_left_alone(tmp_path, store, rerun, make):
    make(store)
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    with pytest.raises(StoreError, match=r"run\.zarr"):
        rerun()
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


@pytest.mark.parametrize("name", ["a [1]*.zarr", "a::b", "50% #1?"])
def test_a_stores_name_is_taken_literally(toy, tmp_path, name):
    for _ in range(2):
        runtime.run(toy.source(2), toy.chain(), store=tmp_path / name)
    assert open_loss_matrix(tmp_path / name).compute().shape == (60_000, 3)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert len(list((tmp_path / name).glob("memos/*/*"))) == 3
