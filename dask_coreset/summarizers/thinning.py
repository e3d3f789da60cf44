"""Fewer rows with the same totals: drop some, calibrate the rest, and repeat."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dask_coreset.core.batch import Array, Matrix
from dask_coreset.core.linalg import dense, take_rows
from dask_coreset.summarizers.calibration import Calibration, calibrate
from dask_coreset.summarizers.caratheodory import caratheodory

_PIN_FLOOR = 0.25  # the share of its weight that a pinned row is sure to keep
_GREED = 4.0
_STRIDE = 0.85
_DRAWS = 3


@dataclass(frozen=True, eq=False)
class Thinned:
    rows: Array
    weights: Array
    matched: int  # how many of the leading hard columns keep their totals


def thin(
    columns: Matrix,
    weights: Array,
    size: int,
    rng: np.random.Generator,
    *,
    noise: Array,
    scores: Array,
    pinned: Array,
    avoided: Array | None = None,
) -> Thinned:
    """At most `size` rows whose weighted column totals are those of all the rows.

    `noise` says for each column how much error is tolerable, as the variance that one row could add to it. Hard
    columns have none, and come in order of importance. `scores` says how much a unit of each row's
    weight matters to whatever the columns leave out. `pinned` rows stay, and `avoided` ones go if they can.
    """
    total = weights.sum()
    shares = weights / total
    goal = _Goal(columns, shares @ columns, noise, scores, np.where(pinned, _PIN_FLOOR * shares, 0.0))
    stage = _Stage(np.arange(len(shares)), shares)
    while len(stage.rows) > size and (following := goal.advance(stage, size, avoided, rng)):
        stage = following
    if len(stage.rows) > size:
        hard = dense(take_rows(columns, stage.rows))[:, noise == 0]
        return _finish(hard, stage.rows, stage.weights * total, pinned[stage.rows], size, rng)
    return Thinned(stage.rows, stage.weights * total, goal.hard)


@dataclass(frozen=True, eq=False)
class _Stage:
    rows: Array
    weights: Array
    misfit: float = 0.0  # the soft columns' mean squared error, in units of what is tolerable
    freedom: Array | None = None
    calibration: Calibration | None = None


@dataclass(frozen=True, eq=False)
class _Goal:
    columns: Matrix
    targets: Array
    noise: Array
    scores: Array
    floor: Array

    @property
    def hard(self) -> int:
        return int(np.count_nonzero(self.noise == 0))

    def advance(self, stage: _Stage, size: int, avoided: Array | None, rng: np.random.Generator) -> _Stage | None:
        """A stage with fewer rows, or None if random ones no longer meet the hard totals."""
        rows, width = len(stage.rows), len(self.noise)
        if self.hard == width:  # with no soft columns to choose rows by, Caratheodory's steps soon finish sooner
            count = max(size, 4 * width)
            if count > size and rows <= 3 * count:
                return None
        else:
            # Long strides while rows far outnumber the columns, short ones after that.
            stride = 8 * width if rows > 16 * width else rows * (0.5 if rows > 3 * width else _STRIDE)
            count = max(size, int(stride), int(1.2 * self.hard))
        value = self._value(stage, with_leverage=count < 4 * width)
        best = None
        for draw in range(_DRAWS):
            if count >= rows:
                break
            # Chance keeps unseen totals unbiased; near the end the soft columns know better which rows to keep.
            greed = _GREED if self.hard < width and count < 3 * width else 1.0
            wanted = (
                value if avoided is None or draw == _DRAWS - 1 else np.where(avoided[stage.rows], 1e-6 * value, value)
            )
            kept, chance = _draw(wanted, self.floor[stage.rows] > 0, count, greed, rng)
            found = self._calibrated(stage.rows[kept], stage.weights[kept] / chance)
            if found is not None and (best is None or found.misfit < best.misfit):
                best = found
            if best is not None and best.misfit <= 4 * stage.misfit + 1 / count:
                break
            # The draw lost rows that carry a column between them, so the next one is warier.
            value = self._value(stage, with_leverage=True) if not draw and count >= 4 * width else value
            count = count if best is not None and not draw else max(count, int(np.sqrt(count * rows)))
        return best

    def _value(self, stage: _Stage, with_leverage: bool) -> Array:
        """How much each row is worth keeping."""
        value = stage.weights * self.scores[stage.rows]
        if not with_leverage:
            return value
        known = stage if stage.calibration is not None else self._calibrated(stage.rows, stage.weights)
        if known is None or known.calibration is None or known.freedom is None or len(known.rows) < len(value):
            return value
        leverages = known.calibration.leverages(take_rows(self.columns, stage.rows), known.freedom)
        return (value / value.sum() + leverages / leverages.sum()) / (1.001 - leverages)

    def _calibrated(self, rows: Array, weights: Array) -> _Stage | None:
        weights = weights / weights.sum()
        freedom = weights / self.scores[rows]
        freedom /= freedom.sum()
        columns = take_rows(self.columns, rows)
        fit = calibrate(
            columns, weights, self.targets, freedom=freedom, floor=self.floor[rows], softness=self.noise / len(rows)
        )
        if not fit.met:
            return None
        soft = self.noise > 0
        errors = (fit.weights @ columns - self.targets)[soft]
        alive = fit.weights > 0
        return _Stage(rows[alive], fit.weights[alive], float(errors @ (errors / self.noise[soft])), freedom[alive], fit)


def _draw(value: Array, certain: Array, count: int, greed: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """`count` rows with chances in proportion to value (Pareto sampling), and those chances."""
    value = np.where(certain, np.inf, np.maximum(value, 1e-300))
    level = np.min(np.sort(value).cumsum()[-count:] / np.arange(1, count + 1))
    chance = np.where(certain, 1.0, np.minimum(np.where(certain, 0, value) / level, 1.0))
    odds = np.log(np.maximum(chance, 1e-300)) - np.log(np.maximum(1 - chance, 1e-300))
    keys = greed * odds + rng.logistic(size=len(value))
    kept = np.sort(np.argpartition(-keys, count - 1)[:count])
    return kept, np.maximum(chance[kept], 1e-3 * chance[kept].mean())


def _finish(hard: Array, rows: Array, weights: Array, pinned: Array, size: int, rng: np.random.Generator) -> Thinned:
    """Caratheodory's steps, which cannot fail, on as many hard columns as there is room for."""
    loose, room = np.flatnonzero(~pinned), size - int(pinned.sum())
    matched = hard.shape[1]
    kept, new = caratheodory(hard[loose], weights[loose], room, rng)
    if len(kept) > room:
        matched = room
        again, new = caratheodory(hard[loose[kept], :matched], new, room, rng)
        kept = kept[again]
    weights = np.where(pinned, weights, 0.0)
    weights[loose[kept]] = new
    return Thinned(rows[weights > 0], weights[weights > 0], matched)
