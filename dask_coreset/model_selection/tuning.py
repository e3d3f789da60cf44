"""The passes and fits of a search."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from dask_coreset import runtime
from dask_coreset.core.batch import Array, Batch, Query
from dask_coreset.core.errors import BadRowError, InputError, warn_of_shortfalls
from dask_coreset.core.facts import Facts
from dask_coreset.core.randomness import keyed_rng
from dask_coreset.core.settings import Settings
from dask_coreset.core.steps import Done, Pass, Progress, Step
from dask_coreset.data import DataSource
from dask_coreset.methods.calibrated.pooling import Totals
from dask_coreset.methods.labels import label_codes
from dask_coreset.methods.plan import begin
from dask_coreset.methods.sampled.growing import grow_coreset
from dask_coreset.methods.sizing import choose_size, sample_size
from dask_coreset.methods.survey import Survey, survey
from dask_coreset.model_selection import scoring
from dask_coreset.model_selection.anchors import Pilot, can_follow
from dask_coreset.model_selection.folds import ChunkLabels, Folds, ListedFolds, RankedFolds, with_labels
from dask_coreset.model_selection.pools import FoldScan, Pools
from dask_coreset.problems.base import Objective
from dask_coreset.problems.capabilities import search
from dask_coreset.results import Coreset

# From the number of rows, their targets and their groups, to pairs of training and test positions.
Splitter = Callable[[int, Array | None, Array | None], Any]


@dataclass(eq=False)
class CandidateFit:
    """One candidate on one split."""

    model: Any = None  # kept only while its predictions are still to be counted
    solution: Query = None  # kept if it could serve as an anchor
    scores: dict[str, float] = field(default_factory=dict)
    fit_time: float = 0.0
    score_time: float = 0.0
    failure: Exception | None = None


@dataclass(frozen=True, eq=False)
class Tuning:
    """Data that has been surveyed and pooled, fold by fold, for a grid of objectives."""

    run: Callable[[Step], Any]
    client: Any
    settings: Settings
    found: Survey
    objectives: Sequence[Objective]  # unbound
    pilot: Pilot
    scan: FoldScan
    atoms: Mapping[int, Totals]

    @classmethod
    def start(
        cls,
        source: DataSource,
        objectives: Sequence[Objective],
        settings: Settings,
        cv: int | Splitter,
        *,
        group_column: str | None,
        client: Any,
        progress: Callable[[Progress], None] | None,
    ) -> Tuning:
        run = partial(runtime.run, source, client=client, progress=progress)
        classifies = objectives[0].classifies
        rows = sample_size(objectives[0], settings)
        first = survey(source, _keep, classifies=classifies, sample_rows=rows, seed=settings.seed)
        first = with_labels(first, classifies=classifies, keep_targets=callable(cv), group_column=group_column)
        (found, sample), listings = run(first)
        folds = _folds(cv, found, listings)
        try:
            with runtime.single_threaded():
                bound = [objective.bind(found.facts, sample) for objective in objectives]
                pilot = Pilot.fit(bound, sample, settings.seed)
        except BadRowError as error:
            raise source.locate(error) from None
        settings = replace(settings, size=max(choose_size(each, settings.size, found.present) for each in bound))
        scan = FoldScan.plan(found, folds, pilot, settings)
        return cls(run, client, settings, found, objectives, pilot, scan, run(Pass("folds", scan, Done)))

    def trials(self, scorers: Mapping[str, Any]) -> list[list[CandidateFit]]:
        """Splits x candidates."""
        sampled = self.scan.total_weight is not None
        # Pools of every row give exact scores already, and a model that is not built in may be slow to predict.
        counted = self._countable(scorers) if sampled and self.scan.pools.anchored else {}
        pooled = {name: scorer for name, scorer in scorers.items() if name not in counted}
        trials = self._fit(pooled, bool(counted))
        solved = [(at, own.solution) for split in trials for at, own in enumerate(split) if own.solution is not None]
        with runtime.single_threaded():
            revised = self.pilot.revise(solved, self.settings.seed) if sampled else None
        if revised is not None:
            scan = replace(self.scan, pools=replace(self.scan.pools, objective=revised[0], expansion=revised[1]))
            again = replace(self, scan=scan, atoms=self.run(Pass("folds again", scan, Done)))
            trials = again._fit(pooled, bool(counted))
        for response in dict.fromkeys(counted.values()):
            self._count(trials, response, {name: scorers[name] for name in counted if counted[name] == response})
        return trials

    def coreset(self, candidate: int) -> Coreset:
        """A build for one candidate on all the rows, which starts from the folds' pools instead of a survey."""
        with runtime.single_threaded():
            pool = self.scan.pools.training(self._sides(self.scan.folds.everything, "there are no"))
            step = begin(self.objectives[candidate], self.settings, self.found, pool)
        return warn_of_shortfalls(Coreset.of(self.run(step)))

    def _fit(self, scorers: Mapping[str, Any], keep_models: bool) -> list[list[CandidateFit]]:
        task = _SplitTask(self.scan.pools, self.objectives, self.settings, scorers, keep_models)
        splits = (
            (at, self._sides(train, f"split {at} has no training"), self._sides(test, f"split {at} has no test"))
            for at, (train, test) in enumerate(zip(self.scan.folds.train, self.scan.folds.test, strict=True))
        )
        # Estimators swap the process's warning filters as they fit, and on several threads restore the wrong ones.
        with warnings.catch_warnings():
            return list(runtime.map_tasks(task, splits, client=self.client))

    def _sides(self, mask: Array, complaint: str) -> list[Totals]:
        sides = [self.atoms[atom] for atom in np.flatnonzero(mask).tolist() if atom in self.atoms]
        if not sides:
            raise InputError(f"{complaint} rows of positive weight")
        return sides

    def _countable(self, scorers: Mapping[str, Any]) -> dict[str, str]:
        """The scorers that a pass of counting can serve, each with the models' method that it needs."""
        if self.found.view.classes is None:
            return {}
        classes = len(self.found.view.classes)
        room = scoring.MAX_CELLS // (len(self.scan.folds.test) * len(self.objectives) * classes)
        responses = {name: scoring.counted_response(scorer, classes) for name, scorer in scorers.items()}
        return {name: each for name, each in responses.items() if each and scoring.outcome_count(each, classes) <= room}

    def _count(self, trials: list[list[CandidateFit]], response: str, scorers: Mapping[str, Any]) -> None:
        view, start = self.found.view, time.perf_counter()
        assert view.classes is not None
        sample = self.pilot.sample.X[:: 1 + len(self.pilot.sample) // 1000]
        predictor = partial(scoring.outcomes_of, response=response, classes=view.classes, sample=sample)
        predictors = [[None if trial.failure else predictor(trial.model) for trial in split] for split in trials]
        shape = (len(view.classes), scoring.outcome_count(response, len(view.classes)))
        counts = self.run(Pass("scores", scoring.CountScan(view, self.scan.folds, predictors, shape), Done))
        seconds = (time.perf_counter() - start) / (len(trials) * len(self.objectives))
        for split, of_split in zip(trials, counts, strict=True):
            for trial, own in zip(split, of_split, strict=True):
                if trial.failure is None:
                    trial.score_time += seconds
                    for name, scorer in scorers.items():
                        trial.scores[name] = scoring.counted_score(scorer, response, own, view.classes)


def _keep(found: Survey, sample: Batch) -> Step:
    return Done((found, sample))


def _folds(cv: int | Splitter, found: Survey, listings: Sequence[ChunkLabels]) -> Folds:
    if not callable(cv):
        return RankedFolds.of(cv, found, listings)
    y, groups = ([getattr(listing, name) for listing in listings] for name in ("y", "groups"))
    gathered = [None if any(part is None for part in parts) else np.concatenate(parts) for parts in (y, groups)]
    if found.view.classes is not None and gathered[0] is not None:  # chunks may print one class in several ways
        gathered[0] = found.view.classes[label_codes(gathered[0], found.view.classes)]
    return ListedFolds.of(cv(int(found.chunk_rows.sum()), *gathered), found.chunk_rows)


@dataclass(frozen=True, eq=False)
class _SplitTask:
    """Fits every candidate to one split's training side, and scores it on the test side's pool."""

    pools: Pools
    objectives: Sequence[Objective]
    settings: Settings
    scorers: Mapping[str, Any]
    keep_models: bool

    def __call__(self, split: tuple[int, Sequence[Totals], Sequence[Totals]]) -> list[CandidateFit]:
        number, train, test = split
        rng = keyed_rng(self.settings.seed, "split", number)
        pool, facts = self._training_pool(train)
        every_class = len(facts.masses) == len(self.pools.objective.facts.masses)
        held_out = self.pools.test(test) if self.scorers else None
        trials, previous, solution, coreset = [], None, None, None
        for unbound in self.objectives:
            trials.append(trial := CandidateFit())
            start = time.perf_counter()
            try:
                objective = unbound.bind(facts)
                if objective.traits.parameters:
                    # Our own solvers take less time on the pool than its reduction would.
                    rows = pool
                    solution = search(objective, rows, rng, solution if can_follow(previous, objective) else None)
                    trial.solution = solution if every_class else None
                else:
                    rows = coreset = coreset or self._coreset(objective, pool, rng)
                    solution = objective.solve(rows, rng)
                previous, model = objective, objective.model(rows, solution)
                trial.model, trial.fit_time = model if self.keep_models else None, time.perf_counter() - start
                for name, scorer in self.scorers.items():
                    assert held_out is not None
                    trial.scores[name] = scoring.pool_score(scorer, model, held_out, rng)
                trial.score_time = time.perf_counter() - start - trial.fit_time
            except Exception as error:  # `error_score` decides what becomes of it
                trial.failure, previous = error, None
        return trials

    def _training_pool(self, train: Sequence[Totals]) -> tuple[Batch, Facts]:
        """The pool, and the facts of the training side alone, which may lack a class."""
        rows, view, whole = replace(self.pools.training(train), table=None), self.pools.view, self.pools.objective.facts
        masses = np.sum([side.masses for side in train], axis=0)
        if view.classes is None or rows.y is None:
            return rows, Facts(view.encoding.width, masses)
        present = np.flatnonzero(masses)
        counts = None if whole.counts is None else (whole.counts * masses / whole.masses)[present]
        facts = Facts(view.encoding.width, masses[present], view.classes[present], counts)
        return replace(rows, y=np.searchsorted(present, rows.y)), facts

    def _coreset(self, objective: Objective, pool: Batch, rng: np.random.Generator) -> Batch:
        """The rows that all candidates without a gradient share. The grid's middle one chooses them, if it can."""
        if len(pool) <= self.settings.size:
            return pool
        others = [
            each for each in (each.bind(objective.facts) for each in self.objectives) if not each.traits.parameters
        ]
        grow = partial(grow_coreset, pool=pool, size=self.settings.size, kept=np.zeros(len(pool), bool), rng=rng)
        with suppress(InputError):
            return grow(others[len(others) // 2])[0]
        return grow(objective)[0]
