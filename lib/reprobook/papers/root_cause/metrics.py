"""How well scores and flags agree with the true causes."""

import numpy as np
from numpy.typing import ArrayLike

from reprobook.checks import finite_array
from reprobook.errors import InputError
from reprobook.papers.root_cause.regression import Array


def top_k_recall(scores: ArrayLike, causes: ArrayLike) -> Array:
    """[m]: the share of each row's k true causes that are among its k highest `scores` [m, d].

    Tied cells share the places left, which is the mean over random ways to break the tie.
    """
    table = finite_array("scores", scores, ("m", "d"))
    true = finite_array("causes", causes, table.shape) != 0
    k = true.sum(axis=1)
    if not k.all():
        raise InputError(f"causes must mark a cell in every row, but row {k.argmin()} has none.")
    cutoff = np.sort(table, axis=1)[np.arange(len(table)), -k, None]
    above, tied = table > cutoff, table == cutoff
    chance = (k - above.sum(axis=1)) / tied.sum(axis=1)
    return ((above & true).sum(axis=1) + chance * (tied & true).sum(axis=1)) / k


def cell_f1(flags: ArrayLike, causes: ArrayLike) -> float:
    """The F1 score of the flagged cells [n, d] as a guess at the true causes, whatever the type."""
    flagged = finite_array("flags", flags, ("n", "d")) != 0
    true = finite_array("causes", causes, flagged.shape) != 0
    return float(2 * (flagged & true).sum() / max(flagged.sum() + true.sum(), 1))
