"""A robust MDP with two kernels whose cost has a strict local minimum that is not global.

The sizes, discount, initial distribution and cost are the paper's; the transitions are ours.
States are (s1, s2, s+) and actions (a1, a2), in that order.
"""

import numpy as np
from numpy.typing import ArrayLike

from reprobook.checks import finite_array
from reprobook.errors import InputError
from reprobook.papers.robust_mdp.bellman import Array
from reprobook.papers.robust_mdp.problems import FiniteProblem

NEXT_STATE = (  # [kernel][state][action]
    ((1, 2), (0, 1), (0, 1)),
    ((1, 0), (0, 2), (1, 0)),
)


def counterexample(discount: float = 0.9) -> FiniteProblem:
    """The two deterministic kernels, with a cost of 1 for each step taken from s+."""
    kernels = np.eye(3)[np.array(NEXT_STATE)]
    return FiniteProblem(kernels, [[[0, 0], [0, 0], [1, 1]]], [0.45, 0.45, 0.1], discount)


def policy_at(point: ArrayLike) -> Array:
    """The policies [..., 3, 2] that take a1 with the probabilities `point` [..., 3] = (x, y, z)."""
    point = finite_array("point", point)
    if point.shape[-1:] != (3,):
        raise InputError(f"point must have shape [..., 3], not {list(point.shape)}.")
    if ((point < 0) | (point > 1)).any():
        raise InputError("point must hold probabilities between 0 and 1.")
    return np.stack([point, 1 - point], axis=-1)
