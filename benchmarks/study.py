"""The AutoCoreset paper's study: ten problems on public data, sizes 50 to 300, 16 trials.

    python benchmarks/study.py DATA CACHE                  # run what CACHE lacks, then write the plots and tables
    python benchmarks/study.py DATA CACHE --methods osmac  # one method; delete its file in CACHE to run it again

DATA holds the Parquet files named in CASES. CACHE gets one line of JSON for each finished trial.
"""

import json
import time
from functools import cached_property
from itertools import product
from pathlib import Path

import baselines
import numpy as np
import pandas as pd
import study_page
from common import arguments
from sklearn.cluster import KMeans
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

import dask_coreset as dc
from dask_coreset.core.batch import Batch
from dask_coreset.core.settings import METHODS
from dask_coreset.evaluation.baselines import stratified_sample
from dask_coreset.problems.capabilities import sample_fits

SIZES = (50, 100, 200, 300)
TRIALS = 16
CLASSIFIERS = ("logistic", "svm")

# name: (target column, columns to drop, clusters); a name is the file's stem and the problem.
CASES = {
    **{f"{file}-{problem}": ("target", [], 0) for problem in CLASSIFIERS for file in ("credit", "codrna", "htru2")},
    "accelerometer-linear": ("z", [], 0),
    "casp-linear": ("target", [], 0),
    "htru2-kmeans": (None, ["target"], 5),
    "energy-kmeans": (None, ["target", "cooling_load"], 2),
}

# name: the problems that it is made for, or None for all.
BASELINES = {
    "uniform_sample": None,
    "stratified": None,
    "leverage": (*CLASSIFIERS, "linear"),
    "lewis": CLASSIFIERS,
    "osmac": ("logistic",),
    "bicriteria": ("kmeans",),
}
STUDIED = (*BASELINES, "median_of_means", "sensitivity", "caratheodory", "calibrated")


class Case:
    """Standardized features, split 80:20 into the rows to summarize and test rows."""

    def __init__(self, name, folder):
        file, self.problem = name.split("-")
        target, dropped, self.clusters = CASES[name]
        table = pd.read_parquet(Path(folder) / f"{file}.parquet").drop(columns=dropped)
        y = table.pop(target).to_numpy(float) if target else None
        if self.problem in CLASSIFIERS:
            y = (y == y.max()).astype(np.intp)
        train, test = train_test_split(np.arange(len(table)), test_size=0.2, random_state=0)
        X = table.to_numpy(float)
        rows = Batch.of(StandardScaler().fit(X[train]).transform(X), y)
        self.train, self.test = rows.take(train), rows.take(test)
        self.estimator = KMeans(self.clusters, n_init=10) if self.clusters else self.problem
        self.objective = self.build("uniform", 100, 0, max_rounds=1).objective

    def build(self, method, size, seed, **options):
        X, y = self.train.X, self.train.y
        return dc.build(X, y, problem=self.estimator, method=method, size=size, random_state=seed, **options)

    @cached_property
    def optimum(self):
        fits = [self.objective.solve(self.train, np.random.default_rng(seed)) for seed in range(self.clusters or 1)]
        return min(fits, key=self.value)

    def value(self, query):
        return self.objective.value(self.train, query)

    @cached_property
    def unseen(self):
        queries = sample_fits(self.objective, self.train, 30, np.random.default_rng(2**40))
        return queries, self.objective.losses(self.train, queries).sum(axis=0)

    @cached_property
    def fixed_scores(self):
        scores = {"uniform_sample": None, "lewis": baselines.lewis_scores(self.train)}
        return scores | {"leverage": baselines.leverage_scores(self.train, self.problem)}

    def choose(self, method, size, seed, rng):
        if method in METHODS:
            return self.build(method, size, seed).prepared
        if method == "stratified":
            return stratified_sample(self.objective, self.train, size, rng)
        if method == "osmac":
            scores = baselines.osmac_scores(self.train, rng)
        elif method == "bicriteria":
            scores = baselines.bicriteria_scores(self.train, self.clusters, rng)
        else:
            scores = self.fixed_scores[method]
        while True:  # a sample that lacks a class has no model, and gets another try
            rows = baselines.draw(self.train, scores, size, rng)
            if self.problem not in CLASSIFIERS or len(set(rows.y)) == 2:
                return rows

    def trial(self, method, size, seed):
        rng, start = np.random.default_rng([seed, size]), time.process_time()
        rows = self.choose(method, size, seed, rng)
        seconds = time.process_time() - start
        query, (queries, totals) = self.objective.solve(rows, rng), self.unseen
        return {
            "excess": self.objective.excess(self.value(query), self.value(self.optimum)),
            "unseen": np.abs(rows.weights @ self.objective.losses(rows, queries) / totals - 1).max(),
            "seconds": seconds,
            **self.test_scores(query),
        }

    def test_scores(self, query):
        """Accuracy and the confusion matrix for classifiers; otherwise the share of the variance that is explained."""
        X, y = self.test.X, self.test.y
        if self.problem in CLASSIFIERS:
            confusion = confusion_matrix(y, (X @ query[:-1] + query[-1] > 0).astype(int))
            return {"score": confusion.trace() / len(y), "confusion": confusion.tolist()}
        variance = X.var(axis=0).sum() if self.clusters else y.var()
        return {"score": 1 - self.objective.losses(self.test, [query]).mean() / variance}


def read_trials(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def run(method, cases, sizes, seed, cache):
    """One trial of a method on every case and size, unless the cache has it."""
    path, problems = cache / f"{method}.jsonl", BASELINES.get(method)
    done = {(trial["case"], trial["size"]) for trial in read_trials(path) if trial["seed"] == seed}
    for (name, case), size in product(cases.items(), sizes):
        if (name, size) in done or (problems and case.problem not in problems):
            continue
        figures = case.test_scores(case.optimum) if method == "all_rows" else case.trial(method, size, seed)
        with path.open("a") as file:
            print(json.dumps({"method": method, "case": name, "size": size, "seed": seed, **figures}), file=file)


def main():
    parser = arguments(__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--methods", nargs="*", choices=[*BASELINES, *METHODS], default=STUDIED)
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    cases = {name: Case(name, options.data) for name in (["htru2-logistic"] if options.quick else CASES)}
    sizes, trials = (SIZES[:2], 1) if options.quick else (SIZES, TRIALS)
    run("all_rows", cases, [0], 0, options.cache)
    for seed, method in product(range(options.seed, options.seed + trials), options.methods):
        run(method, cases, sizes, seed, options.cache)
    found = pd.DataFrame([trial for path in sorted(options.cache.glob("*.jsonl")) for trial in read_trials(path)])
    if options.quick:
        print(found.groupby(["method", "size"])[["excess", "unseen", "score"]].median())
    else:
        study_page.write(found, Path(__file__).parents[1] / "docs")


if __name__ == "__main__":
    main()
