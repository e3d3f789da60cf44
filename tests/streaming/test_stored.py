import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

import dask_coreset as dc
from dask_coreset.store.folder import Folder

pytestmark = pytest.mark.usefixtures("small_tree")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "stream.zarr"


@pytest.fixture
def stream(store):
    return lambda size=100, **options: dc.Stream("logistic", size, **{"store": store, "random_state": 0, **options})


def content(store):
    return b"".join(path.read_bytes() for path in store.rglob("*") if path.is_file())


@pytest.mark.parametrize("timing", [{}, {"window": 9000}, {"half_life": 2000}])
def test_restarts_and_replays_change_nothing(timing, stream, labelled, send, same):
    X, y = labelled(12_000)
    for last in (1, 9, 10, 31):
        crashing = send(stream(**timing), X, y, 300, 0, last)
        crashing.checkpoint()
        send(crashing, X, y, 300, last, last + 5)
        del crashing
    with stream(**timing, random_state=None) as resumed:
        assert resumed.rows == 31 * 300
        send(resumed, X, y, 300)

    same(resumed.coreset(), send(stream(**timing, store=None), X, y, 300).coreset())


def test_a_commit_that_fails_at_any_write_leaves_rows_and_position_together(stream, labelled, send, monkeypatch, check):
    X, y = labelled(4000)
    write, allowed = Folder.write, 0

    def failing(folder, *arguments, **options):
        nonlocal left
        if ".coreset-" not in folder.url and "stream.zarr" in folder.url and (left := left - 1) < 0:
            raise dc.StoreError("the disk is full")
        write(folder, *arguments, **options)

    monkeypatch.setattr(Folder, "write", failing)
    while True:
        left = allowed = allowed + 1
        try:
            with stream() as stored:
                assert stored.rows == 800 * stored.position.get("batches", 0)
                for number in range(stored.position.get("batches", 0), 5):
                    send(stored, X, y, 800, number, number + 1).position["batches"] = number + 1
                    stored.checkpoint()
            break
        except dc.StoreError:
            pass

    assert allowed > 3
    check(stored.coreset(), X, y)


@pytest.mark.parametrize("step", [1, 40, 300, 2500])
def test_forget_removes_rows_and_weight_on_disk_too(step, stream, store, labelled, send, check, excess):
    X, y = labelled(10_000 if step > 1 else 2200)
    gone = [1200 // step, len(X) // step - 1]  # one deep in the tree, and one that is still buffered
    bad = np.isin(np.arange(len(X)) // step, gone)
    X[bad] *= -20
    with send(stream(), X, y, step):
        pass
    assert any(value.tobytes() in content(store) for value in X[bad, 0][:50])
    with stream() as stored:
        for batch in gone:
            stored.forget(batch)
        on_disk = content(store)
        assert not stored.update(X[:step], y[:step], batch_id=gone[0])

    check(stored.coreset(), X, y, np.flatnonzero(~bad))
    assert excess(stored.coreset(), X[~bad], y[~bad]) < 2e-3
    values = np.concatenate([np.frombuffer(on_disk[at:][: (len(on_disk) - 8) // 8 * 8]) for at in range(8)])
    assert not np.isin(X[bad, 0], values[np.isfinite(values)]).any()


def test_forget_rewrites_only_its_branch(stream, store, labelled, send):
    with send(stream(), *labelled(16 * 1024), 512) as stored:
        stored.checkpoint()
        before = set((store / "parts").iterdir())
        stored.forget(10)
        after = set((store / "parts").iterdir())

    assert len(before) > 20
    assert len(after - before) == 5  # a leaf, its two ancestors, the reference and the commit


def test_forget_takes_a_batchs_class_and_categories_along(stream, store, frames):
    def batch(seed, city, **columns):
        return frames(700, seed).assign(city=pd.Categorical([city] * 700), **columns)

    with stream(target="label") as stored:
        for number in range(8):
            stored.update(batch(1, "Atlantis", label=7) if number == 3 else batch(number, "Paris"), batch_id=number)
        stored.forget(3)
        assert b"Atlantis" not in content(store)
    with stream(target="label") as stored:
        stored.update(batch(9, "Rome"))

    assert stored.coreset().model.classes_.tolist() == [0, 1]
    assert stored.coreset().encoding.feature_names == ("a", "b", "c", "city=Paris", "city=Rome")


def test_forgetting_everything_leaves_a_stream_that_goes_on(stream, labelled, send, check):
    X, y = labelled(6000)
    with send(stream(), X, y, 3000, 0, 1) as stored:
        stored.forget(0)
        assert stored.empty
    with send(stream(), X, y, 3000) as stored:
        check(stored.coreset(), X, y, range(3000, 6000))


def test_forget_and_decay_go_together(stream, labelled, send, check):
    X, y = labelled(8000)
    with send(stream(half_life=2000), X, y, 400) as stored:
        stored.forget(12)

    weights = 0.5 ** (np.arange(8000)[::-1] / 2000)
    check(stored.coreset(), X, y, np.flatnonzero(np.arange(8000) // 400 != 12), weights)


@pytest.mark.parametrize("seed", range(6))
def test_any_history_keeps_the_weights_of_the_rows_that_it_covers(seed, stream, check):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(14_000, 2)), rng.choice([0, 1, 2.5], 14_000)
    y = np.minimum(rng.poisson(np.linspace(-1, 2, 14_000).clip(0)), 3)  # one class at first, then more and more
    timing = [{}, {"window": 9000}, {"half_life": 150}][seed % 3]
    stored, kept = stream(**timing), {}
    for number, rows in enumerate(np.split(np.arange(14_000), np.sort(rng.integers(14_000, size=14)))):
        stored.update(X[rows], y[rows], sample_weight=weights[rows], batch_id=number)
        kept[number] = rows
        if rng.random() < 0.3:
            stored.forget(gone := rng.choice(list(kept)))
            del kept[gone]
        if rng.random() < 0.3:
            stored.close()
            stored = stream(**timing)
    stored.close()

    coreset, rows = stored.coreset(), np.concatenate(list(kept.values()))
    decayed = weights * 0.5 ** (np.arange(14_000)[::-1] / timing.get("half_life", np.inf))
    check(coreset, X, y, rows[rows >= coreset.provenance["covered"]["start"]], decayed)


def test_a_window_bounds_the_store(stream, store, labelled, send):
    X, y = labelled(40_000)
    sizes = []
    with stream(window=4000) as stored:
        for last in range(8, 41, 4):
            send(stored, X, y, 1000, 0, last).checkpoint()
            sizes.append(len(content(store)))

    assert max(sizes) < 1.3 * sizes[0]


def test_what_needs_a_store_says_so(stream, labelled, send):
    unstored = send(stream(store=None), *labelled(10), 5)
    for call in (lambda: unstored.forget(0), unstored.checkpoint, lambda: unstored.coreset(start=1)):
        with pytest.raises(dc.InputError, match="needs a stream with a store"):
            call()


def test_mistaken_ids_are_refused(stream, labelled, send):
    X, y = labelled(10)
    with send(stream(), X, y, 5) as stored:
        with pytest.raises(dc.InputError, match="no batch with the id 2"):
            stored.forget(2)
        with pytest.raises(dc.InputError, match="had 5 rows and now has 10"):
            stored.update(X, y, batch_id=1)
    with pytest.raises(dc.CoresetError, match="closed"):
        stored.update(X, y)


def test_a_store_is_kept_from_harm(stream, store, tmp_path, labelled, send):
    with send(stream(), *labelled(10), 5), pytest.raises(dc.StoreError, match="another writer"):
        stream()
    with pytest.raises(dc.StoreError, match="size was 100 and is now 50"):
        stream(50)
    with pytest.raises(dc.StoreError, match="not the store of a stream"):
        stream(store=tmp_path)
    assert zarr.open_group(store, mode="r").attrs["kind"] == "dask-coreset-stream"

    for part in (store / "parts").iterdir():
        part.write_bytes(part.read_bytes()[:-30])
    with pytest.raises(dc.StoreError, match="damaged"):
        stream()


def test_format_1_keeps_opening(stream, store):
    """Its 12 batches have 250 rows each, with a = the row's position, every fifth label 1 and three cities."""
    shutil.unpack_archive(Path(__file__).with_name("stream-format-1.zip"), store)
    for part in (store / "parts").iterdir():
        assert b"dask_coreset" not in zipfile.ZipFile(part).read("value.json")

    with stream(20, target="label") as stored:
        assert stored.position == {"day": 12}
        stored.forget("day-1")
        stored.update(pd.DataFrame({"a": np.arange(3000.0, 4000), "city": "new", "label": 0}))
        frame = stored.coreset().to_frame()

    assert frame.groupby("label")["coreset_weight"].sum().tolist() == pytest.approx([3200, 550])
    assert (frame["a"] == frame["coreset_row"]).all() and not frame["a"].between(250, 499).any()
    assert set(frame["city"]) == {"x", "y", "z", "new"}
