"""One read in place of two: a few chunks give the first query, and the survey and the first round share a pass.

That round counts only if the survey finds the classes and the columns that those chunks showed. If it does not, or if
the round is not enough, the build goes on as any other.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dask_coreset.core.batch import Batch
from dask_coreset.core.errors import InputError
from dask_coreset.core.settings import Settings
from dask_coreset.core.steps import Chunk, Pass, Step
from dask_coreset.data import DataSource
from dask_coreset.data.features import TableEncoding
from dask_coreset.methods.calibrated.pooling import PoolScan, Totals
from dask_coreset.methods.survey import Census, Survey, SurveyScan, View, findings, survey_pass
from dask_coreset.problems.base import SMOOTH, Objective
from dask_coreset.problems.estimator.pipeline import PipelineObjective

LEAST_ROWS = 4_000_000  # below which a read costs too little to be worth saving
LEAST_CHUNKS = 32
_MOST_CHUNKS = 8
_LEAST_CATEGORY_ROWS = 20  # where the preview has a rarer category, the rest is likely to have one that it lacks

Begin = Callable[..., Step]


def can_preview(source: DataSource, objective: Objective, settings: Settings) -> bool:
    """Whether chunks can be read on their own, and a row's loss needs no statistic of all the rows."""
    large = (source.rows or 0) >= LEAST_ROWS and len(source.parts) >= LEAST_CHUNKS and not source.graph
    balances = isinstance(getattr(getattr(objective, "estimator", None), "class_weight", None), str)
    learns = balances or source.spec.standardize or isinstance(objective, PipelineObjective)
    smooth = objective.traits.convex and objective.traits.tolerance == SMOOTH
    return settings.method == "calibrated" and large and smooth and not learns


def preview(source: DataSource, scan: SurveyScan, begin: Begin) -> Pass:
    """A survey of at most an eighth of the chunks, spread evenly."""
    count = min(_MOST_CHUNKS, len(source.parts) // 8)
    chunks = frozenset(((np.arange(count) + 0.5) * len(source.parts) / count).astype(int).tolist())
    few = replace(scan, total_rows=sum(source.parts[chunk].rows or 0 for chunk in chunks))
    return Pass("preview", few, partial(_after_preview, scan, source.no_rows, begin), chunks=chunks)


@dataclass(frozen=True, eq=False)
class _SurveyAndRound:
    survey: SurveyScan
    round: PoolScan

    def summarize(self, chunk: Chunk) -> tuple[Census, Totals | None]:
        census = self.survey.summarize(chunk)
        with suppress(InputError):  # such as a class that the preview lacked; a real fault comes up again
            return census, self.round.summarize(chunk)
        chunk.losses.write(0, np.full((len(chunk.batch), 1), np.nan, np.float32))
        return census, None

    def merge(self, summaries: Sequence[tuple[Census, Totals | None]]) -> tuple[Census, Totals | None]:
        rounds = [totals for _, totals in summaries if totals is not None]
        whole = len(rounds) == len(summaries)
        return self.survey.merge([census for census, _ in summaries]), self.round.merge(rounds) if whole else None


def _after_preview(scan: SurveyScan, no_rows: str, begin: Begin, census: Census) -> Step:
    with suppress(InputError):  # what is wrong with these few chunks may not be wrong with all
        found, sample = findings(scan, no_rows, census)
        if _needs_no_statistics(found):
            factor, facts = (scan.total_rows or 0) / found.chunk_rows.sum(), found.facts
            found = replace(
                found, facts=replace(facts, masses=factor * facts.masses), present=int(factor * found.present)
            )
            first = begin(found, sample.with_weights(factor * sample.weights))
            assert isinstance(first, Pass) and isinstance(first.scan, PoolScan)
            both = _SurveyAndRound(scan, first.scan)
            return Pass("survey and round 1", both, partial(_after_both, both, no_rows, begin), first.columns)
    return survey_pass(scan, no_rows, begin)


def _needs_no_statistics(found: Survey) -> bool:
    encoding = found.view.encoding
    if not isinstance(encoding, TableEncoding):
        return encoding.profile is None
    rarest = min(filter(None, encoding.category_shares.values()), default=1.0) * found.present
    return rarest >= _LEAST_CATEGORY_ROWS and not any(number.gaps for number in encoding.numbers)


def _after_both(scan: _SurveyAndRound, no_rows: str, begin: Begin, summary: tuple[Census, Totals | None]) -> Step:
    census, totals = summary

    def go_on(found: Survey, sample: Batch) -> Step:
        if totals is None or found.passes > 1 or not _alike(scan.round.view, found.view):
            return begin(found, sample)
        return begin(replace(found, passes=0), sample, (scan.round.expansion, totals))

    return survey_pass(scan.survey, no_rows, go_on).then(census)


def _alike(guessed: View, found: View) -> bool:
    names = [(view.encoding.width, view.encoding.feature_names) for view in (guessed, found)]
    return names[0] == names[1] and np.array_equal(np.asarray(guessed.classes), np.asarray(found.classes))
