"""A `Problem` on some rows as a function of a vector, and its derivatives along the columns of a frame.

Steps along a query's own entries lose most digits when columns are unscaled, offset or collinear. A frame is whitened:
a unit step along any of its columns changes a typical row's loss by about its own size.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dask_coreset.core.batch import Array, Query
from dask_coreset.core.weights import weighted_mean
from dask_coreset.problems.custom.calls import Calls, penalty_of
from dask_coreset.problems.custom.layout import unflatten

STEP = 3e-5  # of central differences, along a frame: it balances their truncation and their rounding
_PROBE = 1e-2  # the relative change in the losses by which an entry's scale is found


@dataclass(frozen=True, eq=False)
class Surface:
    calls: Calls
    like: Query  # lends its layout

    def losses(self, point: Array) -> Array:
        return self.calls.losses(unflatten(point, self.like))

    def penalty(self, point: Array) -> float:
        """Per unit of weight."""
        return penalty_of(self.calls.problem, unflatten(point, self.like)) / self.calls.weights.sum()

    def value(self, point: Array) -> float:
        """The objective per unit of weight; infinite outside the loss's domain."""
        with np.errstate(all="ignore"):
            value = float(self.calls.weights @ self.losses(point) / self.calls.weights.sum()) + self.penalty(point)
        return value if np.isfinite(value) else np.inf

    def unit(self, point: Array) -> float:
        """The size of a typical loss."""
        return weighted_mean(np.abs(self.losses(point)), self.calls.weights)

    def slopes(self, point: Array, frame: Array) -> Array:
        """Rows x directions: the derivatives of the losses."""
        if self.calls.problem.gradient is None:
            return self.differences(point, frame)
        return _finite(self.calls.gradients(unflatten(point, self.like), len(point))) @ frame

    def differences(self, point: Array, frame: Array, step: float = STEP) -> Array:
        slopes = np.empty((frame.shape[1], len(self.calls.weights)))
        with np.errstate(all="ignore"):
            for row, move in zip(slopes, step * frame.T, strict=True):
                np.subtract(self.losses(point + move), self.losses(point - move), out=row)
            slopes /= 2 * step
        return _finite(slopes.T)

    def gradient(self, point: Array, frame: Array, slopes: Array | None = None) -> Array:
        """The derivatives of `value`."""
        weights = self.calls.weights
        gradient = weights @ (self.slopes(point, frame) if slopes is None else slopes) / weights.sum()
        if self.calls.problem.penalty is not None:
            changes = [self.penalty(point + move) - self.penalty(point - move) for move in STEP * frame.T]
            gradient += _finite(np.array(changes)) / (2 * STEP)
        return gradient

    def is_piecewise_linear(self, point: Array, move: Array) -> bool:
        """Whether most rows' losses do not bend at all over a short way along `move`."""
        with np.errstate(all="ignore"):
            first, middle, last = (self.losses(point + step * move) for step in (1e-3, 2e-3, 3e-3))
            return bool(np.mean(np.abs(first + last - 2 * middle) <= 1e-9 * np.abs(last - first)) > 0.9)

    def frame(self, point: Array) -> tuple[Array, Array]:
        """Parameters x directions that whiten the slopes, least penalized first, and the slopes along them."""
        unit = self.unit(point)
        scales, bends = self.scales(point)
        rooted_share = np.sqrt(self.calls.weights / self.calls.weights.sum())[:, None] / unit
        frame = np.diag(scales)
        for again in (False, True):
            slopes = self.slopes(point, frame)
            rooted, held = slopes * rooted_share, (bends / scales)[:, None] * frame
            squares, directions = np.linalg.eigh(rooted.T @ rooted + held.T @ held)
            spreads = np.sqrt(np.maximum(squares, 0))
            # Differences cannot tell a faint direction from a void one until it is stretched and measured again.
            stretch = directions / (np.where(spreads < 1e-6, 1e4, spreads) if again else np.maximum(spreads, 1e-4))
            frame, slopes, held = frame @ stretch, slopes @ stretch, held @ stretch
            if spreads[0] > 1e-4:
                break
        order = np.linalg.eigh(held.T @ held)[1] if bends.any() and spreads[0] >= 1e-6 else np.eye(len(point))[::-1]
        return frame @ order, slopes @ order

    def scales(self, point: Array) -> tuple[Array, Array]:
        """Each entry's step that changes the losses by their own size, and the root of the penalty's bend over it."""
        share = self.calls.weights / self.calls.weights.sum()
        losses, penalty, unit = self.losses(point), self.penalty(point), self.unit(point)
        scales, bends = np.maximum(np.abs(point), 1.0), np.zeros(len(point))
        for entry, axis in enumerate(np.eye(len(point))):
            scale = scales[entry]
            for _ in range(12):
                up, down = point + _PROBE * scale * axis, point - _PROBE * scale * axis
                with np.errstate(all="ignore"):
                    rise, fall = (self.losses(up) - losses) / unit, (self.losses(down) - losses) / unit
                    bend = np.sqrt(abs(self.penalty(up) + self.penalty(down) - 2 * penalty) / unit) / _PROBE
                    slope, curve = share @ np.square(rise - fall) / 4, share @ np.abs(rise + fall)
                    reach = np.sqrt(slope + curve) / _PROBE + bend
                if reach == 0 and scale > 1e12:  # the entry has no effect here
                    break
                if 0.3 < reach < 3:
                    scales[entry], bends[entry] = scale, bend
                    break
                scale *= np.clip(1 / max(reach, 1e-300), 1e-3, 1e6) if np.isfinite(reach) else 1e-3
        return scales, bends


def _finite(slopes: Array) -> Array:
    """A row whose loss ends within a step of the query, as at the edge of its domain, counts as flat."""
    finite = np.isfinite(slopes)
    return slopes if finite.all() else np.where(finite, slopes, 0.0)
