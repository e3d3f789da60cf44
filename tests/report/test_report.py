import base64
import re
import sys
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure
from scipy import sparse

import dask_coreset as dc
from dask_coreset import report
from dask_coreset.cli import main

SCRIPT = "<script>alert(1)</script>"
LABELS = ["$\\bad{ and $", '_"><img src=x>', "猫\x01"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.pictures = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        assert not {"href", "onerror"} & dict(attributes).keys()
        if tag == "img":
            kind, _, content = dict(attributes)["src"].partition(",")
            assert kind == "data:image/svg+xml;base64"
            self.pictures.append(
                [text.strip() for text in ElementTree.fromstring(base64.b64decode(content)).itertext()]
            )

    def handle_data(self, data):
        self.text.append(data)


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 2))
    labels = np.array(LABELS)[(np.c_[X, -X[:, 0]] + rng.gumbel(size=(2000, 3))).argmax(axis=1)]
    return pd.DataFrame({SCRIPT: X[:, 0], "$a$": X[:, 1], "note": "</td><iframe>", "label": labels})


@pytest.fixture(scope="module")
def coreset(frame):
    return dc.build(frame, target="label", exclude="note", problem="logistic", size=80, random_state=0)


def axes():
    return Figure().subplots()


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_page_stands_alone_and_text_stays_text(frame, coreset):
    evaluation = dc.evaluate(coreset, frame, target="label", queries=3, trials=1)
    html = report.to_html(replace(coreset, shortfalls=("<b>short",)), evaluation, title="</title><object>")
    page = Page(html)
    assert not page.tags & {"script", "iframe", "link", "object", "b"}
    assert not re.search(r"https?://", html)
    assert {SCRIPT, "</td><iframe>", "<b>short", *LABELS} <= set(page.text)
    assert len(page.pictures) == 5
    assert {SCRIPT, "$a$", *LABELS[:2], "猫"} <= set(page.pictures[-1])


def test_plots_show_the_coreset_s_figures(frame, coreset):
    assert sum(bar.get_height() for bar in report.plot_weights(coreset, axes()).patches) == len(coreset)
    shares = [bar.get_width() for bar in report.plot_classes(coreset, axes()).containers[0]]
    np.testing.assert_allclose(shares, frame.label.value_counts(normalize=True))
    dots = report.plot_rows(coreset, axes()).collections[0].get_offsets()
    np.testing.assert_allclose(np.sort(dots, axis=0), np.sort(coreset.X, axis=0))
    coreset = dc.build(
        frame, target="label", exclude="note", problem="logistic", size=80, pool_rows=500, random_state=0
    )
    assert len(report.plot_convergence(coreset, axes()).lines[0].get_ydata()) == len(coreset.history) + 2


def test_error_bars_end_at_the_errors_and_allow_for_zero_and_infinity(frame, coreset):
    evaluation = dc.evaluate(coreset, frame, target="label", queries=3, trials=1)
    evaluation = replace(
        evaluation, coreset=replace(evaluation.coreset, excess=0.0), uniform=replace(evaluation.uniform, excess=np.inf)
    )
    ax = report.plot_errors(evaluation, axes())
    bar = ax.containers[2][0]
    assert bar.get_x() + bar.get_width() == pytest.approx(evaluation.stratified.excess)
    assert {"0", "lacks a class"} <= {text.get_text() for text in ax.texts}


def streamed(X, y):
    stream = dc.Stream("logistic", 20)
    stream.update(X, np.zeros(len(X), int))
    return stream.coreset()


KINDS = {
    "one column": (lambda X, y: dc.build(X[:, :1], y, problem="linear", size=20), 3),
    "one row": (lambda X, y: dc.build(X[:1], y[:1], problem="ridge"), 3),
    "the paper's loop": (lambda X, y: dc.build(X, problem="kmeans", size=40, method="uniform", max_rounds=3), 3),
    "many classes": (lambda X, y: dc.build(X, np.arange(len(X)) % 14, problem="logistic", size=100), 4),
    "wide and sparse": (
        lambda X, y: dc.build(sparse.random_array((600, 3000), density=0.003, rng=0), y, problem="ridge", size=600),
        3,
    ),
    "no model yet": (streamed, 3),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_coreset_has_a_page(kind):
    X = np.random.default_rng(0).normal(size=(600, 3))
    make, pictures = KINDS[kind]
    assert len(Page(report.to_html(make(X, X[:, 0] + X[:, 1] ** 2))).pictures) == pictures


def test_a_saved_coreset_of_a_custom_problem_needs_no_code(tmp_path):
    X = np.random.default_rng(0).normal(size=(500, 2))
    problem = dc.Problem(lambda X, y, centre: np.square(X - centre).sum(axis=1), initial=np.zeros(2))
    dc.build(X, problem=problem, size=30).save(tmp_path / "own.parquet")
    assert len(Page(report.to_html(dc.load(tmp_path / "own.parquet"))).pictures) == 3


def test_the_command(frame, coreset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame.to_parquet("data.parquet")
    coreset.save("coreset.parquet")

    def run(*arguments):
        return CliRunner().invoke(main, ["report", "coreset.parquet", *arguments])

    assert run().exit_code == 0
    assert "Not measured" in (tmp_path / "report.html").read_text("utf-8")
    assert run("data.parquet", "--target", "label", "-o", "full.html", "-q").exit_code == 0
    assert "Measured on 2,000 rows" in (tmp_path / "full.html").read_text("utf-8")
    assert "must end in .html" in run("-o", "coreset.parquet").output
    assert len(dc.load("coreset.parquet")) == len(coreset)

    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "pip install matplotlib" in run().output
