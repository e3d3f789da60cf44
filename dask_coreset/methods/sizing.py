"""How many rows a coreset, a first sample and a pool have, and the memory that they take."""

from __future__ import annotations

import math
from numbers import Integral
from typing import Any

from dask_coreset.core.errors import InputError
from dask_coreset.core.settings import Settings
from dask_coreset.problems.base import SMOOTH, Objective
from dask_coreset.problems.estimator.pipeline import PipelineObjective
from dask_coreset.problems.expansion import MAX_COLUMNS, column_budget

LEAST_DEFAULT_SIZE = 1000
SAMPLE_ROWS = 16_384
POOL_ROWS = 32_768
CATEGORY_ROWS = 24  # expected in the pool of even the rarest category, so that none is missed
KINK_NOISE = 3  # x (parameters / pool)^2 is the least excess that a pool leaves if it cannot see the kinks
_SPARE_VALUES = 1 << 24  # rows x columns that a sample or a pool may grow to for the sake of fewer passes


def choose_size(objective: Objective, size: int | float | None, rows: int) -> int:
    """The most rows that a coreset of `rows` rows may have. For None, as many as a bound objective needs."""
    traits = objective.traits
    if isinstance(size, Integral):
        return int(size)
    if size is not None:
        return max(math.ceil(round(size * rows, 6)), traits.least_size)
    # An exact match of the gradient needs a row for each entry, and even weights need a few. A soft one needs more.
    matching = traits.parameters * (3 if traits.parameters <= MAX_COLUMNS else 6)
    return max(LEAST_DEFAULT_SIZE, traits.ample_size or matching, 4 * traits.least_size)


def stream_size(size: Any) -> Any:
    """The size for rows that are seen once, which has to be settled before any of them is."""
    if isinstance(size, float) and 0 < size < 1:
        raise InputError(f"size={size} is a share, but the rows of a stream are not counted in advance; give a number")
    return LEAST_DEFAULT_SIZE if size is None else size


def sample_size(objective: Objective, settings: Settings, rows: int = 0, row_bytes: float = 0.0) -> int:
    """Rows in the survey's sample, for an input of about so many `rows`.

    What a round leaves is in proportion to the squared error of the fit that it starts from, so to 1 / sample. For that
    to stay a small part of a standard error, the sample of a smooth problem grows with the root of the rows.
    """
    grows = objective.traits.tolerance == SMOOTH and not objective.traits.moments
    wanted = min(32 * math.isqrt(rows), int(4 * _SPARE_VALUES / max(row_bytes, 1.0))) if grows else 0
    least = 2 * int(settings.size) if isinstance(settings.size, Integral) else 0
    return max(settings.pool_rows or max(SAMPLE_ROWS, wanted), least)


def pool_size(objective: Objective, size: int, rows: int, pool_rows: int | None = None, categories: int = 0) -> int:
    """Rows in the pool of a build of `size` rows out of `rows`. `pool_rows` is the user's own choice."""
    traits = objective.traits
    if pool_rows:
        return min(max(pool_rows, size), rows)
    if traits.moments and traits.moments <= min(size, MAX_COLUMNS):
        wanted = max(POOL_ROWS // 8, 7 * traits.moments)  # one pass settles it, so the pool need only match the totals
    elif traits.convex or traits.hidden_kinks:
        # A round multiplies the excess by about parameters / rows.
        each = math.sqrt(3 * KINK_NOISE / traits.tolerance.on(rows, traits.parameters)) if traits.hidden_kinks else 1000
        wanted = max(POOL_ROWS, min(int(each * traits.parameters), _SPARE_VALUES // max(traits.parameters, 1)))
    else:
        wanted = POOL_ROWS // 2
    wanted = max(wanted, (10 if traits.black_box else 4) * size)
    if not (traits.moments and traits.ample_size):  # a subspace gains nothing from a pool that follows its parameters
        wanted = max(wanted, min(16 * traits.parameters, 4 * POOL_ROWS))
    wanted += CATEGORY_ROWS * min(categories, size)
    return rows if rows <= 2 * wanted else wanted  # a pool of all the rows needs no second round


def fold_pool_sizes(settings: Settings, parameters: int, splits: int, anchored: bool) -> tuple[int, int]:
    """Rows in the pools of a split's training and test sides. Pools without anchors make up for them with rows."""
    # With fewer than 100 rows a parameter, a pool overfits where the data does not, and favours strong penalties.
    wanted = min(100 * parameters, max(_SPARE_VALUES // max(parameters, 1), 30 * parameters))
    multiple, scored = (4, 2 * POOL_ROWS) if anchored else (10, 4 * POOL_ROWS)
    training = max(settings.pool_rows or max(POOL_ROWS // 2, wanted, multiple * settings.size), settings.size)
    return training, max(scored // splits, 2048, 8 * min(parameters, MAX_COLUMNS), settings.pool_rows or 0)


def working_bytes(objective: Objective, size: int, pool: int, nonzeros: float | None = None) -> int:
    """About the most memory that solving on a pool of so many rows and reducing it to `size` takes.

    A pass takes less beyond its chunk, as it works on small blocks. `nonzeros` is a sparse row's mean count of them.
    """
    traits, width = objective.traits, objective.facts.width
    if isinstance(objective, PipelineObjective):
        width = max(width, objective.width or 0)
    columns = traits.moments if traits.moments and traits.moments <= min(size, MAX_COLUMNS) else None
    columns = columns or column_budget(traits.parameters, size, full=not traits.convex)
    solving = 12 * traits.row_values + 3 * (width if nonzeros is None else 2 * nonzeros)
    # A row fills only the columns of its own cluster, or of its own non-zeros.
    filled = width if not traits.convex else nonzeros if traits.row_values == 1 and nonzeros else columns
    matching = min(4 * columns, 8 * filled)
    squares = 6 * max(columns, min(width, MAX_COLUMNS)) ** 2 + 80 * traits.parameters + 10 * columns**2
    return int(8 * (pool * (2 * (nonzeros or width) + max(solving, matching) + 20) + squares))
