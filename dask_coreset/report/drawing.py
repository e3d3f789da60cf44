"""The look that all plots share."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from dask_coreset.core.errors import CoresetError

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#000000")
BLUE, ORANGE = PALETTE[:2]
GREY = "#98a2ae"
INK = "#39434f"
FIGURE_INCHES = (5.6, 3.3)
LABEL_CHARACTERS = 28


def require_matplotlib() -> None:
    if find_spec("matplotlib") is None:
        raise CoresetError("plots need matplotlib: pip install matplotlib, or install dask-coreset's `plot` extra")


def canvas(ax: Any) -> Any:
    """The given axes, or those of a new pyplot figure, in the shared style."""
    if ax is None:
        require_matplotlib()
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=FIGURE_INCHES, layout="constrained").subplots()
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(which="both", color=GREY, labelcolor=INK, labelsize=9)
    ax.set_axisbelow(True)
    return ax


def label_axes(ax: Any, x: str = "", y: str = "", grid: str | None = None) -> None:
    ax.set_xlabel(x, color=INK, fontsize=9)
    ax.set_ylabel(y, color=INK, fontsize=9)
    if grid:
        ax.grid(axis=grid, color="#e7eaee")


def legend(ax: Any, entries: Sequence[tuple[Any, str]]) -> None:
    """A legend above the plot, where it hides nothing."""
    handles, labels = zip(*entries, strict=True)
    ax.legend(
        handles,
        labels,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=2 if max(map(len, labels)) > 14 else 4,
        frameon=False,
        fontsize=9,
        labelcolor=INK,
        borderaxespad=0.2,
        columnspacing=1.2,
    )


def literal(value: Any) -> str:
    """A user's text as a short label that matplotlib draws as it is, and never reads as a formula."""
    text = "".join(character if character.isprintable() else " " for character in str(value))
    if len(text) > LABEL_CHARACTERS:
        text = f"{text[: LABEL_CHARACTERS - 9]}…{text[-8:]}"
    return text.replace("$", r"\$")


def scientific(value: float | None) -> str:
    """Two digits, as in 0.036 or 3.1e-7."""
    if value is None:
        return "unknown"
    if not value or 1e-3 <= abs(value) < 99:
        return f"{value:.2g}"
    return f"{value:.1e}".replace("e-0", "e-").replace("e+0", "e").replace("inf", "∞")
