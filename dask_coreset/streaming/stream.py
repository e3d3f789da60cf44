"""`Stream`: a coreset of rows that are seen once."""

from __future__ import annotations

import json
import threading
import weakref
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Self

from dask_coreset import runtime
from dask_coreset.core.errors import CoresetError, InputError, StoreError, warn_of_shortfalls
from dask_coreset.data import DataSource, DataSpec, fit_encoding, is_one_shot
from dask_coreset.methods.options import split_options
from dask_coreset.methods.sizing import stream_size
from dask_coreset.problems import resolve
from dask_coreset.results import Coreset
from dask_coreset.store.folder import Folder
from dask_coreset.store.stream import StreamStore
from dask_coreset.streaming.archive import Archive
from dask_coreset.streaming.finishing import finish
from dask_coreset.streaming.ingest.batches import as_batch, batch_name, batches_of, check_replay
from dask_coreset.streaming.ingest.intake import Intake, Layout
from dask_coreset.streaming.state import State
from dask_coreset.streaming.tree.summary import Extent
from dask_coreset.streaming.tree.timing import Timing


class Stream:
    """Takes batches of rows, and gives the coreset of all of them at any time, in memory logarithmic in their number.

    Parameters
    ----------
    problem, method, random_state : as for `build`
    size : the most rows that the coreset may have; 1,000 by default
    store : a folder or URL. Updates are durable from the next `checkpoint` or `close`, and a new `Stream` with the
        same settings goes on from there. `forget` and past ranges need a store.
    window : keep only the last so many rows, or with timestamps the last duration, such as "7d"
    half_life : the rows, or the duration, after which a row's weight has halved
    timestamp : the column that has each row's time
    sample_weight : the column that has each row's weight
    client : a Dask client whose workers summarize the leaves; by default the active one; False for none
    **options : `build`'s options for reading, such as `target` and `exclude`, and for the method, such as `tol`
    """

    def __init__(
        self,
        problem: Any,
        size: int | None = None,
        *,
        store: Any = None,
        window: Any = None,
        half_life: Any = None,
        timestamp: str | None = None,
        sample_weight: str | None = None,
        method: str = "calibrated",
        client: Any = None,
        random_state: Any = None,
        **options: Any,
    ) -> None:
        if not isinstance(sample_weight, str | None) or not isinstance(timestamp, str | None):
            raise InputError("sample_weight and timestamp must name columns; give values to update, batch by batch")
        size = stream_size(size)
        objective, timing = resolve(problem), Timing.of(window, half_life, timestamp is not None)
        settings, reading = split_options(random_state, size=size, method=method, **options)
        spec = replace(reading.for_problem(objective.needs_target, objective.classifies), weight=sample_weight)
        if timestamp is not None and timestamp not in (*(spec.features or ()), *spec.exclude):
            spec = replace(spec, exclude=(*spec.exclude, timestamp))
        self._intake = Intake(objective, timing, spec, timestamp)
        self._lock = threading.RLock()
        self._archive: Archive | None = None
        self.position: dict[str, Any] = {}
        """JSON of your own that is committed with the rows, such as how far their source has been read."""
        with ExitStack() as stack:
            if store is not None:
                identity = {"problem": objective.describe(), "size": int(size), "method": method}
                identity |= {"timed": timing.timed, "window": timing.window, "half_life": timing.half_life}
                identity |= {} if random_state is None else {"seed": settings.seed}
                opened = StreamStore(Folder.at(store, reading.storage_options), identity, {"seed": settings.seed})
                stack.callback(opened.close)
                settings, self._archive = replace(settings, seed=opened.identity["seed"]), Archive(opened)
            self._state = State(objective, settings, timing, self._archive, runtime.find_client(client))
            stack.callback(self._state.close)
            if self._archive is not None:
                self.position = self._archive.restore(self._state, spec)
            # A stream that is dropped without `close` commits nothing more, but lets go of its store and its thread.
            self._release = weakref.finalize(self, stack.pop_all().close)

    @property
    def rows(self) -> int:
        """The rows that have been sent, which is the position that the next one gets."""
        return self._state.buffer.position

    @property
    def empty(self) -> bool:
        """Whether there is no row to make a coreset of."""
        with self._lock:
            return not self._state.select(None, None)

    @property
    def stored(self) -> bool:
        return self._archive is not None

    @property
    def spec(self) -> DataSpec:
        """What the next batch is read by."""
        return self._intake.spec_after(self.layout)

    @property
    def layout(self) -> Layout | None:
        """What the rows so far were like, once there are any."""
        return self._state.layout

    def update(
        self,
        data: Any,
        y: Any = None,
        *,
        batch_id: str | int | None = None,
        sample_weight: Any = None,
        timestamps: Any = None,
        **options: Any,
    ) -> bool:
        """Take in one batch: whole or, if it raises, not at all. False if this `batch_id` has been taken before.

        `data` is whatever `build` takes, or one row as a 1-D array or a dict. `timestamps` is one time or one a row.
        `options` for reading apply to this batch.
        """
        with self._lock:
            self._check_open()
            state, start = self._state, self.rows
            name, given = (
                None if batch_id is None else batch_name(batch_id),
                as_batch(data, y, sample_weight, timestamps),
            )
            if name in state.batches:
                check_replay(name, given.data, range(*state.batches[name]))
                return False
            if not options and (plain := self._intake.copy_plain(given, state.layout, start)):
                state.take(len(plain.rows), plain, state.layout)
            else:
                intake = self._intake
                if is_one_shot(given.data):
                    self._take_many(
                        ((intake.open(item, state.layout, options), None) for item in batches_of(given)), name
                    )
                elif len((source := intake.open(given, state.layout, options)).parts) > 1:
                    self._take_many([(source, timestamps)], name)
                else:
                    state.take(*next(intake.chunks(source, timestamps, state.layout, start, state.buffer.now)))
            state.mark(start, name)
            state.seal()
            return True

    def check(self, data: Any, y: Any = None) -> None:
        """Raise what `update` would, without taking anything in."""
        with self._lock:
            source, state = self._intake.open(as_batch(data, y, None), self.layout, {}), self._state
            for _ in self._intake.chunks(source, None, state.layout, self.rows, state.buffer.now):
                pass

    def coreset(self, *, start: Any = None, end: Any = None) -> Coreset:
        """The coreset of the rows so far, or on a stored stream of those from `start` up to but not including `end`.

        These are times if the stream has timestamps, and row positions if not. `provenance["covered"]` says which rows
        the result stands for: a range or a window may be cut short at its edges, and is never overstepped.
        """
        with self._lock:
            state, timing = self._state, self._state.timing
            ends = {"start": start, "end": end}
            first, last = (None if moment is None else timing.reading(name, moment) for name, moment in ends.items())
            ranged = first is not None or last is not None
            if ranged:
                self._require_store("the coreset of a past range")
            summaries = state.select(first, last)
            if not summaries or state.tree is None:
                raise InputError(f"the stream has no rows{' that are known to lie in this range' if ranged else ''}")
            reducer, covered = state.tree.reducer, Extent.union(summary.extent for summary in summaries)
            rows = reducer.gather(summaries, covered.last if last is not None else state.buffer.now)
            encoding = fit_encoding(reducer.spec, reducer.profile(summaries))
            span: dict[str, Any] = {"rows": covered.count, "start": covered.start, "stop": covered.stop}
            span |= {"first": timing.show(covered.first), "last": timing.show(covered.last)} if timing.timed else {}
            provenance = {"covered": span, "positions": self.rows}
        return warn_of_shortfalls(finish(rows, encoding, state.objective, state.settings, covered.count, provenance))

    def forget(self, batch_id: str | int) -> None:
        """Remove a batch's rows and weight, from the store too, and commit. A replay of the batch stays ignored."""
        with self._lock:
            self._require_store("forget")
            if batch_name(batch_id) not in self._state.batches:
                raise InputError(f"the stream has no batch with the id {batch_id!r}")
            self._state.forget(range(*self._state.batches[batch_name(batch_id)]))
            self.checkpoint()

    def checkpoint(self) -> None:
        """Make every update so far durable, together with `position`."""
        with self._lock:
            self._require_store("checkpoint").commit(self._state, json.loads(json.dumps(self.position)))

    def close(self) -> None:
        """Commit, if there is a store, and let go of it. `coreset()` still works."""
        with self._lock:
            if self._release.alive:
                try:
                    self.checkpoint() if self.stored else self._state.settle()
                finally:
                    self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if isinstance(error, Exception | None):
            self.close()
        else:  # an interrupt may have come in the middle of an update, so the last commit stands
            self._release()

    def __getstate__(self) -> dict[str, Any]:
        if self.stored:
            raise TypeError("a stream with a store cannot be copied or pickled; close it and open its store again")
        return {**vars(self), "_lock": None, "_release": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock(), _release=weakref.finalize(self, state["_state"].close))

    def __repr__(self) -> str:
        return f"<Stream rows: {self.rows:,}, size: {self._state.settings.size:,}>"

    def _take_many(self, sources: Iterable[tuple[DataSource, Any]], name: str | None) -> None:
        state = self._state
        with state.all_or_nothing():
            if name is not None and self.stored:  # its first leaves are sealed before its end is known
                state.buffer.edges.append(self.rows)
            for source, timestamps in sources:
                for chunk in self._intake.chunks(source, timestamps, state.layout, self.rows, state.buffer.now):
                    state.take(*chunk)
                    state.seal()

    def _check_open(self) -> None:
        if not self._release.alive:
            raise CoresetError("the stream is closed")

    def _require_store(self, what: str) -> Archive:
        self._check_open()
        if self._archive is None:
            raise InputError(f"{what} needs a stream with a store; pass store= when you make the Stream")
        return self._archive


def build_from_batches(batches: Any, *, problem: Any, size: int | None = None, **arguments: Any) -> Coreset:
    """`build` for an iterator of tables, arrays, (X, y) pairs or (X, y, sample_weight) triples."""
    with Stream(problem, size, **arguments) as stream:
        if stream.rows:
            raise StoreError("the store has rows already, and an iterator cannot resume; use Stream with batch ids")
        stream.update(batches)
        return replace(stream.coreset(), input_rows=stream.rows)
