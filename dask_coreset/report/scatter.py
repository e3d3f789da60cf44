"""A picture of a coreset's rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from dask_coreset.core.batch import Array
from dask_coreset.core.linalg import dense
from dask_coreset.report.drawing import BLUE, GREY, INK, PALETTE, canvas, label_axes, legend, literal
from dask_coreset.report.plots import class_totals

if TYPE_CHECKING:
    from dask_coreset.results import Coreset

PROJECTED_COLUMNS = 400


def plot_rows(coreset: Coreset, ax: Any = None) -> Any:
    """The rows in two dimensions. A dot's area follows its weight, and its colour its class or target."""
    ax = canvas(ax)
    points, names = _plane(coreset)
    order = np.argsort(-coreset.weights, kind="stable")  # small dots on top
    typical = min(45.0, 25_000 / len(coreset))
    areas = np.clip(typical * coreset.weights / coreset.weights.mean(), typical / 4, typical * 10)
    style = {"s": areas[order], "alpha": 0.65, "linewidths": 0, "rasterized": True}
    if coreset.objective.facts.classes is not None:
        ax.scatter(*points[order].T, c=_class_colours(coreset, ax)[order], **style)
    elif (target := _numeric_target(coreset)) is not None:
        low, high = np.quantile(target, [0.02, 0.98], weights=coreset.weights, method="inverted_cdf")
        dots = ax.scatter(*points[order].T, c=target[order], cmap="viridis", vmin=low, vmax=high, **style)
        bar = ax.figure.colorbar(dots, ax=ax, pad=0.02)
        bar.set_label("target", color=INK, fontsize=9)
        bar.ax.tick_params(labelsize=9, labelcolor=INK)
        bar.outline.set_visible(False)
    else:
        ax.scatter(*points[order].T, color=BLUE, **style)
    label_axes(ax, *names)
    return ax


def _numeric_target(coreset: Coreset) -> Array | None:
    y = coreset.y
    return y if y is not None and y.dtype.kind in "iuf" and np.isfinite(y).all() else None


def _class_colours(coreset: Coreset, ax: Any) -> Array:
    """Each row's colour, with a legend. Classes past the palette's end share one."""
    classes = class_totals(coreset)[0]
    named = classes if len(classes) <= len(PALETTE) else classes[: len(PALETTE) - 1]
    colours = np.full(len(coreset), GREY)
    entries = [(colour, literal(label)) for colour, label in zip(PALETTE, named, strict=False)]
    for colour, label in zip(PALETTE, named, strict=False):
        colours[coreset.y == label] = colour
    if len(named) < len(classes):
        entries.append((GREY, "others"))
    legend(ax, [(ax.plot([], [], "o", color=colour)[0], name) for colour, name in entries])
    return colours


def _plane(coreset: Coreset) -> tuple[Array, list[str]]:
    """Two coordinates for each row, and their names: the features themselves if they fit, else principal directions."""
    X, shares = coreset.X, coreset.weights / coreset.weights.sum()
    if X.shape[1] > PROJECTED_COLUMNS:
        X = X[:, np.sort(np.argsort(-(shares @ (X != 0)), kind="stable")[:PROJECTED_COLUMNS])]
    X = dense(X)
    names = [literal(name) for name in (coreset.encoding.feature_names or ("x0", "x1"))[:2]]
    if X.shape[1] == 2:
        return X, names
    if X.shape[1] == 1:
        target = _numeric_target(coreset)
        return np.c_[X, coreset.weights if target is None else target], [
            names[0],
            "weight" if target is None else "target",
        ]
    X = X - shares @ X
    spread = np.sqrt(shares @ np.square(X))
    # Coresets seek out extreme rows, which on a linear scale would squeeze all others into one spot.
    X = np.arcsinh(X / np.where(spread > 0, spread, 1))
    X -= shares @ X
    directions = np.linalg.eigh((X.T * shares) @ X)[1][:, [-1, -2]]
    return X @ directions, ["first principal direction", "second principal direction"]
