import tracemalloc

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import dask_coreset as dc
from dask_coreset.core.batch import Batch
from dask_coreset.core.facts import Facts
from dask_coreset.methods.sizing import choose_size, working_bytes
from dask_coreset.problems import resolve

pytestmark = pytest.mark.filterwarnings("error::dask_coreset.ShortfallWarning")


@pytest.mark.parametrize(("size", "chosen"), [(None, 1000), (0.05, 250), (70, 70)])
def test_a_size_is_a_count_a_share_or_left_open(classification, size, chosen):
    coreset = dc.build(*classification(5000), problem="logistic", size=size, random_state=0)
    assert coreset.settings.size == chosen == choose_size(coreset.objective, size, 5000)
    assert 0.8 * chosen < len(coreset) <= chosen and coreset.summary()["size"] == f"{chosen:,}"


@pytest.mark.parametrize("size", [0, 1.0, 1.5, -0.1, True, "10%"])
def test_other_sizes_are_refused(classification, size):
    with pytest.raises(dc.InputError, match="size must be"):
        dc.build(*classification(50), problem="logistic", size=size)


@pytest.mark.parametrize(("columns", "classes"), [(60, 7), pytest.param(220, 10, marks=pytest.mark.slow)])
def test_the_default_size_is_enough_for_many_parameters(classification, excess, columns, classes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30_000, columns))
    y = (X @ rng.normal(size=(columns, classes)) / np.sqrt(columns) + rng.gumbel(size=(len(X), classes))).argmax(axis=1)
    coreset = dc.build(X, y, problem="logistic", random_state=0)
    assert 1000 < len(coreset) < len(X) / 2 and excess(coreset, X, y) < 1e-4


def test_the_default_size_is_enough_for_many_clusters():
    rng = np.random.default_rng(0)
    X = 2 * rng.normal(size=(60, 40))[rng.integers(60, size=60_000)] + rng.normal(size=(60_000, 40))
    coreset = dc.build(X, problem=KMeans(60), random_state=0)
    best = KMeans(60, n_init=3, random_state=0).fit(X).score(X)
    assert coreset.model.score(X) / best < 1.002 and coreset.refit().score(X) / best < 1.025


def test_the_model_does_not_depend_on_the_size(classification):
    X, y = classification(80_000, 30, classes=3)
    with pytest.warns(dc.ShortfallWarning, match="93 entries, too many to match with size=20.*size=1000") as caught:
        small = dc.build(X, y, problem="logistic", size=20, random_state=0)
    assert len(caught) == 1 and caught[0].filename == __file__ and small.refit_error > 0.1
    ample = dc.build(X, y, problem="logistic", random_state=0)
    np.testing.assert_allclose(small.model.coef_, ample.model.coef_, atol=1e-10)


def test_a_pipeline_counts_the_parameters_of_its_last_step(classification):
    problem = make_pipeline(PolynomialFeatures(4), LogisticRegression())
    with pytest.warns(dc.ShortfallWarning, match="gradient has 71 entries"):
        dc.build(*classification(3000, 4), problem=problem, size=40, random_state=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "columns", "classes"), [("logistic", 100, 2), ("logistic", 6, 60), (KMeans(200), 20, 2), ("pca", 40, 2)]
)
def test_working_bytes_is_near_the_peak(classification, problem, columns, classes):
    X, y = classification(250_000, columns, classes=classes)
    tracemalloc.start()
    coreset = dc.build(X, y if problem == "logistic" else None, problem=problem, chunk_rows=20_000, random_state=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0.6 < working_bytes(coreset.objective, coreset.settings.size, coreset.history[-1].rows) / peak < 2


def test_a_share_is_not_rounded_up_by_floating_point():
    assert choose_size(resolve("logistic"), 0.07, 100_000) == 7000


def test_the_memory_of_a_pipeline_follows_the_width_that_it_puts_out():
    X = np.random.default_rng(0).normal(size=(300, 30))
    facts, sample = Facts(30, np.array([300.0])), Batch.of(X, X[:, 0])
    wide = resolve(make_pipeline(PolynomialFeatures(2), Ridge())).bind(facts, sample)
    alike = resolve(Ridge()).bind(Facts(496, facts.masses))
    assert working_bytes(wide, 1000, 30_000) == working_bytes(alike, 1000, 30_000)


@pytest.mark.parametrize(("option", "words"), [({"stop": 3}, "stop must be a function"), ({"skip_rows": 5}, "files")])
def test_an_option_that_cannot_apply_is_refused(option, words):
    with pytest.raises(dc.InputError, match=words):
        dc.build(np.eye(3), problem="pca", **option)
