"""3-SAT formulas: checking an assignment, brute force, and random instances."""

import itertools

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reprobook.checks import finite_array, whole_number
from reprobook.errors import InputError

MOST_VARIABLES = 16  # the largest formula that brute force will try


class Formula:
    """Clauses [m, 3] over variables 1 … n. The literal 2 means "v2 is true", and −2 "v2 is false".

    `variable` [m, 3] numbers each literal's variable from 0; `wanted` [m, 3] is the value that
    makes the literal true.
    """

    def __init__(self, clauses: ArrayLike, variables: int) -> None:
        self.n = whole_number("variables", variables, minimum=3)
        literals = finite_array("clauses", clauses, ("m", 3))
        if not np.isin(np.abs(literals), np.arange(1, self.n + 1)).all():
            raise InputError(f"clauses must hold whole numbers from ±1 to ±{self.n}.")
        self.m = len(literals)
        self.variable = np.abs(literals).astype(int) - 1
        self.wanted = literals > 0
        if (np.diff(np.sort(self.variable)) == 0).any():
            raise InputError("clauses must each use three different variables.")

    def satisfied_by(self, assignment: ArrayLike) -> NDArray[np.bool_]:
        """Whether each Boolean assignment [..., n] makes some literal of every clause true."""
        values = np.asarray(assignment)
        if values.dtype != bool or values.shape[-1:] != (self.n,):
            raise InputError(f"assignment must be a Boolean array of shape [..., {self.n}].")
        return np.asarray((values[..., self.variable] == self.wanted).any(axis=-1).all(axis=-1))

    def satisfiable(self) -> bool:
        """Tries all 2^n assignments."""
        if self.n > MOST_VARIABLES:
            raise InputError(f"variables must be at most {MOST_VARIABLES} for brute force.")
        assignments = list(itertools.product([False, True], repeat=self.n))
        return bool(self.satisfied_by(assignments).any())


def random_formula(
    variables: int, clauses: int, rng: np.random.Generator, planted: bool = False
) -> Formula:
    """Independent uniform clauses; if `planted`, only ones that a hidden assignment satisfies."""
    whole_number("variables", variables, minimum=3)
    whole_number("clauses", clauses)
    hidden = rng.random(variables) < 0.5
    kept: list[NDArray[np.int64]] = []
    while len(kept) < clauses:
        chosen, wanted = rng.choice(variables, size=3, replace=False), rng.random(3) < 0.5
        if not planted or (hidden[chosen] == wanted).any():
            kept.append(np.where(wanted, chosen + 1, -chosen - 1))
    return Formula(kept, variables)
