"""`merge`: one coreset from several that were built apart."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from dask_coreset.core.batch import Array, Batch
from dask_coreset.core.errors import InputError, warn_of_shortfalls
from dask_coreset.core.randomness import resolve_seed
from dask_coreset.data import merge_encodings
from dask_coreset.results import Coreset, load
from dask_coreset.store.manifest import differences
from dask_coreset.streaming.finishing import finish
from dask_coreset.streaming.shards import place_shards


def merge(
    coresets: Iterable[Any], size: int | None = None, *, problem: Any = None, random_state: Any = None
) -> Coreset:
    """The coreset of all the rows behind these coresets, or behind the saved ones at these paths.

    Shards of one input may come in any order, and `indices` are positions in that input. Other coresets count as if
    their inputs were joined end to end in the order given. `size` is by default the largest that they were built with.
    `problem` is for saved coresets of your own `Problem`.
    """
    if isinstance(coresets, Coreset | str | os.PathLike):
        raise InputError("merge takes a list of coresets, or of their paths")
    parts = [load(part, problem=problem) if isinstance(part, str | os.PathLike) else part for part in coresets]
    _check_alike(parts)
    encoding = merge_encodings([part.encoding for part in parts])
    if any("shard" in part.provenance for part in parts):
        indices, input_rows = place_shards(parts)
        first, length = min(parts, key=lambda part: part.provenance["shard"]["number"]), input_rows
    else:
        indices, length = _place_end_to_end(parts)
        first, input_rows = parts[0], sum(part.input_rows for part in parts)
    settings = replace(
        first.settings,
        size=max(part.settings.size for part in parts) if size is None else size,
        seed=first.settings.seed if random_state is None else resolve_seed(random_state),
    )
    rows = Batch.concat(
        [replace(part.encoding.decode(part.rows), index=index) for part, index in zip(parts, indices, strict=True)]
    )
    merged = finish(rows, encoding, first.objective, settings, input_rows, {"merged": len(parts), "positions": length})
    inherited = (shortfall for part in parts if part.solution is not None for shortfall in part.shortfalls)
    shortfalls = (*merged.shortfalls, *(f"in a merged coreset, {shortfall}" for shortfall in dict.fromkeys(inherited)))
    return warn_of_shortfalls(replace(merged, passes=max(part.passes for part in parts), shortfalls=shortfalls))


def _check_alike(parts: Sequence[Any]) -> None:
    if not parts:
        raise InputError("there are no coresets to merge")
    for part in parts:
        if not isinstance(part, Coreset):
            raise InputError(f"merge takes coresets or their paths, got a {type(part).__name__}")
    first = _nature(parts[0])
    for number, part in enumerate(parts[1:], 2):
        if found := list(differences(first, _nature(part), "")):
            raise InputError(f"coreset {number} has another problem or target than the first: {'; '.join(found[:5])}")


def _nature(coreset: Coreset) -> dict[str, Any]:
    target = coreset.encoding.spec.meaning()["target"]
    text = None if coreset.y is None else isinstance(coreset.y[0], str)
    return {"problem": coreset.objective.describe(), "target": target, "target is text": text}


def _place_end_to_end(parts: Sequence[Coreset]) -> tuple[list[Array], int]:
    for (one, first), (other, second) in combinations(enumerate(parts, 1), 2):
        if np.array_equal(first.weights, second.weights) and first.to_frame().equals(second.to_frame()):
            raise InputError(f"coresets {one} and {other} are the same, so their rows would count twice")
    lengths = np.array([part.provenance.get("positions", part.input_rows) for part in parts])
    return [part.indices + start for part, start in zip(parts, lengths.cumsum() - lengths, strict=True)], int(
        lengths.sum()
    )
