"""Convergence, errors, weights and classes. Each plot draws on the given axes, or new ones, and returns them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from dask_coreset.core.batch import Array
from dask_coreset.core.errors import InputError
from dask_coreset.report.drawing import BLUE, GREY, INK, ORANGE, canvas, label_axes, legend, literal, scientific

if TYPE_CHECKING:
    from dask_coreset.evaluation import Evaluation
    from dask_coreset.results import Coreset

PLOTTED_CLASSES = 8
ROUNDING = 1e-15  # an excess below this is drawn here, as a logarithmic axis has no zero


def plot_convergence(coreset: Coreset, ax: Any = None) -> Any:
    """The excess after each round, or the objective for a method that does not estimate its excess."""
    if not coreset.history:
        raise InputError("this coreset was not built in rounds")
    ax = canvas(ax)
    (_draw_excess if estimates_excess(coreset) else _draw_objective)(coreset, ax)
    return ax


def estimates_excess(coreset: Coreset) -> bool:
    return all(entry.error is not None for entry in coreset.history)


def _draw_objective(coreset: Coreset, ax: Any) -> None:
    rounds, values = np.array([(entry.round, entry.objective) for entry in coreset.history]).T
    (each,) = ax.plot(rounds, values, "o", color=GREY, markersize=5)
    (best,) = ax.step(rounds, np.minimum.accumulate(values), where="post", color=BLUE, linewidth=2)
    if values.min() > 0 and values.max() > 10 * values.min():
        ax.set_yscale("log")
    else:
        ax.yaxis.set_major_formatter("{x:,.8g}")
    ax.set_xlim(0.5, rounds[-1] + 0.5)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    legend(ax, [(each, "each round's model"), (best, "best so far")])
    label_axes(ax, "round", "objective on all rows", "y")


def _draw_excess(coreset: Coreset, ax: Any) -> None:
    points = {f"round {entry.round}": entry.error or 0.0 for entry in coreset.history}
    if (first := _first_excess(coreset)) is not None:
        points = {"first sample": first, **points}
    if coreset.error is not None:
        points["coreset"] = coreset.error
    values = np.maximum(list(points.values()), ROUNDING)
    ax.semilogy(list(points), values, "o-", color=BLUE, linewidth=2)
    for position, value in enumerate(values):
        text = scientific(value) if value > ROUNDING else "exact"
        ax.annotate(text, (position, value), (7, 7), textcoords="offset points", color=INK, fontsize=9)
    if len(points) > 6:
        ax.tick_params(axis="x", labelrotation=30)
    ax.set(xlim=(-0.4, len(points) - 0.4), ylim=(values.min() / 8, values.max() * 12))
    ax.minorticks_off()
    label_axes(ax, "", "estimated excess", "y")


def _first_excess(coreset: Coreset) -> float | None:
    """Of the fit that the first round measured. An accurate coreset gives the best objective to compare with."""
    if coreset.shortfalls or coreset.error is None or not coreset.objective.traits.parameters:
        return None
    best = coreset.objective.value(coreset.prepared, coreset.solution)
    excess = coreset.objective.excess(coreset.history[0].objective, best)
    return excess if excess > max(10 * coreset.error, 1e-12) else None


def plot_errors(evaluation: Evaluation, ax: Any = None) -> Any:
    """What `evaluate` measured, for the coreset beside uniform and stratified samples of its size."""
    ax = canvas(ax)
    scores = evaluation.scores
    values = np.array([(score.excess, score.unseen_error) for score in scores.values()], float)
    visible = values[np.isfinite(values) & (values > ROUNDING)]
    low, high = visible.min(initial=1e-3) / 10, visible.max(initial=1e-3)
    entries = []
    for offset, (name, own, colour) in enumerate(zip(scores, values, (BLUE, ORANGE, GREY), strict=True), -1):
        bars = ax.barh(
            np.arange(2) + 0.27 * offset,
            np.clip(np.nan_to_num(own, nan=low, posinf=high), low, high) - low,
            0.24,
            left=low,
            color=colour,
        )
        texts = [
            scientific(value) if np.isfinite(value) else "" if np.isnan(value) else "lacks a class" for value in own
        ]
        ax.bar_label(bars, texts, padding=4, color=INK, fontsize=9)
        entries.append((bars, name))
    ax.set(xscale="log", xlim=(low, high * (high / low) ** 0.25), ylim=(1.55, -0.55))
    ax.set_yticks([0, 1], ["excess of the\nfitted model", "worst error on\nunseen queries"])
    ax.minorticks_off()
    legend(ax, entries)
    label_axes(ax, "relative error (lower is better)", "", "x")
    return ax


def plot_weights(coreset: Coreset, ax: Any = None) -> Any:
    """A histogram of the rows' weights, beside the one weight of a uniform sample."""
    ax = canvas(ax)
    weights = coreset.weights
    low, high = weights.min() / 1.01, weights.max() * 1.01
    if high < 2 * low:
        low, high = low / 3, high * 3
    counts, edges = np.histogram(weights, np.geomspace(low, high, 36))
    bars = ax.bar(edges[:-1], counts, np.diff(edges), align="edge", color=BLUE, edgecolor="white", linewidth=0.6)
    even = ax.axvline(weights.mean(), color=ORANGE, linestyle="--", linewidth=1.8)
    ax.set_xscale("log")
    ax.xaxis.set_major_formatter(lambda value, _: f"{value:,.10g}")
    ax.xaxis.set_minor_formatter(
        lambda value, _: f"{value:,.10g}" if high < 30 * low and f"{value:e}"[0] in "25" else ""
    )
    ax.locator_params(axis="y", integer=True)
    legend(ax, [(bars, "coreset"), (even, "uniform sample")])
    label_axes(ax, "weight", "rows", "y")
    return ax


def class_totals(coreset: Coreset) -> tuple[Array, Array, Array]:
    """The classes, heaviest first, with their rows in the coreset and their weights."""
    classes, codes = coreset.objective.facts.classes, coreset.prepared.y
    if classes is None or codes is None:
        raise InputError("this coreset's problem has no classes")
    masses = np.bincount(codes, coreset.weights, len(classes))
    order = np.argsort(-masses, kind="stable")
    return classes[order], np.bincount(codes, minlength=len(classes))[order], masses[order]


def plot_classes(coreset: Coreset, ax: Any = None) -> Any:
    """Each class's share of the weight, which is its share of the data, and its share of the coreset's rows."""
    classes, rows, masses = class_totals(coreset)
    ax = canvas(ax)
    names, shares = [literal(label) for label in classes], np.array([masses / masses.sum(), rows / rows.sum()])
    names, shares = names[:PLOTTED_CLASSES], shares[:, :PLOTTED_CLASSES]
    places, entries = np.arange(len(names)), []
    for offset, own, colour, name in zip((-0.2, 0.2), shares, (GREY, BLUE), ("data", "coreset's rows"), strict=True):
        bars = ax.barh(places + offset, own, 0.37, color=colour)
        ax.bar_label(bars, [f"{100 * share:.3g}%" for share in own], padding=3, color=INK, fontsize=9 - len(names) // 5)
        entries.append((bars, name))
    ax.set_yticks(places, names)
    ax.set(xlim=(0, 1.14 * shares.max()), ylim=(len(names) - 0.4, -0.6))
    ax.xaxis.set_major_formatter(lambda value, _: f"{100 * value:.3g}%")
    legend(ax, entries)
    cut = f" (the {len(names)} heaviest of {len(classes):,} classes)" if len(names) < len(classes) else ""
    label_axes(ax, f"share{cut}", "", "x")
    return ax
