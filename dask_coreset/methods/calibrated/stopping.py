"""When the rounds end, and with which query. It depends on nothing but the numbers that they gave."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

_PATIENCE = 3  # rounds without a gain


@dataclass(frozen=True)
class RoundResult:
    """A query that a pass measured, and the step from it that the pool proposed."""

    measured: float  # the objective on all rows at the query
    predicted: float  # and, by estimate, at the end of the step
    error: float | None  # the estimated excess there; None if there is no gradient to estimate it from
    floor: float = 0.0  # the part of `error` that further rounds would leave, as no pass adds up what causes it


@dataclass(frozen=True)
class Policy:
    tolerance: float  # an excess
    unit: float  # the difference of objectives that is an excess of 1
    max_rounds: int
    asked_to_stop: bool = False


class Reason(Enum):
    """Those that end the rounds have words for the user."""

    STEP = None
    RETREAT = False  # go back towards the best query, as the last step overshot and the next is no better founded
    CONVERGED = "reached its tolerance"
    NO_ESTIMATE = "measured its solution, but has no gradient to estimate an error from"
    POOL_TOO_SMALL = "gained all that its pool allows"
    STALLED = "stopped gaining"
    ASKED = "was stopped by `stop`"
    ROUND_LIMIT = "stopped at the limit of {rounds} rounds"


@dataclass(frozen=True)
class Decision:
    reason: Reason
    takes_step: bool  # whether the best model is at the end of the last step, or else the best measured query
    best_round: int  # the position of that query in the history
    error: float | None  # of the best model


def decide(history: Sequence[RoundResult], policy: Policy) -> Decision:
    """A step is taken only if it is expected to end below all that was measured, by a margin that covers its error."""
    last, at = history[-1], min(range(len(history)), key=lambda number: history[number].measured)
    best = history[at]
    gain = (best.measured - last.predicted) / policy.unit
    error, vouched = None, False
    if last.error is not None and best.error is not None:
        expected = _adjusted_error(history, last.error, policy.unit)
        vouched = gain >= -1e-13 and expected <= max(policy.tolerance, gain / 2)
        own = abs(best.measured - best.predicted) / policy.unit + best.error
        error = expected if vouched else min(own, abs(gain) + expected)
    earlier = min((each.measured for each in history[:-_PATIENCE]), default=float("inf"))

    if error is not None and error <= policy.tolerance:
        reason = Reason.CONVERGED
    elif error is None and len(history) > 1:
        reason = Reason.NO_ESTIMATE
    elif last.floor > policy.tolerance and error is not None and error <= 3 * last.floor:
        reason = Reason.POOL_TOO_SMALL
    elif policy.asked_to_stop:
        reason = Reason.ASKED
    elif len(history) >= policy.max_rounds:
        reason = Reason.ROUND_LIMIT
    elif (earlier - best.measured) / policy.unit <= policy.tolerance:
        reason = Reason.STALLED
    else:
        reason = Reason.STEP if vouched or best is last else Reason.RETREAT
    return Decision(reason, vouched, at, error)


def _adjusted_error(history: Sequence[RoundResult], error: float, unit: float) -> float:
    """The last step's gain shows what the step before had left. If that was understated, so is this one's, as much."""
    if len(history) < 2 or not (promised := history[-2].error):
        return error
    gain, before = (
        (history[-1].measured - history[-1].predicted) / unit,
        (history[-2].measured - history[-1].measured) / unit,
    )
    # Where centres drift, each pool promises more than the last step was measured to gain.
    return max(error, min(error * gain / promised, gain, before if before > 0 else gain))
