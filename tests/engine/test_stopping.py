import pytest

from dask_coreset.methods.calibrated.stopping import Policy, Reason, RoundResult, decide
from dask_coreset.problems.base import LOCAL, SMOOTH

FIRST = RoundResult(1.01, 1.0, 1e-4)


@pytest.mark.parametrize(
    ("history", "changes", "reason", "takes_step", "error"),
    [
        ([RoundResult(1.01, 1.0, 1e-7)], {}, Reason.CONVERGED, True, 1e-7),
        ([FIRST], {}, Reason.STEP, True, 1e-4),
        ([FIRST], {"max_rounds": 1}, Reason.ROUND_LIMIT, True, 1e-4),
        ([FIRST], {"asked_to_stop": True}, Reason.ASKED, True, 1e-4),
        # A step that is as uncertain as it is long is measured next, and is not returned unmeasured.
        ([RoundResult(1.01, 1.0, 0.01)], {}, Reason.STEP, False, 0.02),
        ([RoundResult(1.01, 1.0, 0.01)], {"max_rounds": 1}, Reason.ROUND_LIMIT, False, 0.02),
        # A small estimate does not hide a rise of the measured objective.
        ([FIRST, RoundResult(1.5, 1.5, 1e-9)], {}, Reason.RETREAT, False, 0.0101),
        ([FIRST, RoundResult(1.5, 1.0, 1e-7)], {}, Reason.STEP, True, 5e-4),
        ([RoundResult(1.0, 0.99, 1e-7), RoundResult(1 - 5e-7, 0.99, 1e-7)], {}, Reason.CONVERGED, True, 5e-7),
        # The first step left ten times what it promised, and the second is taken to do the same.
        ([FIRST, RoundResult(1.001, 1.0, 5e-7)], {}, Reason.STEP, True, 5e-6),
        ([FIRST, *[RoundResult(1.5, 1.4, 0.1)] * 3], {}, Reason.STALLED, False, 0.0101),
        ([RoundResult(1.0, 0.9999, 1e-4), RoundResult(1.00001, 1.0000001, 1e-7)], {}, Reason.CONVERGED, False, 2e-7),
        ([RoundResult(1.01, 1.0, 2e-4, floor=1e-4)], {}, Reason.POOL_TOO_SMALL, True, 2e-4),
        ([RoundResult(1.01, 1.0, None)], {}, Reason.STEP, False, None),
        ([RoundResult(1.01, 1.0, None), RoundResult(1.0, 1.0, None)], {}, Reason.NO_ESTIMATE, False, None),
    ],
)
def test_decisions(history, changes, reason, takes_step, error):
    decision = decide(history, Policy(**{"tolerance": 1e-6, "unit": 1.0, "max_rounds": 8, **changes}))
    assert (decision.reason, decision.takes_step) == (reason, takes_step)
    assert decision.error == pytest.approx(error)
    assert history[decision.best_round].measured == min(result.measured for result in history)


def test_the_default_tolerance_tightens_with_the_rows_unless_there_are_local_optima():
    assert SMOOTH.on(10**8, 30) == pytest.approx(SMOOTH.on(10**6, 30) / 100)
    assert SMOOTH.on(1000, 30) == SMOOTH.excess
    assert LOCAL.on(10**8, 30) == LOCAL.excess
